//! Every object in memory, with the recent history of each collection.
//!
//! One publisher, the back end, applies changes in revision order. Readers take snapshots that
//! later changes do not touch, and never hold the publisher up.

mod bells;
mod services;
mod shelf;
mod stock;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Instant;

use flotilla_api::key::{Collection, ObjectKey, Revision};
use flotilla_api::object::Object;
use parking_lot::{Mutex, RwLock};

pub(super) use self::shelf::SWEEP_INTERVAL;
use self::shelf::Shelf;
pub use self::shelf::Snapshot;
use self::stock::Stock;
pub use self::watch::Watch;

/// A creation has no `old`, and a deletion no `new`.
#[derive(Clone, Debug)]
pub struct Change {
    pub revision: Revision,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
}

/// The history no longer reaches back to the revision asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too old resource version: {requested} ({oldest})")]
pub struct Compacted {
    pub requested: Revision,
    pub oldest: Revision,
}

/// Keeps a callback registered until it is dropped.
#[must_use = "dropping an observer unregisters it"]
pub struct Observer {
    _callback: Arc<Callback>,
}

type Callback = dyn Fn(&Change) + Send + Sync;

#[derive(Clone)]
pub struct Cache(Arc<Inner>);

struct Inner {
    state: RwLock<State>,
    /// Held for the whole of a publication, so that a new observer starts between two changes.
    observers: Mutex<Vec<Weak<Callback>>>,
    /// The newest revision that every observer has seen.
    observed: tokio::sync::watch::Sender<Revision>,
}

#[derive(Default)]
struct State {
    revision: Revision,
    /// The revision of the last full load, before which no collection has history.
    loaded: Revision,
    shelves: HashMap<Collection, Shelf>,
}

impl Change {
    pub fn key(&self) -> &ObjectKey {
        let object = self.new.as_ref().or(self.old.as_ref());
        &object.expect("a change has an old or a new object").key
    }

    /// Whether it updates an object's status and nothing else.
    pub fn is_only_status(&self) -> bool {
        self.old.as_ref().zip(self.new.as_ref()).is_some_and(|(old, new)| old.differs_only_in_status(new))
    }
}

impl Cache {
    pub(super) fn new() -> Self {
        Self(Arc::new(Inner {
            state: RwLock::default(),
            observers: Mutex::default(),
            observed: tokio::sync::watch::Sender::new(Revision::default()),
        }))
    }

    /// One that stays empty, for a process that has no store.
    pub fn empty() -> Self {
        Self::new()
    }

