//! What the hub concludes about its members: that a silent one is in an unknown state, and which taints follow from a
//! cluster's conditions. Nothing here evicts unless a ClusterTaintPolicy says so.

mod leases;
mod taints;

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::karmada::cluster::Thresholds;

use super::Context;

#[derive(Clone, Debug)]
pub struct Config {
    /// For the push-mode agents.
    pub thresholds: Thresholds,
    /// How long a pull-mode cluster's Lease may go without renewal.
    pub monitor_grace: Duration,
    /// The same for one that has never reported.
    pub startup_grace: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            thresholds: Thresholds::default(),
            monitor_grace: Duration::from_secs(40),
            startup_grace: Duration::from_secs(60),
        }
    }
}

pub async fn run(context: Arc<Context>) {
    tokio::join!(leases::run(context.clone()), taints::run(context));
}
