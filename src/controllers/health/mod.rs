//! What the hub concludes about its members: that a silent one is in an unknown state, and which taints and remedies follow from a
//! cluster's conditions. Nothing here evicts unless a ClusterTaintPolicy says so.

mod leases;
mod remedies;
mod taints;

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::karmada::cluster::{Cluster, Thresholds};
use flotilla_api::key::Collection;
use flotilla_api::object::Object;
use flotilla_api::well_known::CLUSTERS;
use flotilla_queue::Queue;
use flotilla_store::Observer;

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
    tokio::join!(leases::run(context.clone()), remedies::run(context.clone()), taints::run(context));
}

/// A queue that gets the name of a cluster that changes, and those of all clusters when one of `rules` does.
fn clusters_under(context: &Arc<Context>, rules: Collection, name: &'static str) -> (Queue<Arc<str>>, Observer) {
    let queue = Queue::new(name);
    let (noticed, observing) = (queue.clone(), context.clone());
    let observer = context.registry.cache().observe_from(&[CLUSTERS], move |change| {
        if change.key().collection == CLUSTERS {
            noticed.add(change.key().name.clone());
        } else if change.key().collection == rules {
            observing.clusters.all().keys().for_each(|cluster| noticed.add(cluster.name.clone()));
        }
    });
    (queue, observer)
}

/// None while the two differ. The change that set them apart brings its loop back.
fn current(context: &Context, name: &str) -> Option<(Arc<Object>, Arc<Cluster>)> {
    let key = CLUSTERS.key("", name);
    let both = context.registry.cache().get(&key).zip(context.clusters.get(&key));
    both.filter(|(object, cluster)| cluster.metadata.resource_version == object.revision.to_string())
}
