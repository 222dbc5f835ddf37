//! Reads key material, and writes it so that a crash or an error never leaves half of it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use super::Error;

/// A directory, and the writes to it that wait until everything in it has been checked.
pub(super) struct Files {
    dir: PathBuf,
    /// Keeps a server and `flotilla certs` from writing at once. `None` if the directory does not exist yet.
    lock: Option<File>,
    /// A file's name and its text, or `None` to remove it.
    pending: Vec<(String, Option<String>)>,
}

impl Files {
    /// Waits for any other writer, which holds the lock for a few writes at most.
    pub(super) fn lock(dir: &Path) -> Result<Self, Error> {
        let lock = match File::open(dir).and_then(|handle| handle.lock().map(|()| handle)) {
            Ok(handle) => Some(handle),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(source) => return Err(Error::Io { action: "open", path: dir.to_owned(), source }),
        };
        Ok(Self { dir: dir.to_owned(), lock, pending: Vec::new() })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// A file as it will be after the commit.
    pub(super) fn read(&self, name: &str) -> Result<Option<String>, Error> {
        match self.pending.iter().rfind(|(staged, _)| staged == name) {
            Some((_, text)) => Ok(text.clone()),
            None => read(&self.path(name)),
        }
    }

    pub(super) fn stage(&mut self, name: &str, text: impl Into<Option<String>>) {
        self.pending.push((name.into(), text.into()));
    }

    pub(super) fn damaged(&self, name: &str, problem: impl Into<String>) -> Error {
        Error::Damaged { path: self.path(name), problem: problem.into() }
    }

    /// Writes what was staged, in order. A new directory appears whole or not at all.
    pub(super) fn commit(self) -> Result<(), Error> {
        if self.lock.is_some() || self.pending.is_empty() {
            return self.pending.iter().try_for_each(|(name, text)| {
                let path = self.path(name);
                match text {
                    Some(text) => replace(&path, text),
                    None if !path.exists() => Ok(()),
                    None => fs::remove_file(&path).map_err(|source| Error::Io { action: "remove", path, source }),
                }
            });
        }
        let staging = self.dir.with_added_extension("new");
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&staging)?;
            for (name, text) in &self.pending {
                text.iter().try_for_each(|text| write_private(&staging.join(name), text))?;
            }
            fs::rename(&staging, &self.dir)?;
            flotilla_files::sync_entry(&self.dir)
        };
        create().map_err(|source| Error::Io { action: "create", path: self.dir.clone(), source })
    }
}

/// The text of a file, without a byte order mark, or `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<String>, Error> {
    match flotilla_files::read_text(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(Error::Io { action: "read", path: path.to_owned(), source }),
    }
}

/// Replaces `path` atomically with a file that only its owner can read.
pub fn replace(path: &Path, text: &str) -> Result<(), Error> {
    write_private(path, text).map_err(|source| Error::Io { action: "write", path: path.to_owned(), source })
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let is_for_etcd = super::READ_BY_ETCD.iter().any(|name| path.ends_with(name));
    flotilla_files::replace(path, if is_for_etcd { 0o640 } else { flotilla_files::PRIVATE }, |mut file| {
        // What root writes through sudo must stay readable for the user that the server runs as.
        let directory = fs::metadata(std::path::absolute(path)?.with_file_name(""))?;
        if file.metadata()?.uid() == 0 && directory.uid() != 0 {
            fchown(file, Some(directory.uid()), Some(directory.gid()))?;
        }
        file.write_all(text.as_bytes())
    })
}
