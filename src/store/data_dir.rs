//! The data directory: its lock, and its record of which store it belongs with.
//!
//! A hub that starts empty by accident looks as if everything had been deleted. So a directory
//! that was used once opens only with the same store.

use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

const MARKER: &str = "store.id";

pub(super) struct DataDir {
    path: PathBuf,
    /// The directory itself carries the lock, so that a refused process creates nothing.
    handle: File,
}

/// Which store a directory belongs with.
#[derive(PartialEq, Eq)]
pub(super) enum Identity {
    Embedded,
    /// With the random ID that the hub's data in etcd got at first start.
    Etcd(String),
}

impl DataDir {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let handle = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .and_then(|()| File::open(path))
            .with_context(|| format!("cannot use {shown} as the data directory"))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), handle }),
            Err(TryLockError::WouldBlock) => bail!(
                "the data directory {shown} is in use by another flotilla process: \
                 stop that one, or pass another --data-dir"
            ),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock the data directory {shown}"))
            }
        }
    }

    pub fn unlock(&self) {
        // Closing the handle unlocks too, so a failure here only delays that.
        self.handle.unlock().ok();
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// The store that this directory was last used with.
    pub fn identity(&self) -> anyhow::Result<Option<Identity>> {
        let path = self.file(MARKER);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let text = String::from_utf8_lossy(&text);
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["embedded"] => Ok(Some(Identity::Embedded)),
            ["etcd", id] => Ok(Some(Identity::Etcd(id.into()))),
            _ => bail!("{} is damaged: remove it, and start with the same store flags as before", path.display()),
        }
    }

    pub fn record(&self, identity: &Identity) -> anyhow::Result<()> {
        self.write(MARKER, format!("{identity}\n").as_bytes())
    }

    /// The error for a directory whose store is not the one at hand.
    pub fn mismatch(&self, problem: &str, fix: &str) -> anyhow::Error {
        anyhow::anyhow!(
            "the data directory {} {problem}: {fix}. To give the old data up, move {MARKER} and any store.redb out of it",
            self.path.display()
        )
    }

    /// Writes a private file so that a crash leaves all of it or none.
    pub fn write(&self, name: &str, content: &[u8]) -> anyhow::Result<()> {
        self.create(name, |mut file| Ok(file.write_all(content)?))
    }

    /// Like `write`, with content from `fill`.
    pub fn create(&self, name: &str, fill: impl FnOnce(&File) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let path = self.file(name);
        flotilla_files::remove_drafts(&path)
            .map_err(Into::into)
            .and_then(|()| flotilla_files::replace(&path, flotilla_files::PRIVATE, fill))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        self.unlock();
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedded => f.write_str("embedded"),
            Self::Etcd(id) => write!(f, "etcd {id}"),
        }
    }
}
