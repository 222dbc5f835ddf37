//! From a label to the objects that have it. A collection is indexed once something selects from it by label.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;
use flotilla_store::{Cache, Observer};
use parking_lot::Mutex;

use super::Term;

pub struct Labelled {
    cache: Cache,
    collections: Arc<Mutex<HashMap<Collection, Postings>>>,
    _observer: Observer,
}

#[derive(Default)]
struct Postings {
    hasher: RandomState,
    has_bare_keys: bool,
    /// By the hash of a term. Those with no value are there once one has been asked for.
    keys: BTreeSet<(u64, ObjectKey)>,
}

impl Labelled {
    pub fn new(cache: &Cache) -> Self {
        let collections = Arc::<Mutex<HashMap<Collection, Postings>>>::default();
        let kept = collections.clone();
        let _observer = cache.observe_from(&[], move |change| {
            let [old, new] = [&change.old, &change.new].map(|object| object.as_ref().map(|it| &it.meta.labels));
            if old != new
                && let Some(postings) = kept.lock().get_mut(&change.key().collection)
            {
                change.old.iter().for_each(|old| postings.note(old, false));
                change.new.iter().for_each(|new| postings.note(new, true));
            }
        });
        Self { cache: cache.clone(), collections, _observer }
    }

    /// The objects that have the rarest of `terms`, and maybe others. `None` if there are no terms.
    pub fn fewest(&self, collection: &Collection, namespace: Option<&str>, terms: &[Term]) -> Option<Vec<ObjectKey>> {
        let is_bare = terms.iter().all(|(_, value)| value.is_none());
        let labels = terms
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_deref()))
            .filter(|(_, value)| is_bare || value.is_some());
        terms.first()?;
        let mut collections = self.collections.lock();
        if collections.get(collection).is_none_or(|postings| is_bare && !postings.has_bare_keys) {
            let mut postings = Postings { has_bare_keys: is_bare, ..Postings::default() };
            self.cache.snapshot(collection).range(None, None).for_each(|object| postings.note(object, true));
            collections.insert(collection.clone(), postings);
        }
        let postings = &collections[collection];
        let having = |label| {
            let hash = postings.hasher.hash_one(label);
            let from = postings.keys.range((hash, collection.key(namespace.unwrap_or_default(), ""))..);
            from.take_while(move |(own, key)| *own == hash && namespace.is_none_or(|it| *key.namespace == *it))
        };
        // They are read side by side, so the longer ones cost no more than the shortest.
        let lists = Vec::from_iter(labels.map(having));
        let mut rests = lists.clone();
        let shortest =
            std::iter::repeat_with(|| rests.iter_mut().position(|rest| rest.next().is_none())).flatten().next()?;
        Some(lists[shortest].clone().map(|(_, key)| key.clone()).collect())
    }
}

impl Postings {
    fn note(&mut self, object: &Object, is_there: bool) {
        let bare = object.meta.labels.iter().filter(|_| self.has_bare_keys).map(|(key, _)| (key, None));
        for label in object.meta.labels.iter().map(|(key, value)| (key, Some(value))).chain(bare) {
            let entry = (self.hasher.hash_one(label), object.key.clone());
            _ = if is_there { self.keys.insert(entry) } else { self.keys.remove(&entry) };
        }
    }
}
