//! `flotilla demo`: a hub and two simulated members in this process, on loopback, with an example spread over them.

use std::io::{self, Write};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::codec;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::Thresholds;
use flotilla_api::resource::{Catalog, Origin};
use flotilla_api::well_known::ACCOUNT_NAMESPACE;
use flotilla_client::{Client, object_path};
use flotilla_ops::membership::{CLUSTERS, Placed, poll};
use flotilla_ops::simulation::{self, BROKEN};
use flotilla_ops::text::{export_line, quoted, table};
use flotilla_server::{Config, Server};
use serde_json::Value;

use super::hub::HubFlags;
use super::member::MemberFlags;
use super::{dashboard, join, termination};

const EXAMPLE: &str = include_str!("../../examples/shop.yaml");
/// Makes workloads leave a member that is down.
const FAILOVER: &str = include_str!("../../examples/failover.yaml");
/// On a Cluster, `true` stops its member.
const DOWN: &str = "demo.flotilla.io/down";
const STAGES: &str = r#"{"spec":{"rollout":{"stages":[{"name":"canary","targetCluster":{"clusterNames":["east"]}},{"name":"rest","requireApproval":true}]}}}"#;
const MEMBERS: [&str; 2] = ["east", "west"];
const ARRIVAL_WAIT: Duration = Duration::from_secs(30);

/// Try flotilla: start a hub and two simulated members, and spread an example over them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flotilla demo")]
pub struct Args {}

pub async fn run(Args {}: Args) -> Result<()> {
    let stop = pin!(termination()?);
    let dir =
        tempfile::Builder::new().prefix("flotilla-demo-").tempdir().context("cannot make a temporary directory")?;
    let start = |name| Server::start(Config::local(dir.path().join(name)));
    let mut config = Config::local(dir.path().join("hub"));
    config.controllers.health.thresholds = Thresholds { success: Duration::ZERO, failure: Duration::ZERO };
    let (hub, east, west) = futures::try_join!(Server::start(config), start(MEMBERS[0]), start(MEMBERS[1]))?;
    let (hub_file, files) =
        (hub.kubeconfig_path().to_owned(), [&east, &west].map(|it| it.kubeconfig_path().to_owned()));
    let (mut east, mut west) = (Some(east), Some(west));
    let life = async {
        show(&hub_file, [&files[0], &files[1]]).await?.await;
        anyhow::Ok(())
    };
    let mut outcome = Ok(());
    let end = async {
        outcome = tokio::select! {
            outcome = life => outcome,
            outcome = keep(&hub_file, MEMBERS[0], &mut east) => outcome,
            outcome = keep(&hub_file, MEMBERS[1], &mut west) => outcome,
            () = stop => Ok(()),
        };
    };
    let ended = hub.run_until(end).await;
    futures::future::join_all(east.into_iter().chain(west).map(Server::shutdown)).await;
    ended.and(outcome)
}

/// Simulates a member's pods, and stops and starts it as its Cluster's annotation says. It ends only with an error.
async fn keep(hub: &Path, name: &str, member: &mut Option<Server>) -> Result<()> {
    let server = member.as_ref().context("the member has not started")?;
    let (file, listen) = (server.kubeconfig_path().to_owned(), server.url().trim_start_matches("https://").parse()?);
    let (hub, own) = (HubFlags::file(hub.into()).connect().await?, HubFlags::file(file.clone()).connect().await?);
    let obey = async {
        loop {
            let cluster = hub.find(&format!("{CLUSTERS}/{name}")).await?.unwrap_or_default();
            let is_down = cluster.annotation(DOWN) == Some("true");
            if let Some(server) = member.take_if(|_| is_down) {
                server.shutdown().await;
            } else if member.is_none() && !is_down {
                *member = Some(Server::start(Config { listen, ..Config::local(file.with_file_name("")) }).await?);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
        () = simulation::run(own) => Ok(()),
        outcome = obey => outcome,
    }
}

/// Returns what serves the dashboard.
async fn show(hub_file: &Path, member_files: [&Path; 2]) -> Result<impl Future<Output = ()> + use<>> {
    let (hub_flags, mut members) = (HubFlags::file(hub_file.into()), Vec::new());
    for (name, file) in MEMBERS.into_iter().zip(member_files) {
        let member = MemberFlags {
            cluster_kubeconfig: Some(file.into()),
            cluster_context: None,
            cluster_namespace: ACCOUNT_NAMESPACE.into(),
        };
        members.push(member.connect().await?.client);
        join::join(&join::Args {
            name: Some(name.into()),
            member,
            management: Default::default(),
            place: Default::default(),
            labels: Vec::new(),
            cordon: false,
            dry_run: false,
            hub: hub_flags.clone(),
        })
        .await?;
    }
    let (hub, catalog, mut templates) = (hub_flags.connect().await?, Catalog::built_in(), Vec::new());
    for object in codec::yaml_documents(format!("{EXAMPLE}---\n{FAILOVER}").as_bytes())? {
        let resource = catalog
            .by_kind(object.text(&["apiVersion"]), object.text(&["kind"]))
            .context("the example has an unknown kind")?;
        let placed = Placed {
            path: object_path(&resource.api_version, &resource.plural, object.namespace(), object.name()),
            object,
        };
        placed.apply(&hub).await?;
        templates.extend((resource.origin == Origin::Kubernetes).then_some(placed));
    }

    let mut rows = Vec::new();
    for Placed { path, object } in &templates {
        let name = format!("{}/{}", object.text(&["kind"]).to_lowercase(), object.name());
        let [on_hub, east, west] = [&hub, &members[0], &members[1]].map(|server| describe(server, path));
        rows.push([name, on_hub.await?, east.await?, west.await?]);
    }
    let table = table(["OBJECT", "HUB", "EAST", "WEST"], rows);
    let (export, east) = (export_line(hub_file), quoted(member_files[0]));
    let (link, dashboard) = dashboard::start(&hub_flags, String::new(), 0).await?;
    write!(
        io::stdout(),
        "\
A hub and two members, east and west, are up on loopback. The members are simulated: they report pods as running, but
no pods run, and so there are no logs.

The example (examples/shop.yaml) was applied to the hub. Each server now has:

{table}
Watch it in the dashboard. This link works once:

  {link}

In another terminal:

  {export}
  kubectl -n shop get pods
  kubectl -n shop scale deployment web --replicas 9
  kubectl -n shop get deployments --kubeconfig {east}

Stage a rollout, with east first. An image with \"{BROKEN}\" in its name never starts:

  kubectl -n shop patch propagationpolicy web --type merge -p '{STAGES}'
  kubectl -n shop set image deployment/web web=nginx:1.28
  flotilla rollout status -n shop deployment/web --watch=false
  flotilla rollout approve -n shop deployment/web

Fail a cluster, see its replicas move within some seconds, and bring it back:

  kubectl annotate cluster west {DOWN}=true
  flotilla explain -n shop deployment/web
  kubectl annotate cluster west {DOWN}-

Press Ctrl-C to stop. Nothing is kept.
"
    )?;
    Ok(dashboard)
}

/// What a server holds at `path`, once it has arrived.
async fn describe(server: &Client, path: &str) -> Result<String> {
    let found: Value = poll(ARRIVAL_WAIT, async || Ok(server.find(path).await?))
        .await?
        .with_context(|| format!("{path} did not arrive"))?;
    Ok(found["spec"]["replicas"].as_i64().map_or("yes".into(), |replicas| format!("{replicas} replicas")))
}
