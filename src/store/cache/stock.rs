//! The objects of one collection: in order for lists and snapshots, and by hash for a look at one.
//!
//! A search of the order meets some twenty keys that are not in the processor's cache, and the loops look all the time.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;

use super::Change;
use super::shelf::{Objects, set};

#[derive(Default)]
pub struct Stock {
    pub ordered: Objects,
    hashed: HashSet<ByKey>,
    /// Of their JSON.
    pub bytes: usize,
}

struct ByKey(Arc<Object>);

impl Stock {
    pub fn of(objects: Vec<Arc<Object>>) -> HashMap<Collection, Self> {
        let mut piles = HashMap::<Collection, Vec<_>>::new();
        for object in objects {
            piles.entry(object.key.collection.clone()).or_default().push(object);
        }
        // The largest is mostly that of the Works, and as large as all the others.
        let mut piles = Vec::from_iter(piles);
        piles.sort_unstable_by_key(|(_, pile)| pile.len());
        let stock = |(collection, pile)| (collection, Self::of_one(pile));
        let largest = piles.pop();
        std::thread::scope(|scope| {
            let others = (!piles.is_empty()).then(|| scope.spawn(|| Vec::from_iter(piles.into_iter().map(stock))));
            let largest = largest.map(stock);
            let others = others.map(|others| others.join().expect("sorting does not panic"));
            others.into_iter().flatten().chain(largest).collect()
        })
    }

    fn of_one(objects: Vec<Arc<Object>>) -> Self {
        let bytes = objects.iter().map(|object| object.size()).sum();
        let mut entries = Vec::from_iter(objects.iter().map(|object| (object.key.clone(), object.clone())));
        // Then each insertion finds its way in the processor's cache.
        entries.sort_unstable_by(|(a, _), (b, _)| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Self { ordered: entries.into_iter().collect(), hashed: objects.into_iter().map(ByKey).collect(), bytes }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Object>> {
        self.hashed.get(key).map(|found| &found.0)
    }

    pub fn apply(&mut self, change: &Change) {
        set(&mut self.ordered, change.key(), change.new.as_ref());
        let old = match &change.new {
            Some(new) => self.hashed.replace(ByKey(new.clone())),
            None => self.hashed.take(change.key()),
        };
        self.bytes = self.bytes + change.new.as_ref().map_or(0, |new| new.size()) - old.map_or(0, |old| old.0.size());
    }
}

impl Borrow<ObjectKey> for ByKey {
    fn borrow(&self) -> &ObjectKey {
        &self.0.key
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}
