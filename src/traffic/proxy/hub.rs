//! The servers that pools take from the hub. While the hub is away they stay as they are, across reloads too.

use std::collections::{BTreeMap, HashMap};
use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_client::{Client, Kubeconfig};
use tokio::task::JoinSet;

use super::config::{Config, Name};
use crate::backends::{Follower, Group};

/// How long a proxy that knows no back ends waits for the hub before it listens anyway.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
/// How long a follower has to look up host names before it takes over from another.
const LOOKUP_TIME: Duration = Duration::from_secs(1);

/// For each pool with a `service`: its groups, or what is wrong.
pub type Answers = HashMap<Name, Result<Vec<Group>, String>>;

#[derive(Default)]
pub struct Hub {
    follower: Option<Follower>,
    /// One with the kubeconfig of the last reload, until it has caught up.
    successor: JoinSet<Follower>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backend {
    pub address: SocketAddr,
    pub weight: u16,
    pub standby: bool,
}

/// Reads the config's kubeconfig, if it has one. Nothing is sent yet.
pub fn client(config: &Config) -> Result<Option<Client>> {
    let Some(file) = &config.kubeconfig else { return Ok(None) };
    let client = || anyhow::Ok(Client::across(Kubeconfig::read(Some(&file.value))?.replicas(None)?)?);
    client().map(Some).with_context(|| config.place(file.referenced.line()))
}

impl Hub {
    /// Starts to follow the hub of a new config. Unless `self` can answer in its place, it waits a little for it.
    pub async fn prepare(&self, client: Option<Client>, config: &Config) -> Self {
        let mut follower = client.map(Follower::start);
        if let Some(follower) = follower.as_mut().filter(|_| !self.is_synced())
            && tokio::time::timeout(FIRST_ANSWER, follower.changed()).await.is_err()
        {
            tracing::warn!("the hub has not answered; until it does, pools have only the servers in the file");
        }
        if let Some(informed) = follower.iter().chain(&self.follower).find(|follower| follower.is_synced()) {
            for target in config.pools.iter().filter_map(|pool| pool.target()) {
                for cluster in informed.unknown_clusters(&target.policy) {
                    tracing::warn!("the pool for {target} names the cluster {cluster}, which has not joined");
                }
            }
        }
        Self { follower, successor: JoinSet::new() }
    }

    /// Moves on to a hub from [`Self::prepare`], as soon as that knows as much as this one.
    pub fn hand_over(&mut self, next: Self, config: &Config) {
        self.successor = JoinSet::new();
        match next.follower {
            Some(mut follower) if self.is_synced() => {
                let targets = Vec::from_iter(config.pools.iter().filter_map(|pool| pool.target()));
                self.successor.spawn(async move {
                    follower.changed().await;
                    targets.iter().for_each(|target| drop(follower.resolve(target)));
                    tokio::time::sleep(LOOKUP_TIME).await;
                    follower
                });
            }
            follower => self.follower = follower,
        }
    }

    pub fn is_synced(&self) -> bool {
        self.follower.as_ref().is_some_and(Follower::is_synced)
    }

    /// Returns when an answer may have changed. Cancel-safe.
    pub async fn changed(&mut self) {
        let Some(follower) = &mut self.follower else { return pending().await };
        tokio::select! {
            _ = follower.changed() => {}
            Some(Ok(successor)) = self.successor.join_next() => *follower = successor,
        }
    }

    pub fn answers(&self, config: &Config) -> Answers {
        let Some(follower) = self.follower.as_ref().filter(|_| self.is_synced()) else { return Answers::new() };
        let targets = config.pools.iter().filter_map(|pool| Some((pool.name.value.clone(), pool.target()?)));
        targets.map(|(name, target)| (name, follower.resolve(&target).map_err(|fault| fault.detail))).collect()
    }
}

/// Logs each pool whose clusters are not as before. Pods come and go too often for that.
pub fn log_changes(before: &Answers, now: &Answers) {
    let clusters = |answer: &Result<Vec<Group>, String>| {
        let name = |group: &Group| format!("{}{}", group.cluster, if group.standby { " (standby)" } else { "" });
        answer.as_ref().map(|groups| Vec::from_iter(groups.iter().map(name)).join(", ")).map_err(String::clone)
    };
    for (pool, answer) in now {
        match clusters(answer) {
            same if before.get(pool).map(clusters).as_ref() == Some(&same) => {}
            Ok(names) if names.is_empty() => tracing::warn!("{pool} has no exported Service with a ready pod"),
            Ok(names) => tracing::info!("{pool} leads to {names}"),
            Err(problem) => tracing::warn!("{pool} has no servers from the hub: {problem}"),
        }
    }
}

/// Splits each cluster's weight among its addresses: exactly if the numbers fit, and otherwise as nearly as they can.
pub fn backends(groups: &[Group]) -> Vec<Backend> {
    let share = |group: &Group| f64::from(group.weight) / group.addresses.len() as f64;
    let exact = groups.iter().try_fold(1u64, |scale, group| {
        let count = group.addresses.len() as u64;
        let needed = count / gcd(count, group.weight.into());
        scale.checked_mul(needed / gcd(scale, needed))
    });
    let most = f64::from(u16::MAX) / groups.iter().map(share).fold(0.0, f64::max);
    let scale = exact.map_or(most, |exact| most.min(exact as f64));
    let mut backends = BTreeMap::new();
    // Where clusters share an address, an active one speaks for it.
    for group in [false, true].into_iter().flat_map(|standby| groups.iter().filter(move |it| it.standby == standby)) {
        let (weight, standby) = (((share(group) * scale).round() as u16).max(1), group.standby);
        for &address in &group.addresses {
            backends.entry(address).or_insert(Backend { address, weight, standby });
        }
    }
    backends.into_values().collect()
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What each cluster's addresses weigh together.
    fn totals(clusters: &[(u32, u8)]) -> Vec<u64> {
        let group = |(index, &(weight, count)): (usize, &(u32, u8))| Group {
            cluster: index.to_string().into(),
            weight,
            standby: false,
            addresses: (0..count).map(|host| SocketAddr::from(([10, 0, 0, host], index as u16))).collect(),
        };
        let mut totals = vec![0; clusters.len()];
        for backend in backends(&Vec::from_iter(clusters.iter().enumerate().map(group))) {
            totals[usize::from(backend.address.port())] += u64::from(backend.weight);
        }
        totals
    }

    #[test]
    fn extreme_weights_leave_no_cluster_out() {
        assert_eq!(totals(&[(u32::MAX, 1), (1, 3)]), [65535, 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 96, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_clusters_share_does_not_depend_on_its_addresses(clusters in prop::collection::vec((1..100u32, 1..9u8), 1..5)) {
            let totals = totals(&clusters);
            let (all, wanted) = (totals.iter().sum::<u64>() as f64, clusters.iter().map(|it| it.0).sum::<u32>());
            for (total, (weight, _)) in totals.iter().zip(&clusters) {
                prop_assert!((*total as f64 / all - f64::from(*weight) / f64::from(wanted)).abs() < 0.001);
            }
        }
    }
}
