//! The layout of the redb file: the live objects, the format version and the latest revision.
//!
//! Commits use one `fsync` and no quick repair. That would double their cost to save a scan of the
//! file after a crash, and every start reads and verifies the whole file anyway.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use redb::{Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::overlay::Overlay;
use crate::record::{self, Reader};

/// From an object's path to its revision and stored value.
const OBJECTS: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("objects");
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// Clients give the resource version 0 a meaning of its own.
pub const FIRST_REVISION: Revision = Revision(1);
/// Reads come from our own cache, so redb's needs little more than the branch pages.
const PAGE_CACHE_BYTES: usize = 2 << 20;

pub fn create(backend: impl StorageBackend, revision: Revision) -> Result<Database, redb::Error> {
    let database = builder().create_with_backend(backend)?;
    let transaction = database.begin_write()?;
    transaction.open_table(OBJECTS)?;
    {
        let mut meta = transaction.open_table(META)?;
        meta.insert("format", record::FORMAT)?;
        meta.insert("revision", revision.0)?;
    }
    transaction.commit()?;
    Ok(database)
}

pub fn open(path: &Path) -> Result<Database, redb::Error> {
    Ok(builder().open(path)?)
}

/// Verifies every page and reads every object, without changing the file.
pub fn load(path: &Path, reader: &mut Reader) -> anyhow::Result<(Vec<Arc<Object>>, Revision)> {
    let shown = path.display();
    let overlay = Overlay::open(path).with_context(|| format!("cannot read {shown}"))?;
    let verify = || {
        let database = builder().set_check_integrity_on_open(true).create_with_backend(overlay)?;
        anyhow::Ok((meta(&database, "format")?, database))
    };
    // redb asserts on some kinds of damage.
    let (format, database) = catch_unwind(AssertUnwindSafe(verify))
        .unwrap_or_else(|_| Err(anyhow!("its structure is invalid")))
        .with_context(|| {
            format!("{shown} is damaged, and was left as it is: run `flotilla restore --replace` with a backup")
        })?;
    let mut read = || {
        record::check_format(format)?;
        let mut objects = Vec::new();
        for entry in database.begin_read()?.open_table(OBJECTS)?.iter()? {
            let (path, value) = entry?;
            let (revision, stored) = value.value();
            objects.push(reader.read(path.value(), Revision(revision), stored)?);
        }
        anyhow::Ok((objects, revision(&database)?))
    };
    read().with_context(|| format!("cannot load {shown}"))
}

/// Makes `rows`, each a path with a revision and a value or with none to delete, durable together.
pub fn commit<'a>(
    database: &Database,
    rows: impl Iterator<Item = (&'a str, Revision, Option<&'a [u8]>)>,
) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut latest = None;
    {
        let mut objects = transaction.open_table(OBJECTS)?;
        for (path, revision, value) in rows {
            match value {
                Some(value) => objects.insert(path, (revision.0, value))?,
                None => objects.remove(path)?,
            };
            latest = Some(revision);
        }
    }
    if let Some(latest) = latest {
        transaction.open_table(META)?.insert("revision", latest.0)?;
    }
    Ok(transaction.commit()?)
}

pub fn revision(database: &Database) -> Result<Revision, redb::Error> {
    meta(database, "revision").map(Revision)
}

fn meta(database: &Database, name: &str) -> Result<u64, redb::Error> {
    let table = database.begin_read()?.open_table(META)?;
    let value = table.get(name)?.map(|value| value.value());
    value.ok_or_else(|| redb::Error::Corrupted(format!("the {name} is missing")))
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(PAGE_CACHE_BYTES);
    builder
}

#[cfg(test)]
pub fn set_format(path: &Path, format: u64) {
    let database = open(path).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(META).unwrap().insert("format", format).unwrap();
    transaction.commit().unwrap();
}
