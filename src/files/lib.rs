//! Reads a file as text, and replaces one so that a crash leaves the old one or the new.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

/// The mode of a file that only its owner can read.
pub const PRIVATE: u32 = 0o600;
const DRAFT: &str = ".part";

/// For PEM files, in which a damaged character outside the blocks does no harm. A byte order mark is obeyed and dropped.
pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&fs::read(path)?).0.into_owned())
}

/// `fill` writes a draft beside `path`, which is removed if anything fails.
pub fn replace<E: From<io::Error>>(path: &Path, mode: u32, fill: impl FnOnce(&File) -> Result<(), E>) -> Result<(), E> {
    let draft = tempfile::Builder::new().prefix(&draft_prefix(path)).suffix(DRAFT).tempfile_in(directory_of(path)?)?;
    // It is private already, and some filesystems refuse any change of mode.
    if mode != PRIVATE {
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    }
    fill(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(io::Error::from)?;
    Ok(sync_entry(path)?)
}

/// Makes it durable that `path` has been made or renamed.
pub fn sync_entry(path: &Path) -> io::Result<()> {
    File::open(directory_of(path)?)?.sync_all()
}

/// Removes what crashes have left of attempts to replace `path`. The caller must be its only writer.
pub fn remove_drafts(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory_of(path)?)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|it| it.starts_with(&draft_prefix(path)) && it.ends_with(DRAFT)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn draft_prefix(path: &Path) -> String {
    format!(".{}.", path.file_name().unwrap_or_default().display())
}

fn directory_of(path: &Path) -> io::Result<PathBuf> {
    Ok(path::absolute(path)?.with_file_name(""))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_write_that_fails_leaves_the_old_file_and_no_draft() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("key");
        replace(&path, 0o640, |mut file| file.write_all("\u{feff}old".as_bytes())).unwrap();
        replace(&path, PRIVATE, |mut file| file.write_all(b"half").and(Err(io::Error::other("full")))).unwrap_err();
        fs::write(directory.path().join(".key.crashed.part"), "").unwrap();
        remove_drafts(&path).unwrap();
        assert_eq!(read_text(&path).unwrap(), "old");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
