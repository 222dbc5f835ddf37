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
use crate::{Cache, Change, Checked, StoreError};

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
    pub fn commit(&mut self, writes: &[Checked]) -> Vec<Outcome> {
        let Some(reserve) = self.reserve.as_ref().filter(|_| self.is_full.load(Relaxed)) else {
            let outcomes = self.commit_group(writes);
            if self.reserve.is_none() || !outcomes.iter().any(|outcome| matches!(outcome, Err(StoreError::Full))) {
                return outcomes;
            }
            self.is_full.store(true, Relaxed);
            // A deletion can safely be made again. If the first try did reach the file, it meets a conflict.
            return if writes.iter().all(|write| write.new.is_none()) { self.commit(writes) } else { outcomes };
        };
        reserve.release();
        let outcomes = self.commit_group(writes);
        self.reserve.iter().for_each(|reserve| _ = reserve.fill());
        outcomes
    }

    fn commit_group(&mut self, writes: &[Checked]) -> Vec<Outcome> {
        self.has_deleted |= writes.iter().any(|write| write.new.is_none());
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

    fn try_commit(&mut self, writes: &[Checked]) -> Result<Vec<Outcome>, redb::Error> {
        let database = match self.database.take() {
            Some(database) => database,
            None => self.recover()?,
        };
        let outcomes = self.decide(writes);
        if let Some(revision) = outcomes.iter().flatten().last().map(|last| last.revision) {
            if let Err(error) = file::commit(&database, &self.keyring, outcomes.iter().flatten(), revision) {
                self.in_doubt = outcomes.into_iter().flatten().collect();
                return Err(error);
            }
            self.cache.publish(outcomes.iter().flatten(), revision);
        }
        self.database = Some(database);
        Ok(outcomes)
    }

    /// Gives each write whose precondition holds, after those before it, the next revision.
    fn decide<'a>(&self, writes: &'a [Checked]) -> Vec<Outcome> {
        let mut latest = self.cache.revision();
        let mut written = HashMap::<&ObjectKey, Option<Arc<Object>>>::new();
        let mut decide = |write: &'a Checked| {
            let old = written.get(&write.key).cloned().unwrap_or_else(|| self.cache.get(&write.key));
            if old.as_ref().map(|old| old.revision) != write.expected {
                return Err(StoreError::Conflict);
            }
            if self.is_full.load(Relaxed) && write.new.as_ref().is_some_and(|new| takes_room(old.as_deref(), new)) {
                return Err(StoreError::Full);
            }
            latest = Revision(latest.0 + 1);
            let new = write.new.as_ref().map(|new| Arc::new(new.at(latest)));
            written.insert(&write.key, new.clone());
            Ok(Change { revision: latest, old, new })
        };
        let mut lead = Ok(());
        let outcomes = writes.iter().map(|write| {
            if write.follows {
                return lead.clone().and_then(|()| decide(write));
            }
            let outcome = decide(write);
            lead = outcome.as_ref().map(drop).map_err(StoreError::clone);
            outcome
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
    old.is_none_or(|old| new.size() > old.size() + if is_leaving() { ROOM_FOR_MARKS } else { 0 })
}
