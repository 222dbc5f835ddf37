//! A stored object as the cache shares it: the JSON that clients get, and the metadata that loops and selectors need.
//!
//! The JSON is held in parts. So a new status copies nothing else, and objects share the parts that they have alike.

mod layout;
mod meta;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::layout::Part;
use self::layout::{Filling, Layout};
pub use self::meta::{CompactLabels, Meta, ObjectMeta, OwnerReference, is_default};
use super::json::Json;
use super::key::{ObjectKey, Revision};
use super::selector::Labels;

/// The largest that is stored: etcd's default request limit of 1.5 MiB, less room for the keys and the encryption envelope.
pub const MAX_BYTES: usize = 1536 * 1024 - 4096;

/// One version of one object. It never changes, so it is shared as an `Arc`.
#[derive(Clone)]
pub struct Object {
    pub key: ObjectKey,
    pub revision: Revision,
    pub meta: Arc<Meta>,
    layout: Layout,
}

impl Object {
    /// Wraps stored JSON, which has no `resourceVersion`: the store knows that only once it has committed.
    pub fn new(key: ObjectKey, revision: Revision, stored: &[u8]) -> serde_json::Result<Self> {
        let (layout, meta) = Layout::of(str::from_utf8(stored).map_err(serde::de::Error::custom)?)?;
        Ok(Self { key, revision, meta: meta.into(), layout })
    }

    /// The JSON that clients get.
    pub fn json(&self) -> String {
        self.spell(self.layout.filling())
    }

    /// The same in pieces, of which none but the smallest is a copy.
    pub fn json_pieces(&self) -> Vec<Bytes> {
        let Layout { frame, managers, spec, status, .. } = &self.layout;
        let parts = [managers, spec, status].into_iter().flatten().cloned().map(Bytes::from_owner);
        let owners = Vec::from_iter(parts.chain([Bytes::from_owner(Arc::<[u8]>::from(frame.clone()))]));
        let share = |piece: &str| match owners.iter().find(|owner| owner.as_ptr_range().contains(&piece.as_ptr())) {
            Some(owner) => owner.slice_ref(piece.as_bytes()),
            None => Bytes::copy_from_slice(piece.as_bytes()),
        };
        let stamp = self.stamp();
        let pieces = self.layout.pieces(Filling { stamp: &stamp, ..self.layout.filling() });
        pieces.into_iter().filter(|piece| !piece.is_empty()).map(share).collect()
    }

    /// The JSON up to the content of `metadata`.
    pub fn opening(&self) -> &str {
        self.layout.around_stamp().0
    }

    /// The length of the JSON that is stored.
    pub fn size(&self) -> usize {
        self.layout.pieces(self.layout.filling()).iter().map(|piece| piece.len()).sum()
    }

    pub fn value(&self) -> Value {
        // The registry refuses what nests too deep to parse, and `new` has checked the syntax.
        self.json().parse().unwrap_or_default()
    }

    /// For reading only. `managedFields` takes about as long to parse as all the rest.
    pub fn value_without_managers(&self) -> Value {
        let mut value: Value =
            self.spell(Filling { managers: "", ..self.layout.filling() }).parse().unwrap_or_default();
        value.unset(&["metadata", "managedFields"]);
        value
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.json())
    }

    /// Parses all but the status, which is often the larger part.
    pub fn parse_without_status<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.spell(Filling { status: "", ..self.layout.filling() }))
    }

    pub fn bytes_without_status(&self) -> usize {
        let stamp = self.stamp();
        self.layout.pieces(Filling { stamp: &stamp, status: "", ..self.layout.filling() }).map(str::len).iter().sum()
    }

    /// Parses only the spec. An object without one gives the default.
    pub fn spec<T: DeserializeOwned + Default>(&self) -> serde_json::Result<T> {
        self.spec_part().map_or_else(|| Ok(T::default()), |spec| serde_json::from_str(spec.as_str()))
    }

    /// Parses only the status. An object without one gives the default.
    pub fn status<T: DeserializeOwned + Default>(&self) -> serde_json::Result<T> {
        self.status_part().map_or_else(|| Ok(T::default()), |status| serde_json::from_str(status.as_str()))
    }

    pub fn spec_part(&self) -> Option<&Part> {
        self.layout.spec.as_ref()
    }

    pub fn status_part(&self) -> Option<&Part> {
        self.layout.status.as_ref()
    }

    /// The same object with another status. Sorted keys stay sorted.
    pub fn with_status(mut self, status: Part) -> Self {
        self.layout.status = Some(status);
        self
    }

    /// Undoes [`Self::stored_without_spec`].
    pub fn with_spec(mut self, spec: Part) -> Self {
        self.layout.spec = self.layout.spec.and(Some(spec));
        self
    }

    /// The JSON as the store holds it.
    pub fn stored(&self) -> Vec<u8> {
        self.layout.pieces(self.layout.filling()).concat().into()
    }

    pub fn stored_without_status(&self) -> String {
        self.layout.pieces(Filling { status: "", ..self.layout.filling() }).concat()
    }

    /// With no status either, and an empty map for a spec that it has.
    pub fn stored_without_spec(&self) -> String {
        let spec = self.spec_part().map_or("", |_| "{}");
        self.layout.pieces(Filling { spec, status: "", ..self.layout.filling() }).concat()
    }

    /// The same content at another revision, as a watch reports a deleted object.
    pub fn at(&self, revision: Revision) -> Self {
        Self { revision, ..self.clone() }
    }

    /// Parses only the annotations.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        serde_json::from_str(self.layout.annotations()).unwrap_or_default()
    }

    /// One annotation, at the cost of a search for its key.
    pub fn annotation(&self, key: &str) -> Option<String> {
        self.layout.annotations().contains(key).then(|| self.annotations().remove(key))?
    }

    /// Whether two versions differ in nothing but their status and their field managers. It parses neither.
    pub fn differs_only_in_status(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.layout, &other.layout);
        (Arc::ptr_eq(&ours.frame, &theirs.frame) || ours.frame == theirs.frame) && ours.spec == theirs.spec
    }

    /// Whether writing one in place of the other would change nothing.
    pub fn has_the_content_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.layout, &other.layout);
        self.differs_only_in_status(other) && ours.managers == theirs.managers && ours.status == theirs.status
    }

    /// Whether [`Self::with_status`] made it of `other`.
    pub fn is_restated(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.layout.frame, &other.layout.frame) && self.layout.spec == other.layout.spec
    }

    pub fn is_deleting(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub fn is_protected(&self) -> bool {
        self.meta.labels.value_of(crate::well_known::PROTECTED_LABEL) == Some("Always")
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.meta.finalizers.iter().any(|held| &**held == finalizer)
    }

    fn spell(&self, filling: Filling) -> String {
        self.layout.pieces(Filling { stamp: &self.stamp(), ..filling }).concat()
    }

    fn stamp(&self) -> String {
        let comma = if self.layout.around_stamp().1.trim_ascii_start().starts_with('}') { "" } else { "," };
        format!("\"resourceVersion\":\"{}\"{comma}", self.revision)
    }
}

/// Leaves the content out, since it may be a Secret's.
impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.key, self.revision)
    }
}
