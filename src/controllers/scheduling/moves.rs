//! A binding's turn with failover in it: tries the moves that are due, and else schedules the binding as it is.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::MutexGuard;

use super::Scheduling;
use super::record::Outcome;
use super::room::Estimates;
use crate::api::karmada::binding::ResourceBinding;
use crate::api::karmada::work::Work;
use crate::api::key::ObjectKey;
use crate::api::well_known::{WORKS, execution_namespace};
use crate::controllers::failover::{Facts, Planner, Replica};
use crate::controllers::links::{Identity, SHARE};
use crate::controllers::works;
use crate::scheduler::{self, Fleet};

/// The right to count on room, if a decision needed it.
pub(super) type RoomTurn<'a> = Option<MutexGuard<'a, ()>>;

impl Scheduling {
    pub(super) async fn plan(
        &self,
        key: &ObjectKey,
        binding: &ResourceBinding,
        fleet: &Fleet,
    ) -> (Outcome, RoomTurn<'_>) {
        let replica = |cluster: &str| {
            // Before the look, so that no report can slip by.
            self.state.lock().watching.insert(key.clone());
            self.replica(key, binding, cluster)
        };
        let (mut clocks, suspicion) = {
            let mut state = self.state.lock();
            state.watching.remove(key);
            (state.clocks.remove(key).unwrap_or_default(), state.suspicion)
        };
        let (config, leading_since, now) =
            (&self.context.config.failover, self.context.leading_since, Timestamp::now());
        let facts = Facts { binding, fleet, replica: &replica, config, suspicion, now, leading_since };
        let (mut planner, trials) = Planner::new(facts, &mut clocks);
        if !clocks.is_empty() {
            self.state.lock().clocks.insert(key.clone(), clocks);
        }

        let (mut turn, mut taken, mut lacks_room) = (None, None, false);
        for trial in trials {
            let outcome = self.decide(&trial.binding, fleet, &mut turn).await;
            lacks_room |= outcome.waits_for_room;
            if planner.offer(trial, outcome.answer()) {
                taken = Some(outcome);
                break;
            }
        }
        let mut outcome = match taken {
            Some(outcome) => outcome.into_move(),
            None => self.decide(binding, fleet, &mut turn).await,
        };
        outcome.waits_for_room |= lacks_room;
        let plan = planner.finish(&outcome.clusters);
        if let Some(wake) = plan.wake {
            self.bindings.add_after(key.clone(), Duration::try_from(wake.duration_since(now)).unwrap_or_default());
        }
        outcome.failover = Some(plan);
        (outcome, turn)
    }

    async fn decide<'a>(&'a self, binding: &ResourceBinding, fleet: &Fleet, turn: &mut RoomTurn<'a>) -> Outcome {
        let mut needs_room = false;
        let outcome = Outcome::of(&scheduler::schedule(binding, fleet, &mut |_| {
            needs_room = true;
            None
        }));
        if !needs_room {
            return outcome;
        }
        if turn.is_none() {
            *turn = Some(self.room_turn.lock().await);
        }
        Estimates::default().decide(self, binding, fleet).await
    }

    /// From the Work itself: the binding's own status may still be about the shares before the move.
    fn replica(&self, key: &ObjectKey, binding: &ResourceBinding, cluster: &str) -> Option<Replica> {
        let name = Identity { namespace: &key.namespace, ..Identity::of(&binding.spec.resource) }.work_name();
        let object = self.context.registry.cache().get(&WORKS.key(&execution_namespace(cluster), &name))?;
        let work = object.parse::<Work>().ok().filter(|_| !object.is_deleting()).unwrap_or_default();
        let is_current = works::is_applied(&object, &work.status.conditions);
        let reported = work.status.manifest_statuses.into_iter().next().unwrap_or_default();
        Some(Replica {
            share: work.metadata.annotations.get(SHARE).and_then(|share| share.parse().ok()).unwrap_or(0),
            is_current,
            is_healthy: matches!(&*reported.health, "Healthy" | "Unhealthy").then(|| reported.health == "Healthy"),
            status: reported.status.unwrap_or_default(),
        })
    }
}
