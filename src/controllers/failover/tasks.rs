//! The life of an eviction task: it begins when replicas move, and ends when the old copy is no longer needed.

use jiff::SignedDuration;

use super::{Planner, share};
use crate::api::karmada::binding::{GracefulEvictionTask, TargetCluster};
use crate::api::karmada::eviction::{FAILBACK, RESCHEDULED};
use crate::api::karmada::policy::{DIRECTLY, is_direct};
use crate::api::time;

impl Planner<'_> {
    /// The tasks so far, with one more for each cluster that loses replicas to another.
    pub(super) fn tasks_after(&self, clusters: &[TargetCluster]) -> Vec<GracefulEvictionTask> {
        let spec = &self.facts.binding.spec;
        let mut tasks = spec.graceful_eviction_tasks.clone();
        for eviction in self.taken.iter().flat_map(|trial| &trial.evictions) {
            tasks.retain(|task| task.from_cluster != eviction.from_cluster);
            tasks.push(eviction.clone());
        }
        let is_failback = self.taken.as_ref().is_some_and(|trial| trial.evictions.is_empty());
        for old in spec.clusters.iter().filter(|old| !clusters.is_empty() && !clusters.contains(old)) {
            let left = share(clusters, &old.name);
            if left.is_some_and(|left| left >= old.replicas) {
                continue;
            }
            let task = self.task(old, if is_failback { FAILBACK } else { RESCHEDULED });
            // Otherwise the workload was only scaled down.
            let is_move = clusters.iter().any(|target| self.gains(target))
                || left.is_none() && clusters.iter().all(|target| target.replicas == old.replicas);
            let matters = match task.is_direct() {
                true => left.is_none() && (self.facts.replica)(&old.name).is_some(),
                false => self.serves(&old.name),
            };
            if is_move && matters && tasks.iter().all(|task| task.from_cluster != old.name) {
                tasks.push(task);
            }
        }
        // One that was written by hand may have no time.
        for task in tasks.iter_mut().filter(|task| task.creation_timestamp.as_deref().and_then(time::parse).is_none()) {
            task.creation_timestamp = Some(time::format(self.facts.now));
        }
        tasks
    }

    /// What must never run twice must not do so on any kind of move, so either half of `failover` can ask for that.
    pub(super) fn task(&self, from: &TargetCluster, reason: &str) -> GracefulEvictionTask {
        let spec = &self.facts.binding.spec;
        let purge_mode: &str = match spec.failover.as_ref().map(|failover| (&failover.cluster, &failover.application)) {
            Some((Some(cluster), _)) if !cluster.purge_mode.is_empty() => &cluster.purge_mode,
            Some((_, Some(application))) if is_direct(&application.purge_mode) => DIRECTLY,
            _ => &self.facts.config.purge_mode,
        };
        GracefulEvictionTask {
            from_cluster: from.name.clone(),
            replicas: Some(from.replicas).filter(|replicas| *replicas > 0),
            reason: reason.into(),
            producer: "Scheduler".into(),
            purge_mode: purge_mode.into(),
            clusters_before_failover: spec.clusters.iter().map(|target| target.name.clone()).collect(),
            ..GracefulEvictionTask::default()
        }
    }

    pub(super) fn is_open(&mut self, task: &GracefulEvictionTask, clusters: &[TargetCluster]) -> bool {
        let from = &task.from_cluster;
        let is_back = share(clusters, from).is_some_and(|share| share >= task.replicas.unwrap_or(0));
        if self.facts.fleet.get(from).is_none() && task.preserved_label_state.is_empty()
            || is_back && !task.bars_return()
        {
            return false;
        }
        if let Some(suppressed) = task.suppress_deletion {
            return suppressed;
        }
        let is_required = self.facts.binding.spec.required_by.iter().any(|by| share(&by.clusters, from).is_some());
        if task.is_direct() && !is_required && (self.facts.replica)(from).is_some() {
            if !self.is_up(from) {
                let advice = format!("If it is gone for good, run `flotilla unjoin --force {from}`");
                self.block(
                    "RemovalUnconfirmed",
                    format!("Nothing starts until {from} has removed its copy. {advice}."),
                );
            }
            return true;
        }
        if !clusters.is_empty() && clusters.iter().all(|target| self.has_taken_over(target)) {
            return false;
        }
        // However long the removal took, the replacement must start with the state.
        let is_unsent = |target: &TargetCluster| !(self.facts.replica)(&target.name).is_some_and(|one| one.is_current);
        if !task.preserved_label_state.is_empty() && clusters.iter().any(is_unsent) {
            return true;
        }
        let timeout = SignedDuration::try_from(self.facts.config.timeout).unwrap_or(SignedDuration::MAX);
        let timeout = task.grace_period_seconds.map_or(timeout, |seconds| SignedDuration::from_secs(seconds.into()));
        let since = task.creation_timestamp.as_deref().and_then(time::parse).unwrap_or(self.facts.now);
        // While the hub was down the replacement may not even have been sent, so a new leader gives it the whole time.
        if !self.has_passed(since.max(self.facts.leading_since), timeout) || self.suspects_the_hub() {
            return true;
        }
        // An edit says where the workload must not be. A failure is no reason to give up the last copy that works.
        let is_the_last = task.reason != RESCHEDULED
            && self.serves(from)
            && !clusters.iter().any(|target| self.is_up(&target.name) && self.serves(&target.name));
        if is_the_last {
            self.block("ReplacementUnhealthy", format!("The copy in {from} stays, since no other one works."));
        }
        is_the_last
    }

    /// Health counts only if it was reported for at least the share that the cluster is to have.
    fn has_taken_over(&self, target: &TargetCluster) -> bool {
        let replica = (self.facts.replica)(&target.name).filter(|_| self.is_up(&target.name));
        replica.is_some_and(|one| one.is_current && one.share >= target.replicas && one.is_healthy == Some(true))
    }

    /// Whether a cluster's copy was doing any good when it last reported.
    pub(super) fn serves(&self, cluster: &str) -> bool {
        (self.facts.replica)(cluster)
            .is_some_and(|one| one.is_healthy == Some(true) || one.status["readyReplicas"].as_i64() > Some(0))
    }
}
