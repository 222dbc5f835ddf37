//! Which clusters a binding must leave, and whether it has anywhere better to be.

use flotilla_api::karmada::binding::{GracefulEvictionTask, TargetCluster};
use flotilla_api::karmada::eviction::{APPLICATION_FAILURE, TAINT_UNTOLERATED};
use flotilla_api::karmada::policy::{PurgeMode, StatePreservation};
use flotilla_api::karmada::taint::{DRAIN, Taint};
use flotilla_api::karmada::work::Health;
use flotilla_api::time;
use jiff::{SignedDuration, Timestamp};

use super::{Answer, Pin, Planner, Purpose, Suspicion, Trial, VOLUME_BOUND, state};
use crate::Role;
use crate::handover::LISTEN;

const DEFAULT_TOLERATION: i32 = 300;
/// How long a new leader gives a member to show that it recovered while nobody was there to lift its taint.
const LISTEN_FOR_MEMBER: SignedDuration = SignedDuration::from_secs(30);

impl<'a> Planner<'a> {
    /// A task for each cluster that the binding should leave now.
    pub(super) fn due_evictions(&mut self) -> Vec<GracefulEvictionTask> {
        let (binding, now) = (self.facts.binding, self.facts.clock.now);
        let earlier = std::mem::take(&mut self.plan.memo.unhealthy);
        self.facts.suspicion = self.facts.suspicion.or(std::mem::take(&mut self.plan.memo.suspicion), now);
        let mut due = Vec::new();
        for target in &binding.spec.clusters {
            let since = self.is_failing(target).then(|| earlier.get(&target.name).copied().unwrap_or(now));
            self.plan.memo.unhealthy.extend(since.map(|since| (target.name.clone(), since)));
            let Some((task, rules)) = self.for_taint(target).or_else(|| self.for_failure(target, since?)) else {
                continue;
            };
            let status = || self.facts.copies.copy(&target.name).unwrap_or_default().status;
            match rules.map(|rules| state::labels(rules, &status())).transpose() {
                Ok(labels) => {
                    due.push(GracefulEvictionTask { preserved_label_state: labels.unwrap_or_default(), ..task })
                }
                Err(why) => self.block("StateMissing", format!("It stays in {}, since {why}.", target.name)),
            }
        }
        due
    }

    fn for_taint(&mut self, target: &TargetCluster) -> Option<(GracefulEvictionTask, Option<&'a StatePreservation>)> {
        let (spec, member) = (&self.facts.binding.spec, self.facts.fleet.get(&target.name)?);
        let tolerations = &spec.placement.as_ref()?.cluster_tolerations;
        let has_run_out = |taint: &&Taint| {
            taint.evicts_after(tolerations).is_some_and(|seconds| {
                let since = taint.time_added.as_deref().and_then(time::parse);
                let span = SignedDuration::from_secs(seconds);
                seconds <= 0 || since.is_some_and(|since| self.facts.clock.has_run_out(since, span, LISTEN_FOR_MEMBER))
            })
        };
        let taint = member.cluster().spec.taints.iter().filter(has_run_out).max_by_key(|taint| taint.key == DRAIN)?;
        if member.is_down() && taint.key != DRAIN && self.suspects_the_hub() {
            let why = "Most members look dead, or did a moment ago, so the fault may be the hub's";
            self.block(
                "HubSuspected",
                format!("It stays in {0}. {why}. `flotilla drain {0}` evicts anyway.", target.name),
            );
            return None;
        }
        let terms = spec.failover.as_ref().and_then(|failover| failover.cluster.as_ref());
        let task = GracefulEvictionTask {
            producer: "TaintManager".into(),
            message: format!("the cluster has the taint {taint}"),
            ..self.task(target, TAINT_UNTOLERATED)
        };
        Some((task, terms.and_then(|terms| terms.state_preservation.as_ref())))
    }

    fn suspects_the_hub(&mut self) -> bool {
        let suspects = match self.facts.suspicion {
            Suspicion::None => false,
            Suspicion::Present => true,
            Suspicion::EndedAt(end) => !self.facts.clock.has_passed(end, Suspicion::LINGERS),
        };
        if suspects {
            self.plan.memo.suspicion = self.facts.suspicion;
        }
        suspects
    }

