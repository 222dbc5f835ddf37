//! Writes and subresources through the global proxy. Each goes to the one cluster that has the object.
//!
//! While a cluster is silent nobody can tell that there is only one, so then nothing is changed or run.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_search::{Form, Listing, Missing, Position, SOURCE, Source};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, UPGRADE};
use http::{HeaderValue, Method};
use serde_json::Value;

use super::read;
use super::scope::{Scope, proxying};
use crate::action::{Action, ResourceTarget};
use crate::pipeline::Request;
use crate::response::{JSON, Response};
use crate::{ApiServer, cluster_proxy};

pub(super) async fn forward(
    server: &ApiServer,
    request: &Request,
    scope: &Scope,
    sources: &[Source],
    target: &ResourceTarget,
    path: &str,
) -> Result<Response, ApiError> {
    if target.name.is_empty() {
        let message = "the global proxy changes only an object that exists, by name: use a policy or a cluster proxy";
        return Err(ApiError::new(405, "MethodNotAllowed", message));
    }
    let is_upgrade = request.head.headers.contains_key(UPGRADE);
    if is_upgrade {
        request.rely_on(&server.access.rbac, Action { verb: "create".into(), ..request.action.clone() })?;
    }
    let listing = Listing::start(scope.search(Form::Object, &target.name), sources, 1).await?;
    let cluster = read::only_cluster(&listing, target)?;
    // A cluster that refuses the caller holds nothing that they could have meant.
    let silent = Vec::from_iter(listing.missing.into_iter().filter(|missing| missing.code != 403));
    if !silent.is_empty() && (is_upgrade || !request.action.is_read()) {
        let why = Missing::failure(&silent);
        return Err(ApiError::unavailable(format!(
            "another cluster may have this name too: use a cluster proxy; {why}"
        )));
    }
    let mut passed = request.as_asking(proxying(&request.action.verb, &cluster));
    request.rely_on(&server.access.rbac, passed.action.clone())?;
    restore_body(&mut passed, &cluster, target).await?;
    let mut response = cluster_proxy::forward(server, &passed, &cluster, path).await?;
    read::warn(&mut response, &silent);
    Ok(response)
}

/// Takes out of the body what a search put into the object. A body that cannot be read is the member's to refuse.
async fn restore_body(request: &mut Request, cluster: &str, target: &ResourceTarget) -> Result<(), ApiError> {
    let is_patch = request.head.method == Method::PATCH;
    let body = match request.head.method {
        Method::PUT | Method::DELETE if target.subresource != "proxy" => {
            request.decode().await.ok().map(|body| body.value)
        }
        Method::PATCH if target.subresource != "proxy" => serde_json::from_slice(&request.body).ok(),
        _ => None,
    };
    let Some(mut body) = body else { return Ok(()) };
    let elsewhere =
        || ApiError::conflict(&read::key(target), format!("it was read elsewhere, and is now in {cluster}"));
    if restore(&mut body, cluster, &target.namespace).ok_or_else(elsewhere)? {
        request.body = body.to_string().into();
        request.head.headers.remove(CONTENT_LENGTH);
        if !is_patch {
            request.head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        }
    }
    Ok(())
}

/// Whether anything changed. `None` if the object came from another cluster.
fn restore(body: &mut Value, cluster: &str, namespace: &str) -> Option<bool> {
    let source = body.unset(&["metadata", "annotations", SOURCE]);
    if source.as_ref().is_some_and(|source| source.is_string() && source != cluster) {
        return None;
    }
    let mut is_changed = source.is_some();
    for path in [["metadata", "resourceVersion"], ["preconditions", "resourceVersion"]] {
        if let Some(position) = Position::decode(body.text(&path)) {
            body.set(&path, position.of_object(cluster, namespace)?);
            is_changed = true;
        }
    }
    Some(is_changed)
}
