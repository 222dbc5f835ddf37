//! The two ways into a pull cluster's tunnel: its own agent opens it, and another replica asks for a stream on it.
//!
//! Whoever holds a tunnel answers for the member, and whoever has a stream acts as its agent there. So no role can
//! grant either: each needs its own certificate.

use std::net::SocketAddr;
use std::sync::Arc;

use flotilla_api::enrolment::USER_PREFIX;
use flotilla_api::error::ApiError;
use flotilla_api::user::User;
use flotilla_client::relay;
use flotilla_client::tunnel::PROTOCOL;
use flotilla_members::RELAY_PATH;
use flotilla_pki::{ADMIN_USER, MASTERS};
use http::header::UPGRADE;
use http::{Method, StatusCode};
use hyper::upgrade::OnUpgrade;
use jiff::Timestamp;

use super::access::{ClientCertificate, Credential};
use super::listener::Peer;
use super::pipeline::Request;
use super::response::{self, Response};
use super::{ApiServer, cluster_proxy};

/// `None` if the request is for something else.
pub(super) async fn answer(server: &ApiServer, request: &Request, peer: &Peer) -> Option<Result<Response, ApiError>> {
    match cluster_proxy::cluster_of(request, "tunnel") {
        Some(cluster) => Some(open(server, request, peer, cluster)),
        None => Some(Box::pin(lend(server, request, peer, request.head.uri.path().strip_prefix(RELAY_PATH)?)).await),
    }
}

fn open(server: &ApiServer, request: &Request, peer: &Peer, cluster: &str) -> Result<Response, ApiError> {
    let is_its_agent = |user: &User| user.username.strip_prefix(USER_PREFIX) == Some(cluster);
    let Some((expires, credential)) = certified(request, peer, is_its_agent) else {
        return Err(ApiError::forbidden(format!("only the agent of cluster {cluster} may open its tunnel")));
    };
    let (connection, evicted) = (upgrade(request)?, peer.make_tunnel()?);
    let (rbac, user, action) = (server.access.rbac.clone(), request.user.clone(), request.action.clone());
    let (retired, holds) = (peer.retired.clone(), server.access.vouching_for(credential));
    // The tunnel outlives this request, and must not outlive what allowed it.
    let is_welcome = move || {
        let is_trusted = Timestamp::now().as_second() <= expires && !retired.is_cancelled() && holds();
        is_trusted && rbac.allows(&user, &action) && !evicted.is_cancelled()
    };
    let (members, cluster, address) = (server.members.clone(), cluster.to_owned(), own_address(peer));
    tokio::spawn(server.stopping.clone().run_until_cancelled_owned(async move {
        if let Err(error) = members.tunnels().hold(&cluster, &address, connection, is_welcome).await {
            tracing::debug!(cluster, %error, "a tunnel did not open");
        }
    }));
    Ok(switched())
}

async fn lend(server: &ApiServer, request: &Request, peer: &Peer, cluster: &str) -> Result<Response, ApiError> {
    let is_a_replica = |user: &User| user.username == ADMIN_USER && user.groups.iter().any(|group| group == MASTERS);
    certified(request, peer, is_a_replica).ok_or_else(|| ApiError::forbidden("this path is for the hub's replicas"))?;
    let replica = upgrade(request)?;
    tokio::spawn(relay::join(replica, server.members.tunnels().stream(cluster).await?));
    Ok(switched())
}

/// The connection's certificate and when it expires, if it names a wanted user who acts as nobody else.
fn certified(request: &Request, peer: &Peer, is_wanted: impl Fn(&User) -> bool) -> Option<(i64, Arc<Credential>)> {
    let ClientCertificate::Trusted { user, expires, credential } = &peer.certificate else { return None };
    (Arc::ptr_eq(user, &request.user) && is_wanted(user)).then(|| (*expires, credential.clone()))
}

fn upgrade(request: &Request) -> Result<OnUpgrade, ApiError> {
    let head = &request.head;
    let is_asked = head.method == Method::POST && head.headers.get(UPGRADE) == Some(&PROTOCOL);
    let connection = head.extensions.get::<OnUpgrade>().filter(|_| is_asked).cloned();
    connection.ok_or_else(|| ApiError::bad_request(format!("send a POST over HTTP/1.1 with Upgrade: {PROTOCOL:?}")))
}

fn switched() -> Response {
    let mut response = response::whole(StatusCode::SWITCHING_PROTOCOLS, response::TEXT, "");
    relay::name_upgrade(response.headers_mut(), PROTOCOL);
    response
}

/// Where the agent, or the balancer before it, reached this replica: the other replicas can most likely do the same.
fn own_address(peer: &Peer) -> String {
    let local = SocketAddr::new(peer.local.ip().to_canonical(), peer.local.port());
    // Unless that was a balancer on this very machine.
    let by_name = (local.ip().is_loopback() && peer.listener.ip().is_unspecified()).then(flotilla_pki::host_name);
    by_name.filter(|host| !host.is_empty()).map_or_else(|| local.to_string(), |host| format!("{host}:{}", local.port()))
}
