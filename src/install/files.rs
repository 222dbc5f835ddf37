//! Writes files so that a crash leaves the old one or the new, and a second run changes nothing.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use flotilla_files::PRIVATE;

pub const PUBLIC: u32 = 0o644;
pub const EXECUTABLE: u32 = 0o755;

/// `path`, which is absolute, as it lies under `root`.
pub fn under(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        _ => read(path).map(Some),
    }
}

/// The files at any depth in `dir`, relative to it and in order.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let name = PathBuf::from(entry?.file_name());
        match dir.join(&name) {
            inner if inner.is_dir() => found.extend(list(&inner)?.into_iter().map(|file| name.join(file))),
            _ => found.push(name),
        }
    }
    found.sort();
    Ok(found)
}

/// Returns whether the content has changed. Directories that it makes are as private as the file.
pub fn put(path: &Path, content: &[u8], mode: u32) -> Result<bool> {
    let is_changed = read_if_there(path)?.is_none_or(|present| present != content);
    let write = || {
        if is_changed {
            make_directory(path.parent().unwrap_or(path), mode)?;
            flotilla_files::remove_drafts(path)?;
            flotilla_files::replace(path, mode, |mut file| file.write_all(content))?;
        }
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(is_changed)
}

/// Sets the mode outright: a strict umask must not lock the service's user out.
pub fn make_directory(path: &Path, for_mode: u32) -> io::Result<()> {
    if path.is_dir() || path.as_os_str().is_empty() {
        return Ok(());
    }
    make_directory(path.parent().unwrap_or(path), for_mode)?;
    let mode = if for_mode == PRIVATE { 0o700 } else { 0o755 };
    DirBuilder::new().mode(mode).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}
