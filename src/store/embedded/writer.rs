//! Commits one group of writes: checks each, makes the winners durable, and publishes them.
//!
//! Between groups the cache equals the file, so preconditions are checked against the cache. After
//! an I/O error nothing more is written until the file has said whether that group reached it.
//!
//! From when the disk is full until it has room again, only writes that remove something, or add nothing, are taken.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use flotilla_api::karmada::removal::REASON;
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::Object;
use flotilla_api::well_known::WORKS;
use redb::{CompactionMode, Database};

use super::file;
use super::reserve::Reserve;
use crate::encryption::Keyring;
use crate::{Cache, Change, StoreError, Write, record};

const ROOM_FOR_MARKS: usize = 4 << 10;

type Outcome = Result<Change, StoreError>;

pub struct Writer {
    /// `None` from an I/O error until the file is open again.
    database: Option<Database>,
    reopen: Box<dyn Fn() -> Result<Database, redb::Error> + Send>,
    /// The group whose commit failed, and which may be in the file all the same.
    in_doubt: Vec<Change>,
    keyring: Arc<Keyring>,
    cache: Cache,
    reserve: Option<Reserve>,
    pub is_full: Arc<AtomicBool>,
    /// Whether the file may have room to give back.
    has_deleted: bool,
}

impl Writer {
    pub(crate) fn new(
        database: Database,
        reopen: impl Fn() -> Result<Database, redb::Error> + Send + 'static,
        keyring: Arc<Keyring>,
        cache: Cache,
    ) -> Self {
        let (database, reopen) = (Some(database), Box::new(reopen));
        Self {
            database,
            reopen,
            in_doubt: Vec::new(),
            keyring,
            cache,
            reserve: None,
            is_full: Arc::default(),
            has_deleted: true,
        }
    }

    pub fn keep(&mut self, reserve: Reserve) {
        self.reserve = Some(reserve);
        self.look_for_room();
    }

    /// Finds out whether the disk is full. If it is, the file gives back what deletions have freed.
    pub fn look_for_room(&mut self) {
        let Some(reserve) = &self.reserve else { return };
        let mut has_room = reserve.fill();
        if !has_room
            && let Some(database) = &mut self.database
            && std::mem::take(&mut self.has_deleted)
        {
            reserve.release();
            if let Err(error) = database.compact(CompactionMode::Balanced) {
                tracing::warn!(%error, "cannot compact the embedded store");
                self.database = None;
            }
            has_room = reserve.fill();
        }
        match (self.is_full.swap(!has_room, Relaxed), has_room) {
            (false, false) => tracing::error!("{}", StoreError::Full),
            (true, true) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }

    /// Returns an outcome for each write, in order.
    pub fn commit(&mut self, writes: &[Write]) -> Vec<Outcome> {
        let Some(reserve) = self.reserve.as_ref().filter(|_| self.is_full.load(Relaxed)) else {
            let outcomes = self.commit_group(writes);
            if self.reserve.is_none() || !outcomes.iter().any(|outcome| matches!(outcome, Err(StoreError::Full))) {
                return outcomes;
            }
            self.is_full.store(true, Relaxed);
            // A deletion can safely be made again. If the first try did reach the file, it meets a conflict.
            return if writes.iter().all(|write| write.value.is_none()) { self.commit(writes) } else { outcomes };
        };
        reserve.release();
        let outcomes = self.commit_group(writes);
        self.reserve.iter().for_each(|reserve| _ = reserve.fill());
        outcomes
    }

    fn commit_group(&mut self, writes: &[Write]) -> Vec<Outcome> {
        self.has_deleted |= writes.iter().any(|write| write.value.is_none());
        self.try_commit(writes).unwrap_or_else(|error| {
            tracing::error!(%error, "cannot write to the embedded store");
            let full = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded, ErrorKind::FileTooLarge];
            let error = match error {
                redb::Error::Io(error) if full.contains(&error.kind()) => StoreError::Full,
                error => StoreError::Unavailable(error.to_string()),
            };
            vec![Err(error); writes.len()]
        })
    }

    fn try_commit(&mut self, writes: &[Write]) -> Result<Vec<Outcome>, redb::Error> {
        let database = match self.database.take() {
            Some(database) => database,
            None => self.recover()?,
        };
        let outcomes = self.decide(writes);
        let mut rows = Vec::new();
        for (write, outcome) in writes.iter().zip(&outcomes) {
            if let Ok(change) = outcome {
                let path = record::path(&write.key);
                let value = write.value.as_ref().map(|json| self.keyring.seal(&write.key, &path, json));
                rows.push((path, change.revision, value));
            }
        }
        if let Some(&(_, revision, _)) = rows.last() {
            let rows = rows.iter().map(|(path, at, value)| (path.as_str(), *at, value.as_deref()));
            if let Err(error) = file::commit(&database, rows) {
                self.in_doubt = outcomes.into_iter().flatten().collect();
                return Err(error);
            }
            self.cache.publish(outcomes.iter().flatten(), revision);
        }
        self.database = Some(database);
        Ok(outcomes)
    }

    /// Gives each write whose precondition holds, after those before it, the next revision.
    fn decide(&self, writes: &[Write]) -> Vec<Outcome> {
        let mut latest = self.cache.revision();
        let mut written = HashMap::<&ObjectKey, Option<Arc<Object>>>::new();
        let outcomes = writes.iter().map(|write| {
            let old = written.get(&write.key).cloned().unwrap_or_else(|| self.cache.get(&write.key));
            if old.as_ref().map(|old| old.revision) != write.expected {
                return Err(StoreError::Conflict);
            }
            let revision = Revision(latest.0 + 1);
            let new = record::result(write, revision)?;
            if self.is_full.load(Relaxed) && new.as_ref().is_some_and(|new| takes_room(old.as_deref(), new)) {
                return Err(StoreError::Full);
            }
            latest = revision;
            written.insert(&write.key, new.clone());
            Ok(Change { revision, old, new })
        });
        outcomes.collect()
    }

    fn recover(&mut self) -> Result<Database, redb::Error> {
        let database = (self.reopen)()?;
        let stored = file::revision(&database)?;
        if self.in_doubt.last().is_some_and(|last| last.revision == stored) {
            self.cache.publish(&self.in_doubt, stored);
        }
        if stored != self.cache.revision() {
            return Err(redb::Error::Corrupted(format!(
                "the file is at revision {stored}, but should be at {}",
                self.cache.revision()
            )));
        }
        self.in_doubt.clear();
        tracing::info!("the embedded store is open again");
        Ok(database)
    }
}

/// The marks of a removal that is under way do not count, since it frees more.
fn takes_room(old: Option<&Object>, new: &Object) -> bool {
    let is_leaving = || new.is_deleting() || new.key.collection == WORKS && new.annotation(REASON).is_some();
    // A revision may have a digit more.
    old.is_none_or(|old| new.json().len() > old.json().len() + if is_leaving() { ROOM_FOR_MARKS } else { 1 })
}
