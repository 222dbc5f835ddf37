//! The real controllers and agents on a store in memory, with a clock that jumps whenever all of them wait.
//!
//! Each life of the hub has a runtime of its own. A crash drops that with every task and all that they remember, takes
//! back what was written after it, and lasts an hour by the times in the store.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::json::Json;
use flotilla_api::karmada::rollout::RolloutStatus;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{BINDINGS, CLUSTERS, ON_UNJOIN};
use flotilla_api::{defaults, time};
use flotilla_controllers::{self as controllers, Config, Context};
use flotilla_store::registry::Registry;
use flotilla_store::{Observer, Store, Write};
use futures::executor::block_on;
use jiff::SignedDuration;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use super::flows::{Action, MEMBERS};
use super::link::World;
use super::state::{State, is_time};
use crate::harness::scene::merged;

const TICK: Duration = Duration::from_secs(1);
const OUTAGE: SignedDuration = SignedDuration::from_hours(1);
/// Longer than the time between two checks of a member.
const QUIET: Duration = Duration::from_secs(11);
const MOST_WRITES: usize = 1000;

pub struct Simulation {
    pub world: Arc<World>,
    pub crashes: usize,
    /// What a user deletes through another replica, between the next crash and the restart.
    pub deleted_meanwhile: Option<ObjectKey>,
    store: Store,
    life: Option<(Runtime, Registry)>,
    _counter: Observer,
}

impl Simulation {
    pub fn start(dice: StdRng, has_faulty_watches: bool) -> Self {
        let world = Arc::new(World {
            model: Default::default(),
            fuse: Default::default(),
            bell: Default::default(),
            dice: dice.into(),
            has_faulty_watches,
            watch_faults: 0.into(),
        });
        let (store, counted) = (Store::temporary(), world.clone());
        let _counter = store.cache().observe(move |change| counted.fuse.count(Some(change)));
        let mut this = Self { world, crashes: 0, deleted_meanwhile: None, store, life: None, _counter };
        this.come_to_life();
        this
    }

    /// Does what a user would, again and again until the hub has said yes.
    pub fn act(&mut self, action: &Action) {
        while self.run(async |this, registry| this.try_to(action, registry).await) != Some(true) {}
    }

    pub fn wait(&mut self, time: Duration) {
        while self.run(async |_, _| sleep(time).await).is_none() {}
    }

    /// Runs until nothing has been written for a while.
    pub fn settle(&mut self) {
        let activity = |this: &Self| (this.store.cache().revision(), this.world.model.lock().log.len());
        let (mut last, mut quiet) = (activity(self), Duration::ZERO);
        while quiet < QUIET {
            self.wait(TICK);
            assert!(self.world.fuse.writes() < MOST_WRITES, "the hub does not stop writing");
            quiet = if std::mem::replace(&mut last, activity(self)) == last { quiet + TICK } else { Duration::ZERO };
        }
    }

