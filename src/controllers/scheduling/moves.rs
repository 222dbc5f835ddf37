//! A binding's turn with the planner of moves: tries those that are due, and else schedules the binding as it is.

use std::collections::HashMap;
use std::time::Duration;

use flotilla_api::karmada::binding::{PREEMPTS, ResourceBinding, TargetCluster};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::Hold;
use flotilla_api::karmada::work::Work;
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{WORKS, execution_namespace};
use flotilla_plan::moves::{Copies, Facts, Planner, Purpose, Trial};
use flotilla_plan::{Clock, MemberCopy, quota, volume_of};
use flotilla_scheduler::{self as scheduler, Fleet};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::MutexGuard;

use super::Scheduling;
use super::record::Outcome;
use super::room::Estimates;

/// The right to count on room, if a decision needed it.
pub(super) type RoomTurn<'a> = Option<MutexGuard<'a, ()>>;

/// Reads the Works themselves, once each: the binding's own status may still be about the shares before a move.
pub(super) struct Reader<'a> {
    scheduling: &'a Scheduling,
    key: &'a ObjectKey,
    binding: &'a ResourceBinding,
    seen: Mutex<HashMap<String, Option<MemberCopy>>>,
}

impl Scheduling {
    pub(super) async fn plan(
        &self,
        key: &ObjectKey,
        binding: &ResourceBinding,
        fleet: &Fleet,
    ) -> (Outcome, RoomTurn<'_>) {
        self.state.lock().watching.remove(key);
        let budget = self.context.quotas.budget_for(key);
        let capped = budget.as_ref().and_then(|budget| budget.capped(binding));
        // No quota has a say in a move, but a move is no way around one.
        let reader = Reader::new(self, key, capped.as_ref().unwrap_or(binding));
        let (mut planner, trials) = reader.planner(fleet);
        let (mut turn, mut taken, mut lacks_room) = (None, None, false);
        let (may_preempt, mut wish) = (binding.metadata.annotations.contains_key(PREEMPTS), None);
        for trial in trials {
            let (outcome, is_move) =
                (self.decide(&trial.binding, fleet, &mut turn).await, trial.purpose != Purpose::Stay);
            lacks_room |= outcome.waits_for_room;
            if may_preempt && outcome.waits_for_room && matches!(trial.purpose, Purpose::Evict(_)) {
                wish.get_or_insert_with(|| trial.binding.clone());
            }
            if planner.offer(trial, outcome.answer()) {
                taken = Some(if is_move { outcome.into_move() } else { outcome });
                break;
            }
        }
        let mut outcome = match taken {
            Some(outcome) => outcome,
            None => {
                let mut outcome = self.decide(binding, fleet, &mut turn).await;
                let as_it_is = || (may_preempt && outcome.waits_for_room).then(|| binding.clone());
                outcome.wish = wish.or_else(as_it_is).map(Box::new);
                match budget.as_ref().and_then(|budget| budget.refuses(binding, &outcome.clusters)) {
                    Some(why) => {
                        let mut kept = quota::kept(binding, &outcome.clusters);
                        if let Some((capped, budget)) = capped.as_ref().zip(budget.as_ref()) {
                            // A cluster that it must leave is still left.
                            let shrunk = self.decide(capped, fleet, &mut turn).await.clusters;
                            if budget.refuses(binding, &shrunk).is_none() {
                                kept = shrunk;
                            }
                        }
                        outcome.over_quota(&why, kept)
                    }
                    None => outcome,
                }
            }
        };
        outcome.waits_for_room |= lacks_room;
        let plan = planner.finish(outcome.answer());
        if let Some(wake) = plan.wake {
            let wait = Duration::try_from(wake.duration_since(Timestamp::now()));
            self.bindings.add_after(key.clone(), wait.unwrap_or_default());
        }
        if plan.is_settled() {
            self.state.lock().pace.forget(key);
        }
        let outcome = outcome.planned(plan, binding).charging(budget.is_some(), binding);
        if !outcome.is_over_quota() && capped.is_none() {
            self.context.quotas.stop_waiting(key);
        }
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

    /// Where the copies of a deleted binding wait for the one that takes its place.
    pub(super) fn inherited(&self, key: &ObjectKey) -> Vec<TargetCluster> {
        let works = self.context.works.of_keeper(key).into_iter();
        let copies = works.filter_map(|(name, work)| Some((name, self.context.copy_of(&work.parse().ok()?))));
        let waiting = copies.filter(|(_, copy)| copy.kept.as_ref().is_some_and(|kept| kept.hold == Hold::Rebinding));
        waiting.map(|(name, copy)| TargetCluster { name, replicas: copy.share.unwrap_or(0) }).collect()
    }
}

impl<'a> Reader<'a> {
    pub fn new(scheduling: &'a Scheduling, key: &'a ObjectKey, binding: &'a ResourceBinding) -> Self {
        Self { scheduling, key, binding, seen: Mutex::default() }
    }

    pub fn planner(&'a self, fleet: &'a Fleet) -> (Planner<'a>, Vec<Trial>) {
        let (context, suspicion) = (&self.scheduling.context, self.scheduling.state.lock().suspicion);
        let clock = Clock::new(Timestamp::now(), context.leading_since);
        Planner::new(Facts {
            binding: self.binding,
            fleet,
            copies: self,
            config: &context.config.moves,
            suspicion,
            clock,
        })
    }

    fn own(&self, cluster: &str) -> Option<Work> {
        // Before the look, so that no report can slip by.
        self.scheduling.state.lock().watching.insert(self.key.clone());
        self.work(cluster, &Identity::of(&self.binding.spec.resource).work_name())
    }

    fn work(&self, cluster: &str, name: &str) -> Option<Work> {
        self.scheduling.context.registry.cache().get(&WORKS.key(&execution_namespace(cluster), name))?.parse().ok()
    }
}

impl Copies for Reader<'_> {
    fn copy(&self, cluster: &str) -> Option<MemberCopy> {
        let read = || Some(self.scheduling.context.copy_of(&self.own(cluster)?));
        self.seen.lock().entry(cluster.into()).or_insert_with(read).clone()
    }

    fn volume(&self, cluster: &str) -> Option<String> {
        volume_of(&self.own(cluster)?, |name| self.work(cluster, name))
    }

    fn may_evict(&self) -> bool {
        let Scheduling { context, state, bindings, .. } = self.scheduling;
        let wait = state.lock().pace.wait(self.key, context.config.moves.eviction_rate);
        wait.inspect(|wait| bindings.add_after(self.key.clone(), *wait)).is_none()
    }
}
