//! Both directions of ownership: from a reference to its owner, and from an owner to its dependents.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound;
use std::sync::Arc;

use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::{Object, OwnerReference};
use flotilla_store::registry::{Propagation, Registry};
use parking_lot::Mutex;

#[derive(PartialEq)]
pub enum Owner {
    Present,
    /// It is being deleted in the foreground.
    Waiting(ObjectKey),
    Gone,
    /// Its kind is not served, or it is namespaced and its dependent is not.
    Unknown,
}

pub struct Owners {
    registry: Registry,
    hasher: RandomState,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// The hash of an owner's UID, with a dependent. One flat set is much smaller than a set for each owner.
    edges: BTreeSet<(u64, ObjectKey)>,
    /// Owners that were seen to go and still have dependents. Their kind may go right after them, with its CRD.
    departed: HashSet<Box<str>>,
}

impl Owners {
    pub fn new(registry: Registry) -> Self {
        Self { registry, hasher: RandomState::new(), index: Mutex::default() }
    }

    pub fn reindex(&self, dependent: &ObjectKey, old: &[OwnerReference], new: &[OwnerReference]) {
        let edge = |reference: &OwnerReference| (self.hash(&reference.uid), dependent.clone());
        let mut index = self.index.lock();
        for reference in old {
            index.edges.remove(&edge(reference));
        }
        index.edges.extend(new.iter().map(edge));
        for reference in old {
            if index.next(self.hash(&reference.uid), None).is_none() {
                index.departed.remove(reference.uid.as_str());
            }
        }
    }

    pub fn note_departure(&self, owner: &Object) {
        let mut index = self.index.lock();
        if index.next(self.hash(&owner.meta.uid), None).is_some() {
            index.departed.insert(owner.meta.uid.clone());
        }
    }

    pub fn find(&self, dependent: &ObjectKey, reference: &OwnerReference) -> Owner {
        let catalog = self.registry.catalog();
        let Some(resource) = catalog.by_kind(&reference.api_version, &reference.kind) else {
            let has_departed = self.index.lock().departed.contains(reference.uid.as_str());
            return if has_departed { Owner::Gone } else { Owner::Unknown };
        };
        if resource.is_review || resource.namespaced && dependent.namespace.is_empty() {
            return Owner::Unknown;
        }
        let key = resource.collection.key(if resource.namespaced { &dependent.namespace } else { "" }, &reference.name);
        match self.registry.cache().get(&key).filter(|owner| *owner.meta.uid == reference.uid) {
            Some(owner) if super::pending(&owner) == Some(Propagation::Foreground) => Owner::Waiting(key),
            Some(_) => Owner::Present,
            None => Owner::Gone,
        }
    }

    /// Lazy, since callers often need only the first. It leaves out references that cross a namespace's border: they
    /// are invalid, and must not let a stranger block a deletion.
    pub fn dependents<'a>(&'a self, owner: &'a Object) -> impl Iterator<Item = Arc<Object>> + 'a {
        let hash = self.hash(&owner.meta.uid);
        let next = move |after: Option<&ObjectKey>| self.index.lock().next(hash, after);
        std::iter::successors(next(None), move |key| next(Some(key)))
            .filter(|key| owner.key.namespace.is_empty() || key.namespace == owner.key.namespace)
            .filter_map(|key| self.registry.cache().get(&key))
            .filter(|dependent| dependent.meta.owner_references.iter().any(|named| named.uid == *owner.meta.uid))
    }

    fn hash(&self, uid: &str) -> u64 {
        self.hasher.hash_one(uid)
    }
}

impl Index {
    fn next(&self, owner: u64, after: Option<&ObjectKey>) -> Option<ObjectKey> {
        let after = after.cloned().unwrap_or_else(|| Collection::built_in("").key("", ""));
        let (found, key) = self.edges.range((Bound::Excluded((owner, after)), Bound::Unbounded)).next()?;
        (*found == owner).then(|| key.clone())
    }
}
