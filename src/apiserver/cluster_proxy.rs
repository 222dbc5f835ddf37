//! `clusters/NAME/proxy/…`: passes a request to a member, as the user who sent it.
//!
//! The hub's RBAC decides who gets through, and the member's own what they may do there.

use flotilla_api::error::ApiError;
use flotilla_client::relay;
use http::header::{COOKIE, SET_COOKIE, UPGRADE};

use super::ApiServer;
use super::action::{Action, ResourceTarget, Target};
use super::pipeline::Request;
use super::response::{self, Response};

const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters/";
/// What exec, attach and port-forward speak. After any other upgrade, a connection might go on taking requests.
const UPGRADES: [&str; 2] = ["websocket", "SPDY/3.1"];

/// The cluster, if the request is for this subresource of one.
pub(super) fn cluster_of<'a>(request: &'a Request, wanted: &str) -> Option<&'a str> {
    let Target::Resource(target) = &request.action.target else { return None };
    let ResourceTarget { group, version, resource, subresource, namespace, name, .. } = target;
    let parts = [group, version, resource, subresource, namespace].map(String::as_str);
    (parts == ["cluster.karmada.io", "v1alpha1", "clusters", wanted, ""]).then_some(name)
}

pub(super) async fn serve(server: &ApiServer, request: &Request, cluster: &str) -> Result<Response, ApiError> {
    if cluster == "*" {
        let why = "name one cluster, or use /apis/search.karmada.io/v1alpha1/proxying/karmada/proxy to reach them all";
        return Err(ApiError::bad_request(why));
    }
    // From the path as it was sent, so that the member gets its escapes as they are.
    let path = request.head.uri.path().strip_prefix(&format!("{CLUSTERS}{cluster}/proxy"));
    match path.ok_or_else(response::no_such_path)? {
        "" => forward(server, request, cluster, "/").await,
        path if path.starts_with('/') => forward(server, request, cluster, path).await,
        _ => Err(response::no_such_path()),
    }
}

/// Sends an authorized request on to `path` in a member. A connection that both ends upgrade is joined.
pub(super) async fn forward(
    server: &ApiServer,
    request: &Request,
    cluster: &str,
    path: &str,
) -> Result<Response, ApiError> {
    let Request { head, user, action, body, .. } = request;
    let uri = head.uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    let outgoing = http::Request::builder().method(&head.method).uri(uri).body(body.clone());
    let mut outgoing = outgoing.map_err(ApiError::bad_request)?;
    let headers = outgoing.headers_mut();
    *headers = relay::passing(&head.headers);
    // Cookies belong to the hub's address, which all members share.
    headers.remove(COOKIE);

    let mut caller = None;
    if UPGRADES.iter().any(|known| known.eq_ignore_ascii_case(request.header(UPGRADE))) {
        // A WebSocket starts with a GET, but someone who may only read must not run commands.
        request.rely_on(&server.access.rbac, Action { verb: "create".into(), target: action.target.clone() })?;
        caller = relay::repeat_upgrade(head, headers);
    }
    let mut reply = Box::pin(server.members.send(cluster, user, outgoing)).await?;
    relay::conclude(&mut reply, caller, &format!("cluster {cluster}"))?;
    reply.headers_mut().remove(SET_COOKIE);
    Ok(response::relayed(reply, server.stopping.clone()))
}
