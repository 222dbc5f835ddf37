//! A parsed copy of some collections, kept by an observer, so that each version of an object is
//! parsed once however often it is read.

use std::sync::Arc;

use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;
use imbl::OrdMap;
use parking_lot::RwLock;

use super::{Cache, Observer};

/// Observers registered after a mirror find each change already in it.
pub struct Mirror<T> {
    parsed: Arc<RwLock<OrdMap<ObjectKey, Arc<T>>>>,
    _observer: Observer,
}

impl<T: Send + Sync + 'static> Mirror<T> {
    /// An object for which `parse` gives `None` is absent from the mirror.
    pub fn new(
        cache: &Cache,
        collections: &[Collection],
        parse: impl Fn(&Object) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let parsed = Arc::new(RwLock::new(OrdMap::new()));
        let (map, own) = (parsed.clone(), collections.to_vec());
        let observer = cache.observe_from(collections, move |change| {
            let key = change.key();
            if own.contains(&key.collection) {
                match change.new.as_deref().and_then(&parse) {
                    Some(value) => map.write().insert(key.clone(), Arc::new(value)),
                    None => map.write().remove(key),
                };
            }
        });
        Self { parsed, _observer: observer }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.parsed.read().get(key).cloned()
    }

    /// A snapshot, in constant time.
    pub fn all(&self) -> OrdMap<ObjectKey, Arc<T>> {
        self.parsed.read().clone()
    }
}
