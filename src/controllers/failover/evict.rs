//! Which clusters a binding must leave, and whether it has anywhere better to be.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::{Planner, Trial, state};
use crate::api::karmada::binding::{GracefulEvictionTask, TargetCluster};
use crate::api::karmada::eviction::{APPLICATION_FAILURE, TAINT_UNTOLERATED};
use crate::api::karmada::policy::{GRACEFULLY, StatePreservation};
use crate::api::karmada::taint::{DRAIN, Taint};
use crate::api::time;

const DEFAULT_TOLERATION: i32 = 300;
/// How many seconds a new leader gives a member to show that it recovered while nobody was there to lift its taint.
const LISTEN_FIRST: i64 = 30;

impl<'a> Planner<'a> {
    /// A task for each cluster that the binding should leave now.
    pub(super) fn due_evictions(&mut self, unhealthy: &mut HashMap<String, Timestamp>) -> Vec<GracefulEvictionTask> {
        let (binding, earlier) = (self.facts.binding, std::mem::take(unhealthy));
        let mut due = Vec::new();
        for target in &binding.spec.clusters {
            let since = self.is_failing(target).then(|| earlier.get(&target.name).copied().unwrap_or(self.facts.now));
            unhealthy.extend(since.map(|since| (target.name.clone(), since)));
            let Some((task, rules)) = self.for_taint(target).or_else(|| self.for_failure(target, since?)) else {
                continue;
            };
            let status = || (self.facts.replica)(&target.name).unwrap_or_default().status;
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
                let leading_since = self.facts.leading_since;
                let mut has_passed = |start, seconds| self.has_passed(start, SignedDuration::from_secs(seconds));
                seconds <= 0
                    || since.is_some_and(|since| has_passed(since, seconds))
                        && has_passed(leading_since, seconds.min(LISTEN_FIRST))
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

    /// What a member last said before it went down is no evidence.
    fn is_failing(&self, target: &TargetCluster) -> bool {
        self.facts.binding.spec.failover.as_ref().is_some_and(|failover| failover.application.is_some())
            && self.is_up(&target.name)
            && (self.facts.replica)(&target.name).is_some_and(|replica| replica.is_healthy == Some(false))
    }

    fn for_failure(
        &mut self,
        target: &TargetCluster,
        since: Timestamp,
    ) -> Option<(GracefulEvictionTask, Option<&'a StatePreservation>)> {
        let terms = self.facts.binding.spec.failover.as_ref()?.application.as_ref()?;
        let seconds = terms.decision_conditions.toleration_seconds.unwrap_or(DEFAULT_TOLERATION);
        self.has_passed(since, SignedDuration::from_secs(seconds.into())).then(|| {
            let task = GracefulEvictionTask {
                producer: "resource-binding-application-failover-controller".into(),
                message: format!("the copy has been unhealthy for {seconds} s"),
                purge_mode: if terms.purge_mode.is_empty() { GRACEFULLY } else { &terms.purge_mode }.into(),
                grace_period_seconds: terms.grace_period_seconds,
                suppress_deletion: (terms.purge_mode == "Never").then_some(true),
                ..self.task(target, APPLICATION_FAILURE)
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
            Trial { binding, evictions: evictions.into() }
        };
        all.into_iter().chain(self.due.chunks(1)).map(trial).collect()
    }

    /// A cluster that is down, is to be left as well or is sent nothing is no place to go.
    pub(super) fn why_unsafe(&self, trial: &Trial, clusters: &[TargetCluster]) -> Option<&'static str> {
        let is_sound = |target: &TargetCluster| {
            self.is_up(&target.name)
                && !self.facts.binding.spec.is_suspended(&target.name)
                && self.due.iter().all(|task| task.from_cluster != target.name)
        };
        let is_safe = if clusters.iter().any(|target| self.gains(target)) {
            clusters.iter().any(|target| self.gains(target) && is_sound(target))
        } else {
            // Nothing replaces a duplicate. An unhealthy one would only be made again, and be evicted again.
            let has_a_twin = |target: &TargetCluster| {
                is_sound(target) && (self.serves(&target.name) || trial.evictions.iter().all(|task| !task.is_direct()))
            };
            trial.evictions.iter().all(|task| task.reason == TAINT_UNTOLERATED) && clusters.iter().any(has_a_twin)
        };
        (!is_safe).then_some("No other cluster is fit to take over.")
    }
}