    /// What a member last said before it went down is no evidence.
    fn is_failing(&self, target: &TargetCluster) -> bool {
        self.facts.binding.spec.failover.as_ref().is_some_and(|failover| failover.application.is_some())
            && self.is_up(&target.name)
            && self.living(&target.name).is_some_and(|copy| copy.health == Health::Unhealthy)
    }

    fn for_failure(
        &mut self,
        target: &TargetCluster,
        since: Timestamp,
    ) -> Option<(GracefulEvictionTask, Option<&'a StatePreservation>)> {
        let terms = self.facts.binding.spec.failover.as_ref()?.application.as_ref()?;
        let seconds = terms.decision_conditions.toleration_seconds.unwrap_or(DEFAULT_TOLERATION);
        self.facts.clock.has_run_out(since, SignedDuration::from_secs(seconds.into()), LISTEN).then(|| {
            // What must never run twice must not, whatever the other half of `failover` says.
            let usual = self.task(target, APPLICATION_FAILURE);
            let task = GracefulEvictionTask {
                producer: "resource-binding-application-failover-controller".into(),
                message: format!("the copy has been unhealthy for {seconds} s"),
                purge_mode: if usual.is_direct() { usual.purge_mode } else { terms.purge_mode.or(usual.purge_mode) },
                grace_period_seconds: terms.grace_period_seconds,
                suppress_deletion: (terms.purge_mode == PurgeMode::Never && !usual.is_direct()).then_some(true),
                ..usual
            };
            (task, terms.state_preservation.as_ref())
        })
    }

    /// All at once and then, since there may be a place for only some, each alone.
    pub(super) fn eviction_trials(&self) -> Vec<Trial> {
        let all = (self.due.len() > 1).then_some(&self.due[..]);
        let trial = |evictions: &[GracefulEvictionTask]| {
            let mut binding = self.facts.binding.clone();
            binding.spec.clusters.retain(|target| evictions.iter().all(|task| task.from_cluster != target.name));
            binding.spec.graceful_eviction_tasks.extend_from_slice(evictions);
            Trial { binding, purpose: Purpose::Evict(evictions.into()) }
        };
        all.into_iter().chain(self.due.chunks(1)).map(trial).collect()
    }

    pub(super) fn may_evict(&mut self, evictions: &[GracefulEvictionTask], answer: Answer) -> bool {
        let from = Vec::from_iter(evictions.iter().map(|task| &*task.from_cluster));
        if self.has_finished() {
            self.plan.memo.finished = true;
            return false;
        }
        if let Some(why) = answer.refusal.or_else(|| self.why_unsafe(evictions, answer.clusters)) {
            self.block("NoReplacement", format!("It stays in {}. {why}", from.join(", ")));
            return false;
        }
        if let Some(Pin::Volume(why)) = self.pin_against(answer.clusters) {
            self.block(VOLUME_BOUND, why);
            return false;
        }
        // What runs nothing goes ahead, so that it is there when its workloads come.
        let runs = from.iter().any(|cluster| self.living(cluster).is_some_and(|copy| copy.role != Role::Support));
        self.plan.is_deferred = runs && !self.facts.copies.may_evict();
        !self.plan.is_deferred
    }

    /// A cluster that is down, is to be left as well or is sent nothing is no place to go.
    fn why_unsafe(&self, evictions: &[GracefulEvictionTask], clusters: &[TargetCluster]) -> Option<&'static str> {
        let is_sound = |target: &TargetCluster| {
            self.is_up(&target.name)
                && !self.facts.binding.spec.is_suspended(&target.name)
                && self.due.iter().all(|task| task.from_cluster != target.name)
        };
        let is_safe = if clusters.iter().any(|target| self.gains(target)) {
            clusters.iter().any(|target| self.gains(target) && is_sound(target))
        } else {
            // Nothing replaces a duplicate. An unhealthy one would only be made again, and be evicted again.
            evictions.iter().all(|task| task.reason == TAINT_UNTOLERATED) && clusters.iter().any(is_sound)
        };
        (!is_safe).then_some("No other cluster is fit to take over.")
    }
}
