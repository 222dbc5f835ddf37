//! Charges a namespace's quota for what overrides add to a copy, which the scheduler does not see.

use std::time::Duration;

use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::karmada::quota::{CHARGED, OVERRIDDEN};
use flotilla_api::karmada::work::{SHARE, Work};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_plan::quota::Charge;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::Renderer;
use super::stop::{HoldReason, Stop};
use crate::works::Wanted;

const RETRY: Duration = Duration::from_secs(5);

impl Renderer {
    /// What it returns is to be held until the Work is stored.
    pub(super) async fn surcharge(
        &self,
        (key, binding): (&ObjectKey, &ResourceBinding),
        old: Option<&Object>,
        wanted: &mut Wanted,
        is_overridden: bool,
    ) -> Result<Option<OwnedMutexGuard<()>>, Stop> {
        let (quotas, held) = (&self.context.quotas, old.and_then(Charge::added_to));
        let share = wanted.annotations.get(SHARE).and_then(|share| share.as_ref()?.parse().ok());
        let Some(replicas) = share.filter(|_| is_overridden && binding.metadata.annotations.contains_key(CHARGED))
        else {
            wanted.annotations.extend(held.map(|_| (CHARGED.into(), None)));
            return Ok(None);
        };
        let whole = self.charge_of(&wanted.manifest).await?;
        let added = whole.clone().beyond(&Charge::of(binding, &[TargetCluster { name: String::new(), replicas }]));
        wanted.annotations.insert(CHARGED.into(), (added != Charge::default()).then(|| added.text()));
        wanted.labels.extend((added != Charge::default()).then(|| (OVERRIDDEN.into(), "true".into())));

        let held = held.unwrap_or_default();
        let before: Option<Work> = old.and_then(|old| old.parse_without_status().ok());
        let is_exempt = match before.as_ref().map(Work::manifest) {
            _ if !added.exceeds(&held) => true,
            Some(sent) => !whole.exceeds(&self.charge_of(sent).await?),
            // No quota has a say in a move.
            None => {
                let (targets, reports) = (binding.spec.targets(), &binding.status.aggregated_status);
                !binding.spec.graceful_eviction_tasks.is_empty()
                    || reports.iter().any(|it| !targets.contains(&*it.cluster_name))
            }
        };
        if is_exempt {
            return Ok(None);
        }
        let turn = quotas.turn(&key.namespace).await;
        let Some(why) = quotas.budget(&key.namespace).and_then(|budget| budget.refusal(&held, &added)) else {
            return Ok(turn);
        };
        self.queue.add_after(key.clone(), RETRY);
        Err(Stop::held(HoldReason::QuotaExceeded, format!("its overrides wait, since {why}")))
    }

    async fn charge_of(&self, manifest: &Value) -> Result<Charge, Stop> {
        Ok(Charge::of_copy(self.context.interpreter.replicas(manifest).await?.unwrap_or_default(), manifest))
    }
}
