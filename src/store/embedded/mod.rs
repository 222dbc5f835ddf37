//! The embedded back end: one redb file, and one thread that writes it.
//!
//! Whatever queues up during a commit goes into the next, so a lone write waits for nothing and
//! many writes share one `fsync`.

mod file;
mod overlay;
mod reserve;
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
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) use self::reserve::Reserve;
use self::writer::Writer;
use super::cache::SWEEP_INTERVAL;
use super::data_dir::{DataDir, Identity};
use super::encryption::Keyring;
use super::record::{Reader, Row};
use super::{Backend, Cache, Change, Opened, StoreError, Write};

pub(super) const FILE_NAME: &str = "store.redb";
/// A group ends with the write that takes it past either of these.
const GROUP_WRITES: usize = 256;
const GROUP_BYTES: usize = 2 << 20;
const RECHECK_FULL: Duration = Duration::from_millis(500);

pub(super) enum Embedded {
    /// With whether the disk is full.
    OnDisk(mpsc::Sender<Request>, Arc<AtomicBool>),
    /// With no disk to wait for, callers write on their own thread. `None` once closed.
    InMemory(Mutex<Option<Box<Writer>>>),
}

pub(super) enum Request {
    Commit(Write, oneshot::Sender<Result<Change, StoreError>>),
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
            create(data_dir, &[], file::FIRST_REVISION)?;
        }
        let mut reader = Reader::new(&keyring);
        let (objects, revision) = file::load(&path, &mut reader)?;
        let stale = reader.stale;
        if identity.is_none() {
            data_dir.record(&Identity::Embedded)?;
        }
        cache.load(objects, revision);

        let reserve = Reserve::of(data_dir);
        reserve.release();
        let database = file::open(&path).with_context(|| format!("cannot open {} for writing", path.display()))?;
        let mut writer = Writer::new(database, move || file::open(&path), keyring.clone(), cache.clone());
        writer.keep(reserve);
        let ((queue, requests), is_full) = (mpsc::channel(), writer.is_full.clone());
        let cache = cache.clone();
        thread::Builder::new().name("store-writer".into()).spawn(move || serve(writer, &requests, &cache))?;
        Ok(Opened { backend: Backend::Embedded(Self::OnDisk(queue, is_full)), keyring, stale })
    }

    pub fn in_memory(cache: &Cache) -> Self {
        let database = file::create(redb::backends::InMemoryBackend::new(), file::FIRST_REVISION);
        let database = database.expect("a database in memory meets no I/O errors");
        cache.load(Vec::new(), file::FIRST_REVISION);
        let reopen = || Err(redb::Error::DatabaseClosed);
        let writer = Writer::new(database, reopen, Arc::default(), cache.clone());
        Self::InMemory(Mutex::new(Some(Box::new(writer))))
    }

    pub async fn commit(&self, write: Write) -> Result<Change, StoreError> {
        let outcome = match self {
            Self::OnDisk(queue, _) => {
                let (reply, outcome) = oneshot::channel();
                // If the writer is gone, the request is dropped, and `reply` with it.
                queue.send(Request::Commit(write, reply)).ok();
                outcome.await.ok()
            }
            Self::InMemory(writer) => {
                // Lets other tasks in between a read and its write, as a real commit would.
                tokio::task::yield_now().await;
                writer.lock().as_mut().and_then(|writer| writer.commit(&[write]).pop())
            }
        };
        outcome.unwrap_or_else(|| Err(StoreError::closed()))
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

/// Replaces the database with one that holds `rows`, at revisions above `base`.
pub(super) fn restore(data_dir: &DataDir, rows: &[Row], base: Revision) -> anyhow::Result<()> {
    create(data_dir, rows, base)?;
    data_dir.record(&Identity::Embedded)
}

fn create(data_dir: &DataDir, rows: &[Row], base: Revision) -> anyhow::Result<()> {
    data_dir.create(FILE_NAME, |new| {
        let database = file::create(redb::backends::FileBackend::new(new.try_clone()?), base)?;
        let numbered = rows.iter().zip(base.0 + 1..);
        file::commit(&database, numbered.map(|(row, at)| (row.path.as_str(), Revision(at), Some(&row.value[..]))))?;
        Ok(database.close()?)
    })
}

fn serve(mut writer: Writer, requests: &mpsc::Receiver<Request>, cache: &Cache) {
    let mut swept = Instant::now();
    let closer = loop {
        let interval = if writer.is_full.load(Relaxed) { RECHECK_FULL } else { SWEEP_INTERVAL };
        let first = match requests.recv_timeout(interval) {
            Err(RecvTimeoutError::Disconnected) => return,
            received => received.ok(),
        };
        let (mut writes, mut replies, mut bytes, mut closer) = (Vec::new(), Vec::new(), 0, None);
        for request in first.into_iter().chain(requests.try_iter()) {
            match request {
                Request::Commit(write, reply) => {
                    bytes += write.value.as_ref().map_or(0, |value| value.len());
                    writes.push(write);
                    replies.push(reply);
                }
                Request::Close(guard) => closer = Some(guard),
            }
            if closer.is_some() || writes.len() >= GROUP_WRITES || bytes >= GROUP_BYTES {
                break;
            }
        }
        let outcomes = if writes.is_empty() { Vec::new() } else { writer.commit(&writes) };
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            // A caller that has stopped waiting needs no answer.
            reply.send(outcome).ok();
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
