//! The embedded back end: one redb file, and one thread that writes it.
//!
//! Whatever queues up during a commit goes into the next, so a lone write waits for nothing and
//! many writes share one `fsync`. A crowd of writers also gets a moment to gather, since a commit costs as much as some
//! ten writes.

mod file;
mod overlay;
mod reserve;
mod rows;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use parking_lot::Mutex;
use redb::Database;
use tokio::sync::oneshot;

pub(super) use self::reserve::Reserve;
use self::rows::Content;
use self::writer::Writer;
use super::cache::SWEEP_INTERVAL;
use super::data_dir::{DataDir, Identity};
use super::encryption::Keyring;
use super::{Backend, Cache, Change, Checked, Opened, StoreError};

pub(super) const FILE_NAME: &str = "store.redb";
/// A group ends with the request that takes it past either of these.
const GROUP_WRITES: usize = 256;
const GROUP_BYTES: usize = 2 << 20;
/// After a commit for so many requests, the next begins no sooner than [`GATHER`] after it began.
const CROWD: usize = 4;
const GATHER: Duration = Duration::from_millis(5);
const RECHECK_FULL: Duration = Duration::from_millis(500);

pub(super) enum Embedded {
    /// With whether the disk is full.
    OnDisk(mpsc::Sender<Request>, Arc<AtomicBool>),
    /// With no disk to wait for, callers write on their own thread. `None` once closed.
    InMemory(Mutex<Option<Box<Writer>>>),
}

pub(super) enum Request {
    Commit(Vec<Checked>, oneshot::Sender<Vec<Result<Change, StoreError>>>),
    Close(oneshot::Sender<()>),
}

impl Embedded {
    /// Fills the cache.
    pub fn open(data_dir: &DataDir, encryption_config: Option<&Path>, cache: &Cache) -> anyhow::Result<Opened> {
        let path = data_dir.file(FILE_NAME);
        let (identity, exists) = (data_dir.identity()?, path.try_exists()?);
        match identity {
            Some(Identity::Etcd(_)) => {
                return Err(data_dir.mismatch("was used with etcd", "pass --etcd-servers"));
            }
            Some(Identity::Embedded) if !exists => {
                let problem = format!("has lost its database, {FILE_NAME}");
                return Err(data_dir.mismatch(&problem, "put it back, or run `flotilla restore`"));
            }
            _ => {}
        }
        let keyring = Arc::new(Keyring::load(data_dir, encryption_config, !exists)?);
        if !exists {
            create(data_dir, &keyring, &[], file::FIRST_REVISION)?;
        }
        let reserve = Reserve::of(data_dir);
        let (database, Content { objects, stale }, revision) = load(data_dir, &keyring, &reserve)?;
        if identity.is_none() {
            data_dir.record(&Identity::Embedded)?;
        }
        cache.load(objects, revision);

        let mut writer = Writer::new(database, move || file::open(&path), keyring.clone(), cache.clone());
        writer.keep(reserve);
        let ((queue, requests), is_full) = (mpsc::channel(), writer.is_full.clone());
        let cache = cache.clone();
        thread::Builder::new().name("store-writer".into()).spawn(move || serve(writer, &requests, &cache))?;
        Ok(Opened { backend: Backend::Embedded(Self::OnDisk(queue, is_full)), keyring, stale })
    }

    pub fn in_memory(cache: &Cache) -> Self {
        let database =
            file::create(redb::backends::InMemoryBackend::new(), &Keyring::default(), &[], file::FIRST_REVISION);
        let database = database.expect("a database in memory meets no I/O errors");
        cache.load(Vec::new(), file::FIRST_REVISION);
        let reopen = || Err(redb::Error::DatabaseClosed);
        let writer = Writer::new(database, reopen, Arc::default(), cache.clone());
        Self::InMemory(Mutex::new(Some(Box::new(writer))))
    }

    pub async fn commit(&self, writes: Vec<Checked>) -> Vec<Result<Change, StoreError>> {
        let count = writes.len();
        let outcomes = match self {
            Self::OnDisk(queue, _) => {
                let (reply, outcomes) = oneshot::channel();
                // If the writer is gone, the request is dropped, and `reply` with it.
                queue.send(Request::Commit(writes, reply)).ok();
                outcomes.await.ok()
            }
            Self::InMemory(writer) => {
                // Lets other tasks in between a read and its write, as a real commit would.
                tokio::task::yield_now().await;
                writer.lock().as_mut().map(|writer| writer.commit(&writes))
            }
        };
        outcomes.unwrap_or_else(|| vec![Err(StoreError::closed()); count])
    }

