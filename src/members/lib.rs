//! Gets a request from any replica to any member: straight to its API server, or down its agent's tunnel.
//!
//! The way is found anew for each request, so a new token or a tunnel that has moved needs no new handle. A request
//! always names its user to the member, and a member that is slow delays no other.

mod direct;
mod grants;
mod holder;
mod tunnels;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{ClusterSpec, SyncMode};
use flotilla_api::karmada::demand::{ESTIMATE_PATH, Question};
use flotilla_api::user::User;
use flotilla_api::well_known::CLUSTERS;
use flotilla_client::Client;
use flotilla_pki::Pki;
use flotilla_store::registry::Registry;
use http::{Request, Response};
use http_body_util::{BodyExt, Either, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};

use self::direct::Direct;
pub use self::grants::{Grants, Subjects};
pub use self::tunnels::{RELAY_PATH, Tunnels};

/// How many requests may wait for the start of one member's reply. An open watch or exec waits no more.
const MAX_WAITING: usize = 200;
const MAX_ANSWER_BYTES: usize = 64;

pub type Body = Either<flotilla_client::Body, Incoming>;

/// Clones share their connections.
#[derive(Clone)]
pub struct Members(Arc<Shared>);

struct Shared {
    registry: Registry,
    grants: Grants,
    tunnels: Tunnels,
    by_name: Mutex<HashMap<String, Arc<Member>>>,
}

struct Member {
    waiting: Semaphore,
    direct: Direct,
}

#[derive(Deserialize)]
struct Cluster {
    spec: ClusterSpec,
}

impl Members {
    pub fn new(registry: Registry, pki: watch::Receiver<Arc<Pki>>) -> Self {
        let (grants, tunnels) = (Grants::new(registry.cache()), Tunnels::new(registry.clone(), pki));
        Self(Arc::new(Shared { registry, grants, tunnels, by_name: Mutex::default() }))
    }

    pub fn tunnels(&self) -> &Tunnels {
        &self.0.tunnels
    }

    /// A client with the rights that `user` has in the member. The caller must have checked that it may go there.
    pub fn client_as(&self, cluster: &str, user: Arc<User>) -> Client {
        let (members, cluster) = (self.clone(), Arc::<str>::from(cluster));
        Client::from_fn(move |request| {
            let (members, cluster, user) = (members.clone(), cluster.clone(), user.clone());
            async move { members.send(&cluster, &user, request).await }
        })
    }

    /// Sends a request as `user`. It must not itself say who is asking.
    pub async fn send(&self, name: &str, user: &User, mut request: Request<Bytes>) -> Result<Response<Body>, ApiError> {
        let Shared { registry, grants, tunnels, .. } = &*self.0;
        let key = CLUSTERS.key("", name);
        let cluster = registry.cache().get(&key).ok_or_else(|| ApiError::not_found(&key))?;
        let Cluster { spec } = cluster.parse().map_err(ApiError::internal)?;
        grants.of(name).impersonate(user, request.headers_mut())?;
        let member = self.member(name);
        let _slot = member.waiting.try_acquire().map_err(|_| too_many(name))?;

        let has_tunnel = spec.sync_mode == SyncMode::Pull && (tunnels.is_open(name) || !direct::is_offered(&spec));
        let reply = if has_tunnel {
            tunnels.send(name, request).await.map(|reply| reply.map(Either::Right))
        } else {
            match member.direct.client(registry.cache(), &cluster, &spec) {
                Ok(client) => client.send(request).await.map(|reply| reply.map(Either::Left)),
                Err(error) => Err(error),
            }
        };
        reply.map_err(|error| ApiError::unavailable(format!("cannot reach cluster {name}: {}", error.message)))
    }

    /// Puts a question of the hub's own to a pull-mode agent. None if it has no tunnel, or does not know yet.
    pub async fn ask_agent(&self, name: &str, question: &Question) -> Result<Option<u32>, ApiError> {
        if !self.tunnels().is_open(name) {
            return Ok(None);
        }
        let body = serde_json::to_vec(question).map_err(ApiError::internal)?;
        let request = Request::post(ESTIMATE_PATH).body(body.into()).map_err(ApiError::internal)?;
        let reply = Limited::new(self.tunnels().send(name, request).await?.into_body(), MAX_ANSWER_BYTES);
        let answer = reply.collect().await.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
        answer.ok_or_else(|| ApiError::unavailable("its agent gives no estimates: upgrade it"))
    }

    fn member(&self, name: &str) -> Arc<Member> {
        let mut all = self.0.by_name.lock();
        if let Some(member) = all.get(name) {
            return member.clone();
        }
        all.retain(|name, _| self.0.registry.cache().get(&CLUSTERS.key("", name)).is_some());
        let member = Arc::new(Member { waiting: Semaphore::new(MAX_WAITING), direct: Direct::default() });
        all.insert(name.into(), member.clone());
        member
    }
}

fn too_many(name: &str) -> ApiError {
    let why = format!("{MAX_WAITING} requests are already waiting for cluster {name}: try again later");
    let mut error = ApiError::new(429, "TooManyRequests", why);
    error.details.set(&["retryAfterSeconds"], 1);
    error
}
