//! Runs the scheduler for each binding, and records its decision in one write.
//!
//! Decisions that depend on room are made one at a time, and each counts the replicas that those before it assigned.

mod arrival;
mod assumed;
mod at_once;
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
use flotilla_api::well_known::{BINDINGS, CLUSTER_BINDINGS, CLUSTERS, NAMESPACES, TENANTS};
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

pub(crate) struct Scheduling {
    context: Arc<Context>,
    bindings: Queue<ObjectKey>,
    /// Has a key for each sort of news about clusters. Finding its audience would take an observer too long.
    news: Queue<&'static str>,
    /// Bindings with assumed replicas, whose status has changed.
    reports: Queue<ObjectKey>,
    /// Bindings that may have unschedulable replicas.
    suspects: Queue<ObjectKey>,
    state: Arc<Mutex<State>>,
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
        state: Arc::default(),
        room_turn: tokio::sync::Mutex::default(),
        group_turn: tokio::sync::Mutex::default(),
    });
    let observing = this.clone();
    let _observer = this
        .context
        .registry
        .cache()
        .observe_from(&[BINDINGS, CLUSTER_BINDINGS, CLUSTERS, NAMESPACES, TENANTS], move |change| {
            observing.notice(change)
        });
    this.bindings.postpone();
    this.context.express.scheduling.get_or_init(|| Arc::downgrade(&this));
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
        let _group_turn = self.group_turn(&binding).await;
        let (mut outcome, turn, fleet) = match self.deliberate(&key, &binding, began).await {
            Ok(decided) => decided,
            Err(next) => return Ok(next),
        };
        self.suspect(&key, &binding);
        let wish = outcome.wish.take().map(|wish| (binding.clone(), *wish));
        self.write(&object, binding, outcome, turn).await?;
        if let Some((binding, wish)) = wish {
            self.preempt(&key, &binding, wish, &fleet).await?;
        }
        Ok(Next::Done)
    }

    /// Decides, and notes what the binding is to be woken by. An error says why it is too early for that.
    async fn deliberate(
        &self,
        key: &ObjectKey,
        binding: &ResourceBinding,
        began: Tick,
    ) -> Result<(Outcome, RoomTurn<'_>, Arc<Fleet>), Next> {
        self.state.lock().audience.begin_turn(key);
        let Some(fleet) = self.fleet_for(binding) else {
            self.state.lock().ranks.forget(key);
            return Err(Next::Wait("one of its clusters has not been read".into()));
        };
        if let Some(wait) = arrival::wait(&self.context, &fleet, binding) {
            self.state.lock().ranks.forget(key);
            self.bindings.add_after(key.clone(), wait);
            return Err(Next::Done);
        }
        let (outcome, turn) = self.plan(key, binding, &fleet).await;
        if self.gives_way(key, binding, (&outcome, turn.is_some()), began) {
            self.bindings.add_after(key.clone(), GIVE_WAY);
            return Err(Next::Done);
        }
        if outcome.waits_for_room {
            self.bindings.add_after(key.clone(), RETRY_FOR_ROOM);
        }
        let State { movable, waiting_for_room, audience, .. } = &mut *self.state.lock();
        audience.end_turn(key, binding.spec.placement.as_ref(), outcome.is_settled());
        for (set, is_in) in [(movable, stuck::is_movable(binding)), (waiting_for_room, outcome.waits_for_room)] {
            _ = if is_in { set.insert(key.clone()) } else { set.remove(key) };
        }
        Ok((outcome, turn, fleet))
    }

    /// Has a binding's unready replicas looked at later, if they could be moved.
    fn suspect(&self, key: &ObjectKey, binding: &ResourceBinding) {
        if stuck::is_movable(binding) && stuck::unready(binding).next().is_some() {
            self.suspects.add_after(key.clone(), self.context.config.scheduling.descheduling_interval);
        }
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
        match self.context.registry.cache().get(&key).filter(|object| !object.is_deleting()) {
            Some(object) => {
                let status = object.status().map_err(ApiError::internal)?;
                let binding =
                    ResourceBinding { spec: object.spec().map_err(ApiError::internal)?, status, ..Default::default() };
                self.state.lock().assumed.confirm(&key, &binding);
            }
            None => self.bindings.add(key),
        }
        Ok(())
    }

    /// The binding, if it is for this scheduler to place now.
    fn load(&self, key: &ObjectKey) -> Result<Option<(Arc<Object>, ResourceBinding)>, ApiError> {
        let Some(object) = self.context.registry.cache().get(key).filter(|object| !object.is_deleting()) else {
            return Ok(None);
        };
        Ok(self.read(&object)?.map(|binding| (object, binding)))
    }

    fn read(&self, object: &Object) -> Result<Option<ResourceBinding>, ApiError> {
        let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
        // A binding that was written by hand must not reach another namespace's quotas, pods or events.
        binding.spec.resource.namespace = object.key.namespace.to_string();
        if binding.spec.clusters.is_empty() && binding.status.last_scheduled_time.is_none() {
            binding.spec.clusters = self.inherited(&object.key);
        }
        Ok(Some(binding).filter(|binding| scheduler::why_skipped(binding).is_none()))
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
        let assumption = self.assume(&object.key, &binding, &outcome);
        drop(turn);
        let Some(news) = outcome.apply(&mut binding) else {
            assumption.confirm();
            return Ok(());
        };
        let registry = &self.context.registry;
        registry.replace(object, serde_json::to_value(&binding).map_err(ApiError::internal)?).await?;
        assumption.confirm();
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
