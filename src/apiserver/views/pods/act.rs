//! Requests for one of the members' pods: get, delete, logs, exec, attach and port-forward.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{CLUSTERS, PODS};
use flotilla_client::{JSON, object_path};
use flotilla_search::{Missing, SOURCE};
use flotilla_store::registry::{Attempt, Operation, Target};
use http::header::UPGRADE;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::find::Matches;
use super::{Found, version, warnings};
use crate::action::{self, Action, ResourceTarget};
use crate::pipeline::Request;
use crate::resources::{View, whole_delete_options, write_context};
use crate::response::{self, Response, no_such_method};
use crate::{ApiServer, cluster_proxy};

/// The subresources that a member's kubelet answers, with their verbs.
pub const STREAMS: [(&str, &[&str]); 4] = [
    ("attach", &["create", "get"]),
    ("exec", &["create", "get"]),
    ("log", &["get"]),
    ("portforward", &["create", "get"]),
];

/// A request for one of the [`STREAMS`] of a pod.
pub struct Stream<'a>(&'a ResourceTarget);

pub fn stream_of(request: &Request) -> Option<Stream<'_>> {
    let action::Target::Resource(target) = &request.action.target else { return None };
    let ResourceTarget { group, version, resource, subresource, namespace, has_tail, .. } = target;
    let is_it = [group, version, resource] == ["", "v1", "pods"]
        && !namespace.is_empty()
        && !has_tail
        && STREAMS.iter().any(|(name, verbs)| name == subresource && verbs.contains(&&*request.action.verb));
    is_it.then_some(Stream(target))
}

impl Stream<'_> {
    pub async fn serve(self, server: &ApiServer, request: &Request) -> Result<Response, ApiError> {
        let ResourceTarget { subresource, namespace, name, .. } = self.0;
        let (key, is_log) = (PODS.key(namespace, name), subresource == "log");
        if !is_log && request.head.headers.contains_key(UPGRADE) {
            // A WebSocket starts with a GET, but someone who may only read must not run commands.
            request.rely_on(&server.access.rbac, Action { verb: "create".into(), ..request.action.clone() })?;
        }
        let is_template = server.registry.cache().get(&key).is_some();
        let mut matches = if is_template { server.pods.copies_of(&key).await } else { find(server, &key).await? };
        let mut notes = warnings(&matches.missing);
        if is_template && is_log && matches.pods.len() > 1 {
            // Whoever reads a test's log wants to know why it failed.
            matches.pods.sort_by_key(|(pod, _)| pod.value["status"]["phase"] != "Failed");
            notes.push(format!("this is the log of the first of: {}", matches.names()));
            matches.pods.truncate(1);
        }
        let absent = || match is_template {
            true => {
                ApiError::bad_request(format!("the pod {name} runs in no member: see `flotilla explain pod/{name}`"))
            }
            false => ApiError::not_found(&key),
        };
        let (pod, _) = only(matches, &key, is_log)?.ok_or_else(absent)?;
        if !is_log {
            // It is still shown, since it still runs.
            let cluster = server.registry.cache().get(&CLUSTERS.key("", &pod.cluster));
            let (cluster, tenancy) = (cluster.and_then(|it| it.parse_without_status().ok()), server.pods.tenants.now());
            if let Some(bar) = cluster.and_then(|cluster| tenancy.of(namespace).bar(&cluster)) {
                return Err(ApiError::refused(&key, format!("cluster {} {bar}", pod.cluster)));
            }
            notes.extend(
                admit(server, request, &key, Operation::Connect, &connect_options(request, subresource)).await?,
            );
        }
        let claim = server.pods.streams.admit(&pod.cluster, namespace)?;
        let mut passed = request.as_asking(request.action.clone());
        passed.user = server.pods.user.clone();
        let path = format!("{}/{subresource}", object_path("v1", "pods", namespace, &pod.meta.name));
        let mut response = cluster_proxy::forward(server, &passed, &pod.cluster, &path).await?;
        response::warn(&mut response, &notes);
        Ok(response::holding(response, claim))
    }
}

/// As admission sees them.
fn connect_options(request: &Request, subresource: &str) -> Value {
    let kind = match subresource {
        "attach" => "PodAttachOptions",
        "exec" => "PodExecOptions",
        _ => "PodPortForwardOptions",
    };
    let mut options = json!({"apiVersion": "v1", "kind": kind});
    for flag in ["stdin", "stdout", "stderr", "tty"] {
        options.set(&[flag], request.query.flag(flag).filter(|is_set| *is_set));
    }
    options.set(&["container"], request.query.get("container"));
    options.set(&["command"], Some(Vec::from_iter(request.query.all("command"))).filter(|words| !words.is_empty()));
    options
}

