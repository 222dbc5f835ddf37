//! A cursor on one collection's history. It has no queue of its own, so a slow reader costs
//! nothing: it gets every change in order, or `Compacted` once it has fallen too far behind.

use tokio::sync::watch;

use super::{Cache, Change, Compacted};
use crate::api::key::{Collection, Revision};

const BATCH_CHANGES: usize = 128;
/// A batch ends with the change that takes it past this size.
const BATCH_BYTES: usize = 256 << 10;

pub struct Watch {
    cache: Cache,
    collection: Collection,
    cursor: Revision,
    bell: watch::Receiver<()>,
}

impl Watch {
    pub(super) fn new(cache: Cache, collection: Collection, cursor: Revision, bell: watch::Receiver<()>) -> Self {
        Self { cache, collection, cursor, bell }
    }

    /// Waits for the next changes; never returns an empty batch. Cancel-safe.
    pub async fn next(&mut self) -> Result<Vec<Change>, Compacted> {
        loop {
            self.bell.mark_unchanged();
            let batch = self.pending()?;
            if let Some(last) = batch.last() {
                self.cursor = last.revision;
                return Ok(batch);
            }
            // The cache, which `self` keeps alive, never drops a shelf or its bell.
            self.bell.changed().await.ok();
        }
    }

    /// The newest revision up to which `next` has returned every change.
    pub fn progress(&mut self) -> Revision {
        let state = self.cache.0.state.read();
        let pending = state.since(&self.collection, self.cursor);
        if pending.is_ok_and(|mut changes| changes.next().is_none()) {
            self.cursor = self.cursor.max(state.revision);
        }
        self.cursor
    }

    fn pending(&self) -> Result<Vec<Change>, Compacted> {
        let state = self.cache.0.state.read();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for change in state.since(&self.collection, self.cursor)?.take(BATCH_CHANGES) {
            batch.push(change.clone());
            let object = change.new.as_ref().or(change.old.as_ref());
            bytes += object.map_or(0, |object| object.json().len());
            if bytes > BATCH_BYTES {
                break;
            }
        }
        Ok(batch)
    }
}
