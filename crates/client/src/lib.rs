//! A client for any Kubernetes API server, a member's or the hub's, that deals in paths and JSON.
//!
//! Every call has a deadline. A server that gave no answer is told apart from one that refused: see [`is_unreachable`].

mod chunks;
mod dial;
mod follow;
mod kubeconfig;
mod member;
mod mirror;
pub mod relay;
mod replicas;
pub mod tunnel;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use flotilla_api as api;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub use chunks::Chunks;
pub use follow::{Event, Follow};
pub use kubeconfig::{load_config, load_replicas, replicas_of};
pub use member::{member_client, member_digest, member_secret_data};
pub use mirror::Mirror;

use self::replicas::Replicas;
use crate::api::error::ApiError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PRODUCT: HeaderValue = HeaderValue::from_static(concat!("flotilla/", env!("CARGO_PKG_VERSION")));
const UNREACHABLE: &str = "Unreachable";
/// A refusal may quote the whole of the largest object. One that is longer is known by its code alone.
const MAX_ERROR_BYTES: usize = 4 << 20;

pub const JSON: &str = "application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<Replicas>);

impl Client {
    pub fn new(config: kube::Config) -> Result<Self, ApiError> {
        Self::across(vec![config])
    }

    /// For the replicas of one hub, as [`load_replicas`] gives them. It moves on to the next when one fails.
    pub fn across(configs: Vec<kube::Config>) -> Result<Self, ApiError> {
        let clients = configs.into_iter().map(Self::connect).collect::<Result<Vec<_>, _>>()?;
        if clients.is_empty() {
            return Err(ApiError::internal("a client needs a server"));
        }
        Ok(Self(Arc::new(Replicas { clients, current: AtomicUsize::new(0) })))
    }

    /// The index of the replica in use.
    pub fn replica(&self) -> usize {
        self.0.current.load(Relaxed)
    }

    fn connect(mut config: kube::Config) -> Result<kube::Client, ApiError> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // The callers' queues retry, and know when to stop.
        config.default_retry = false;
        config.headers.push((USER_AGENT, PRODUCT));
        let server = config.cluster_url.clone();
        kube::Client::try_from(config).map_err(|error| unusable(&server, &error))
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.0.clients[0].default_namespace()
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
        let request =
            Request::builder().method(method).uri(path).header(ACCEPT, JSON).header(CONTENT_TYPE, content_type);
        let body = body.map(serde_json::to_vec).transpose().map_err(ApiError::internal)?.unwrap_or_default();
        let reply = self.exchange(request, body).await?;
        serde_json::from_slice(reply.body()).map_err(|error| garbled(path, error))
    }

    /// Sends any request, and reads the whole reply. A code of 400 or more is an error.
    pub async fn exchange(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Response<Bytes>, ApiError> {
        within(REQUEST_TIMEOUT, async {
            let (head, body) = self.open(request, body).await?.into_parts();
            Ok(Response::from_parts(head, body.collect_bytes().await.map_err(|error| unreachable(causes(&error)))?))
        })
        .await
    }

    /// Reads a reply that may take long, for as long as it keeps coming.
    pub async fn download(&self, path: &str) -> Result<Bytes, ApiError> {
        let mut body = within(REQUEST_TIMEOUT, self.open(Request::get(path), Vec::new())).await?.into_body();
        let mut bytes = Vec::new();
        let mut next = async || body.frame().await.transpose().map_err(|error| unreachable(causes(&error)));
        while let Some(frame) = within(REQUEST_TIMEOUT, next()).await? {
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        Ok(bytes.into())
    }

    /// Sends a request as it is, and returns the reply as it comes, whatever its code. The deadline is the caller's.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, ApiError> {
        self.0.send(request).await.map_err(|error| unreachable(causes(&error)))
    }

    async fn open(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Response<Body>, ApiError> {
        let request = request.body(Bytes::from(body)).map_err(ApiError::bad_request)?;
        let reply = self.send(request).await?;
        let code = reply.status();
        if code.as_u16() < 400 {
            return Ok(reply);
        }
        let body = Limited::new(reply.into_body(), MAX_ERROR_BYTES).collect().await;
        let body = body.map(|body| body.to_bytes()).unwrap_or_default();
        Err(match serde_json::from_slice::<Value>(&body) {
            Ok(status) if status["kind"] == "Status" => ApiError::from_status(code.as_u16(), &status),
            _ => ApiError::new(
                code.as_u16(),
                "",
                format!("{code}: {}", String::from_utf8_lossy(&body[..body.len().min(512)]).trim()),
            ),
        })
    }
}

/// The path of a collection. `namespace` is empty for a cluster-scoped kind, or for all namespaces.
pub fn collection_path(api_version: &str, plural: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{}/{plural}", escape(namespace)),
    }
}

pub fn object_path(api_version: &str, plural: &str, namespace: &str, name: &str) -> String {
    format!("{}/{}", collection_path(api_version, plural, namespace), escape(name))
}

/// Makes text safe as one path segment or query value.
pub fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

/// Whether the server gave no answer at all.
pub fn is_unreachable(error: &ApiError) -> bool {
    error.reason == UNREACHABLE
}

/// Counts a call that takes too long as unanswered.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(unreachable(format!("no answer within {limit:?}"))))
}

fn unusable(server: &http::Uri, error: &(dyn std::error::Error + 'static)) -> ApiError {
    ApiError::bad_request(format!("the credentials for {server} cannot be used: {}", causes(error)))
}

fn unreachable(why: String) -> ApiError {
    ApiError::new(503, UNREACHABLE, why)
}

/// Gives only the position of the fault: serde's own message may quote a Secret.
fn garbled(path: &str, error: serde_json::Error) -> ApiError {
    ApiError::new(
        502,
        "BadGateway",
        format!("the reply for {path} is not the expected JSON at byte {}", error.column()),
    )
}

/// The innermost cause, which is the one that names the fault: "Connection refused", "invalid peer certificate".
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
