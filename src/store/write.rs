//! One write to the log, and the ways in which it can fail.

use bytes::Bytes;
use flotilla_api::key::{ObjectKey, Revision};
pub use flotilla_api::object::MAX_BYTES as MAX_VALUE_BYTES;
use flotilla_api::object::Object;

/// A compare-and-swap on one object.
#[derive(Clone)]
pub struct Write {
    pub key: ObjectKey,
    /// The revision that the object must have; `None` if it must not exist.
    pub expected: Option<Revision>,
    /// Compact JSON without a `resourceVersion`; `None` deletes the object.
    pub value: Option<Bytes>,
}

/// A write that could be stored and read back.
#[derive(Clone)]
pub(super) struct Checked {
    pub key: ObjectKey,
    pub expected: Option<Revision>,
    /// It has yet to get its revision.
    pub new: Option<Object>,
    /// Whether it is made only if the last write before it that does not follow was.
    pub follows: bool,
}

impl Checked {
    pub fn of(Write { key, expected, value }: Write) -> Result<Self, StoreError> {
        let new = match value {
            Some(json) if json.len() > MAX_VALUE_BYTES => return Err(StoreError::TooLarge),
            Some(json) => Some(Object::new(key.clone(), Revision(0), &json)),
            None if expected.is_none() => return Err(StoreError::Malformed("a deletion needs a revision".into())),
            None => None,
        };
        let new = new.transpose().map_err(|error| StoreError::Malformed(error.to_string()))?;
        Ok(Self { key, expected, new, follows: false })
    }

    /// A draft has the revision of the version that it is to replace, or 0 if there is none.
    pub fn of_draft(draft: Object) -> Result<Self, StoreError> {
        if draft.size() > MAX_VALUE_BYTES {
            return Err(StoreError::TooLarge);
        }
        let expected = Some(draft.revision).filter(|revision| *revision != Revision(0));
        Ok(Self { key: draft.key.clone(), expected, new: Some(draft), follows: false })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The cache already shows the write that won.
    #[error("the object has been modified")]
    Conflict,
    #[error("the object is larger than the store's limit of {MAX_VALUE_BYTES} bytes")]
    TooLarge,
    /// The value could not be read back, so it was not stored.
    #[error("the object cannot be stored: {0}")]
    Malformed(String),
    /// The write may or may not have happened.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("this replica is no longer the leader")]
    NotLeader,
    /// The very write that fills the store may have happened: etcd applies it first, and a disk can fail it at `fsync`.
    #[error(
        "the store is out of space: delete objects or free disk space. With etcd, then compact it, defragment it and disarm its alarm"
    )]
    Full,
}

impl StoreError {
    pub(super) fn closed() -> Self {
        Self::Unavailable("it is closed".into())
    }
}
