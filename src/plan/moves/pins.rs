//! What ties a copy to its cluster, whatever the scheduler says: it has finished, or its data is there.

use flotilla_api::karmada::binding::TargetCluster;
use flotilla_api::karmada::eviction::LEFT_RUNNING;
use flotilla_api::karmada::placement::Strategy;
use flotilla_api::karmada::policy::VolumePolicy;
use flotilla_api::karmada::work::Health;
use flotilla_scheduler::is_rebalance_due;

use super::{Planner, Purpose, Trial, share};

/// The reason of the conditions that a [`Pin::Volume`] sets.
pub const VOLUME_BOUND: &str = "VolumeBound";

#[derive(Clone, Debug, PartialEq)]
pub enum Pin {
    /// Anywhere else it would run again.
    Finished,
    /// Anywhere else it would start on an empty volume. It holds the words for that.
    Volume(String),
}

impl Planner<'_> {
    /// What keeps the binding from having these clusters.
    pub(super) fn pin_against(&self, clusters: &[TargetCluster]) -> Option<Pin> {
        let old = &self.facts.binding.spec.clusters;
        let is_new = |target: &TargetCluster| share(old, &target.name).is_none();
        let has_newcomer = old != clusters && clusters.iter().any(is_new);
        if (has_newcomer || clusters.len() != old.len()) && self.has_finished() {
            return Some(Pin::Finished);
        }
        if old == clusters || !clusters.iter().any(|target| self.gains(target)) {
            return None;
        }
        // A cluster that is being unjoined cannot be stayed in. Its task sees to what follows.
        let mut losers = self.losers(clusters).into_iter().filter(|old| self.stays_joined(&old.name));
        let (cluster, volume) = losers.find_map(|old| {
            let is_spreading = self.is_scaled_to_zero() && share(clusters, &old.name).is_some();
            let moves = (old.replicas > 0 || has_newcomer) && !is_spreading;
            Some((&old.name, moves.then(|| self.tying_volume(&old.name))??))
        })?;
        Some(Pin::Volume(format!(
            "It stays in {cluster}, where its data is in {volume}. To start it on an empty volume, set `volumePolicy: \
             LeaveBehind` in its policy, or run `flotilla drain {cluster} --leave-volumes`."
        )))
    }

    /// The scheduler's clusters, as far as the pins allow.
    pub(super) fn clusters_after(&self, answer: &[TargetCluster]) -> Vec<TargetCluster> {
        let old = &self.facts.binding.spec.clusters;
        let mut clusters = answer.to_vec();
        if self.plan.pin.is_some() {
            clusters = old.iter().filter(|old| self.stays_joined(&old.name)).cloned().collect();
            clusters.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            if matches!(self.plan.pin, Some(Pin::Volume(_))) && clusters.len() == old.len() {
                self.scale_in_place(&mut clusters);
            }
        } else if self.is_scaled_to_zero() && old != answer {
            // With no replicas to divide it would go everywhere, and then come back up anywhere.
            let is_kept = old.iter().all(|old| share(answer, &old.name).is_some());
            if is_kept && old.iter().any(|old| self.tying_volume(&old.name).is_some()) {
                clusters.retain(|target| share(old, &target.name).is_some());
            }
        }
        clusters
    }

    /// What stays with its data still takes the size that its template asks for.
    fn scale_in_place(&self, clusters: &mut [TargetCluster]) {
        let spec = &self.facts.binding.spec;
        let mut missing = i64::from(spec.replicas) - clusters.iter().map(|it| i64::from(it.replicas)).sum::<i64>();
        if spec.graceful_eviction_tasks.iter().any(|task| task.reason == LEFT_RUNNING) {
            return;
        }
        if spec.placement.as_ref().is_some_and(|placement| placement.strategy() == Strategy::Duplicated) {
            return clusters.iter_mut().for_each(|target| target.replicas = spec.replicas);
        }
        // More go where the data is. Fewer are taken first from where there is none.
        let mut order = Vec::from_iter(clusters.iter_mut().map(|it| (self.tying_volume(&it.name).is_some(), it)));
        order.retain(|(is_tied, _)| *is_tied || missing < 0);
        order.sort_by_key(|(is_tied, target)| (*is_tied, target.replicas));
        let count = order.len() as i64;
        for ((is_tied, target), left) in order.into_iter().zip((1..=count).rev()) {
            let part = if is_tied { missing / left } else { missing }.max(-i64::from(target.replicas));
            target.replicas += part as i32;
            missing -= part;
        }
    }

    /// A rebalance is over once it has been decided on, so that it does not hold up every later change.
    pub(super) fn staying_trial(&self) -> Option<Trial> {
        let binding = self.facts.binding;
        let is_tied = || binding.spec.clusters.iter().any(|old| self.tying_volume(&old.name).is_some());
        (is_rebalance_due(binding) && is_tied()).then(|| {
            let mut binding = binding.clone();
            binding.spec.reschedule_triggered_at = None;
            Trial { binding, purpose: Purpose::Stay }
        })
    }

    /// A cluster's volume, unless someone has said that the copy may leave it.
    pub(super) fn tying_volume(&self, cluster: &str) -> Option<String> {
        let may_leave = self.facts.binding.spec.volume_policy == VolumePolicy::LeaveBehind
            || self.standing(cluster).is_some_and(|standing| standing.leaves_volumes);
        if may_leave { None } else { self.facts.copies.volume(cluster) }
    }

    /// One that has failed may be tried elsewhere, if its policy asks for that.
    pub(super) fn has_finished(&self) -> bool {
        let spec = &self.facts.binding.spec;
        let retries = spec.failover.as_ref().is_some_and(|failover| failover.application.is_some());
        let holders = spec.clusters.iter().map(|old| &old.name).chain(spec.lingering().map(|task| &task.from_cluster));
        let mut copies = holders.filter_map(|cluster| self.facts.copies.copy(cluster));
        self.plan.memo.finished
            || copies.any(|copy| copy.vitals.is_finished && !(retries && copy.health == Health::Unhealthy))
    }

    pub(super) fn stays_joined(&self, cluster: &str) -> bool {
        self.standing(cluster).is_some_and(|standing| standing.unjoin.is_none())
    }

    fn is_scaled_to_zero(&self) -> bool {
        let spec = &self.facts.binding.spec;
        let is_divided = spec.placement.as_ref().is_some_and(|placement| placement.strategy() != Strategy::Duplicated);
        is_divided && spec.replicas == 0 && spec.replica_requirements.is_some()
    }
}
