//! How objects lie in the file. A new status rewrites nothing else, and Works share the manifests that they have alike.
//!
//! Rows go by revision. So those of one commit lie together, mostly beside the ones that they replace, and dirty few
//! pages. An object that is encrypted is one row, whole.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use flotilla_api::key::Revision;
use flotilla_api::object::{Object, Part};
use flotilla_api::well_known::WORKS;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, Table, TableDefinition, WriteTransaction};

use crate::encryption::Keyring;
use crate::record::{self, Apart, Reader};
use crate::{Change, Write};

/// Half of a SHA-256.
type Digest = u128;
/// An object's path, the spec that it leaves out, and the rest of it.
type Body = (&'static str, Option<Digest>, &'static [u8]);
/// The revision of the body, and the JSON.
type Status = (u64, &'static str);

/// By the revision of the write that last changed more than the status.
const BODIES: TableDefinition<u64, Body> = TableDefinition::new("bodies");
/// By the object's own revision.
const STATUSES: TableDefinition<u64, Status> = TableDefinition::new("statuses");
const SPECS: TableDefinition<Digest, &str> = TableDefinition::new("specs");
/// How many bodies leave each spec out. They lie apart, so that a deletion writes no spec and fits on a full disk.
const USES: TableDefinition<Digest, u64> = TableDefinition::new("uses");
/// All that format 1 had: from an object's path to its revision and its whole value.
const FORMAT_1: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("objects");
/// Beyond that, they would wait for each other in redb's cache.
const MOST_READERS: usize = 4;

/// The tables during one commit.
pub struct Rows<'a> {
    keyring: &'a Keyring,
    bodies: Table<'a, u64, Body>,
    statuses: Table<'a, u64, Status>,
    /// How many bodies each spec has gained, and its JSON if any has come.
    specs: HashMap<Digest, (i64, Option<Part>)>,
}

/// Every object, and the writes that bring them under the current encryption key.
#[derive(Default)]
pub struct Content {
    pub objects: Vec<Arc<Object>>,
    pub stale: Vec<Write>,
}

pub fn create_tables(transaction: &WriteTransaction) -> Result<(), redb::Error> {
    transaction.open_table(BODIES)?;
    transaction.open_table(STATUSES)?;
    transaction.open_table(SPECS)?;
    transaction.open_table(USES)?;
    Ok(())
}

impl<'a> Rows<'a> {
    pub fn open(transaction: &'a WriteTransaction, keyring: &'a Keyring) -> Result<Self, redb::Error> {
        let (bodies, statuses) = (transaction.open_table(BODIES)?, transaction.open_table(STATUSES)?);
        Ok(Self { keyring, bodies, statuses, specs: HashMap::new() })
    }

    pub fn apply(&mut self, Change { revision, old, new }: &Change) -> Result<(), redb::Error> {
        let is_sealed = new.as_ref().is_some_and(|new| self.keyring.seals(new));
        let mut body = None;
        if let Some(old) = old {
            let at = self.statuses.remove(old.revision.0)?.map_or(old.revision.0, |status| status.value().0);
            if !is_sealed && new.as_ref().is_some_and(|new| new.is_restated(old) && new.status_part().is_some()) {
                body = Some(at);
            } else {
                self.remove_body(at, old)?;
            }
        }
        let Some(new) = new else { return Ok(()) };
        if body.is_none() {
            self.insert_body(*revision, new, is_sealed)?;
        }
        if let Some(status) = new.status_part().filter(|_| !is_sealed) {
            self.statuses.insert(revision.0, (body.unwrap_or(revision.0), status.as_str()))?;
        }
        Ok(())
    }

    fn remove_body(&mut self, at: u64, of: &Object) -> Result<(), redb::Error> {
        let body = self.bodies.remove(at)?.ok_or_else(|| redb::Error::Corrupted(format!("{of:?} has no row")))?;
        if let Some(spec) = body.value().1 {
            self.specs.entry(spec).or_default().0 -= 1;
        }
        Ok(())
    }

    fn insert_body(&mut self, at: Revision, object: &Object, is_sealed: bool) -> Result<(), redb::Error> {
        let path = record::path(&object.key);
        let (spec, value) = match object.spec_part().filter(|_| object.key.collection == WORKS) {
            _ if is_sealed => (None, self.keyring.seal(&object.key, &path, &object.stored().into())),
            Some(spec) => (Some(self.count_in(spec)), object.stored_without_spec().into()),
            None => (None, object.stored_without_status().into()),
        };
        self.bodies.insert(at.0, (path.as_str(), spec, &value[..]))?;
        Ok(())
    }

