//! A view of a file that keeps every write in memory, until it is told to pass them on.
//!
//! redb writes to a file as it opens it, and repairs it after a crash. Through this view it can
//! do both while the file stays as it was, in case it turns out to be damaged.

use std::fs::File;
use std::io;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

/// Clones are the same view.
#[derive(Clone, Debug)]
pub struct Overlay(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    file: FileBackend,
    /// `None` once they have been passed on.
    edits: RwLock<Option<Edits>>,
}

#[derive(Debug)]
struct Edits {
    /// The file's own length.
    stored: u64,
    len: u64,
    /// Oldest first. Opening makes only a few.
    steps: Vec<Step>,
}

#[derive(Debug)]
enum Step {
    Write(u64, Vec<u8>),
    SetLen(u64),
    Sync,
}

impl Overlay {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = FileBackend::new(File::options().read(true).write(true).open(path)?);
        let len = file.len()?;
        let edits = Some(Edits { stored: len, len, steps: Vec::new() });
        Ok(Self(Arc::new(Inner { file, edits: edits.into() })))
    }

    /// Does to the file what redb has asked for so far, in that order, so that a crash meanwhile is one like any other.
    /// From then on it is the file itself.
    pub fn pass_on(&self) -> Result<(), BackendError> {
        let mut edits = self.0.edits.write();
        for step in edits.iter().flat_map(|edits| &edits.steps) {
            match step {
                Step::Write(offset, data) => self.0.file.write(*offset, data)?,
                Step::SetLen(len) => self.0.file.set_len(*len)?,
                Step::Sync => self.0.file.sync_data()?,
            }
        }
        *edits = None;
        Ok(())
    }

    /// Returns false if the step is for the file itself.
    fn keep(&self, step: impl FnOnce(&mut u64) -> Step) -> bool {
        self.0.edits.write().as_mut().map(|edits| edits.steps.push(step(&mut edits.len))).is_some()
    }
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.edits.read().as_ref().map_or_else(|| self.0.file.len(), |edits| Ok(edits.len))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let edits = self.0.edits.read();
        let Some(edits) = edits.as_ref() else { return self.0.file.read(offset, out) };
        let end = offset.saturating_add(out.len() as u64);
        if end > edits.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let within = |at: u64| (at.clamp(offset, end) - offset) as usize;
        let (stored, grown) = out.split_at_mut(within(edits.stored));
        self.0.file.read(offset, stored)?;
        grown.fill(0);
        for step in &edits.steps {
            match step {
                Step::Write(at, data) if *at < end && offset < at + data.len() as u64 => {
                    let covered = &mut out[within(*at)..within(at + data.len() as u64)];
                    let skipped = offset.saturating_sub(*at) as usize;
                    covered.copy_from_slice(&data[skipped..skipped + covered.len()]);
                }
                Step::SetLen(len) => out[within(*len)..].fill(0),
                Step::Write(..) | Step::Sync => {}
            }
        }
        Ok(())
    }

    fn set_len(&self, new: u64) -> Result<(), BackendError> {
        let step = |len: &mut u64| {
            *len = new;
            Step::SetLen(new)
        };
        if self.keep(step) { Ok(()) } else { self.0.file.set_len(new) }
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if self.keep(|_| Step::Sync) { Ok(()) } else { self.0.file.sync_data() }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let step = |len: &mut u64| {
            *len = (*len).max(offset + data.len() as u64);
            Step::Write(offset, data.to_vec())
        };
        if self.keep(step) { Ok(()) } else { self.0.file.write(offset, data) }
    }

    fn close(&self) -> Result<(), BackendError> {
        self.0.file.close()
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.0.file.try_lock_range(start, end)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.0.file.try_lock_shared_range(start, end)
    }

    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.0.file.lock_range(start, end)
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.0.file.lock_shared_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.0.file.unlock_range(start, end)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.0.file.query_lock_range(start, end)
    }
}
