//! Runs the scheduler for each binding, and records its decision in one write.
//!
//! Decisions that depend on room are made one at a time, and each counts the replicas that those before it assigned.

mod arrival;
mod assumed;
mod moves;
mod record;
mod room;
mod stuck;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::events::{self, Severity};
use super::failover::{Clocks, Suspicion};
use super::{Context, WORKERS, links};
use crate::api::error::ApiError;
use crate::api::karmada::binding::{ResourceBinding, TargetCluster};
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::well_known::{BINDINGS, CLUSTER_BINDINGS, CLUSTERS, WORKS};
use crate::queue::Queue;
use crate::scheduler::{self, Fleet, Member};
use crate::store::Change;
use assumed::Ledger;
use moves::RoomTurn;
use record::Outcome;
pub use room::Capacity;

/// Room can appear with no change on the hub: in a remote estimator's answer, or as an assumption lapses.
const RETRY_FOR_ROOM: Duration = Duration::from_secs(15);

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
    /// Has one key, which stands for all bindings. Listing them would take an observer too long.
    everything: Queue<&'static str>,
    /// Bindings that may have unschedulable replicas.
    suspects: Queue<ObjectKey>,
    state: Mutex<State>,
    /// Held from asking for room until it is taken.
    room_turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    fleet: Arc<Fleet>,
    assumed: Ledger,
    waiting_for_room: HashSet<ObjectKey>,
    /// The bindings whose replicas may be moved if they get stuck.
    movable: HashSet<ObjectKey>,
    /// The bindings whose last turn depended on what their Works said.
    watching: HashSet<ObjectKey>,
    clocks: HashMap<ObjectKey, Clocks>,
    suspicion: Suspicion,
}

pub async fn run(context: Arc<Context>) {
    let this = Arc::new(Scheduling {
        context,
        bindings: Queue::new("scheduler"),
        everything: Queue::new("scheduler"),
        suspects: Queue::new("descheduler"),
        state: Mutex::default(),
        room_turn: tokio::sync::Mutex::default(),
    });
    let observing = this.clone();
    let _observer = this.context.registry.cache().observe(move |change| observing.observe(change));
    tokio::join!(
        this.bindings.run(WORKERS, |key| this.schedule(key)),
        this.everything.run(1, |_| this.queue_all()),
        this.suspects.run(WORKERS, |key| this.move_stuck(key)),
    );
}

impl Scheduling {
    fn observe(&self, change: &Change) {
        let key = change.key();
        if key.collection == CLUSTERS {
            return self.observe_cluster(key, change.new.is_some());
        }
        if key.collection == WORKS {
            let state = self.state.lock();
            let work = change.new.as_ref().or(change.old.as_ref()).filter(|_| !state.watching.is_empty());
            let binding = work.and_then(|work| links::binding_of(work)).filter(|key| state.watching.contains(key));
            return binding.into_iter().for_each(|key| self.bindings.add(key));
        }
        if key.collection != BINDINGS && key.collection != CLUSTER_BINDINGS {
            return;
        }
        let versions = change.old.as_ref().zip(change.new.as_ref());
        let same_spec = versions
            .is_some_and(|(old, new)| old.meta.generation == new.meta.generation && old.meta.uid == new.meta.uid);
        let state = self.state.lock();
        if !same_spec || state.assumed.contains(key) {
            self.bindings.add(key.clone());
        } else if state.movable.contains(key) {
            self.suspects.add_after(key.clone(), self.context.config.scheduling.descheduling_interval);
        }
    }