/// Asks the hub's policies and webhooks, since the member's own will not learn who it is. `object` is the pod that is
/// deleted, or the options of a connection. Returns warnings.
async fn admit(
    server: &ApiServer,
    request: &Request,
    key: &ObjectKey,
    operation: Operation,
    object: &Value,
) -> Result<Vec<String>, ApiError> {
    let resource = server.registry.catalog().stored(&PODS).cloned().ok_or_else(response::no_such_path)?;
    let subresource = stream_of(request).map(|stream| stream.0.subresource.clone()).unwrap_or_default();
    let target = Target { resource, namespace: key.namespace.to_string(), name: key.name.to_string(), subresource };
    let context = write_context(request)?;
    let (old, new) = if operation == Operation::Delete { (Some(object), None) } else { (None, Some(object)) };
    let attempt = Attempt { registry: &server.registry, operation, target: &target, request: &context, old };
    for judge in &server.judges {
        judge.validate(attempt, new).await?;
    }
    Ok(std::mem::take(&mut *context.warnings.lock()))
}

/// `None` unless the request is for one of the members' pods.
pub async fn answer(server: &ApiServer, request: &Request, target: &Target) -> Result<Option<Response>, ApiError> {
    let (key, verb) = (target.key(), &*request.action.verb);
    if ["list", "watch", "create", "deletecollection"].contains(&verb) || server.registry.cache().get(&key).is_some() {
        return Ok(None);
    }
    let is_edit = !["get", "delete"].contains(&verb);
    let matches = if is_edit { server.pods.shown_as(&key).await? } else { find(server, &key).await? };
    let mut notes = warnings(&matches.missing);
    // A tool that asks whether a Pod template exists must hear no, though a member is down.
    if matches.pods.is_empty() {
        return Ok(None);
    }
    let Some((mut pod, template)) = only(matches, &key, verb == "get")? else { return Ok(None) };
    if is_edit {
        let message =
            format!("this pod is in cluster {}: change its template, or use that cluster's proxy", pod.cluster);
        return Err(ApiError { message, ..no_such_method() });
    }
    let view = View::of_object(request, target)?;
    if verb == "delete" {
        if pod.meta.name == *key.name {
            notes.push(format!("kubectl waits for this pod to go only under the name {}.{}", key.name, pod.cluster));
        }
        notes.extend(admit(server, request, &key, Operation::Delete, &pod.value).await?);
        pod = delete(server, request, pod, &key).await?;
    }
    let shown = pod.shown(&template).ok_or_else(|| ApiError::internal("the member's pod cannot be read"))?;
    let mut response = view.object(StatusCode::OK, &shown);
    response::warn(&mut response, &notes);
    Ok(Some(response))
}

async fn find(server: &ApiServer, key: &ObjectKey) -> Result<Matches, ApiError> {
    let shown = server.pods.shown_as(key).await?;
    Ok(if shown.pods.is_empty() { server.pods.named(key).await } else { shown })
}

/// While a cluster is silent, nobody can tell that there is only one. That is good enough only for reading.
fn only(
    mut matches: Matches,
    key: &ObjectKey,
    is_read: bool,
) -> Result<Option<(Found, std::sync::Arc<ObjectReference>)>, ApiError> {
    if matches.pods.len() > 1 {
        return Err(ApiError::conflict(
            key,
            format_args!("several clusters have it: choose among {}", matches.names()),
        ));
    }
    if !matches.missing.is_empty() && (!is_read || matches.pods.is_empty()) {
        let why = Missing::failure(&matches.missing);
        return Err(ApiError::unavailable(format!("write the pod as {}.CLUSTER, since it may be in {why}", key.name)));
    }
    Ok(matches.pods.pop())
}

/// Returns the pod as it is afterwards.
async fn delete(server: &ApiServer, request: &Request, pod: Found, key: &ObjectKey) -> Result<Found, ApiError> {
    let mut options = whole_delete_options(request).await?;
    let replaced = || ApiError::conflict(key, "the precondition does not hold");
    if options["preconditions"]["uid"].as_str().is_some_and(|uid| uid != pod.meta.uid) {
        return Err(replaced());
    }
    options.set(&["preconditions", "uid"], &*pod.meta.uid);
    if let Some(given) = options["preconditions"]["resourceVersion"].as_str() {
        options.set(&["preconditions", "resourceVersion"], version::members_own(given).ok_or_else(replaced)?);
    }
    let member = server.members.client_as(&pod.cluster, server.pods.user.clone());
    let path = object_path("v1", "pods", &pod.meta.namespace, &pod.meta.name);
    let mut reply =
        member.call(Method::DELETE, &path, JSON, Some(&options)).await.map_err(|error| match error.code {
            // It is about the hub's credential, and must not make the caller doubt their own.
            401 => ApiError::unavailable(format!("cluster {}: {error}", pod.cluster)),
            _ => error,
        })?;
    reply.set(&["metadata", "annotations", SOURCE], &*pod.cluster);
    Ok(if reply["kind"] == "Pod" { Found::new(reply) } else { pod })
}
