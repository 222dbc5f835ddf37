//! Moves replicas that stay unschedulable in a member to one that has room.
//!
//! A replica is taken from a cluster only in the write that gives it to another, and never while it is ready.

use std::collections::HashMap;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::key::ObjectKey;
use flotilla_plan::moves::{Purpose, Trial};
use futures::future::join_all;

use super::Scheduling;
use super::moves::Reader;
use super::room::Estimates;
use crate::events::{self, Severity};

/// Where a user fixed the shares, they stay. And only a ReplicaSet is sure to drop its pending pods first.
pub(super) fn is_movable(binding: &ResourceBinding) -> bool {
    let resource = &binding.spec.resource;
    resource.api_version == "apps/v1"
        && matches!(resource.kind.as_str(), "Deployment" | "ReplicaSet")
        && binding.spec.placement.as_ref().is_some_and(|placement| placement.strategy().follows_room())
}

/// The clusters that have fewer ready replicas than they were given, with how many fewer.
pub(super) fn unready(binding: &ResourceBinding) -> impl Iterator<Item = (&str, u32)> {
    let ready = binding.ready_replicas();
    let lacking = binding.spec.clusters.iter().map(move |target| {
        let ready = ready.get(&*target.name).copied().unwrap_or(0);
        (&*target.name, target.replicas.max(0).unsigned_abs().saturating_sub(ready))
    });
    lacking.filter(|(_, count)| *count > 0)
}

impl Scheduling {
    pub(super) async fn move_stuck(&self, key: ObjectKey) -> Result<(), ApiError> {
        let Some((object, binding)) = self.load(&key)?.filter(|(_, binding)| is_movable(binding)) else {
            return Ok(());
        };
        let config = &self.context.config.scheduling;
        let Some(fleet) = self.fleet_for(&binding) else {
            self.suspects.add_after(key, config.descheduling_interval);
            return Ok(());
        };
        let suspects: Vec<_> = unready(&binding).filter_map(|(name, count)| Some((fleet.get(name)?, count))).collect();
        if !suspects.is_empty() {
            self.suspects.add_after(key.clone(), config.descheduling_interval);
        }
        let mut asking = Vec::new();
        for (member, unready) in suspects.into_iter().filter(|(member, _)| !member.is_down()) {
            let answer =
                config.capacity.unschedulable(member.cluster(), &binding.spec.resource, config.unschedulable_threshold);
            asking.push(async move { (member.name(), answer.await.unwrap_or(0).min(unready)) });
        }
        let mut stuck: HashMap<&str, u32> =
            join_all(asking).await.into_iter().filter(|(_, count)| *count > 0).collect();
        if stuck.is_empty() {
            return Ok(());
        }

        let _group_turn = self.group_turn(&binding).await;
        let fleet = self.state.lock().fleet.clone();
        let turn = self.room_turn.lock().await;
        // Whatever its estimator says, a cluster in which these pods are stuck has no room for them.
        let known = stuck.keys().map(|name| ((*name).to_owned(), Some(0))).collect();
        let mut estimates = Estimates { known, without: None };
        while stuck.values().any(|count| *count > 0) {
            let mut without = binding.clone();
            for target in &mut without.spec.clusters {
                target.replicas -= stuck.get(&*target.name).map_or(0, |count| *count as i32);
            }
            let outcome = estimates.decide(self, &without, &fleet).await;
            let share = |name: &str| {
                outcome.clusters.iter().find(|target| target.name == name).map_or(0, |target| target.replicas)
            };
            let keeps_the_rest = without.spec.clusters.iter().all(|target| share(&target.name) >= target.replicas);
            if outcome.is_placed && keeps_the_rest {
                let lost =
                    binding.spec.clusters.iter().map(|target| (&target.name, target.replicas - share(&target.name)));
                let moved: Vec<_> =
                    lost.filter(|(_, count)| *count > 0).map(|(name, count)| format!("{count} from {name}")).collect();
                let reader = Reader::new(self, &key, &binding);
                let (mut planner, _) = reader.planner(&fleet);
                let trial = Trial { binding: without, purpose: Purpose::Unstick };
                if !moved.is_empty() && planner.offer(trial, outcome.answer()) {
                    let plan = planner.finish(outcome.answer());
                    let outcome = outcome.planned(plan, &binding);
                    self.write(&object, binding.clone(), outcome, Some(turn)).await?;
                    let message = format!("Moved unschedulable replicas: {}", moved.join(", "));
                    events::record(
                        &self.context.registry,
                        &object,
                        Severity::Normal,
                        "DescheduleBindingSucceed",
                        &message,
                    )
                    .await;
                }
                break;
            }
            // There may be room for some. The rest get their turn at the next check.
            let largest = stuck.values_mut().max();
            largest.into_iter().for_each(|count| *count /= 2);
        }
        Ok(())
    }
}
