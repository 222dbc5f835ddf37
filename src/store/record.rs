//! The stored form of an object, which both back ends share: a path, and JSON that may be sealed.
//!
//! Nothing is stored that cannot be read back, and nothing stored is skipped when it is read.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::Bytes;
use flotilla_api::key::{Collection, ObjectKey, Revision};
use flotilla_api::object::Object;

use super::encryption::Keyring;
use super::{StoreError, Write};

/// The version of everything that this module and the back ends write.
pub(super) const FORMAT: u64 = 1;

pub(super) fn check_format(found: u64) -> anyhow::Result<()> {
    if found > FORMAT {
        bail!(
            "the data has format {found}, which a newer flotilla wrote; this one reads up to \
             format {FORMAT}: upgrade flotilla"
        );
    }
    Ok(())
}

/// `COLLECTION/NAMESPACE/NAME`; the namespace is empty for a cluster-scoped object.
pub(super) fn path(key: &ObjectKey) -> String {
    [key.collection.as_str(), &key.namespace, &key.name].join("/")
}

pub(super) fn key(path: &str) -> anyhow::Result<ObjectKey> {
    let [collection, namespace, name] = path.splitn(3, '/').collect::<Vec<_>>()[..] else {
        bail!("{path:?} is not the path of an object");
    };
    Ok(Collection::new(collection).key(namespace, name))
}

/// The object that `write` leaves behind at `revision`.
pub(super) fn result(write: &Write, revision: Revision) -> Result<Option<Arc<Object>>, StoreError> {
    let parse = |json: &Bytes| match Object::new(write.key.clone(), revision, json) {
        Ok(object) => Ok(Arc::new(object)),
        Err(error) => Err(StoreError::Malformed(error.to_string())),
    };
    write.value.as_ref().map(parse).transpose()
}

/// An object as a restore writes it.
pub(super) struct Row {
    pub path: String,
    pub value: Bytes,
}

/// Turns stored records into objects.
pub(super) struct Reader<'a> {
    keyring: &'a Keyring,
    previous: Option<ObjectKey>,
    /// Writes that bring what was read under the current encryption key.
    pub stale: Vec<Write>,
}

impl<'a> Reader<'a> {
    pub fn new(keyring: &'a Keyring) -> Self {
        Self { keyring, previous: None, stale: Vec::new() }
    }

    pub fn read(&mut self, path: &str, revision: Revision, stored: &[u8]) -> anyhow::Result<Arc<Object>> {
        let key = self.shared(key(path)?);
        let (json, is_stale) = self.keyring.open(&key, path, stored)?;
        let object = Object::new(key.clone(), revision, &json)
            .with_context(|| format!("the stored object {path} is damaged"))?;
        if is_stale {
            let value = Some(Cow::into_owned(json).into());
            self.stale.push(Write { key, expected: Some(revision), value });
        }
        Ok(Arc::new(object))
    }

    /// Records come sorted, so neighbours can share their strings. A lookup then finds those in the processor's cache.
    fn shared(&mut self, mut key: ObjectKey) -> ObjectKey {
        if let Some(previous) = self.previous.take().filter(|previous| previous.collection == key.collection) {
            key.collection = previous.collection;
            if previous.namespace == key.namespace {
                key.namespace = previous.namespace;
            }
        }
        self.previous.insert(key).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_reads_back_as_its_key() {
        for text in ["namespaces//shop", "deployments.apps/shop/web", "roles.x.io//team:a"] {
            assert_eq!(path(&key(text).unwrap()), text);
        }
        assert!(key("deployments.apps/web").is_err());
    }
}
