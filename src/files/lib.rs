//! Reads a file as text, and replaces one so that a crash leaves the old one or the new.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

/// The mode of a file that only its owner can read.
pub const PRIVATE: u32 = 0o600;

/// See [`text`](flotilla_api::codec::text).
pub fn read_text(path: &Path) -> io::Result<String> {
    let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
    Ok(flotilla_api::codec::text(&fs::read(path)?).map_err(invalid)?.into_owned())
}

/// `fill` writes a draft beside `path`, which is removed if anything fails. The mode holds whatever the umask.
pub fn replace<E: From<io::Error>>(path: &Path, mode: u32, fill: impl FnOnce(&File) -> Result<(), E>) -> Result<(), E> {
    let directory = path::absolute(path)?.with_file_name("");
    let draft = tempfile::Builder::new().suffix(".part").tempfile_in(&directory)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    fill(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(io::Error::from)?;
    Ok(sync_entry(path)?)
}

/// Makes it durable that `path` has been made or renamed.
pub fn sync_entry(path: &Path) -> io::Result<()> {
    File::open(path::absolute(path)?.with_file_name(""))?.sync_all()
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
        assert_eq!(read_text(&path).unwrap(), "old");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