    pub fn revision(&self) -> Revision {
        self.0.state.read().revision
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Object>> {
        let state = self.0.state.read();
        state.shelves.get(&key.collection)?.get(key).cloned()
    }

    /// The collections that hold an object, in order.
    pub fn collections(&self) -> Vec<Collection> {
        self.everything().1.iter().map(|snapshot| snapshot.collection().clone()).collect()
    }

    /// Those collections at one revision.
    pub fn everything(&self) -> (Revision, Vec<Snapshot>) {
        let state = self.0.state.read();
        let filled = state.shelves.iter().filter(|(_, shelf)| !shelf.objects().is_empty());
        let mut all: Vec<_> = filled
            .map(|(collection, shelf)| Snapshot::new(collection.clone(), state.revision, shelf.objects().clone()))
            .collect();
        all.sort_by(|a, b| a.collection().cmp(b.collection()));
        (state.revision, all)
    }

    /// How many objects there are, at one revision.
    pub(super) fn count(&self) -> (Revision, usize) {
        let state = self.0.state.read();
        (state.revision, state.shelves.values().map(|shelf| shelf.objects().len()).sum())
    }

    /// A collection as it is now, in constant time.
    pub fn snapshot(&self, collection: &Collection) -> Snapshot {
        let state = self.0.state.read();
        let objects = state.shelves.get(collection).map(|shelf| shelf.objects().clone());
        Snapshot::new(collection.clone(), state.revision, objects.unwrap_or_default())
    }

    /// A snapshot for a client, who may come back for the next page or for the changes since.
    pub fn snapshot_to_follow(&self, collection: &Collection) -> Snapshot {
        if !self.0.state.read().shelves.get(collection).is_some_and(|shelf| shelf.is_followed) {
            self.0.state.write().shelf(collection).is_followed = true;
        }
        self.snapshot(collection)
    }

    /// A collection as it was at `revision`, or as it is now if that is still to come.
    pub fn snapshot_at(&self, collection: &Collection, revision: Revision) -> Result<Snapshot, Compacted> {
        let state = self.0.state.read();
        let revision = revision.min(state.revision);
        let later: Vec<_> = state.since(collection, revision)?.cloned().collect();
        let objects = state.shelves.get(collection).map(|shelf| shelf.objects().clone());
        drop(state);
        let mut objects = objects.unwrap_or_default();
        for change in later.iter().rev() {
            shelf::set(&mut objects, change.key(), change.old.as_ref());
        }
        Ok(Snapshot::new(collection.clone(), revision, objects))
    }

    /// The newest revision that every observer has seen.
    pub fn observed(&self) -> Revision {
        *self.0.observed.borrow()
    }

    /// Waits until the cache and its observers have seen `revision`.
    pub async fn reached(&self, revision: Revision) {
        let mut observed = self.0.observed.subscribe();
        // The sender lives in `self`, so the wait cannot fail.
        observed.wait_for(|seen| *seen >= revision).await.ok();
    }

    /// The changes to a collection that come after a revision.
    pub fn watch(&self, collection: &Collection, after: Revision) -> Result<Watch, Compacted> {
        let mut state = self.0.state.write();
        state.shelf(collection).is_followed = true;
        state.since(collection, after).map(drop)?;
        Ok(Watch::new(self.clone(), collection.clone(), after))
    }

    /// Calls `callback` with every existing object as a creation, and then with each change, in
    /// order, once `get` shows it. Observers run in the order of their registration.
    ///
    /// Commits wait for it, so it must be quick. It may read the cache, but not call `observe`.
    pub fn observe(&self, callback: impl Fn(&Change) + Send + Sync + 'static) -> Observer {
        self.register(|_| true, Arc::new(callback))
    }

    /// The same, but of the existing objects it gets only those in `collections`. A large hub has half a million, and
    /// each start would otherwise show them all to every observer.
    pub fn observe_from(
        &self,
        collections: &[Collection],
        callback: impl Fn(&Change) + Send + Sync + 'static,
    ) -> Observer {
        self.register(|collection| collections.contains(collection), Arc::new(callback))
    }

    fn register(&self, is_shown: impl Fn(&Collection) -> bool, callback: Arc<Callback>) -> Observer {
        let mut observers = self.0.observers.lock();
        for snapshot in self.everything().1.iter().filter(|snapshot| is_shown(snapshot.collection())) {
            for object in snapshot.range(None, None) {
                let (revision, new) = (object.revision, Some(object.clone()));
                call(&*callback, &Change { revision, old: None, new });
            }
        }
        observers.retain(|observer| observer.strong_count() > 0);
        observers.push(Arc::downgrade(&callback));
        Observer { _callback: callback }
    }

    /// Applies changes that lead up to `revision`.
    pub(super) fn publish<'a>(&self, changes: impl IntoIterator<Item = &'a Change>, revision: Revision) {
        let observers = self.0.observers.lock();
        let now = Instant::now();
        for change in changes {
            let mut state = self.0.state.write();
            state.revision = change.revision;
            state.shelf(&change.key().collection).apply(change, now);
            drop(state);
            tell(&observers, change);
        }
        self.0.state.write().revision = revision;
        self.0.observed.send_replace(revision);
    }

    /// Replaces the whole content. Observers get the difference. The steps between are unknown, so
    /// watches from before `revision` end.
    pub(super) fn load(&self, objects: Vec<Arc<Object>>, revision: Revision) {
        let observers = self.0.observers.lock();
        let mut fresh = Stock::of(objects);
        let mut state = self.0.state.write();
        for collection in fresh.keys() {
            state.shelf(collection);
        }
        let mut changes = Vec::new();
        for (collection, shelf) in &mut state.shelves {
            let fresh = fresh.remove(collection).unwrap_or_default();
            if !observers.is_empty() {
                changes.extend(shelf.changes_to(&fresh, revision));
            }
            shelf.replace(fresh, revision);
        }
        (state.revision, state.loaded) = (revision, revision);
        drop(state);
        changes.sort_by_key(|change| change.revision);
        for change in &changes {
            tell(&observers, change);
        }
        self.0.observed.send_replace(revision);
    }

    /// Frees old history in collections that have gone quiet.
    pub(super) fn sweep(&self, now: Instant) {
        for shelf in self.0.state.write().shelves.values_mut() {
            shelf.trim(now);
        }
    }
}

impl State {
    fn shelf(&mut self, collection: &Collection) -> &mut Shelf {
        let loaded = self.loaded;
        self.shelves.entry(collection.clone()).or_insert_with(|| Shelf::new(loaded))
    }

    fn since(&self, collection: &Collection, after: Revision) -> Result<impl Iterator<Item = &Change>, Compacted> {
        let shelf = self.shelves.get(collection);
        let oldest = shelf.map_or(self.loaded, |shelf| shelf.oldest);
        if after < oldest {
            return Err(Compacted { requested: after, oldest });
        }
        Ok(shelf.into_iter().flat_map(move |shelf| shelf.since(after)))
    }
}

fn tell(observers: &[Weak<Callback>], change: &Change) {
    for observer in observers.iter().filter_map(Weak::upgrade) {
        call(&*observer, change);
    }
}

/// One object that an observer cannot handle must not stop every write, nor every later start.
fn call(observer: &Callback, change: &Change) {
    if catch_unwind(AssertUnwindSafe(|| observer(change))).is_err() {
        tracing::error!(object = %change.key(), "an observer panicked; please report this bug");
    }
}
