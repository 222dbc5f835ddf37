//! Puts a decision into its binding. Recording the same decision again changes nothing.

use flotilla_api::condition::{self, Condition};
use flotilla_api::karmada::binding::{APPLIED_PLACEMENT, ResourceBinding, SCHEDULED, TargetCluster};
use flotilla_api::karmada::eviction::BLOCKED;
use flotilla_api::karmada::quota::{CHARGED, EXCEEDED};
use flotilla_api::time;
use flotilla_plan::moves::{Answer, Pin, Plan, VOLUME_BOUND};
use flotilla_plan::quota::{self, Charge};
use flotilla_scheduler::{self as scheduler, Decision};
use jiff::Timestamp;

use crate::events::Severity;

/// What is kept of a decision.
pub(super) struct Outcome {
    pub is_placed: bool,
    pub clusters: Vec<TargetCluster>,
    pub waits_for_room: bool,
    /// The binding as it found no room, if it may preempt, and room would let it be placed or fail over.
    pub wish: Option<Box<ResourceBinding>>,
    pub affinity_name: String,
    /// None leaves the eviction tasks as they are.
    moves: Option<Plan>,
    reason: &'static str,
    message: String,
    is_unchanged: bool,
    /// The new value of the annotation, or its absence. `None` leaves it as it is.
    charged: Option<Option<String>>,
}

/// A change to a binding, with the severity, reason and message of each event that it deserves.
#[derive(Default)]
pub(super) struct News {
    pub events: Vec<(Severity, &'static str, String)>,
}

impl Outcome {
    pub fn of(decision: &Decision) -> Self {
        Self {
            is_placed: decision.is_placed(),
            clusters: decision.clusters(),
            waits_for_room: decision.waits_for_room(),
            affinity_name: decision.affinity_name().into(),
            wish: None,
            moves: None,
            reason: decision.reason(),
            message: decision.message(),
            is_unchanged: decision.is_unchanged(),
            charged: None,
        }
    }

    pub fn over_quota(self, why: &str, clusters: Vec<TargetCluster>) -> Self {
        let message = format!("It waits, since {why}.");
        Self { is_placed: false, clusters, reason: EXCEEDED, message, is_unchanged: false, ..self }
    }

    pub fn is_over_quota(&self) -> bool {
        self.reason == EXCEEDED
    }

    /// With what its clusters take of a quota. Pods that are too large for that are not sent, and so not charged.
    pub fn charging(self, has_quota: bool, binding: &ResourceBinding) -> Self {
        let is_held_back = self.is_over_quota() && quota::has_outgrown(binding, &self.clusters);
        let charge = || if is_held_back { Charge::held_by(binding) } else { Charge::of(binding, &self.clusters) };
        Self { charged: Some((has_quota && binding.spec.is_workload()).then(|| charge().text())), ..self }
    }

    pub fn answer(&self) -> Answer<'_> {
        Answer { clusters: &self.clusters, refusal: (!self.is_placed).then_some(&self.message) }
    }

    /// With the planner's last word on the clusters.
    pub fn planned(mut self, plan: Plan, binding: &ResourceBinding) -> Self {
        self.clusters.clone_from(&plan.clusters);
        match &plan.pin {
            Some(Pin::Volume(why)) => (self.is_placed, self.reason, self.message) = (false, VOLUME_BOUND, why.clone()),
            Some(Pin::Finished) if self.is_placed => {
                self.message = "It has finished, so it is sent nowhere else.".into();
                self.affinity_name.clone_from(&binding.status.scheduler_observed_affinity_name);
            }
            _ => {}
        }
        Self { moves: Some(plan), ..self }
    }

    /// Whether it is placed, with no move under way or to come.
    pub fn is_settled(&self) -> bool {
        self.is_placed && self.moves.as_ref().is_none_or(Plan::is_settled)
    }

    /// The outcome of a trial, as one for the binding itself. A failback's finds the old shares unchanged.
    pub fn into_move(self) -> Self {
        let message = if self.is_unchanged { "Back where it was before it was moved.".into() } else { self.message };
        Self { message, is_unchanged: false, ..self }
    }

    /// None if the binding says it all already.
    pub fn apply(mut self, binding: &mut ResourceBinding) -> Option<News> {
        let (mut news, plan) = (News::default(), self.moves.take());
        let retasked = plan.as_ref().is_some_and(|plan| plan.tasks != binding.spec.graceful_eviction_tasks);
        let replanned = plan.is_some_and(|plan| record_moves(plan, binding, &mut news));
        let recharged = self.charged.take().is_some_and(|new| {
            let annotations = &mut binding.metadata.annotations;
            let is_new = annotations.remove(CHARGED) != new;
            annotations.extend(new.map(|new| (CHARGED.into(), new)));
            is_new
        });
        (self.record_placement(binding, retasked, &mut news) || retasked || replanned || recharged).then_some(news)
    }

    fn record_placement(self, binding: &mut ResourceBinding, retasked: bool, news: &mut News) -> bool {
        let mut before = binding.spec.clusters.clone();
        before.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let moved = before != self.clusters;
        if moved {
            binding.spec.clusters = self.clusters;
        }
        // The registry counts this very write as a new generation if it changes the spec.
        let generation = binding.metadata.generation + i64::from(moved || retasked);
        let old = condition::find(&binding.status.conditions, SCHEDULED).cloned();

        if !self.is_placed {
            let mut new = Condition::new(SCHEDULED, false, self.reason, self.message.clone());
            new.observed_generation = Some(generation);
            // The figures in a message follow the members' reports. That alone is no reason for another event.
            let is_known =
                old.is_some_and(|old| old.reason == new.reason && old.observed_generation == new.observed_generation);
            news.events.extend((!is_known).then_some((Severity::Warning, "ScheduleBindingFailed", self.message)));
            return condition::set(&mut binding.status.conditions, new) || moved;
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
        news.events.extend(event);
        let reworded = condition::set(&mut status.conditions, Condition::new(SCHEDULED, true, self.reason, message));
        is_new_decision || reworded || !is_observed
    }
}

/// Returns whether it changed the binding's status or metadata.
fn record_moves(plan: Plan, binding: &mut ResourceBinding, news: &mut News) -> bool {
    let is_noted = plan.record(binding);
    news.events.extend(plan.evicted.map(|message| (Severity::Normal, "EvictWorkloadFromClusterSucceed", message)));
    let conditions = &mut binding.status.conditions;
    let was_blocked = condition::find(conditions, BLOCKED).map(|old| old.reason.clone());
    let Some((reason, message)) = plan.blocked else {
        conditions.retain(|condition| condition.kind != BLOCKED);
        return is_noted || was_blocked.is_some();
    };
    if was_blocked.as_deref() != Some(reason) {
        news.events.push((Severity::Warning, "EvictWorkloadFromClusterFailed", message.clone()));
    }
    condition::set(conditions, Condition::new(BLOCKED, true, reason, message)) || is_noted
}
