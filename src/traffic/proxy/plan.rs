//! A config, ready to serve. It never changes: a reload, or news from the hub, makes a new one, which inherits the
//! counters and the health of every listener and server that it shares with the old.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use flotilla_api::traffic::hosts::host_key;

use super::config::{self, Config, Name, Network};
use super::hub::{self, Answers, Backend};
use super::pool::Pool;

/// How long a client may take over its PROXY header or ClientHello, unless `waitForHello` says.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Plan {
    pub listeners: Vec<Arc<Listener>>,
    pub pools: Vec<Arc<Pool>>,
}

#[derive(Debug)]
pub struct Listener {
    pub name: Name,
    pub address: SocketAddr,
    pub max_connections: usize,
    pub idle_timeout: Duration,
    pub greeting_timeout: Duration,
    pub waits_for_hello: bool,
    pub counters: Arc<Counters>,
    proxies: Vec<Network>,
    /// A wildcard is held without its star, which no host name starts like.
    routes: HashMap<String, Arc<Pool>>,
    otherwise: Option<Arc<Pool>>,
}

#[derive(Debug, Default)]
pub struct Counters {
    pub open: AtomicUsize,
    pub accepted: AtomicU64,
    /// By `Cut`.
    pub cut: [AtomicU64; Cut::ALL.len()],
}

/// Why the proxy, and not one of the two ends, closed a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    Limit,
    Greeting,
    NoRoute,
    NoServer,
    Idle,
    ServerDead,
}

impl Cut {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Limit, "limit"),
        (Self::Greeting, "greeting"),
        (Self::NoRoute, "no_route"),
        (Self::NoServer, "no_server"),
        (Self::Idle, "idle"),
        (Self::ServerDead, "server_dead"),
    ];
}

impl Plan {
    pub fn new(config: &Config, answers: &Answers, old: &Self) -> Self {
        let pools = config.pools.iter().map(|pool| {
            let old = old.pools.iter().find(|old| old.config.name.value == pool.name.value);
            Arc::new(Pool::new(Arc::new(pool.clone()), found(config, answers, pool), old.map(Arc::as_ref)))
        });
        Self::with_pools(config, pools.collect(), old)
    }

    /// For the same config. A pool whose servers are the same goes on with its round.
    pub fn updated(&self, config: &Config, answers: &Answers) -> Self {
        let pools = self.pools.iter().map(|old| match found(config, answers, &old.config) {
            same if same == old.found => old.clone(),
            found => Arc::new(Pool::new(old.config.clone(), found, Some(old))),
        });
        Self::with_pools(config, pools.collect(), self)
    }

    fn with_pools(config: &Config, pools: Vec<Arc<Pool>>, old: &Self) -> Self {
        let listeners = config.listeners.iter().map(|listener| Arc::new(Listener::new(listener, &pools, old)));
        Self { listeners: listeners.collect(), pools }
    }
}

/// Without the proxy's own addresses, which would make a loop.
fn found(config: &Config, answers: &Answers, pool: &config::Pool) -> Vec<Backend> {
    let Some(Ok(groups)) = answers.get(&pool.name.value) else { return Vec::new() };
    let mut backends = hub::backends(groups);
    backends.retain(|backend| !config.listeners.iter().any(|listener| listener.listen.value.covers(backend.address)));
    backends
}

impl Listener {
    fn new(config: &config::Listener, pools: &[Arc<Pool>], old: &Plan) -> Self {
        let pool = |name: &Name| pools.iter().find(|pool| pool.config.name.value == *name).cloned();
        let routes = config.routes.iter().flat_map(|route| {
            let hosts = route.sni.iter().map(|host| host_key(&host.value.0).to_owned());
            hosts.filter_map(|host| Some((host, pool(&route.pool.value)?)))
        });
        let old = old.listeners.iter().find(|old| old.address == config.listen.value.0);
        Self {
            name: config.name.value.clone(),
            address: config.listen.value.0,
            max_connections: config.max_connections.map_or(usize::MAX, |limit| limit.get() as usize),
            idle_timeout: config.idle_timeout.0,
            greeting_timeout: config.wait_for_hello.map_or(GREETING_TIMEOUT, |time| time.0),
            waits_for_hello: config.wait_for_hello.is_some() || !config.routes.is_empty(),
            counters: old.map(|old| old.counters.clone()).unwrap_or_default(),
            proxies: config.accept_proxy_protocol_from.clone(),
            routes: routes.collect(),
            otherwise: config.pool.as_ref().and_then(|name| pool(&name.value)),
        }
    }

    pub fn count(&self, cut: Cut) {
        let count = self.counters.cut[cut as usize].fetch_add(1, Relaxed) + 1;
        // Ever more rarely, so that a flood of connections is not also a flood of lines.
        if count.is_power_of_two() && matches!(cut, Cut::Limit | Cut::NoServer) {
            let why = if cut == Cut::Limit { "it was full" } else { "no server would take them" };
            tracing::warn!("{} has turned {count} connections away because {why}", self.name);
        }
    }

    pub fn expects_header_from(&self, peer: IpAddr) -> bool {
        self.proxies.iter().any(|network| network.0.contains(&peer))
    }

    /// The exact name wins, then the longest wildcard, then the listener's own pool.
    pub fn route(&self, host: Option<&str>) -> Option<&Arc<Pool>> {
        let routed = host.and_then(|host| {
            let domains = host.match_indices('.').map(|(dot, _)| &host[dot..]);
            [host].into_iter().chain(domains).find_map(|key| self.routes.get(key))
        });
        routed.or(self.otherwise.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_exact_route_wins() {
        let pool = |name| format!("- {{name: {name}, servers: [address: 127.0.0.1:1]}}\n");
        let routes = "[{sni: ['*.example'], pool: wide}, {sni: ['*.b.example'], pool: narrow}, \
                      {sni: [A.b.example], pool: exact}]";
        let pools = ["wide", "narrow", "exact", "rest"].map(pool).concat();
        let file = format!("listeners: [{{name: l, listen: 2, pool: rest, routes: {routes}}}]\npools:\n{pools}");
        let plan = Plan::new(&Config::parse(file.as_bytes(), "".as_ref()).unwrap(), &Answers::new(), &Plan::default());
        let cases = [
            (Some("a.b.example"), "exact"),
            (Some("x.a.b.example"), "narrow"),
            (Some("b.example"), "wide"),
            (Some("ab.example"), "wide"),
            (Some("example"), "rest"),
            (Some("notexample"), "rest"),
            (None, "rest"),
        ];
        for (host, pool) in cases {
            assert_eq!(plan.listeners[0].route(host).unwrap().config.name.value.0, pool, "{host:?}");
        }
    }
}
