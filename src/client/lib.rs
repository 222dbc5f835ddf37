//! A client for any Kubernetes API server, a member's or the hub's, that deals in paths and JSON.
//!
//! Every call has a deadline. A server that gave no answer is told apart from one that refused: see [`is_unreachable`].

mod chunks;
mod dial;
mod failure;
mod follow;
mod identity;
mod kubeconfig;
mod member;
mod mirror;
mod pace;
mod paths;
mod pool;
pub mod relay;
mod replicas;
pub mod tunnel;
pub mod webhook;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::Value;

pub use self::chunks::Chunks;
pub use self::dial::shown_certificates;
pub use self::failure::{CertificateFault, certificate_fault, is_throttled, is_unreachable, retry_after, within};
use self::failure::{broken, chain, garbled, refusal};
pub use self::follow::{Event, Follow};
use self::identity::Unconfirmed;
pub use self::identity::{Identity, is_replaced};
pub use self::kubeconfig::{load_config, load_replicas, replicas_of};
pub use self::member::{member_client, member_digest, member_secret_data};
pub use self::mirror::Mirror;
pub use self::pace::Pace;
pub use self::paths::{collection_path, escape, object_path};
use self::replicas::Replicas;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub const JSON: &str = "application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    replicas: Arc<Replicas>,
    identity: Option<Arc<Identity>>,
    pace: Option<Arc<Pace>>,
}

impl Client {
    /// The same client, with each call whose reply is read whole held to `pace`.
    pub fn paced(&self, pace: Arc<Pace>) -> Self {
        Self { pace: Some(pace), ..self.clone() }
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.replicas.clients[0].default_namespace()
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
        // Before the deadline starts: waiting for a turn does not make a server unreachable.
        let turn = match &self.pace {
            Some(pace) => Some((pace, pace.admit().await)),
            None => None,
        };
        let exchange = async {
            let (head, body) = self.open(request, body).await?.into_parts();
            Ok(Response::from_parts(head, body.collect_bytes().await.map_err(broken)?))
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
            let unconfirmed = chain(&error).find_map(|cause| cause.downcast_ref::<Unconfirmed>());
            unconfirmed.map(|Unconfirmed(why)| why.clone()).unwrap_or_else(|| broken(error))
        })
    }

    async fn open(&self, request: http::request::Builder, body: Vec<u8>) -> Result<Response<Body>, ApiError> {
        let request = request.body(Bytes::from(body)).map_err(ApiError::bad_request)?;
        let reply = self.send(request).await?;
        if reply.status().as_u16() < 400 { Ok(reply) } else { Err(refusal(reply).await) }
    }
}
