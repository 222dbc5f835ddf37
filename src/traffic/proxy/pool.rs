//! A pool of servers, and the choice among them. A dead server, or one of weight 0, is never chosen.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use parking_lot::Mutex;

use super::config::{self, Balance, Endpoint};
use super::health::{Health, State};
use super::hub::Backend;

#[derive(Debug)]
pub struct Pool {
    pub config: Arc<config::Pool>,
    /// The members that came from the hub.
    pub found: Vec<Backend>,
    pub members: Vec<Member>,
    /// How far each member is behind its share. Threads take turns here, so shares are exact across them.
    credit: Mutex<Vec<i64>>,
}

#[derive(Debug)]
pub struct Member {
    pub server: Arc<Server>,
    pub weight: u16,
    role: Role,
}

/// Each is used only while none before it is up.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Role {
    Active,
    Standby,
    Backup,
}

/// What outlives a reload.
#[derive(Debug)]
pub struct Server {
    pub host: String,
    pub address: SocketAddr,
    pub health: Health,
    pub open: AtomicUsize,
    pub connected: AtomicU64,
    pub connect_failures: AtomicU64,
    pub check_failures: AtomicU64,
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

/// One of a server's open connections.
pub struct Lease(Arc<Server>);

impl Pool {
    pub fn new(config: Arc<config::Pool>, found: Vec<Backend>, old: Option<&Self>) -> Self {
        let known = old.iter().flat_map(|old| &old.members).map(|member| &member.server);
        let known: HashMap<_, _> = known.map(|server| (server.address, server)).collect();
        let member = |host: String, address, weight, role| {
            let known = known.get(&address).filter(|server| server.host == host).copied().cloned();
            Member { server: known.unwrap_or_else(|| Arc::new(Server::new(host, address))), weight, role }
        };
        let mut members = Vec::from_iter(found.iter().map(|&Backend { address, weight, standby }| {
            member(address.ip().to_string(), address, weight, if standby { Role::Standby } else { Role::Active })
        }));
        for config::Server { address, weight, backup } in &config.servers {
            let (Endpoint { host, addresses }, role) =
                (&address.value, if *backup { Role::Backup } else { Role::Active });
            let own = addresses.iter().filter(|address| found.iter().all(|backend| backend.address != **address));
            members.extend(own.map(|address| member(host.clone(), *address, *weight, role)));
        }
        Self { config, found, credit: Mutex::new(vec![0; members.len()]), members }
    }

    /// The server for a connection from `client`, other than those `tried`.
    pub fn choose(&self, client: IpAddr, tried: &[SocketAddr], now: Instant) -> Option<Lease> {
        let mut credit = self.credit.lock();
        // One look at each member: its health may change at any moment.
        let (mut best, mut candidates) = (None, Vec::with_capacity(self.members.len()));
        for (index, member) in self.members.iter().enumerate() {
            let Some(tier) = member.tier(now).filter(|_| !tried.contains(&member.server.address)) else { continue };
            let rank = (tier, self.cost(member, client));
            if best.is_none_or(|best| rank < best) {
                best = Some(rank);
                candidates.clear();
            }
            if best == Some(rank) {
                candidates.push(index);
            }
        }

        // Smooth weighted round-robin among equals: 5:1:1 goes a a b a c a a, not a a a a a b c.
        let weight = |index: usize| i64::from(self.members[index].weight);
        candidates.iter().for_each(|&index| credit[index] += weight(index));
        let chosen = candidates.iter().copied().rev().max_by_key(|&index| credit[index])?;
        credit[chosen] -= candidates.iter().copied().map(weight).sum::<i64>();
        Some(Lease::new(self.members[chosen].server.clone()))
    }

