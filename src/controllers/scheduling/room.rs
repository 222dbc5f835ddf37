//! Brings estimates, which take time to get, to the scheduler, which cannot wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::karmada::binding::{ObjectReference, ResourceBinding};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::demand::{Assumed, Demand, Workload};
use flotilla_scheduler::{self as scheduler, Fleet};
use futures::future::{BoxFuture, join_all};

use super::Scheduling;
use super::record::Outcome;

/// What is known of a member's nodes. `None` means that nothing is, and then its summary has to do.
pub trait Capacity: Send + Sync {
    /// See [`Question::Room`](flotilla_api::karmada::demand::Question::Room).
    fn room<'a>(
        &'a self,
        cluster: &'a Cluster,
        demand: &'a Arc<Demand>,
        assumed: Vec<Assumed>,
        without: Option<Vec<Workload>>,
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
    fn room<'a>(
        &'a self,
        _: &Cluster,
        _: &Arc<Demand>,
        _: Vec<Assumed>,
        _: Option<Vec<Workload>>,
    ) -> BoxFuture<'a, Option<u32>> {
        Box::pin(async { None })
    }

    fn unschedulable<'a>(&'a self, _: &Cluster, _: &ObjectReference, _: Duration) -> BoxFuture<'a, Option<u32>> {
        Box::pin(async { None })
    }
}

/// The answers so far for one binding, by cluster.
#[derive(Default)]
pub(super) struct Estimates {
    pub known: HashMap<String, Option<u32>>,
    /// By cluster, the workloads to imagine gone. Then a cluster that cannot be seen node by node has no room.
    pub without: Option<HashMap<String, Vec<Workload>>>,
}

impl Estimates {
    /// Schedules, fetches the estimates that the scheduler missed, and repeats until it misses none.
    pub async fn decide(&mut self, scheduling: &Scheduling, binding: &ResourceBinding, fleet: &Fleet) -> Outcome {
        let demand = Arc::new(Demand::of(&binding.spec));
        loop {
            let mut missed = Vec::new();
            let decision = scheduler::schedule(binding, fleet, &mut |member| {
                let known = self.known.get(member.name());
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
            let mut asked = Vec::new();
            for (member, assumed) in missed.iter().zip(assumed) {
                let without = self.without.as_ref().map(|all| all.get(member.name()).cloned().unwrap_or_default());
                asked.push(capacity.room(member.cluster(), &demand, assumed, without));
            }
            let answers = join_all(asked).await;
            let answers = answers.into_iter().map(|room| room.or(self.without.as_ref().map(|_| 0)));
            self.known.extend(missed.iter().map(|member| member.name().to_owned()).zip(answers));
        }
    }
}
