//! Watches: the store's changes as one client sees them through its namespace and selectors.

use std::collections::VecDeque;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::key::Revision;
use flotilla_api::object::Object;

use super::read::too_old;
use super::{Filter, Freshness, Registry, Target};
use crate::{Change, Watch};

/// How many of the objects that exist at the start are handed over at a time.
const INITIAL_BATCH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WatchStart {
    /// With each object that exists, as `Added`, and then the changes.
    State(Freshness),
    /// With the changes after a revision.
    After(Revision),
    /// With the changes from now on.
    Now,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventType {
    Added,
    Modified,
    Deleted,
}

pub struct Watcher {
    registry: Registry,
    target: Target,
    filter: Filter,
    changes: Watch,
    start: Revision,
    /// Taken from the store, but not yet matched against the filter.
    unsorted: Vec<Change>,
    /// Matched, but not yet handed over.
    pending: VecDeque<(EventType, Arc<Object>)>,
}

impl Registry {
    /// A name in `target` narrows the watch to that object.
    pub async fn watch(&self, target: Target, filter: Filter, start: WatchStart) -> Result<Watcher, ApiError> {
        filter.check(&target.resource)?;
        let collection = &target.resource.collection;
        let (after, existing) = match start {
            WatchStart::State(freshness) => {
                self.reach(freshness).await?;
                let snapshot = self.cache().snapshot_to_follow(collection);
                let namespace = Some(&*target.namespace).filter(|name| !name.is_empty());
                let mut existing: Vec<_> = snapshot.range(namespace, None).cloned().collect();
                if filter.reads_served_form(&target.resource) {
                    existing = self.present(&target.resource, existing).await?;
                }
                let visible = existing.into_iter().filter(|object| sees(&target, &filter, object));
                (snapshot.revision(), visible.map(|object| (EventType::Added, object)).collect())
            }
            WatchStart::After(revision) => {
                self.reach(Freshness::NotOlderThan(revision)).await?;
                (revision, VecDeque::new())
            }
            WatchStart::Now => {
                self.sync().await?;
                (self.cache().revision(), VecDeque::new())
            }
        };
        let changes = self.cache().watch(collection, after).map_err(|_| too_old(after))?;
        let changes = changes.within(&target.namespace, &target.name);
        Ok(Watcher {
            registry: self.clone(),
            target,
            filter,
            changes,
            start: after,
            unsorted: Vec::new(),
            pending: existing,
        })
    }
}

impl Watcher {
    /// The next events: at least one. Cancel-safe. An error, such as 410 for a watcher that fell behind, is final.
    pub async fn next(&mut self) -> Result<Vec<(EventType, Arc<Object>)>, ApiError> {
        while self.pending.is_empty() {
            if self.unsorted.is_empty() {
                self.unsorted = tokio::select! {
                    biased;
                    changes = self.changes.next() => changes.map_err(|_| too_old(self.start))?,
                    () = self.registry.superseded(&self.target.resource) => {
                        return Err(ApiError::expired("the definition of this resource has changed; list again"));
                    }
                };
            }
            if self.filter.reads_served_form(&self.target.resource) {
                let objects = self.unsorted.iter_mut().flat_map(|change| [&mut change.old, &mut change.new]).flatten();
                for object in Vec::from_iter(objects) {
                    *object = self.registry.present_one(&self.target, object.clone()).await?;
                }
            }
            self.pending =
                std::mem::take(&mut self.unsorted).into_iter().filter_map(|change| self.event(change)).collect();
        }
        let (types, objects): (Vec<_>, _) = self.pending.iter().take(INITIAL_BATCH).cloned().unzip();
        let objects = self.registry.present(&self.target.resource, objects).await?;
        self.pending.drain(..types.len());
        Ok(types.into_iter().zip(objects).collect())
    }

    /// A revision that the client can resume from, or `None` while events wait. Asked before each `next`, the first
    /// answer comes just when the initial objects have all been handed over.
    pub fn bookmark(&mut self) -> Option<Revision> {
        (self.unsorted.is_empty() && self.pending.is_empty()).then(|| self.changes.progress())
    }

    fn event(&self, change: Change) -> Option<(EventType, Arc<Object>)> {
        let visible = |object: Option<Arc<Object>>| object.filter(|object| sees(&self.target, &self.filter, object));
        match (visible(change.old), visible(change.new)) {
            (None, Some(new)) => Some((EventType::Added, new)),
            (Some(_), Some(new)) => Some((EventType::Modified, new)),
            (Some(old), None) => Some((EventType::Deleted, Arc::new(old.at(change.revision)))),
            (None, None) => None,
        }
    }
}

fn sees(target: &Target, filter: &Filter, object: &Object) -> bool {
    (target.namespace.is_empty() || target.namespace == *object.key.namespace)
        && (target.name.is_empty() || target.name == *object.key.name)
        && filter.matches(&target.resource, object)
}
