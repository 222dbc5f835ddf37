//! A client for any Kubernetes API server, a member's or the hub's, that deals in paths and JSON.
//!
//! Every call has a deadline. A server that gave no answer is told apart from one that refused: see [`is_unreachable`].

mod chunks;
mod config;
mod dial;
mod failure;
mod follow;
mod identity;
mod kubeconfig;
mod login;
mod member;
mod mirror;
mod multiplex;
mod pace;
mod paths;
mod pool;
mod proxy;
pub mod relay;
mod replicas;
mod server;
pub mod tls;
pub mod tunnel;
pub mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use http::header::{ACCEPT, CONTENT_TYPE, WARNING};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use serde_json::Value;
use tower::BoxError;

pub use self::chunks::Chunks;
pub use self::config::Config;
pub use self::dial::{grpc_connector, shown_certificates};
pub use self::failure::{CertificateFault, certificate_fault, is_throttled, is_unreachable, retry_after, within};
use self::failure::{broken, chain, garbled, refusal};
pub use self::follow::{Event, Follow};
use self::identity::Unconfirmed;
pub use self::identity::{Identity, is_replaced};
pub use self::kubeconfig::{Kubeconfig, load_config};
pub use self::login::{Login, Pem};
pub use self::member::{
    agent_client, member_client, member_config, member_digest, member_proxy_url, member_secret_data,
};
pub use self::mirror::Mirror;
pub use self::pace::Pace;
pub use self::paths::{collection_path, escape, object_path};
use self::pool::{Wire, boxed_body};
use self::replicas::Replicas;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub const JSON: &str = "application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const APPLY_PATCH: &str = "application/apply-patch+yaml";

pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    replicas: Arc<Replicas>,
    identity: Option<Arc<Identity>>,
    pace: Option<Arc<Pace>>,
}

impl Client {
    /// It blocks for as long as a credential's plugin runs.
    pub fn new(config: Config) -> Result<Self, ApiError> {
        Self::across(vec![config])
    }

    /// For the replicas of one hub. It moves on to the next when one fails.
    pub fn across(configs: Vec<Config>) -> Result<Self, ApiError> {
        let namespace =
            configs.first().ok_or_else(|| ApiError::internal("a client needs a server"))?.default_namespace.clone();
        let wires = configs.into_iter().map(|config| connect(config, BTreeMap::new(), None));
        Ok(Self::of(wires.collect::<Result<_, _>>()?, &namespace))
    }

    /// One that talks only to the cluster with `identity`. `proxy_headers` go to an HTTP proxy in `config`, and never
    /// to the server.
    pub fn for_member(
        config: Config,
        proxy_headers: &BTreeMap<String, String>,
        identity: Arc<Identity>,
    ) -> Result<Self, ApiError> {
        let wire = connect(config, proxy_headers.clone(), Some(identity.clone()))?;
        Ok(Self { identity: Some(identity), ..Self::of(vec![wire], "default") })
    }

    /// One whose requests `answer` answers. An error from it counts as no answer.
    pub fn from_fn<F, B>(answer: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Response<B>, ApiError>> + Send + 'static,
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let wire: Wire = Arc::new(move |request| {
            let answered = answer(request);
            Box::pin(async move { Ok(answered.await?.map(boxed_body)) })
        });
        Self::of(vec![wire], "default")
    }

    fn of(clients: Vec<Wire>, namespace: &str) -> Self {
        let replicas = Replicas { clients, current: 0.into(), namespace: namespace.into() };
        Self { replicas: replicas.into(), identity: None, pace: None }
    }

