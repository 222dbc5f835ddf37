//! Room on the disk that is set aside, because a deletion too must write before it frees anything.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::data_dir::DataDir;

const FILE_NAME: &str = "reserve";
/// Or this part of a small disk.
const MOST_BYTES: u64 = 16 << 20;
const PART_OF_DISK: u64 = 16;

pub struct Reserve(PathBuf);

impl Reserve {
    pub fn of(data_dir: &DataDir) -> Self {
        Self(data_dir.file(FILE_NAME))
    }

    pub fn release(&self) {
        // It may be absent.
        fs::remove_file(&self.0).ok();
    }

    /// Takes as much of it as there is room for. Returns whether there is room for ordinary writes besides.
    pub fn fill(&self) -> bool {
        self.try_fill().unwrap_or_else(|error| {
            tracing::debug!(%error, "no room is set aside");
            ![io::ErrorKind::StorageFull, io::ErrorKind::QuotaExceeded].contains(&error.kind())
        })
    }

    fn try_fill(&self) -> io::Result<bool> {
        let file = File::options().create(true).append(true).open(&self.0)?;
        let (disk, held) = (statvfs(&self.0)?, file.metadata()?.len());
        let wanted = MOST_BYTES.min(disk.f_blocks * disk.f_frsize / PART_OF_DISK);
        let room = held + disk.f_bavail * disk.f_frsize;
        if held < wanted.min(room) {
            fallocate(&file, FallocateFlags::empty(), 0, wanted.min(room))?;
        }
        if room < wanted + wanted / 2 {
            return Ok(false);
        }
        // A quota does not show in the free blocks.
        let tried = fallocate(&file, FallocateFlags::empty(), wanted, wanted / 2);
        file.set_len(wanted)?;
        Ok(tried.map(|()| true)?)
    }
}
