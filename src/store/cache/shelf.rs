//! One collection: its objects, and a bounded history that holds every change after `oldest`.

use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::key::{Collection, ObjectKey, Revision};
use flotilla_api::object::Object;
use imbl::OrdMap;

use super::Change;
use super::bells::Bells;
use super::stock::Stock;

/// How often a back end should call `Cache::sweep`.
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
pub const HISTORY_AGE: Duration = Duration::from_secs(300);
/// The history may weigh this much, or a quarter of the collection if that is more.
pub const HISTORY_BYTES: usize = 4 << 20;
/// What it may weigh until a client lists or watches the collection. The loops need none.
pub const UNFOLLOWED_HISTORY_BYTES: usize = 512 << 10;
/// So many changes stay whatever they weigh, lest a few large objects end every watch.
pub const HISTORY_CHANGES: usize = 64;
/// Roughly what an entry and the parsed metadata of its object take.
const ENTRY_BYTES: usize = 512;

pub type Objects = OrdMap<ObjectKey, Arc<Object>>;

pub struct Shelf {
    stock: Stock,
    pub oldest: Revision,
    pub bells: Bells,
    pub is_followed: bool,
    history: VecDeque<(Instant, Change)>,
    history_bytes: usize,
}

/// A collection at one revision.
#[derive(Clone)]
pub struct Snapshot {
    collection: Collection,
    revision: Revision,
    objects: Objects,
}

impl Shelf {
    pub fn new(oldest: Revision) -> Self {
        Self {
            stock: Stock::default(),
            oldest,
            bells: Bells::default(),
            is_followed: false,
            history: VecDeque::new(),
            history_bytes: 0,
        }
    }

    pub fn objects(&self) -> &Objects {
        &self.stock.ordered
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.stock.get(key)
    }

    pub fn apply(&mut self, change: &Change, now: Instant) {
        self.stock.apply(change);
        self.history_bytes += weight(change);
        self.history.push_back((now, change.clone()));
        self.trim(now);
        self.bells.ring(change.key(), change.revision);
    }

    pub fn changes_to(&self, fresh: &Stock, revision: Revision) -> Vec<Change> {
        let mut changes = Vec::new();
        for (key, old) in self.objects() {
            if fresh.get(key).is_none() {
                changes.push(Change { revision, old: Some(old.clone()), new: None });
            }
        }
        for (key, new) in &fresh.ordered {
            let old = self.get(key);
            if old.is_none_or(|old| old.revision != new.revision) {
                let (revision, old) = (new.revision, old.cloned());
                changes.push(Change { revision, old, new: Some(new.clone()) });
            }
        }
        changes
    }

    /// Swaps in `fresh`, and drops the history.
    pub fn replace(&mut self, fresh: Stock, revision: Revision) {
        self.stock = fresh;
        self.oldest = revision;
        self.history.clear();
        self.history_bytes = 0;
        self.bells.ring_all();
    }

    pub fn trim(&mut self, now: Instant) {
        let budget = if self.is_followed { HISTORY_BYTES.max(self.stock.bytes / 4) } else { UNFOLLOWED_HISTORY_BYTES };
        while let Some((made, change)) = self.history.front() {
            let heavy = self.history_bytes > budget && self.history.len() > HISTORY_CHANGES;
            if !heavy && now.duration_since(*made) < HISTORY_AGE {
                return;
            }
            self.oldest = change.revision;
            self.history_bytes -= weight(change);
            self.history.pop_front();
        }
        self.history.shrink_to_fit();
    }

    pub fn since(&self, after: Revision) -> impl Iterator<Item = &Change> {
        let start = self.history.partition_point(|(_, change)| change.revision <= after);
        self.history.range(start..).map(|(_, change)| change)
    }
}

impl Snapshot {
    pub(super) fn new(collection: Collection, revision: Revision, objects: Objects) -> Self {
        Self { collection, revision, objects }
    }

    pub fn collection(&self) -> &Collection {
        &self.collection
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    /// Takes in a later change. Its revision stays.
    pub fn apply(&mut self, change: &Change) {
        set(&mut self.objects, change.key(), change.new.as_ref());
    }

    /// A copy that keeps no other namespace's objects alive. An empty name stands for all.
    pub fn within(self, namespace: &str) -> Self {
        if namespace.is_empty() {
            return self;
        }
        let objects = self.range(Some(namespace), None).map(|object| (object.key.clone(), object.clone())).collect();
        Self { objects, ..self }
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// The objects of one namespace, or of all, whose keys come after `after`, in key order.
    pub fn range<'a>(
        &'a self,
        namespace: Option<&str>,
        after: Option<&ObjectKey>,
    ) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let first = namespace.map(|name| self.collection.key(name, ""));
        // No object has an empty name, so `first` itself can be left out too.
        let start = first.as_ref().max(after).cloned().map_or(Bound::Unbounded, Bound::Excluded);
        self.objects
            .range((start, Bound::Unbounded))
            .take_while(move |(key, _)| first.as_ref().is_none_or(|first| key.namespace == first.namespace))
            .map(|(_, object)| object)
    }
}

pub fn set(objects: &mut Objects, key: &ObjectKey, object: Option<&Arc<Object>>) {
    match object {
        Some(object) => objects.insert(key.clone(), object.clone()),
        None => objects.remove(key),
    };
}

/// The most memory that only this entry keeps alive: its `new` is live, or a later entry's `old`.
fn weight(change: &Change) -> usize {
    ENTRY_BYTES + change.old.as_ref().map_or(0, |old| old.size())
}
