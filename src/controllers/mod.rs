//! Level-triggered loops, from template to Work and back. Only the leader runs them.
//!
//! Each loop hangs an observer on the cache, which puts keys in a [`Queue`](crate::queue::Queue). Its turn for a key
//! reads the cache, works out what should be, and writes the difference. Converged means no writes.

pub mod access;

pub mod events;

mod rebalancer;

pub mod scheduling;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::api::karmada::cluster::Cluster;
use crate::api::well_known::CLUSTERS;
use crate::registry::Registry;
use crate::store::Mirror;

/// How many keys a loop that writes works on at once.
pub const WORKERS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub scheduling: scheduling::Config,
}

/// What the loops share.
pub struct Context {
    pub registry: Registry,
    pub config: Config,
    pub clusters: Mirror<Cluster>,
}

impl Context {
    fn new(registry: Registry, config: Config) -> Self {
        let clusters = Mirror::new(registry.cache(), &[CLUSTERS], |cluster| cluster.parse().ok());
        Self { registry, config, clusters }
    }
}

/// Runs every loop until it is dropped. It returns only if one of them has died.
pub async fn run(registry: Registry, config: Config) {
    let context = Arc::new(Context::new(registry, config));
    let mut loops = JoinSet::<()>::new();

    loops.spawn(scheduling::run(context.clone()));

    loops.spawn(rebalancer::run(context.clone()));

    loops.join_next().await;
}
