//! A cursor on one collection's history. It has no queue of its own, so a slow reader costs
//! nothing: it gets every change in order, or `Compacted` once it has fallen too far behind.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::key::{Collection, Revision};
use tokio::time::{Instant, sleep_until};

use super::bells::{Bell, Scope};
use super::{Cache, Change, Compacted, State};

const BATCH_CHANGES: usize = 128;
/// A batch ends with the change that takes it past this size.
const BATCH_BYTES: usize = 256 << 10;
/// Watches that are woken in a crowd then rest, this long for each of them, and take the next changes in one batch.
/// Otherwise waking them all for each write would leave no time for the writes. So the rest must outlast the sending,
/// which takes some 30 µs for each.
const REST_FOR_EACH: Duration = Duration::from_micros(50);
const LONGEST_REST: Duration = Duration::from_millis(250);
const CROWD: usize = 100;

pub struct Watch {
    cache: Cache,
    collection: Collection,
    scope: Scope,
    cursor: Revision,
    /// Taken when it had read everything.
    bell: Option<Arc<Bell>>,
    rests_until: Option<Instant>,
}

impl Watch {
    pub(super) fn new(cache: Cache, collection: Collection, cursor: Revision) -> Self {
        Self { cache, collection, scope: Scope::default(), cursor, bell: None, rests_until: None }
    }

    /// Narrows it to a namespace, a name or both, where they are not empty. Other changes neither wake it nor leave it behind.
    pub fn within(self, namespace: &str, name: &str) -> Self {
        let [namespace, name] = [namespace, name].map(|part| (!part.is_empty()).then(|| part.into()));
        Self { scope: Scope { namespace, name }, bell: None, ..self }
    }

    /// Waits for the next changes; never returns an empty batch. Cancel-safe.
    pub async fn next(&mut self) -> Result<Vec<Change>, Compacted> {
        loop {
            if let Some(bell) = &self.bell {
                let ring = bell.wait().await;
                if let Some(end) = self.rests_until.filter(|end| *end > Instant::now()) {
                    sleep_until(end).await;
                }
                let rest = (REST_FOR_EACH * ring.listeners as u32).min(LONGEST_REST);
                self.rests_until = (ring.listeners >= CROWD).then(|| Instant::now() + rest);
            }
            let batch = self.read()?;
            if !batch.is_empty() {
                return Ok(batch);
            }
        }
    }

    /// The newest revision up to which `next` has returned every change.
    pub fn progress(&mut self) -> Revision {
        let state = self.cache.0.state.read();
        self.cursor = self.quiet_until(&state);
        let pending = state.since(&self.collection, self.cursor);
        if pending.is_ok_and(|mut changes| !changes.any(|change| self.scope.holds(change.key()))) {
            self.cursor = self.cursor.max(state.revision);
        }
        self.cursor
    }

    fn read(&mut self) -> Result<Vec<Change>, Compacted> {
        let state = self.cache.0.state.read();
        (self.cursor, self.bell) = (self.quiet_until(&state), None);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for change in state.since(&self.collection, self.cursor)? {
            if batch.len() == BATCH_CHANGES || bytes > BATCH_BYTES {
                return Ok(batch);
            }
            self.cursor = change.revision;
            if self.scope.holds(change.key()) {
                batch.push(change.clone());
                bytes += change.new.as_ref().or(change.old.as_ref()).map_or(0, |object| object.size());
            }
        }
        // The cache made the shelf for this watch, and never drops one.
        self.bell = Some(state.shelves[&self.collection].bells.take(&self.scope));
        Ok(batch)
    }

    /// How far the cursor may move without a look at the history.
    fn quiet_until(&self, state: &State) -> Revision {
        let quiet = self.bell.as_ref().map(|bell| bell.get().map_or(state.revision, |ring| ring.quiet_until));
        self.cursor.max(quiet.unwrap_or_default())
    }
}
