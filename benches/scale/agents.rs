//! Many pull agents on one hub, which is then killed and started again, so that all come back at once.
//!
//! Each is a stand-in with no member. It registers, and makes an agent's requests with an agent's client: the heartbeat,
//! the five watches, its status and the tunnel. As many ask for a tunnel as this process has open files for.
//! One pair of addresses has too few ports for a storm, so the hub listens on all, and agents dial 250 of the loopback's.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flotilla_api::enrolment::{AGENT_PATH, Application, Issued, REGISTER_PATH};
use flotilla_api::json::Json;
use flotilla_api::well_known::{CLUSTER_NAMESPACE, execution_namespace};
use flotilla_client::{
    self as client, APPLY_PATCH, Client, Config, Event, Login, MERGE_PATCH, Pem, collection_path, object_path, within,
};
use futures::future::join_all;
use http_body_util::Empty;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;

use crate::fleet::{cluster_name, each};
use crate::hub::{CLUSTER_API, Home, Hub};
use crate::member::discovery;
use crate::{Stopwatch, idle, process, report_size, until};

pub const COUNT: usize = 10_000;
const WATCHES: usize = 5;
const HEARTBEAT: Duration = Duration::from_secs(10);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(8);
const SPARE_FILES: usize = 300;

/// How many there are of each, among all agents.
#[derive(Default)]
struct Tally {
    watches: Cell<usize>,
    tunnels: Cell<usize>,
    missed_beats: Cell<usize>,
}

struct Counted<'a>(&'a Cell<usize>);

struct Agent {
    name: String,
    hub: Client,
    tally: Rc<Tally>,
}

pub async fn run(count: usize) -> Result<()> {
    LocalSet::new().run_until(measure(count)).await
}

async fn measure(count: usize) -> Result<()> {
    let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
    let tunnels = files.checked_sub(count + SPARE_FILES).context("raise the limit on open files")?.min(count);
    println!("{count} pull agents, {tunnels} of which ask for a tunnel");
    // The hub grants as many as leave it room, which is somewhat more than this.
    let granted = tunnels.min((files / 5 * 3).saturating_sub(count));
    let (mut home, tally) = (Home::new(false)?, Rc::new(Tally::default()));
    home.address.set_ip(Ipv4Addr::UNSPECIFIED.into());
    let hub = Hub::start(&home).await?;
    let (server, token) = (client::load_config(Some(&home.kubeconfig()), None)?, token(&home)?);
    let registrar = Client::new(Config { login: Login { token: Some(token), ..Login::default() }, ..server.clone() })?;
    let (watch, status) = (Stopwatch::start(&hub)?, status()?);
    let join = async |index| {
        let cluster_url = format!("https://127.0.1.{}:{}", 1 + index % 250, home.address.port()).parse()?;
        let server = Config { cluster_url, tls_server_name: Some("localhost".into()), ..server.clone() };
        let agent =
            patiently(async || Agent::register(&registrar, &server, cluster_name(index), tally.clone()).await).await?;
        patiently(async || Ok(agent.beat().await?)).await?;
        let path = object_path(CLUSTER_API, "clusters", "", &agent.name) + "/status";
        patiently(async || Ok(agent.hub.patch(&path, MERGE_PATCH, &status).await?)).await?;
        spawn_local(agent.run(index < tunnels));
        Ok(())
    };
    each(count, &join).await?;
    let are_all_there = || tally.watches.get() == count * WATCHES && tally.tunnels.get() >= granted;
    until(are_all_there).await;
    println!("  register  {}, with {} heartbeats missed", watch.read()?, tally.missed_beats.take());
    println!("  tunnels   {}", tally.tunnels.get());
    idle(&hub).await?;
    report_size(&hub)?;

    drop(hub);
    until(|| tally.watches.get() == 0 && tally.tunnels.get() == 0).await;
    let began = Instant::now();
    let hub = Hub::start(&home).await?;
    let (serving, revision) = (began.elapsed(), hub.revision().await?);
    until(are_all_there).await;
    let (back, cpu) = (began.elapsed(), hub.cpu_seconds()?);
    println!(
        "  storm     {back:.1?} and {cpu:.1} s of CPU until all were back after kill -9; serving at {serving:.2?}"
    );
    report_size(&hub)?;
    let clusters = hub.client.download(&collection_path(CLUSTER_API, "clusters", "")).await?;
    let clusters: Value = serde_json::from_slice(&clusters)?;
    let is_changed = |it: &&Value| it.text(&["metadata", "resourceVersion"]).parse().is_ok_and(|at: u64| at > revision);
    let changed = clusters.items(&["items"]).iter().filter(is_changed).count();
    println!("  clusters  {changed} were taken for silent, or changed otherwise");
    Ok(())
}

/// Waits out the hub's requests to slow down.
async fn patiently<T>(act: impl AsyncFn() -> Result<T>) -> Result<T> {
    loop {
        match act().await {
            Err(error) if error.downcast_ref().is_some_and(client::is_throttled) => sleep(Duration::from_secs(1)).await,
            outcome => return outcome,
        }
    }
}

fn token(home: &Home) -> Result<String> {
    let output = process::binary().args(["token", "create", "--kubeconfig"]).arg(home.kubeconfig()).output()?;
    ensure!(output.status.success(), "no token: {}", String::from_utf8_lossy(&output.stderr));
    let mut words = str::from_utf8(&output.stdout)?.split([' ', '=']).skip_while(|word| *word != "--token");
    Ok(words.nth(1).context("the command to register has no token")?.into())
}