    fn observe_cluster(&self, key: &ObjectKey, exists: bool) {
        let member = self.context.clusters.get(key).map(|cluster| Member::new((*cluster).clone()));
        let mut state = self.state.lock();
        let same_filters =
            member.as_ref().zip(state.fleet.get(&key.name)).is_some_and(|(new, old)| new.is_filtered_like(old));
        match member {
            Some(member) => Arc::make_mut(&mut state.fleet).set(member),
            None if exists => return,
            None => Arc::make_mut(&mut state.fleet).remove(&key.name),
        }
        if same_filters {
            state.waiting_for_room.iter().for_each(|key| self.bindings.add(key.clone()));
        } else {
            state.suspicion =
                state.suspicion.after(&state.fleet, &self.context.config.failover, jiff::Timestamp::now());
            self.everything.add("all bindings");
        }
    }

    async fn queue_all(&self) -> Result<(), ApiError> {
        for collection in [BINDINGS, CLUSTER_BINDINGS] {
            let bindings = self.context.registry.cache().snapshot(&collection);
            bindings.range(None, None).for_each(|binding| self.bindings.add(binding.key.clone()));
        }
        Ok(())
    }

    async fn schedule(&self, key: ObjectKey) -> Result<(), ApiError> {
        let Some((object, binding)) = self.load(&key)? else {
            let mut state = self.state.lock();
            state.waiting_for_room.remove(&key);
            if state.assumed.contains(&key) {
                state.assumed.remove(&key);
                state.waiting_for_room.iter().for_each(|key| self.bindings.add(key.clone()));
            }
            state.movable.remove(&key);
            state.watching.remove(&key);
            state.clocks.remove(&key);
            return Ok(());
        };
        let fleet = self.fleet_for(&binding)?;
        if let Some(wait) = arrival::wait(&self.context.registry, &fleet, &binding) {
            self.bindings.add_after(key, wait);
            return Ok(());
        }
        let (outcome, turn) = self.plan(&key, &binding, &fleet).await;

        let is_movable = stuck::is_movable(&binding);
        if is_movable && stuck::unready(&binding).next().is_some() {
            self.suspects.add_after(key.clone(), self.context.config.scheduling.descheduling_interval);
        }
        if outcome.waits_for_room {
            self.bindings.add_after(key.clone(), RETRY_FOR_ROOM);
        }
        {
            let State { movable, waiting_for_room, .. } = &mut *self.state.lock();
            for (set, is_in) in [(movable, is_movable), (waiting_for_room, outcome.waits_for_room)] {
                _ = if is_in { set.insert(key.clone()) } else { set.remove(&key) };
            }
        }
        self.write(&object, binding, outcome, turn).await
    }

    /// The binding, if it is for this scheduler to place now.
    fn load(&self, key: &ObjectKey) -> Result<Option<(Arc<Object>, ResourceBinding)>, ApiError> {
        let Some(object) = self.context.registry.cache().get(key).filter(|object| !object.is_deleting()) else {
            return Ok(None);
        };
        let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
        // A binding that was written by hand must not reach another namespace's quotas, pods or events.
        binding.spec.resource.namespace = key.namespace.to_string();
        Ok(scheduler::why_skipped(&binding).is_none().then_some((object, binding)))
    }

    /// A cluster that is stored, but not in the fleet yet or unreadable, must not be taken for one that was unjoined.
    fn fleet_for(&self, binding: &ResourceBinding) -> Result<Arc<Fleet>, ApiError> {
        let fleet = self.state.lock().fleet.clone();
        let is_stored =
            |target: &&TargetCluster| self.context.registry.cache().get(&CLUSTERS.key("", &target.name)).is_some();
        match binding.spec.clusters.iter().filter(|target| fleet.get(&target.name).is_none()).find(is_stored) {
            Some(target) => Err(ApiError::unavailable(format!("the cluster {} has not been read", target.name))),
            None => Ok(fleet),
        }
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
                .filter(|_| matches!(severity, Severity::Warning));
            if let Some(template) =
                kind.and_then(|kind| registry.cache().get(&kind.collection.key(&resource.namespace, &resource.name)))
            {
                events::record(registry, &template, severity, reason, &message).await;
            }
        }
        Ok(())
    }
}