    /// The same client, with each call whose reply is read whole held to `pace`.
    pub fn paced(&self, pace: Arc<Pace>) -> Self {
        Self { pace: Some(pace), ..self.clone() }
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.replicas.namespace
    }

    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.call(Method::GET, path, JSON, None).await
    }

    /// `None` if there is no such object.
    pub async fn find(&self, path: &str) -> Result<Option<Value>, ApiError> {
        self.get(path).await.map(Some).or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<Value, ApiError> {
        self.call(Method::POST, collection, JSON, Some(object)).await
    }

    pub async fn patch(&self, path: &str, content_type: &str, patch: &Value) -> Result<Value, ApiError> {
        self.call(Method::PATCH, path, content_type, Some(patch)).await
    }

    /// Deletes an object if it meets `preconditions` (`uid`, `resourceVersion`). Its dependents follow in the background.
    pub async fn delete(&self, path: &str, preconditions: Value) -> Result<Value, ApiError> {
        let options = serde_json::json!({"propagationPolicy": "Background", "preconditions": preconditions});
        self.call(Method::DELETE, path, JSON, Some(&options)).await
    }

    pub async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        self.call_with_warnings(method, path, content_type, body).await.map(|(value, _)| value)
    }

    /// Also returns the texts of the reply's `Warning` headers.
    pub async fn call_with_warnings(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<(Value, Vec<String>), ApiError> {
        let request =
            Request::builder().method(method).uri(path).header(ACCEPT, JSON).header(CONTENT_TYPE, content_type);
        let body = body.map(flotilla_api::json::to_vec).transpose().map_err(ApiError::internal)?.unwrap_or_default();
        let reply = self.exchange(request, body).await?;
        let value = flotilla_api::json::parse_value(reply.body()).map_err(|error| garbled(path, error))?;
        Ok((value, reply.headers().get_all(WARNING).iter().filter_map(warning).collect()))
    }

    /// Sends any request, and reads the whole reply. A code of 400 or more is an error.
    pub async fn exchange(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Response<Bytes>, ApiError> {
        // Before the deadline starts: waiting for a turn does not make a server unreachable.
        let turn = match &self.pace {
            Some(pace) => Some((pace, pace.admit().await)),
            None => None,
        };
        let exchange = async {
            let (head, body) = self.open(request, body).await?.into_parts();
            Ok(Response::from_parts(head, body.collect().await.map_err(broken)?.to_bytes()))
        };
        let outcome = within(REQUEST_TIMEOUT, exchange).await;
        if let (Some((pace, admitted)), Err(error)) = (turn, &outcome) {
            pace.failed(admitted, error);
        }
        outcome
    }

    /// Reads a reply that may take long, for as long as it keeps coming.
    pub async fn download(&self, path: &str) -> Result<Bytes, ApiError> {
        let mut body = within(REQUEST_TIMEOUT, self.open(Request::get(path), Vec::new())).await?.into_body();
        let mut bytes = Vec::new();
        while let Some(frame) =
            within(REQUEST_TIMEOUT, async { body.frame().await.transpose().map_err(broken) }).await?
        {
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        Ok(bytes.into())
    }

    /// Sends a request as it is, and returns the reply as it comes, whatever its code. The deadline is the caller's.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, ApiError> {
        if let Some(check) = self.due_check() {
            check.await?;
        }
        self.replicas.send(request).await.map_err(|error| {
            self.doubt();
            Unconfirmed::behind(&error).cloned().unwrap_or_else(|| broken(error))
        })
    }

    async fn open(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Response<Body>, ApiError> {
        let request = request.body(Bytes::from(body)).map_err(ApiError::bad_request)?;
        let reply = self.send(request).await?;
        if reply.status().as_u16() < 400 { Ok(reply) } else { Err(refusal(reply).await) }
    }
}

fn connect(
    config: Config,
    proxy_headers: BTreeMap<String, String>,
    identity: Option<Arc<Identity>>,
) -> Result<Wire, ApiError> {
    let url = config.cluster_url.clone();
    server::connect(config, proxy_headers, identity)
        .map_err(|why| ApiError::bad_request(format!("the credentials for {url} cannot be used: {why:#}")))
}

/// Kubernetes writes `299 - "TEXT"`, and escapes it as JSON would.
fn warning(header: &HeaderValue) -> Option<String> {
    serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok()
}
