//! Brings estimates, which take time to get, to the scheduler, which cannot wait.

use std::collections::HashMap;
use std::time::Duration;

use flotilla_api::karmada::binding::{ObjectReference, ResourceBinding};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::demand::{Assumed, Demand};
use flotilla_scheduler::{self as scheduler, Fleet};
use futures::future::{BoxFuture, join_all};

use super::Scheduling;
use super::record::Outcome;

/// What is known of a member's nodes. `None` means that nothing is, and then its summary has to do.
pub trait Capacity: Send + Sync {
    /// How many more units fit, beside those that are assumed.
    fn room<'a>(
        &'a self,
        cluster: &'a Cluster,
        demand: &'a Demand,
        assumed: &'a [Assumed],
    ) -> BoxFuture<'a, Option<u32>>;

    /// How many of a workload's pods have found no node for at least `threshold`.
    fn unschedulable<'a>(
        &'a self,
        cluster: &'a Cluster,
        workload: &'a ObjectReference,
        threshold: Duration,
    ) -> BoxFuture<'a, Option<u32>>;
}

impl std::fmt::Debug for dyn Capacity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Capacity")
    }
}

pub(super) struct SummariesOnly;

impl Capacity for SummariesOnly {
    fn room<'a>(&'a self, _: &Cluster, _: &Demand, _: &[Assumed]) -> BoxFuture<'a, Option<u32>> {
        Box::pin(async { None })
    }

    fn unschedulable<'a>(&'a self, _: &Cluster, _: &ObjectReference, _: Duration) -> BoxFuture<'a, Option<u32>> {
        Box::pin(async { None })
    }
}

/// The answers so far for one binding, by cluster.
#[derive(Default)]
pub(super) struct Estimates(pub HashMap<String, Option<u32>>);

impl Estimates {
    /// Schedules, fetches the estimates that the scheduler missed, and repeats until it misses none.
    pub async fn decide(&mut self, scheduling: &Scheduling, binding: &ResourceBinding, fleet: &Fleet) -> Outcome {
        let demand = Demand::of(&binding.spec);
        loop {
            let mut missed = Vec::new();
            let decision = scheduler::schedule(binding, fleet, &mut |member| {
                let known = self.0.get(member.name());
                missed.extend(known.is_none().then(|| fleet.get(member.name())).flatten());
                known.copied().flatten()
            });
            if missed.is_empty() {
                return Outcome::of(&decision);
            }
            missed.sort_unstable_by_key(|member| member.name());
            missed.dedup_by_key(|member| member.name());
            let assumed: Vec<_> = {
                let state = scheduling.state.lock();
                missed.iter().map(|member| state.assumed.in_cluster(member.name())).collect()
            };
            let capacity = &scheduling.context.config.scheduling.capacity;
            let answers = join_all(
                missed.iter().zip(&assumed).map(|(member, assumed)| capacity.room(member.cluster(), &demand, assumed)),
            );
            let answers = answers.await;
            self.0.extend(missed.iter().map(|member| member.name().to_owned()).zip(answers));
        }
    }
}
