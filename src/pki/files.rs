//! Reads key material, and writes it so that a crash or an error never leaves half of it.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Error;

/// A directory, and the writes to it that wait until everything in it has been checked.
pub(super) struct Files {
    dir: PathBuf,
    pending: Vec<(String, String)>,
}

impl Files {
    pub(super) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), pending: Vec::new() }
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<String>, Error> {
        read(&self.dir.join(name))
    }

    pub(super) fn stage(&mut self, name: String, text: String) {
        self.pending.push((name, text));
    }

    pub(super) fn damaged(&self, name: &str, problem: impl Into<String>) -> Error {
        Error::Damaged { path: self.dir.join(name), problem: problem.into() }
    }

    /// Writes what was staged, in order. A new directory appears whole or not at all.
    pub(super) fn commit(self) -> Result<(), Error> {
        if self.dir.exists() {
            return self.pending.iter().try_for_each(|(name, text)| replace(&self.dir.join(name), text));
        }
        let staging = beside(&self.dir);
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&staging)?;
            self.pending.iter().try_for_each(|(name, text)| write_private(&staging.join(name), text))?;
            File::open(&staging)?.sync_all()?;
            rename_durably(&staging, &self.dir)
        };
        create().map_err(|source| Error::Io { action: "create", path: self.dir.clone(), source })
    }
}

/// The text of a file, without a byte order mark, or `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<String>, Error> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(Error::Io { action: "read", path: path.to_owned(), source }),
    }
}

/// Replaces `path` atomically with a file that only its owner can read.
pub(super) fn replace(path: &Path, text: &str) -> Result<(), Error> {
    let staging = beside(path);
    write_private(&staging, text).and_then(|()| rename_durably(&staging, path)).map_err(|source| Error::Io {
        action: "write",
        path: path.to_owned(),
        source,
    })
}

fn beside(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    // A leftover would keep its own permissions. If it cannot be removed, `create_new` reports that.
    let _ = fs::remove_file(path);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    let parent = to.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}
