//! Puts a decision into its binding. Recording the same decision again changes nothing.

use jiff::Timestamp;

use crate::api::condition::{self, Condition};
use crate::api::karmada::binding::{APPLIED_PLACEMENT, ResourceBinding, SCHEDULED, TargetCluster};
use crate::api::time;
use crate::controllers::events::Severity;
use crate::scheduler::{self, Decision};

/// What is kept of a decision.
pub(super) struct Outcome {
    pub is_placed: bool,
    pub clusters: Vec<TargetCluster>,
    pub waits_for_room: bool,
    pub affinity_name: String,
    reason: &'static str,
    message: String,
    is_unchanged: bool,
}

/// A change to a binding, with its event's severity, reason and message if it deserves one.
pub(super) struct News {
    pub event: Option<(Severity, &'static str, String)>,
}

impl Outcome {
    pub fn of(decision: &Decision) -> Self {
        Self {
            is_placed: decision.is_placed(),
            clusters: decision.clusters(),
            waits_for_room: decision.waits_for_room(),
            affinity_name: decision.affinity_name().into(),
            reason: decision.reason(),
            message: decision.message(),
            is_unchanged: decision.is_unchanged(),
        }
    }

    /// None if the binding says it all already.
    pub fn apply(self, binding: &mut ResourceBinding) -> Option<News> {
        let mut before = binding.spec.clusters.clone();
        before.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let moved = before != self.clusters;
        if moved {
            binding.spec.clusters = self.clusters;
        }
        // The registry counts this very write as a new generation if it changes the spec.
        let generation = binding.metadata.generation + i64::from(moved);
        let old = condition::find(&binding.status.conditions, SCHEDULED).cloned();

        if !self.is_placed {
            let mut new = Condition::new(SCHEDULED, false, self.reason, self.message.clone());
            new.observed_generation = Some(generation);
            // The figures in a message follow the members' reports. That alone is no reason for another event.
            let is_known =
                old.is_some_and(|old| old.reason == new.reason && old.observed_generation == new.observed_generation);
            let event = (!is_known).then_some((Severity::Warning, "ScheduleBindingFailed", self.message));
            return (condition::set(&mut binding.status.conditions, new) || moved).then_some(News { event });
        }

        let (was_placed, had_failed) =
            (old.as_ref().is_some_and(Condition::holds), old.as_ref().is_some_and(|old| !old.holds()));
        // The message of the decision that made the shares says more than that they still hold.
        let message = old.filter(|_| was_placed && self.is_unchanged).map_or(self.message, |old| old.message);
        let is_applied = self.is_unchanged || scheduler::is_placement_applied(binding);
        if !is_applied {
            let placement = serde_json::to_string(&binding.spec.placement).unwrap_or_default();
            binding.metadata.annotations.insert(APPLIED_PLACEMENT.into(), placement);
        }
        let is_new_decision = moved || !is_applied || !was_placed || scheduler::is_rebalance_due(binding);
        let status = &mut binding.status;
        if is_new_decision {
            // Never before the trigger, which may come from a clock that is ahead: a rebalance happens once.
            let trigger = binding.spec.reschedule_triggered_at.as_deref().and_then(time::parse);
            status.last_scheduled_time = Some(time::format(Timestamp::now().max(trigger.unwrap_or_default())));
        }
        let is_observed = status.scheduler_observed_generation == generation
            && status.scheduler_observed_affinity_name == self.affinity_name;
        (status.scheduler_observed_generation, status.scheduler_observed_affinity_name) =
            (generation, self.affinity_name);
        // A first placement has no event: it is the usual thing, and the event would cost as much as the decision.
        let changed_clusters = !before.is_empty()
            && before.iter().map(|one| &one.name).ne(binding.spec.clusters.iter().map(|one| &one.name));
        let event = (had_failed || moved && changed_clusters)
            .then(|| (Severity::Normal, "ScheduleBindingSucceed", message.clone()));
        let reworded = condition::set(&mut status.conditions, Condition::new(SCHEDULED, true, self.reason, message));
        (is_new_decision || reworded || !is_observed).then_some(News { event })
    }
}
