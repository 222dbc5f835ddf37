//! Takes a binding back to where it was before a taint evicted it, if its policy asks for that.

use flotilla_api::karmada::binding::TargetCluster;
use flotilla_api::karmada::eviction::TAINT_UNTOLERATED;
use flotilla_api::karmada::taint;
use flotilla_scheduler as scheduler;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::{Planner, Purpose, Trial, share};
use crate::handover::LISTEN;

/// On a binding: its clusters before the first eviction that it has not come back from, as JSON.
pub const HOME: &str = "flotilla.io/failback-to";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Home {
    clusters: Vec<TargetCluster>,
    affinity_name: String,
}

impl Planner<'_> {
    /// The way home, once every cluster that was left has been fit for long enough.
    pub(super) fn failback_trial(&mut self) -> Option<Trial> {
        let (binding, earlier) = (self.facts.binding, std::mem::take(&mut self.plan.memo.fit));
        let now = self.facts.clock.now;
        let (home, wait) = (self.home()?, self.failback_after()?);
        let mut is_due = self.due.is_empty();
        for left in home.clusters.iter().filter(|home| share(&binding.spec.clusters, &home.name).is_none()) {
            let since = self.is_fit(&left.name).then(|| earlier.get(&left.name).copied().unwrap_or(now));
            self.plan.memo.fit.extend(since.map(|since| (left.name.clone(), since)));
            is_due &= since.is_some_and(|since| self.facts.clock.has_run_out(since, wait, LISTEN));
        }
        (is_due && !self.plan.memo.fit.is_empty()).then(|| {
            let mut binding = binding.clone();
            binding.spec.clusters = home.clusters;
            binding.status.scheduler_observed_affinity_name = home.affinity_name;
            Trial { binding, purpose: Purpose::FailBack }
        })
    }

    /// What [`HOME`] should hold once the binding has these clusters.
    pub(super) fn home_after(&self, clusters: &[TargetCluster]) -> Option<String> {
        self.failback_after()?;
        let binding = self.facts.binding;
        if self.taken == Some(Purpose::FailBack) {
            return None;
        }
        let home = self.home().or_else(|| {
            self.evictions().iter().any(|task| task.reason == TAINT_UNTOLERATED).then(|| Home {
                clusters: binding.spec.clusters.clone(),
                affinity_name: binding.status.scheduler_observed_affinity_name.clone(),
            })
        })?;
        let is_away = home.clusters.iter().any(|home| share(clusters, &home.name).is_none());
        serde_json::to_string(&home).ok().filter(|_| is_away)
    }

    /// A new placement or a rebalance makes a new home.
    fn home(&self) -> Option<Home> {
        let binding = self.facts.binding;
        let mut home: Home = serde_json::from_str(binding.metadata.annotations.get(HOME)?).ok()?;
        home.clusters.retain(|target| self.facts.fleet.get(&target.name).is_some());
        (scheduler::is_placement_applied(binding) && !scheduler::is_rebalance_due(binding)).then_some(home)
    }

    fn failback_after(&self) -> Option<SignedDuration> {
        let seconds = self.facts.binding.spec.failover.as_ref()?.cluster.as_ref()?.failback_after_seconds?;
        Some(SignedDuration::from_secs(seconds.into()))
    }

    pub(super) fn is_fit(&self, cluster: &str) -> bool {
        let spec = &self.facts.binding.spec;
        let admits = self.facts.fleet.get(cluster).zip(spec.placement.as_ref()).is_some_and(|(member, placement)| {
            taint::unwelcoming(&member.cluster().spec.taints, &placement.cluster_tolerations).is_none()
        });
        admits
            && self.is_up(cluster)
            && !spec.is_suspended(cluster)
            && !spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == cluster && task.bars_return())
    }
}
