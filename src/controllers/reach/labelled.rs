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
    /// By the hash of a label and its value.
    keys: BTreeSet<(u64, ObjectKey)>,
}

impl Labelled {
    pub fn new(cache: &Cache) -> Self {
        let collections = Arc::<Mutex<HashMap<Collection, Postings>>>::default();
        let kept = collections.clone();
        let _observer = cache.observe(move |change| {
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

    /// The objects that have the rarest of `terms`, and maybe others. `None` if no term has a value.
    pub fn fewest(&self, collection: &Collection, namespace: Option<&str>, terms: &[Term]) -> Option<Vec<ObjectKey>> {
        let mut labels = terms.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?))).peekable();
        labels.peek()?;
        let mut collections = self.collections.lock();
        let postings = &*collections.entry(collection.clone()).or_insert_with(|| {
            let mut postings = Postings::default();
            self.cache.snapshot(collection).range(None, None).for_each(|object| postings.note(object, true));
            postings
        });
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
        for label in object.meta.labels.iter() {
            let entry = (self.hasher.hash_one(label), object.key.clone());
            _ = if is_there { self.keys.insert(entry) } else { self.keys.remove(&entry) };
        }
    }
}