    fn cost(&self, member: &Member, client: IpAddr) -> f64 {
        let cost = match self.config.balance {
            Balance::RoundRobin => 0.0,
            Balance::LeastConnections => member.server.open.load(Relaxed) as f64,
            // Weighted rendezvous hashing: a client moves only if its own server goes, or a better one comes.
            Balance::SourceHash => -draw(client, member.server.address).ln(),
        };
        cost / f64::from(member.weight)
    }
}

/// A number between 0 and 1 that every proxy, of every version, draws alike for this pair.
fn draw(client: IpAddr, server: SocketAddr) -> f64 {
    let bits = |ip| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    let (client, host) = (bits(client), bits(server.ip()));
    let words = [(client >> 64) as u64, client as u64, (host >> 64) as u64, host as u64, server.port().into()];
    // SplitMix64's finalizer.
    let hash = words.into_iter().fold(0u64, |hash, word| {
        let hash = (hash ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        hash ^ (hash >> 31)
    });
    ((hash >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

impl Member {
    /// Lower is better. A doubtful server is still better than refusing the client.
    fn tier(&self, now: Instant) -> Option<(u8, Role)> {
        let doubt = match self.server.health.state(now) {
            State::Up => 0,
            State::Suspended => 1,
            State::Draining => 2,
            State::Dead => return None,
        };
        (self.weight > 0).then_some((doubt, self.role))
    }
}

impl Server {
    fn new(host: String, address: SocketAddr) -> Self {
        let [connected, connect_failures, check_failures, sent, received] = Default::default();
        let (health, open) = (Health::new(), AtomicUsize::new(0));
        Self { host, address, health, open, connected, connect_failures, check_failures, sent, received }
    }
}

impl Lease {
    fn new(server: Arc<Server>) -> Self {
        server.open.fetch_add(1, Relaxed);
        Self(server)
    }
}

impl Deref for Lease {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::num::NonZeroU8;

    use proptest::prelude::*;

    use super::*;
    use crate::proxy::health::Verdict;

    /// Member `n` has port `n + 1`.
    fn pool(balance: &str, members: &[(u16, bool)]) -> Pool {
        let server =
            |(n, (weight, backup))| format!("- {{address: 127.0.0.1:{}, weight: {weight}, backup: {backup}}}\n", n + 1);
        let servers: String = members.iter().copied().enumerate().map(server).collect();
        let config = serde_saphyr::from_str(&format!("name: p\nbalance: {balance}\nservers:\n{servers}")).unwrap();
        Pool::new(Arc::new(config), Vec::new(), None)
    }

    fn weighted(balance: &str, weights: &[u16]) -> Pool {
        pool(balance, &Vec::from_iter(weights.iter().map(|weight| (*weight, false))))
    }

    fn lease(pool: &Pool, client: u32) -> Option<Lease> {
        pool.choose(Ipv4Addr::from_bits(client).into(), &[], Instant::now())
    }

    fn choice(pool: &Pool, client: u32) -> Option<usize> {
        lease(pool, client).map(|server| usize::from(server.address.port()) - 1)
    }

    fn counts(pool: &Pool, clients: u32) -> Vec<u16> {
        let mut counts = vec![0; pool.members.len()];
        (0..clients).filter_map(|client| choice(pool, client)).for_each(|member| counts[member] += 1);
        counts
    }

    fn judge(pool: &Pool, member: usize, verdict: Verdict) {
        pool.members[member].server.health.checked(verdict, NonZeroU8::MIN, NonZeroU8::MIN);
    }

    #[test]
    fn round_robin_interleaves() {
        let pool = weighted("roundRobin", &[5, 1, 1]);
        assert_eq!(Vec::from_iter((0..7).filter_map(|_| choice(&pool, 0))), [0, 0, 1, 0, 2, 0, 0]);
    }

    #[test]
    fn backups_then_doubtful_servers_stand_in_and_dead_ones_never() {
        let pool = pool("roundRobin", &[(1, false), (1, false), (1, true), (0, false)]);
        assert_eq!(counts(&pool, 4), [2, 2, 0, 0]);
        judge(&pool, 0, Verdict::Failed);
        assert_eq!(counts(&pool, 4), [0, 4, 0, 0]);
        judge(&pool, 1, Verdict::ShuttingDown);
        assert_eq!(counts(&pool, 4), [0, 0, 4, 0]);
        judge(&pool, 2, Verdict::Failed);
        assert_eq!(counts(&pool, 4), [0, 4, 0, 0]);
        judge(&pool, 1, Verdict::Failed);
        assert_eq!(choice(&pool, 0), None);
    }

    #[test]
    fn least_connections_fills_the_gap_that_closed_ones_leave() {
        let pool = weighted("leastConnections", &[2, 1]);
        let open = || Vec::from_iter(pool.members.iter().map(|member| member.server.open.load(Relaxed)));
        let mut held = Vec::from_iter((0..30).filter_map(|_| lease(&pool, 0)));
        assert_eq!(open(), [20, 10]);
        held.retain(|server| server.address.port() == 1);
        held.extend((0..10).filter_map(|_| lease(&pool, 0)));
        assert_eq!(open(), [20, 10]);
    }

    #[test]
    fn the_source_hash_follows_the_weights() {
        let counts = counts(&weighted("sourceHash", &[70, 30]), 10_000);
        assert!((6850..7150).contains(&counts[0]), "{counts:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_round_gives_every_server_exactly_its_weight(weights in prop::collection::vec(0..100u16, 1..8)) {
            let pool = weighted("roundRobin", &weights);
            for _ in 0..2 {
                prop_assert_eq!(&counts(&pool, weights.iter().sum::<u16>().into()), &weights);
            }
        }

        #[test]
        fn a_death_moves_only_the_dead_servers_clients(weights in prop::collection::vec(1..100u16, 2..8), first: u16) {
            let pool = weighted("sourceHash", &weights);
            let choices = || Vec::from_iter((0..200).map(|n| choice(&pool, u32::from(first) + n).unwrap()));
            let before = choices();
            judge(&pool, 0, Verdict::Failed);
            for (before, after) in before.into_iter().zip(choices()) {
                prop_assert!(after != 0 && (before == 0 || after == before));
            }
        }
    }
}
