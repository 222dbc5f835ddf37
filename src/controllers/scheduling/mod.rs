//! Runs the scheduler for each binding, and records its decision in one write.
//!
//! Decisions that depend on room are made one at a time, and each counts the replicas that those before it assigned.

mod arrival;
mod assumed;
mod audience;
mod moves;
mod notice;
mod pace;
mod preemption;
mod ranks;
mod record;
mod room;
mod stuck;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use assumed::Ledger;
use audience::Audience;
use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::CLUSTERS;
use flotilla_plan::moves::Suspicion;
use flotilla_queue::{Next, Queue};
use flotilla_scheduler::{self as scheduler, Fleet};
use moves::RoomTurn;
use parking_lot::Mutex;
use ranks::{Ranks, Tick};
use record::Outcome;
pub use room::Capacity;

use super::{Context, WORKERS, events, trouble};

/// Room can appear with no change on the hub: in a remote estimator's answer, or as an assumption lapses.
const RETRY_FOR_ROOM: Duration = Duration::from_secs(15);
/// How long a binding leaves the room to those of higher priority before it looks whether they have had their turn.
const GIVE_WAY: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct Config {
    pub capacity: Arc<dyn Capacity>,
    /// How often a workload that has unready replicas is checked for unschedulable ones.
    pub descheduling_interval: Duration,
    /// How long a pod must have found no node before it is moved.
    pub unschedulable_threshold: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            capacity: Arc::new(room::SummariesOnly),
            descheduling_interval: Duration::from_secs(120),
            unschedulable_threshold: Duration::from_secs(300),
        }
    }
}

struct Scheduling {
    context: Arc<Context>,
    bindings: Queue<ObjectKey>,
    /// Has a key for each sort of news about clusters. Finding its audience would take an observer too long.
    news: Queue<&'static str>,
    /// Bindings with assumed replicas, whose status has changed.
    reports: Queue<ObjectKey>,
    /// Bindings that may have unschedulable replicas.
    suspects: Queue<ObjectKey>,
    state: Mutex<State>,
    /// Held from asking for room until it is taken.
    room_turn: tokio::sync::Mutex<()>,
    /// Held by a binding of a `workloadAffinity` group from reading the fleet until its decision is stored.
    group_turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    fleet: Arc<Fleet>,
    news: notice::News,
    audience: Audience,
    assumed: Ledger,
    waiting_for_room: HashSet<ObjectKey>,
    /// The bindings whose replicas may be moved if they get stuck.
    movable: HashSet<ObjectKey>,
    /// The bindings whose last turn depended on what their Works said.
    watching: HashSet<ObjectKey>,
    ranks: Ranks,
    /// With their priorities.
    preemptible: HashMap<ObjectKey, i32>,
    pace: pace::Pace,
    suspicion: Suspicion,
}

pub async fn run(context: Arc<Context>) {
    let this = Arc::new(Scheduling {
        bindings: context.pipeline.scheduler.clone(),
        context,
        news: Queue::new("scheduler-news"),
        reports: Queue::new("scheduler-reports"),
        suspects: Queue::new("descheduler"),
        state: Mutex::default(),
        room_turn: tokio::sync::Mutex::default(),
        group_turn: tokio::sync::Mutex::default(),
    });
    let observing = this.clone();
    let _observer = this.context.registry.cache().observe(move |change| observing.notice(change));
    tokio::join!(
        trouble::run(&this.context.registry, &this.bindings, WORKERS, |key| this.schedule(key)),
        this.news.run(2, |subject| this.spread_news(subject)),
        this.reports.run(1, |key| this.count_ready(key)),
        trouble::run(&this.context.registry, &this.suspects, WORKERS, |key| this.move_stuck(key)),
    );
}

impl Scheduling {
    async fn schedule(&self, key: ObjectKey) -> Result<Next, ApiError> {
        let _quota_turn = self.context.quotas.turn(&key.namespace).await;
        let began = self.state.lock().ranks.tick();
        let Some((object, binding)) = self.load(&key).inspect_err(|_| self.state.lock().ranks.forget(&key))? else {
            let mut state = self.state.lock();
            state.ranks.forget(&key);
            state.waiting_for_room.remove(&key);
            if state.assumed.contains(&key) {
                state.assumed.remove(&key);
                state.waiting_for_room.iter().for_each(|key| self.bindings.add(key.clone()));
            }
            state.audience.forget(&key);
            state.movable.remove(&key);
            state.watching.remove(&key);
            state.pace.forget(&key);
            return Ok(Next::Done);
        };
        self.state.lock().audience.begin_turn(&key);
        let _group_turn = self.group_turn(&binding).await;
        let Some(fleet) = self.fleet_for(&binding) else {
            self.state.lock().ranks.forget(&key);
            return Ok(Next::Wait("one of its clusters has not been read".into()));
        };
        if let Some(wait) = arrival::wait(&self.context, &fleet, &binding) {
            self.state.lock().ranks.forget(&key);
            self.bindings.add_after(key, wait);
            return Ok(Next::Done);
        }
        let (mut outcome, turn) = self.plan(&key, &binding, &fleet).await;
        if self.gives_way(&key, &binding, (&outcome, turn.is_some()), began) {
            self.bindings.add_after(key, GIVE_WAY);
            return Ok(Next::Done);
        }

        let is_movable = stuck::is_movable(&binding);
        if is_movable && stuck::unready(&binding).next().is_some() {
            self.suspects.add_after(key.clone(), self.context.config.scheduling.descheduling_interval);
        }
        if outcome.waits_for_room {
            self.bindings.add_after(key.clone(), RETRY_FOR_ROOM);
        }
        {
            let State { movable, waiting_for_room, audience, .. } = &mut *self.state.lock();
            audience.end_turn(&key, binding.spec.placement.as_ref(), outcome.is_settled());
            for (set, is_in) in [(movable, is_movable), (waiting_for_room, outcome.waits_for_room)] {
                _ = if is_in { set.insert(key.clone()) } else { set.remove(&key) };
            }
        }
        let wish = outcome.wish.take().map(|wish| (binding.clone(), *wish));
        self.write(&object, binding, outcome, turn).await?;
        if let Some((binding, wish)) = wish {
            self.preempt(&key, &binding, wish, &fleet).await?;
        }
        Ok(Next::Done)
    }

