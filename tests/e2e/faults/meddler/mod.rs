//! A TLS proxy on loopback in front of one API server, which logs each request and lets a test meddle with it.
//!
//! With no hook set it changes nothing. Hooks run on threads of their own, so they may block, kill a process or use an
//! [`Api`]. A request with an `Authorization` header keeps it; any other gets the upstream kubeconfig's credential.

mod call;
mod serve;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use self::call::{Answer, Call};
use self::serve::Upstream;
use crate::harness::{Api, Hub, Pki, block_on, free_port, scratch};

/// What becomes of a request.
pub enum Before {
    Pass,
    Delay(Duration),
    /// Passes on [`Meddler::release`], even if the caller has gone by then, as a delayed packet would.
    Hold,
    /// Never passes. Its connection is closed on [`Meddler::release`].
    Hang,
    Answer(Answer),
}

/// What becomes of the upstream's reply.
pub enum After {
    Pass,
    /// The caller's connection is closed instead.
    Lose,
}

/// What becomes of one event of a watch.
pub enum OnEvent {
    Pass,
    Drop,
    Repeat,
    /// It waits for [`Meddler::release`], and the later events of its watch wait behind it.
    Hold,
    /// The watch ends cleanly, without this event.
    End,
    /// The watch ends with 410, without this event.
    Expire,
}

#[derive(Clone, Debug)]
pub struct Logged {
    /// As the `before` hook left it.
    pub call: Call,
    pub arrived: Instant,
    /// The upstream's code, once it has answered. A request that never reached it has none.
    pub code: Option<u16>,
}

pub struct Meddler {
    /// The upstream's kubeconfig, with this proxy as its server.
    pub kubeconfig: PathBuf,
    pub url: String,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

type BeforeHook = dyn Fn(&mut Call) -> Before + Send + Sync;
type AfterHook = dyn Fn(&Call, &mut Answer) -> After + Send + Sync;
type EventHook = dyn Fn(&Call, &mut Value) -> OnEvent + Send + Sync;

#[derive(Clone, Default)]
struct Hooks {
    before: Option<Arc<BeforeHook>>,
    after: Option<Arc<AfterHook>>,
    on_event: Option<Arc<EventHook>>,
}

struct Shared {
    upstream: RwLock<Upstream>,
    hooks: RwLock<Hooks>,
    log: Mutex<Vec<Logged>>,
    released: watch::Sender<()>,
    cut: watch::Sender<()>,
    /// The message of a hook's panic, which would otherwise fail no test.
    panic: Mutex<Option<String>>,
}

impl Meddler {
    /// In front of any server, with a CA of its own.
    pub fn start(upstream: &Api) -> Self {
        let pki = Pki::generate();
        Self::launch(&upstream.kubeconfig, [&pki.ca, &pki.cert, &pki.key].map(PathBuf::from))
    }

    /// In front of a hub, with the hub's own certificate. Its kubeconfig replaces `credential` for a pull agent.
    pub fn for_agent(hub: &Hub, credential: &Path) -> Self {
        let files = ["ca.crt", "apiserver.crt", "apiserver.key"].map(|name| hub.data_dir.join("pki").join(name));
        Self::launch(credential, files)
    }

    fn launch(upstream: &Path, [ca, certificate, key]: [PathBuf; 3]) -> Self {
        let port = free_port();
        let url = format!("https://127.0.0.1:{port}");
        let mut document = flotilla_api::codec::yaml_documents(&fs::read(upstream).unwrap()).unwrap().remove(0);
        for cluster in document["clusters"].as_array_mut().unwrap() {
            let trusted = BASE64_STANDARD.encode(fs::read(&ca).unwrap());
            cluster["cluster"] = json!({"server": url, "certificate-authority-data": trusted});
        }
        let kubeconfig = scratch("meddler").join("kubeconfig");
        fs::write(&kubeconfig, document.to_string()).unwrap();
        let shared = Arc::new(Shared {
            upstream: RwLock::new(Upstream::new(upstream)),
            hooks: RwLock::default(),
            log: Mutex::default(),
            released: watch::Sender::new(()),
            cut: watch::Sender::new(()),
            panic: Mutex::default(),
        });
        let listener = block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap();
        let serving = serve::serve(listener, serve::acceptor(&certificate, &key), shared.clone());
        let (task,) = block_on(async { (tokio::spawn(serving),) });
        Self { kubeconfig, url, shared, _task: AbortOnDropHandle::new(task) }
    }