    pub fn state(&self) -> State {
        let mut state = State::default();
        self.stored().iter().for_each(|object| state.add("hub", object.value()));
        let model = self.world.model.lock();
        model.copies.iter().for_each(|((member, _), copy)| state.add(MEMBERS[*member], copy.clone()));
        state
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Value> {
        self.store.cache().get(key).map(|object| object.value())
    }

    /// `None` if the hub crashed meanwhile. It has then been started again.
    fn run<T>(&mut self, work: impl AsyncFnOnce(&Self, &Registry) -> T) -> Option<T> {
        let (runtime, registry) = self.life.as_ref().unwrap();
        let outcome = runtime.block_on(async {
            tokio::select! {
                () = self.world.fuse.blows() => None,
                outcome = work(self, registry) => Some(outcome),
            }
        });
        if !self.world.fuse.is_blown() {
            return outcome;
        }
        self.life = None;
        self.crashes += 1;
        for late in self.world.fuse.mend().iter().rev() {
            self.overwrite(late.key(), late.old.as_ref().map(|old| old.stored()));
        }
        for object in self.stored().iter().filter(|object| [BINDINGS, CLUSTERS].contains(&object.key.collection)) {
            let mut value = serde_json::from_slice(&object.stored()).unwrap();
            age(&mut value);
            self.overwrite(&object.key, Some(value.to_string().into_bytes()));
        }
        self.come_to_life();
        None
    }

    fn come_to_life(&mut self) {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let registry = runtime.block_on(Registry::open(self.store.clone())).unwrap();
        if let Some(doomed) = self.deleted_meanwhile.take().and_then(|key| registry.cache().get(&key)) {
            runtime.block_on(registry.remove(&doomed)).unwrap();
        }
        let context = runtime.block_on(async { Arc::new(Context::new(registry.clone(), Config::default())) });
        runtime.spawn(controllers::run(context.clone()));
        for member in 0..MEMBERS.len() {
            runtime.spawn(self.world.clone().run_agent(context.clone(), member));
        }
        let world = self.world.clone();
        runtime.spawn(async move {
            loop {
                sleep(TICK).await;
                world.model.lock().tick();
                world.bell.send_replace(());
            }
        });
        self.life = Some((runtime, registry));
    }

    async fn try_to(&self, action: &Action, registry: &Registry) -> bool {
        let catalog = registry.catalog();
        let resource_of = |it: &Value| catalog.by_kind(it.text(&["apiVersion"]), it.text(&["kind"])).unwrap();
        let key_of = |object: &Value| resource_of(object).collection.key(object.namespace(), object.name());
        let apply = async |key: ObjectKey, object: Value| match registry.cache().get(&key) {
            Some(old) => {
                let mut new = merged(old.value(), object);
                let resource = resource_of(&new);
                defaults::apply(resource, &mut new);
                defaults::prepare(resource, &mut new, Some(&old.value()));
                registry.replace(&old, new).await
            }
            None => registry.insert(&key, object).await,
        };
        let steer = async |web: &Value, command: fn(&mut RolloutStatus)| {
            let key = BINDINGS.key(web.namespace(), &format!("{}-deployment", web.name()));
            let edit = |new: &mut Value| {
                let mut rollout = serde_json::from_value(new["status"]["rollout"].take()).unwrap();
                command(&mut rollout);
                new["status"]["rollout"] = json!(rollout);
            };
            registry.edit(&registry.cache().get(&key).unwrap(), edit).await.map(drop)
        };
        let cluster = |member: &usize| CLUSTERS.key("", MEMBERS[*member]);
        let outcome = match action {
            Action::Apply(object) => apply(key_of(object), object.clone()).await.map(drop),
            Action::Delete(object) => match registry.cache().get(&key_of(object)) {
                Some(old) => registry.remove(&old).await,
                None => Ok(()),
            },
            Action::Approve(web) => steer(web, |rollout| rollout.approve("rest")).await,
            Action::Undo(web) => steer(web, |rollout| assert!(rollout.undo())).await,
            Action::Join(member) => apply(cluster(member), json!({"spec": {"syncMode": "Push"}})).await.map(drop),
            Action::Unjoin { member, keeps_workloads } => {
                let Some(old) = registry.cache().get(&cluster(member)) else { return true };
                let wish = keeps_workloads.then_some("keep-workloads");
                match registry.edit(&old, |new| new.set(&["metadata", "annotations", ON_UNJOIN], wish)).await {
                    Ok(wished) => registry.remove(&wished).await,
                    Err(error) => Err(error),
                }
            }
            Action::Reachable(member, is_reachable) => {
                self.world.model.lock().is_down[*member] = !is_reachable;
                Ok(())
            }
        };
        assert!(outcome.as_ref().err().is_none_or(|error| error.is_conflict()), "{outcome:?}");
        outcome.is_ok()
    }

    fn stored(&self) -> Vec<Arc<Object>> {
        let (_, snapshots) = self.store.cache().everything();
        snapshots.iter().flat_map(|snapshot| snapshot.range(None, None)).cloned().collect()
    }

    /// Writes to the store of a hub that is down.
    fn overwrite(&self, key: &ObjectKey, value: Option<Vec<u8>>) {
        let expected = self.store.cache().get(key).map(|held| held.revision);
        block_on(self.store.commit(Write { key: key.clone(), expected, value: value.map(Into::into) })).unwrap();
    }
}

fn age(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(age),
        Value::Array(items) => items.iter_mut().for_each(age),
        Value::String(text) if is_time(text) => *text = time::format(time::parse(text).unwrap() - OUTAGE),
        _ => {}
    }
}
