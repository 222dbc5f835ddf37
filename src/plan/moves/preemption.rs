//! The loser's side of a preemption. Its copy moves as in any eviction if there is room elsewhere, and else just goes.

use flotilla_api::karmada::binding::{GracefulEvictionTask, PREEMPTIBLE, ResourceBinding};
use flotilla_api::karmada::eviction::PREEMPTED;
use flotilla_api::time;

use super::Planner;
use crate::Role;
use crate::removal::is_preserved;

impl Planner<'_> {
    /// Only what can start again elsewhere or later, and lose nothing. A copy that is sent to every cluster, or by fixed
    /// weights, would be sent straight back.
    pub fn may_be_preempted(&self, cluster: &str) -> bool {
        let (binding, spec) = (self.facts.binding, &self.facts.binding.spec);
        binding.metadata.annotations.contains_key(PREEMPTIBLE)
            && spec.placement.as_ref().is_some_and(|placement| placement.strategy().follows_room())
            && spec.replicas > 0
            && spec.graceful_eviction_tasks.iter().all(|task| task.reason == PREEMPTED)
            && !spec.is_suspended(cluster)
            && !is_preserved(binding, false)
            && self.standing(cluster).is_some_and(|it| it.is_sound() && !it.is_restored && !it.is_held)
            && self.living(cluster).is_some_and(|copy| copy.role == Role::Pods)
            && self.facts.copies.volume(cluster).is_none()
            && !self.has_finished()
    }

    /// The binding without these clusters, and with a task for each.
    pub fn preempted(&self, clusters: &[&str], message: &str) -> ResourceBinding {
        let mut binding = self.facts.binding.clone();
        let spec = &mut binding.spec;
        for lost in spec.clusters.extract_if(.., |target| clusters.contains(&target.name.as_str())) {
            let (message, creation_timestamp) = (message.into(), Some(time::format(self.facts.clock.now)));
            let task = GracefulEvictionTask { message, creation_timestamp, ..self.task(&lost, PREEMPTED) };
            spec.graceful_eviction_tasks.push(task);
        }
        binding
    }
}
