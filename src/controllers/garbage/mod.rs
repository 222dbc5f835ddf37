//! Collects objects whose owners are gone, and carries out foreground and orphan deletions.
//!
//! Owners are matched by UID. One counts as gone only if we saw it go, or if its kind is served and the cache, which
//! holds every write made before its dependent's, lacks it. An owner that cannot be looked up keeps its dependents.

mod owners;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::removal::{Fate, Reason, Removal};
use flotilla_api::karmada::work::Work;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::{Object, OwnerReference};
use flotilla_api::well_known::WORKS;
use flotilla_queue::Queue;
use flotilla_store::Change;
use flotilla_store::registry::{Propagation, Registry};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use self::owners::{Owner, Owners};
use super::{Context, WORKERS, removal, trouble};

/// How often an owner of an unknown kind is looked for again, in case its CRD has come.
const UNKNOWN_OWNER_RECHECK: Duration = Duration::from_secs(60);

struct Collector {
    context: Arc<Context>,
    registry: Registry,
    owners: Owners,
    queue: Queue<ObjectKey>,
}

pub async fn run(context: Arc<Context>) {
    let registry = context.registry.clone();
    let collector = Arc::new(Collector {
        context: context.clone(),
        owners: Owners::new(registry.clone()),
        registry,
        queue: Queue::new("garbage"),
    });
    let observing = collector.clone();
    let _observer = context.registry.cache().observe(move |change| observing.notice(change));
    trouble::run(&context.registry, &collector.queue, WORKERS, |key| collector.turn(key)).await;
}

impl Collector {
    /// Queues the objects whose fate a change bears on. Most changes bear on none.
    fn notice(&self, change: &Change) {
        let (old, new) = (change.old.as_deref(), change.new.as_deref());
        // After a reload of the cache, one change can stand for a deletion and a creation.
        let is_same = old.zip(new).is_some_and(|(old, new)| old.meta.uid == new.meta.uid);
        if !is_same || references(old) != references(new) {
            self.owners.reindex(change.key(), references(old), references(new));
            for reference in references(old) {
                if let Owner::Waiting(owner) = self.owners.find(change.key(), reference) {
                    self.queue.add(owner);
                }
            }
            if references(new).iter().any(|reference| self.owners.find(change.key(), reference) != Owner::Present) {
                self.queue.add(change.key().clone());
            }
        }
        if let Some(gone) = old.filter(|_| !is_same) {
            self.owners.note_departure(gone);
            self.add_dependents(gone);
        }
        if let Some(new) = new.filter(|new| pending(new).is_some()) {
            self.queue.add(new.key.clone());
            self.add_dependents(new);
        }
    }

    fn add_dependents(&self, owner: &Object) {
        self.owners.dependents(owner).for_each(|dependent| self.queue.add(dependent.key.clone()));
    }

    async fn turn(&self, key: ObjectKey) -> Result<(), ApiError> {
        let cache = self.registry.cache();
        let Some(object) = cache.get(&key) else { return Ok(()) };
        // The index is an observer, so it may be a moment behind what `get` shows.
        cache.reached(cache.revision()).await;
        match pending(&object) {
            Some(propagation) => self.release(&object, propagation).await,
            None if object.is_deleting() => Ok(()),
            None => self.collect(object).await,
        }
    }

    /// Lets an owner go once its dependents have been set free, or no longer block it.
    async fn release(&self, owner: &Arc<Object>, propagation: Propagation) -> Result<(), ApiError> {
        let names_it = |reference: &OwnerReference| reference.uid == *owner.meta.uid;
        if propagation == Propagation::Orphan {
            let orphan = async |dependent: Arc<Object>| {
                let others = dependent.meta.owner_references.iter().filter(|reference| !names_it(reference));
                self.set_owners(&dependent, others.cloned().collect()).await.map(drop)
            };
            let dependents: Vec<_> = self.owners.dependents(owner).collect();
            futures::stream::iter(dependents).map(Ok).try_for_each_concurrent(WORKERS, orphan).await?;
        } else {
            let blocks =
                |reference: &OwnerReference| names_it(reference) && reference.block_owner_deletion == Some(true);
            let mut others = self.owners.dependents(owner).filter(|dependent| dependent.key != owner.key);
            if others.any(|dependent| dependent.meta.owner_references.iter().any(blocks)) {
                return Ok(());
            }
        }
        self.registry.set_finalizer(owner, propagation.finalizer().unwrap_or_default(), false).await.map(drop)
    }

    /// Deletes an object that no owner keeps, or else drops its references to those that are going.
    async fn collect(&self, mut object: Arc<Object>) -> Result<(), ApiError> {
        let (mut keeping, mut is_awaited) = (Vec::new(), false);
        for reference in &object.meta.owner_references {
            match self.owners.find(&object.key, reference) {
                Owner::Present => keeping.push(reference.clone()),
                Owner::Unknown => {
                    keeping.push(reference.clone());
                    self.queue.add_after(object.key.clone(), UNKNOWN_OWNER_RECHECK);
                }
                Owner::Waiting(_) => is_awaited = true,
                Owner::Gone => {}
            }
        }
        if keeping.len() == object.meta.owner_references.len() {
            return Ok(());
        }
        if !keeping.is_empty() {
            return self.set_owners(&object, keeping).await.map(drop);
        }
        if object.key.collection == WORKS {
            // The door may hold it.
            self.queue.add_after(object.key.clone(), UNKNOWN_OWNER_RECHECK);
            let fate = object.parse::<Work>().map_or(Fate::Release, |work| work.fate());
            return removal::remove(&self.context, &object, Removal { reason: Reason::OwnerDeleted, fate }).await;
        }
        let asked = Propagation::implied_by(&object);
        if !is_awaited || asked == Some(Propagation::Orphan) || self.owners.dependents(&object).next().is_none() {
            return self.registry.remove(&object).await;
        }
        // A dependent that waits too may close a cycle, in which each would wait for the next for good.
        if self.owners.dependents(&object).any(|dependent| pending(&dependent) == Some(Propagation::Foreground)) {
            let mut unblocked = object.meta.owner_references.to_vec();
            unblocked.iter_mut().for_each(|reference| reference.block_owner_deletion = Some(false));
            object = self.set_owners(&object, unblocked).await?;
        }
        self.registry.remove_with(&object, Propagation::Foreground).await
    }

    async fn set_owners(&self, object: &Arc<Object>, owners: Vec<OwnerReference>) -> Result<Arc<Object>, ApiError> {
        let owners = (!owners.is_empty()).then(|| json!(owners));
        self.registry.edit(object, |new| new.set(&["metadata", "ownerReferences"], owners)).await
    }
}

/// The kind of deletion that an object waits for this loop to carry out.
fn pending(object: &Object) -> Option<Propagation> {
    object.is_deleting().then(|| Propagation::implied_by(object))?
}

fn references(object: Option<&Object>) -> &[OwnerReference] {
    object.map_or(&[], |object| &object.meta.owner_references)
}
