//! A view of a file that keeps every write in memory.
//!
//! redb writes to a file as it opens it, and repairs it after a crash. Through this view it can
//! do both while the file stays as it was, in case it turns out to be damaged.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

#[derive(Debug)]
pub struct Overlay {
    file: File,
    edits: Mutex<Edits>,
}

#[derive(Debug)]
struct Edits {
    len: u64,
    /// How much of the file no truncation has hidden.
    visible: u64,
    /// Offsets and bytes, oldest first. Opening makes only a few.
    writes: Vec<(u64, Vec<u8>)>,
}

impl Overlay {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        let edits = Mutex::new(Edits { len, visible: len, writes: Vec::new() });
        Ok(Self { file, edits })
    }
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.edits.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let edits = self.edits.lock();
        let end = offset.saturating_add(out.len() as u64);
        if end > edits.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let (stored, grown) = out.split_at_mut((edits.visible.clamp(offset, end) - offset) as usize);
        self.file.read_exact_at(stored, offset)?;
        grown.fill(0);
        for (at, bytes) in &edits.writes {
            let (from, to) = (offset.max(*at), end.min(at + bytes.len() as u64));
            if from < to {
                out[(from - offset) as usize..(to - offset) as usize]
                    .copy_from_slice(&bytes[(from - at) as usize..(to - at) as usize]);
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut edits = self.edits.lock();
        edits.len = len;
        edits.visible = edits.visible.min(len);
        for (at, bytes) in &mut edits.writes {
            bytes.truncate(len.saturating_sub(*at) as usize);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut edits = self.edits.lock();
        edits.len = edits.len.max(offset + data.len() as u64);
        edits.writes.push((offset, data.to_vec()));
        Ok(())
    }
}