    pub fn is_full(&self) -> bool {
        matches!(self, Self::OnDisk(_, is_full) if is_full.load(Relaxed))
    }

    pub async fn close(&self) {
        match self {
            Self::OnDisk(queue, _) => {
                let (guard, closed) = oneshot::channel();
                queue.send(Request::Close(guard)).ok();
                closed.await.ok();
            }
            Self::InMemory(writer) => *writer.lock() = None,
        }
    }
}

/// Reads every object, and changes the file only once that has worked. One of an earlier format is written anew.
fn load(data_dir: &DataDir, keyring: &Keyring, reserve: &Reserve) -> anyhow::Result<(Database, Content, Revision)> {
    let path = data_dir.file(FILE_NAME);
    let file::Verified { database, overlay, format } = file::verify(&path)?;
    let read = || {
        let revision = file::revision(&database)?;
        let content = match format {
            file::FORMAT => rows::read(&database, keyring, revision)?,
            _ => rows::read_format_1(&database, keyring)?,
        };
        anyhow::Ok((content, revision))
    };
    let (content, revision) = read().with_context(|| format!("cannot load {}", path.display()))?;
    reserve.release();
    let unwritable = || format!("cannot open {} for writing", path.display());
    if format == file::FORMAT {
        overlay.pass_on().with_context(unwritable)?;
        return Ok((database, content, revision));
    }
    drop(database);
    create(data_dir, keyring, &content.objects, revision).with_context(|| {
        format!("cannot bring {FILE_NAME} to format {}, and left it as it is: it needs room for a copy", file::FORMAT)
    })?;
    tracing::info!(objects = content.objects.len(), "brought the store from format {format} to {}", file::FORMAT);
    Ok((file::open(&path).with_context(unwritable)?, content, revision))
}

/// Replaces the database with one that holds `objects`, at revisions above `base`.
pub(super) fn restore(data_dir: &DataDir, keyring: &Keyring, objects: &[Object], base: Revision) -> anyhow::Result<()> {
    let numbered = Vec::from_iter(objects.iter().zip(base.0 + 1..).map(|(it, at)| Arc::new(it.at(Revision(at)))));
    create(data_dir, keyring, &numbered, Revision(base.0 + objects.len() as u64))?;
    data_dir.record(&Identity::Embedded)
}

fn create(data_dir: &DataDir, keyring: &Keyring, objects: &[Arc<Object>], revision: Revision) -> anyhow::Result<()> {
    let creation = |new: &Arc<Object>| Change { revision: new.revision, old: None, new: Some(new.clone()) };
    let mut changes = Vec::from_iter(objects.iter().map(creation));
    changes.sort_unstable_by_key(|change| change.revision);
    data_dir.create(FILE_NAME, |new| {
        Ok(file::create(redb::backends::FileBackend::new(new.try_clone()?), keyring, &changes, revision)?.close()?)
    })
}

fn serve(mut writer: Writer, requests: &mpsc::Receiver<Request>, cache: &Cache) {
    let (mut swept, mut gathered) = (Instant::now(), Instant::now());
    let closer = loop {
        let interval = if writer.is_full.load(Relaxed) { RECHECK_FULL } else { SWEEP_INTERVAL };
        let first = match requests.recv_timeout(interval) {
            Err(RecvTimeoutError::Disconnected) => return,
            received => received.ok(),
        };
        thread::sleep(gathered.saturating_duration_since(Instant::now()));
        let (mut writes, mut replies, mut bytes, mut closer) = (Vec::new(), Vec::new(), 0, None);
        for request in first.into_iter().chain(requests.try_iter()) {
            match request {
                Request::Commit(own, reply) => {
                    bytes += own.iter().flat_map(|write| &write.new).map(Object::size).sum::<usize>();
                    replies.push((own.len(), reply));
                    writes.extend(own);
                }
                Request::Close(guard) => closer = Some(guard),
            }
            if closer.is_some() || writes.len() >= GROUP_WRITES || bytes >= GROUP_BYTES {
                break;
            }
        }
        if replies.len() >= CROWD && writes.len() < GROUP_WRITES && bytes < GROUP_BYTES {
            gathered = Instant::now() + GATHER;
        }
        let mut outcomes = if writes.is_empty() { Vec::new() } else { writer.commit(&writes) }.into_iter();
        for (count, reply) in replies {
            // A caller that has stopped waiting needs no answer.
            reply.send(outcomes.by_ref().take(count).collect()).ok();
        }
        if let Some(closer) = closer {
            break closer;
        }
        if swept.elapsed() >= interval {
            swept = Instant::now();
            cache.sweep(swept);
            writer.look_for_room();
        }
    };
    drop(writer);
    closer.send(()).ok();
}
