//! The redb file: making it, opening it, and what it says of itself. [`rows`] has the objects in it.
//!
//! Commits use one `fsync` and no quick repair. That would double their cost to save a scan of the
//! file after a crash, and every start reads and verifies the whole file anyway.

use std::fs::File;
use std::io::{self, BufReader};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::thread;

use anyhow::{Context, anyhow, bail};
use flotilla_api::key::Revision;
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::overlay::Overlay;
use super::rows::{self, Rows};
use crate::encryption::Keyring;
use crate::{Change, record};

pub const FORMAT: u64 = 2;
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// Clients give the resource version 0 a meaning of its own.
pub const FIRST_REVISION: Revision = Revision(1);
/// Reads come from our own cache, so redb's needs little more than the branch pages.
const PAGE_CACHE_BYTES: usize = 2 << 20;

/// A sound file, which nothing has changed yet.
pub struct Verified {
    pub database: Database,
    pub overlay: Overlay,
    pub format: u64,
}

/// One that holds what `changes` create, and has come as far as `revision`.
pub fn create(
    backend: impl StorageBackend,
    keyring: &Keyring,
    changes: &[Change],
    revision: Revision,
) -> Result<Database, redb::Error> {
    let database = builder().create_with_backend(backend)?;
    let transaction = database.begin_write()?;
    rows::create_tables(&transaction)?;
    transaction.open_table(META)?.insert("format", FORMAT)?;
    transaction.commit()?;
    commit(&database, keyring, changes, revision)?;
    Ok(database)
}

pub fn open(path: &Path) -> Result<Database, redb::Error> {
    Ok(builder().open(path)?)
}

/// Verifies every page, without changing the file.
pub fn verify(path: &Path) -> anyhow::Result<Verified> {
    let shown = path.display();
    let overlay = Overlay::open(path).with_context(|| format!("cannot open {shown}"))?;
    read_ahead(File::open(path)?)?;
    let verify = || {
        let database = builder().set_check_integrity_on_open(true).create_with_backend(overlay.clone())?;
        anyhow::Ok((meta(&database, "format")?, database))
    };
    // redb asserts on some kinds of damage.
    let verified = catch_unwind(AssertUnwindSafe(verify)).unwrap_or_else(|_| Err(anyhow!("its structure is invalid")));
    if let Err(Some(DatabaseError::DatabaseAlreadyOpen)) = verified.as_ref().map_err(anyhow::Error::downcast_ref) {
        bail!("{shown} is in use by another process: stop that, or give this hub a file of its own");
    }
    let (format, database) = verified.with_context(|| {
        format!("{shown} is damaged, and was left as it is: run `flotilla restore --replace` with a backup")
    })?;
    record::check_format(format, FORMAT).with_context(|| format!("cannot load {shown}"))?;
    Ok(Verified { database, overlay, format })
}

/// Draws the file into the system's cache. redb reads one page at a time and in no order, which is slow on a cold disk.
fn read_ahead(file: File) -> io::Result<()> {
    let read = move || io::copy(&mut BufReader::with_capacity(256 << 10, file), &mut io::sink());
    thread::Builder::new().name("store-reader".into()).spawn(read).map(drop)
}

/// Makes changes that lead up to `revision` durable together.
pub fn commit<'a>(
    database: &Database,
    keyring: &Keyring,
    changes: impl IntoIterator<Item = &'a Change>,
    revision: Revision,
) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    let mut rows = Rows::open(&transaction, keyring)?;
    for change in changes {
        rows.apply(change)?;
    }
    rows.close(&transaction)?;
    transaction.open_table(META)?.insert("revision", revision.0)?;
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