    /// Joins the upstream to `hub` through this proxy. The command waits a while for the cluster to be ready.
    #[track_caller]
    pub fn join(&self, hub: &Hub, name: &str) {
        hub.flotilla(&["join", name, "--cluster-kubeconfig", self.kubeconfig.to_str().unwrap()]).ok();
    }

    /// Sets the hook that sees each request first, and may rewrite it.
    pub fn before(&self, hook: impl Fn(&mut Call) -> Before + Send + Sync + 'static) {
        self.shared.hooks.write().before = Some(Arc::new(hook));
    }

    /// Sets the hook that sees each whole reply of the upstream before the caller does, and may rewrite it.
    pub fn after(&self, hook: impl Fn(&Call, &mut Answer) -> After + Send + Sync + 'static) {
        self.shared.hooks.write().after = Some(Arc::new(hook));
    }

    /// Sets the hook that sees each event, with its `type` and `object`, of the watches that are open or to come.
    pub fn on_event(&self, hook: impl Fn(&Call, &mut Value) -> OnEvent + Send + Sync + 'static) {
        self.shared.hooks.write().on_event = Some(Arc::new(hook));
    }

    /// Lets go of all that is held or hangs now.
    pub fn release(&self) {
        self.shared.released.send_replace(());
    }

    /// Removes every hook, and releases.
    pub fn heal(&self) {
        *self.shared.hooks.write() = Hooks::default();
        self.release();
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.cut.send_replace(());
    }

    /// Sends new requests to another server. Open watches stay with the old one until [`Self::cut`].
    pub fn switch_to(&self, upstream: &Api) {
        let upstream = Upstream::new(&upstream.kubeconfig);
        *self.shared.upstream.write() = upstream;
    }

    /// Every request so far, in the order in which the `before` hook finished with them.
    pub fn log(&self) -> Vec<Logged> {
        self.log_since(0)
    }

    /// The length of the log, for [`Self::log_since`].
    pub fn mark(&self) -> usize {
        self.shared.log.lock().len()
    }

    pub fn log_since(&self, mark: usize) -> Vec<Logged> {
        self.shared.log.lock()[mark..].to_vec()
    }
}

impl Drop for Meddler {
    fn drop(&mut self) {
        self.heal();
        if let Some(message) = self.shared.panic.lock().take().filter(|_| !std::thread::panicking()) {
            panic!("a hook failed: {message}");
        }
    }
}

#[test]
fn each_hook_does_what_it_says() {
    use crate::harness::scene::namespace;
    use crate::harness::{JSON, eventually};

    let hub = Hub::start();
    let meddler = Meddler::start(&hub);
    let (client, all) = (Api::new(&meddler.kubeconfig), "/api/v1/namespaces");
    let create = |name: &str| client.send("POST", all, JSON, namespace(name).to_string()).code;
    let exists = |name: &str| hub.get(&format!("{all}/{name}")).is_some();
    assert_eq!(client.with_token("unknown").send("GET", all, JSON, "").code, 401);

    meddler.before(|_| Before::Answer(Answer::status(500, "InternalError")));
    assert_eq!((create("refused"), exists("refused")), (500, false));
    meddler.heal();
    meddler.after(|_, _| After::Lose);
    assert_eq!((create("lost"), exists("lost")), (0, true));
    meddler.heal();
    meddler.before(|_| Before::Hold);
    std::thread::scope(|threads| {
        let mark = meddler.mark();
        let held = threads.spawn(|| create("held"));
        eventually("it has arrived", || meddler.mark() > mark);
        assert!(!exists("held"));
        meddler.heal();
        assert_eq!(held.join().unwrap(), 201);
    });
    assert_eq!(Vec::from_iter(meddler.log().iter().map(|one| one.code)), [Some(401), None, Some(201), Some(201)]);

    meddler.on_event(|_, event| match event["object"]["metadata"]["name"].as_str() {
        Some("twice") => OnEvent::Repeat,
        Some("last") => OnEvent::Expire,
        _ => OnEvent::Drop,
    });
    let events = client.watch(all);
    assert_eq!(["dropped", "twice", "last"].map(create), [201; 3]);
    assert_eq!(Vec::from_iter(events.map(|event| event["type"].clone())), ["ADDED", "ADDED", "ERROR"]);
}
