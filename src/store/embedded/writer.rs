//! Commits one group of writes: checks each, makes the winners durable, and publishes them.
//!
//! Between groups the cache equals the file, so preconditions are checked against the cache. After
//! an I/O error nothing more is written until the file has said whether that group reached it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;

use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::Object;
use redb::Database;

use super::file;
use crate::encryption::Keyring;
use crate::{Cache, Change, StoreError, Write, record};

type Outcome = Result<Change, StoreError>;

pub struct Writer {
    /// `None` from an I/O error until the file is open again.
    database: Option<Database>,
    reopen: Box<dyn Fn() -> Result<Database, redb::Error> + Send>,
    /// The group whose commit failed, and which may be in the file all the same.
    in_doubt: Vec<Change>,
    keyring: Arc<Keyring>,
    cache: Cache,
}

impl Writer {
    pub(crate) fn new(
        database: Database,
        reopen: impl Fn() -> Result<Database, redb::Error> + Send + 'static,
        keyring: Arc<Keyring>,
        cache: Cache,
    ) -> Self {
        let (database, reopen) = (Some(database), Box::new(reopen));
        Self { database, reopen, in_doubt: Vec::new(), keyring, cache }
    }

    /// Returns an outcome for each write, in order.
    pub fn commit(&mut self, writes: &[Write]) -> Vec<Outcome> {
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