    async fn group_turn(&self, binding: &ResourceBinding) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        binding.spec.workload_affinity_groups.as_ref()?;
        Some(self.group_turn.lock().await)
    }

    /// Whether the outcome takes room that one of higher priority must be offered first. If not, the turn counts.
    fn gives_way(&self, key: &ObjectKey, binding: &ResourceBinding, decided: (&Outcome, bool), began: Tick) -> bool {
        let ((outcome, is_by_room), ranks) = (decided, &mut self.state.lock().ranks);
        let held = |name: &str| binding.spec.clusters.iter().find(|old| old.name == name).map(|old| old.replicas);
        if is_by_room && outcome.clusters.iter().any(|new| held(&new.name) < Some(new.replicas)) {
            let ahead = ranks.ahead_of(key, binding.spec.priority(), began);
            if !ahead.is_empty() {
                ahead.into_iter().for_each(|other| self.bindings.add(other));
                return true;
            }
        }
        if outcome.waits_for_room {
            ranks.want(key, binding.spec.priority(), began)
        } else {
            ranks.forget(key)
        }
        false
    }

    /// Replicas that are ready are the member's to count.
    async fn count_ready(&self, key: ObjectKey) -> Result<(), ApiError> {
        match self.load(&key)? {
            Some((_, binding)) => self.state.lock().assumed.confirm(&key, &binding),
            None => self.bindings.add(key),
        }
        Ok(())
    }

    /// The binding, if it is for this scheduler to place now.
    fn load(&self, key: &ObjectKey) -> Result<Option<(Arc<Object>, ResourceBinding)>, ApiError> {
        let Some(object) = self.context.registry.cache().get(key).filter(|object| !object.is_deleting()) else {
            return Ok(None);
        };
        let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
        // A binding that was written by hand must not reach another namespace's quotas, pods or events.
        binding.spec.resource.namespace = key.namespace.to_string();
        if binding.spec.clusters.is_empty() && binding.status.last_scheduled_time.is_none() {
            binding.spec.clusters = self.inherited(key);
        }
        Ok(scheduler::why_skipped(&binding).is_none().then_some((object, binding)))
    }

    /// A cluster that is stored, but not in the fleet yet or unreadable, must not be taken for one that was unjoined.
    fn fleet_for(&self, binding: &ResourceBinding) -> Option<Arc<Fleet>> {
        let fleet = self.state.lock().fleet.clone();
        let is_stored =
            |target: &&TargetCluster| self.context.registry.cache().get(&CLUSTERS.key("", &target.name)).is_some();
        let unread = binding.spec.clusters.iter().filter(|target| fleet.get(&target.name).is_none()).find(is_stored);
        unread.is_none().then_some(fleet)
    }

    /// Counts the new replicas, which ends the `turn`, and then stores the outcome if it changes anything.
    async fn write(
        &self,
        object: &Arc<Object>,
        mut binding: ResourceBinding,
        outcome: Outcome,
        turn: RoomTurn<'_>,
    ) -> Result<(), ApiError> {
        let earlier = self.state.lock().assumed.record(&object.key, &binding, &outcome.clusters);
        drop(turn);
        let Some(news) = outcome.apply(&mut binding) else { return Ok(()) };
        let registry = &self.context.registry;
        let value = serde_json::to_value(&binding).map_err(ApiError::internal)?;
        if let Err(error) = registry.replace(object, value).await {
            self.state.lock().assumed.restore(&object.key, earlier);
            return Err(error);
        }
        let (resource, catalog) = (&binding.spec.resource, registry.catalog());
        for (severity, reason, message) in news.events {
            events::record(registry, object, severity, reason, &message).await;
            let kind = catalog
                .by_kind(&resource.api_version, &resource.kind)
                // A template's placement is told on request.
                .filter(|_| reason != "ScheduleBindingSucceed");
            if let Some(template) =
                kind.and_then(|kind| registry.cache().get(&kind.collection.key(&resource.namespace, &resource.name)))
            {
                events::record(registry, &template, severity, reason, &message).await;
            }
        }
        Ok(())
    }
}