    fn count_in(&mut self, spec: &Part) -> Digest {
        let hash = digest(&SHA256, spec.as_ref());
        let digest = hash.as_ref().first_chunk().map_or(0, |half| Digest::from_be_bytes(*half));
        let (gained, json) = self.specs.entry(digest).or_default();
        (*gained, *json) = (*gained + 1, Some(spec.clone()));
        digest
    }

    pub fn close(self, transaction: &WriteTransaction) -> Result<(), redb::Error> {
        if self.specs.is_empty() {
            return Ok(());
        }
        let (mut specs, mut uses) = (transaction.open_table(SPECS)?, transaction.open_table(USES)?);
        for (digest, (gained, json)) in self.specs.into_iter().filter(|(_, (gained, _))| *gained != 0) {
            let before = uses.get(digest)?.map_or(0, |row| row.value());
            let count = before.checked_add_signed(gained);
            match count.ok_or_else(|| redb::Error::Corrupted("a manifest has more Works than it has counted".into()))? {
                0 => drop((specs.remove(digest)?, uses.remove(digest)?)),
                count => drop(uses.insert(digest, count)?),
            }
            if let Some(json) = json.filter(|_| before == 0) {
                specs.insert(digest, json.as_str())?;
            }
        }
        Ok(())
    }
}

/// Reads on several threads, since parsing is most of a start.
pub fn read(database: &Database, keyring: &Keyring, revision: Revision) -> anyhow::Result<Content> {
    let file = &database.begin_read()?;
    let (specs, statuses) = thread::scope(|scope| {
        let specs = scope.spawn(|| read_specs(file));
        let statuses = read_statuses(file);
        anyhow::Ok((joined(specs)?, statuses?))
    })?;
    let bodies = file.open_table(BODIES)?;
    let first = bodies.first()?.map_or(0, |(at, _)| at.value());
    // Many more than there are threads, since revisions are not spread evenly.
    let length = revision.0.saturating_sub(first) / 64 + 1;
    let stretches = parking_lot::Mutex::new((first..=revision.0).step_by(length as usize));
    let read_stretches = || {
        let (mut reader, mut objects) = (Reader::new(keyring), Vec::new());
        let next = || stretches.lock().next();
        while let Some(start) = next() {
            for row in bodies.range(start..start + length)? {
                let (at, body) = row?;
                let (path, spec, value) = body.value();
                let spec = spec.map(|it| specs.get(&it).with_context(|| format!("{path} has lost its manifest")));
                let (own, status) = statuses.get(&at.value()).cloned().unzip();
                let apart = Apart { spec: spec.transpose()?.cloned(), status };
                objects.push(reader.assemble(path, Revision(own.unwrap_or(at.value())), value, apart)?);
            }
        }
        anyhow::Ok(Content { objects, stale: reader.stale })
    };
    let readers = thread::available_parallelism().map_or(1, usize::from).min(MOST_READERS);
    thread::scope(|scope| {
        let others = Vec::from_iter((1..readers).map(|_| scope.spawn(read_stretches)));
        let mut all = read_stretches()?;
        for other in others {
            let Content { objects, stale } = joined(other)?;
            all.objects.extend(objects);
            all.stale.extend(stale);
        }
        Ok(all)
    })
}

fn read_specs(file: &ReadTransaction) -> anyhow::Result<HashMap<Digest, Part>> {
    let specs = file.open_table(SPECS)?;
    specs.iter()?.map(|row| Ok(row.map(|(digest, spec)| (digest.value(), Part::new(spec.value())))?)).collect()
}

/// By the revision of its body, with its own.
fn read_statuses(file: &ReadTransaction) -> anyhow::Result<HashMap<u64, (u64, Part)>> {
    let mut statuses = HashMap::new();
    for row in file.open_table(STATUSES)?.iter()? {
        let (own, status) = row?;
        let (body, json) = status.value();
        statuses.insert(body, (own.value(), Part::new(json)));
    }
    Ok(statuses)
}

fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub fn read_format_1(database: &Database, keyring: &Keyring) -> anyhow::Result<Content> {
    let (mut reader, mut objects) = (Reader::new(keyring), Vec::new());
    for row in database.begin_read()?.open_table(FORMAT_1)?.iter()? {
        let (path, value) = row?;
        let (revision, stored) = value.value();
        objects.push(reader.read(path.value(), Revision(revision), stored)?);
    }
    Ok(Content { objects, stale: reader.stale })
}

/// The number of rows in each table: bodies, statuses, specs and uses.
#[cfg(test)]
pub fn counts(database: &Database) -> [u64; 4] {
    use redb::ReadableTableMetadata;
    let file = database.begin_read().unwrap();
    let rows = |name| file.open_untyped_table(TableDefinition::<(), ()>::new(name)).unwrap().len().unwrap();
    ["bodies", "statuses", "specs", "uses"].map(rows)
}
