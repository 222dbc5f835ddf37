//! Makes room for a binding by taking clusters from preemptible ones of lower priority.
//!
//! Nothing is taken unless the member's own nodes say that the binding then fits, and nothing that it could do without.
//! This only gives the loser an eviction task. The planner of removals decides when its copy goes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::demand::Workload;
use flotilla_api::karmada::eviction::PREEMPTED;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_plan::moves::{Purpose, Trial};
use flotilla_scheduler::Fleet;

use super::Scheduling;
use super::moves::Reader;
use super::room::Estimates;
use crate::events::{self, Severity};

/// How many copies are weighed in one turn, the least important first.
const MAX_CANDIDATES: usize = 200;

struct Loser {
    object: Arc<Object>,
    binding: ResourceBinding,
}

impl Scheduling {
    /// `wish` is the binding as it found no room, which in a failover is without the cluster that it must leave.
    pub(super) async fn preempt(
        &self,
        key: &ObjectKey,
        binding: &ResourceBinding,
        wish: ResourceBinding,
        fleet: &Fleet,
    ) -> Result<(), ApiError> {
        let losers = self.below(binding.spec.priority());
        if losers.is_empty() {
            return Ok(());
        }
        let _turn = self.room_turn.lock().await;
        let chosen = self.choose(key, binding, wish, fleet, &losers).await;
        let message = format!("{} needs its room, at priority {}", binding.metadata.name, binding.spec.priority());
        let registry = &self.context.registry;
        for (index, loser) in losers.iter().enumerate() {
            let clusters = Vec::from_iter(chosen.iter().filter(|(of, _)| *of == index).map(|(_, cluster)| *cluster));
            if clusters.is_empty() {
                continue;
            }
            // A team hears no names from another's namespace.
            let is_near = loser.object.key.namespace == key.namespace;
            let message = if is_near { &message } else { "a workload of higher priority needs its room" };
            let reader = Reader::new(self, &loser.object.key, &loser.binding);
            let new = reader.planner(fleet).0.preempted(&clusters, message);
            registry.replace(&loser.object, serde_json::to_value(new).map_err(ApiError::internal)?).await?;
            let told = format!("Preempted in {}: {message}", clusters.join(", "));
            events::record(registry, &loser.object, Severity::Warning, PREEMPTED, &told).await;
        }
        Ok(())
    }

    /// The least important first, and of those the newest.
    fn below(&self, priority: i32) -> Vec<Loser> {
        let all = self.state.lock().preemptible.clone();
        let lower = all.iter().filter(|(_, theirs)| **theirs < priority);
        let loaded = lower.filter_map(|(key, _)| self.load(key).ok().flatten());
        let mut losers = Vec::from_iter(loaded.map(|(object, binding)| Loser { object, binding }));
        losers.sort_by_cached_key(|Loser { object, binding }| {
            (binding.spec.priority(), Reverse(binding.metadata.creation_timestamp.clone()), object.key.clone())
        });
        losers
    }

    /// As kube-scheduler does: imagines them all gone, and then spares each that it can, the most important first.
    /// Returns positions in `losers`, each with a cluster.
    async fn choose<'a>(
        &self,
        key: &ObjectKey,
        binding: &ResourceBinding,
        wish: ResourceBinding,
        fleet: &Fleet,
        losers: &'a [Loser],
    ) -> Vec<(usize, &'a str)> {
        let workload = |index: usize| Workload::from(&losers[index].binding.spec.resource);
        let mut gone = HashMap::<String, Vec<Workload>>::new();
        for (index, loser) in losers.iter().enumerate() {
            for task in loser.binding.spec.graceful_eviction_tasks.iter().filter(|task| task.reason == PREEMPTED) {
                gone.entry(task.from_cluster.clone()).or_default().push(workload(index));
            }
        }
        let mut estimates = Estimates { known: HashMap::new(), without: Some(gone) };
        if estimates.decide(self, &wish, fleet).await.is_placed {
            return Vec::new();
        }
        let mut chosen = Vec::new();
        for (index, loser) in losers.iter().enumerate() {
            let reader = Reader::new(self, &loser.object.key, &loser.binding);
            let clusters = loser.binding.spec.clusters.iter().map(|target| target.name.as_str());
            let of_use = Vec::from_iter(clusters.filter(|cluster| estimates.known.contains_key(*cluster)));
            if !of_use.is_empty() && chosen.len() < MAX_CANDIDATES {
                let (planner, _) = reader.planner(fleet);
                chosen.extend(of_use.into_iter().filter(|it| planner.may_be_preempted(it)).map(|it| (index, it)));
            }
        }
        chosen.iter().for_each(|(index, cluster)| estimates.imagine(cluster, workload(*index), true));

        let outcome = estimates.decide(self, &wish, fleet).await;
        let budget = self.context.quotas.budget_for(key);
        let is_over_quota = budget.is_some_and(|budget| budget.refuses(binding, &outcome.clusters).is_some());
        let reader = Reader::new(self, key, binding);
        let trial = Trial { binding: wish.clone(), purpose: Purpose::Unstick };
        if is_over_quota || !reader.planner(fleet).0.offer(trial, outcome.answer()) {
            return Vec::new();
        }
        for position in (0..chosen.len()).rev() {
            let (index, cluster) = chosen[position];
            estimates.imagine(cluster, workload(index), false);
            if estimates.decide(self, &wish, fleet).await.is_placed {
                chosen.remove(position);
            } else {
                estimates.imagine(cluster, workload(index), true);
            }
        }
        chosen
    }
}

impl Estimates {
    fn imagine(&mut self, cluster: &str, workload: Workload, is_gone: bool) {
        self.known.remove(cluster);
        let gone = self.without.get_or_insert_default().entry(cluster.into()).or_default();
        gone.retain(|other| *other != workload);
        gone.extend(is_gone.then_some(workload));
    }
}
