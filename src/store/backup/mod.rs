//! Backups: every object at one revision, in a file that either back end can be restored from.
//!
//! Values are sealed as they are in the store, so a backup is useless without its encryption key.

mod file;
mod restore;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use self::file::Backup;
use self::file::Encoder;
pub use self::restore::{Restore, Restored};
use super::{Store, StoreError, record};

const CHUNK_BYTES: usize = 256 << 10;

impl Store {
    /// The bytes of a backup that holds every write acknowledged before this call. They are made as they are read,
    /// and writes go on meanwhile.
    pub async fn backup(&self) -> Result<impl Iterator<Item = Bytes> + Send + use<>, StoreError> {
        self.sync().await?;
        let (revision, snapshots) = self.cache().everything();
        let objects: Vec<_> = snapshots.iter().flat_map(|snapshot| snapshot.range(None, None)).cloned().collect();
        let (keyring, mut objects) = (self.shared.keyring.clone(), objects.into_iter());
        let mut encoder = Some(Encoder::new(revision, jiff::Timestamp::now()));
        Ok(std::iter::from_fn(move || {
            for object in objects.by_ref() {
                let (encoder, path) = (encoder.as_mut()?, record::path(&object.key));
                encoder.add(&path, &keyring.seal(&object.key, &path, &object.stored().into()));
                if encoder.pending() >= CHUNK_BYTES {
                    return Some(encoder.take());
                }
            }
            encoder.take().map(Encoder::finish)
        }))
    }
}
