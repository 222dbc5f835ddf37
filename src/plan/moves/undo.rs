//! Takes a binding back to where it was, if what moved it is undone while its old copies are still there.
//!
//! The scheduler alone would leave divided replicas where they are now.

use flotilla_api::digest;
use flotilla_api::karmada::binding::{APPLIED_PLACEMENT, GracefulEvictionTask};
use flotilla_api::karmada::eviction::{RESCHEDULED, TAINT_UNTOLERATED};
use flotilla_api::karmada::placement::Placement;
use flotilla_scheduler::is_rebalance_due;

use super::memo::Before;
use super::{Planner, Purpose, Trial, share};

impl Planner<'_> {
    pub(super) fn undo_trial(&self) -> Option<Trial> {
        let (binding, before) = (self.facts.binding, self.plan.memo.before.as_ref()?);
        let is_intact = |name: &str| {
            let is_open = share(&binding.spec.clusters, name).is_some() || self.is_fit(name);
            is_open && self.living(name).is_some()
        };
        let may_return = self.due.is_empty()
            && !is_rebalance_due(binding)
            && before.placement == digest::of(&binding.spec.placement)
            && before.clusters != binding.spec.clusters
            && before.clusters.iter().all(|target| is_intact(&target.name));
        may_return.then(|| {
            let mut binding = binding.clone();
            let placement = serde_json::to_string(&binding.spec.placement).unwrap_or_default();
            binding.metadata.annotations.insert(APPLIED_PLACEMENT.into(), placement);
            binding.spec.clusters.clone_from(&before.clusters);
            binding.status.scheduler_observed_affinity_name.clone_from(&before.affinity_name);
            Trial { binding, purpose: Purpose::Undo }
        })
    }

    pub(super) fn before_after(&self, tasks: &[GracefulEvictionTask]) -> Option<Before> {
        let binding = self.facts.binding;
        let can_be_undone = |task: &GracefulEvictionTask| [RESCHEDULED, TAINT_UNTOLERATED].contains(&&*task.reason);
        if !tasks.iter().any(can_be_undone) {
            return None;
        }
        let begins = !binding.spec.graceful_eviction_tasks.iter().any(can_be_undone);
        self.plan.memo.before.clone().or_else(|| {
            let applied = binding.metadata.annotations.get(APPLIED_PLACEMENT).filter(|_| begins)?;
            Some(Before {
                placement: digest::of(&serde_json::from_str::<Placement>(applied).ok()?),
                clusters: binding.spec.clusters.clone(),
                affinity_name: binding.status.scheduler_observed_affinity_name.clone(),
            })
        })
    }
}