/// That of a ready member with the usual kinds.
fn status() -> Result<Value> {
    let mut apis = Vec::new();
    for root in ["/api", "/apis"] {
        for group in discovery::document(root).parse::<Value>()?.items(&["items"]) {
            let version = &group["versions"][0];
            let resource = |it: &Value| json!({"name": it["resource"], "kind": it["responseKind"]["kind"]});
            let name = format!("{}/{}", group.name(), version.text(&["version"]));
            let resources = Value::from_iter(version.items(&["resources"]).iter().map(resource));
            apis.push(json!({"groupVersion": name.trim_start_matches('/'), "resources": resources}));
        }
    }
    let since = flotilla_api::time::now();
    let ready = json!({"type": "Ready", "status": "True", "reason": "ClusterReady", "message": "", "lastTransitionTime": since});
    Ok(json!({"status": {"kubernetesVersion": "v1.33.4", "apiEnablements": apis, "conditions": [ready]}}))
}

impl Agent {
    async fn register(registrar: &Client, server: &Config, name: String, tally: Rc<Tally>) -> Result<Self> {
        let (key, request) = flotilla_pki::new_request()?;
        let application = Application { name: name.clone(), id: name.clone(), request, ..Application::default() };
        let issued: Issued = serde_json::from_value(registrar.create(REGISTER_PATH, &json!(application)).await?)?;
        let [certificate, key] = [issued.certificate, key].map(|pem| Some(Pem::Text(pem.into())));
        let login = Login { certificate, key, ..Login::default() };
        Ok(Self { name, hub: Client::new(Config { login, shares_connections: true, ..server.clone() })?, tally })
    }

    async fn run(self, has_tunnel: bool) {
        let delivering = async {
            loop {
                tokio::select! {
                    _ = join_all(self.sources().map(|path| self.follow(path))) => {}
                    () = self.until_away() => {}
                }
                while self.beat().await.is_err() {
                    sleep(Duration::from_millis(rand::random_range(500..1500))).await;
                }
            }
        };
        if has_tunnel { tokio::join!(delivering, self.keep_tunnel()).0 } else { delivering.await }
    }

    /// A busy hub is not away.
    async fn until_away(&self) {
        loop {
            sleep(HEARTBEAT.mul_f64(rand::random_range(0.95..1.05))).await;
            if let Err(error) = self.beat().await {
                self.tally.missed_beats.update(|count| count + 1);
                if !client::is_throttled(&error) {
                    return;
                }
            }
        }
    }

    async fn beat(&self) -> Result<Value, flotilla_api::error::ApiError> {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let spec = json!({"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": now});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec});
        let path = object_path("coordination.k8s.io/v1", "leases", CLUSTER_NAMESPACE, &self.name);
        let beat = async {
            self.hub.get(AGENT_PATH).await?;
            self.hub.patch(&format!("{path}?fieldManager=flotilla-agent&force=true"), APPLY_PATCH, &lease).await
        };
        within(HEARTBEAT_TIMEOUT, beat).await
    }

    fn sources(&self) -> [String; WATCHES] {
        let config = |plural| collection_path("config.karmada.io/v1alpha1", plural, "");
        [
            format!("{}?fieldSelector=metadata.name%3D{}", collection_path(CLUSTER_API, "clusters", ""), self.name),
            collection_path("work.karmada.io/v1alpha1", "works", &execution_namespace(&self.name)),
            config("resourceinterpretercustomizations"),
            config("resourceinterpreterwebhookconfigurations"),
            collection_path("apiextensions.k8s.io/v1", "customresourcedefinitions", ""),
        ]
    }

    async fn follow(&self, path: String) {
        let (mut follow, mut _listed) = (self.hub.follow(&path).in_pages_of(50), None);
        loop {
            match follow.next().await {
                Event::Synced => _listed = Some(Counted::new(&self.tally.watches)),
                Event::Failed(error) if !client::is_throttled(&error) => _listed = None,
                _ => {}
            }
        }
    }

    async fn keep_tunnel(&self) {
        const FIRST_PAUSE: Duration = Duration::from_millis(100);
        let (path, mut pause) = (object_path(CLUSTER_API, "clusters", "", &self.name) + "/tunnel", FIRST_PAUSE);
        loop {
            let opened = self.hub.open_tunnel(&path).await;
            let longest = if opened.as_ref().is_err_and(client::is_throttled) { 120 } else { 5 };
            if let Ok(upgrade) = opened
                && let Ok(connection) = upgrade.await
            {
                let _open = Counted::new(&self.tally.tunnels);
                let accept = |_| async { Ok::<_, Infallible>(http::Response::new(Empty::<Bytes>::new())) };
                let mut server = http2::Builder::new(TokioExecutor::new());
                server.timer(TokioTimer::new()).keep_alive_interval(client::tunnel::PING_EVERY);
                server.serve_connection(connection, hyper::service::service_fn(accept)).await.ok();
                pause = FIRST_PAUSE;
            }
            sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            pause = (pause * 2).min(Duration::from_secs(longest));
        }
    }
}

impl<'a> Counted<'a> {
    fn new(count: &'a Cell<usize>) -> Self {
        count.update(|count| count + 1);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}
