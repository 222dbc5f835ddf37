//! A blocking JSON client for one API server, and real kubectl and helm pointed at the same one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use http::{HeaderMap, HeaderName, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{Output, run};

pub const JSON: &str = "application/json";
pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";

const TIMEOUT: Duration = Duration::from_secs(60);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
});

/// Runs a future on the runtime that all tests share. Tasks that it spawns go on afterwards.
pub fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.block_on(future)
}

#[derive(Clone)]
pub struct Api {
    /// What kubectl and helm use, whichever credentials this client was given since.
    pub kubeconfig: PathBuf,
    config: kube::Config,
    client: kube::Client,
}

/// A reply; its code is 0 if there was none, and then `text` says why.
#[derive(Debug, Default)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `Null` unless the text is JSON.
    pub body: Value,
}

impl Reply {
    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.code), "the reply was {}: {}", self.code, self.text);
        self.body
    }
}

impl Api {
    pub fn new(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        let mut config = block_on(kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())).unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        Self::connect(kubeconfig, config)
    }

    fn connect(kubeconfig: &Path, config: kube::Config) -> Self {
        let client = block_on(async { config.clone().try_into() }).unwrap();
        Self { kubeconfig: kubeconfig.into(), config, client }
    }

    /// The same server with other credentials; `AuthInfo::default()` is anonymous.
    pub fn with_credentials(&self, auth_info: AuthInfo) -> Self {
        let mut config = self.config.clone();
        config.auth_info = auth_info;
        Self::connect(&self.kubeconfig, config)
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_credentials(AuthInfo { token: Some(token.into()), ..AuthInfo::default() })
    }

    /// A client that adds a header to each request.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut config = self.config.clone();
        config.headers.push((HeaderName::try_from(name).unwrap(), value.try_into().unwrap()));
        Self::connect(&self.kubeconfig, config)
    }

    /// The object or list at `path`; `None` if there is none.
    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        let reply = self.send("GET", path, JSON, "");
        if reply.code == 404 { None } else { Some(reply.ok()) }
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.send("POST", &collection_of(object), JSON, object.to_string()).ok()
    }

    #[track_caller]
    pub fn replace(&self, object: &Value) -> Value {
        self.send("PUT", &path_of(object), JSON, object.to_string()).ok()
    }

    /// Sends a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.send("PATCH", path, MERGE, patch.to_string()).ok()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.send("DELETE", path, JSON, "").ok()
    }

    /// Any request. It never fails the test, and never retries.
    pub fn send(&self, method: &str, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Reply {
        let exchange = async {
            let (head, body) = self.open(method, path, content_type, body.into()).await?.into_parts();
            let text = String::from_utf8_lossy(&body.collect_bytes().await?).into_owned();
            let body = serde_json::from_str(&text).unwrap_or_default();
            anyhow::Ok(Reply { code: head.status.as_u16(), headers: head.headers, text, body })
        };
        let reply = block_on(async { tokio::time::timeout(TIMEOUT, exchange).await? });
        reply.unwrap_or_else(|error| Reply { text: format!("{error:#}"), ..Reply::default() })
    }

    /// Opens a watch on `path`, which may have a query. Its events end when the server ends them,
    /// or after a minute of silence.
    #[track_caller]
    pub fn watch(&self, path: &str) -> impl Iterator<Item = Value> + Send + use<> {
        self.try_watch(path).unwrap()
    }

    pub fn try_watch(&self, path: &str) -> anyhow::Result<impl Iterator<Item = Value> + Send + use<>> {
        let path = format!("{path}{}watch=true", if path.contains('?') { '&' } else { '?' });
        let response = block_on(self.open("GET", &path, JSON, Vec::new()))?;
        anyhow::ensure!(response.status() == 200, "GET {path}: {}", response.status());
        let (sender, events) = mpsc::channel();
        RUNTIME.spawn(async move {
            let (mut body, mut pending) = (response.into_body(), Vec::new());
            while let Some(Ok(frame)) = body.frame().await {
                pending.extend(frame.into_data().unwrap_or_default());
                while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                    let line: Vec<_> = pending.drain(..=end).collect();
                    if sender.send(serde_json::from_slice(&line).unwrap()).is_err() {
                        return;
                    }
                }
            }
        });
        Ok(std::iter::from_fn(move || events.recv_timeout(TIMEOUT).ok()))
    }

    pub fn is_ready(&self) -> bool {
        self.send("GET", "/readyz", JSON, "").code == 200
    }

    /// Even if its store is full.
    pub fn is_serving(&self) -> bool {
        self.send("GET", "/readyz?exclude=space", JSON, "").code == 200
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with_input(args, "")
    }

    #[track_caller]
    pub fn kubectl_with_input(&self, args: &[&str], stdin: &str) -> Output {
        // A cache of its own, since another test's hub may have had other kinds.
        let cache = self.kubeconfig.parent().unwrap().with_extension("kubectl-cache");
        run(Command::new("kubectl").env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", cache).args(args), stdin)
    }

    /// `kubectl apply` of YAML or JSON, which must succeed.
    #[track_caller]
    pub fn apply(&self, manifests: &str) -> String {
        self.kubectl_with_input(&["apply", "-f", "-"], manifests).ok()
    }

    #[track_caller]
    pub fn helm(&self, args: &[&str]) -> Output {
        run(Command::new("helm").env("KUBECONFIG", &self.kubeconfig).args(args), "")
    }

    async fn open(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Response<Body>> {
        let request = Request::builder().method(method).uri(path);
        let request = request.header("content-type", content_type).header("user-agent", "e2e").body(body.into())?;
        Ok(self.client.send(request).await?)
    }
}

/// The URL path of an object's collection. It is namespaced if the object names a namespace.
pub fn collection_of(object: &Value) -> String {
    let (version, kind) = (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap().to_lowercase());
    let plural = match kind.strip_suffix('y') {
        _ if kind == "endpoints" => kind,
        Some(stem) if !stem.ends_with('a') => format!("{stem}ies"),
        _ if kind.ends_with('s') => format!("{kind}es"),
        _ => format!("{kind}s"),
    };
    let root = if version == "v1" { "/api" } else { "/apis" };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{version}/{plural}"),
    }
}

pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), object["metadata"]["name"].as_str().unwrap())
}
