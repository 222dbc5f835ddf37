//! The stored form of an object, which both back ends share: a path, and JSON that may be sealed.
//!
//! Nothing is stored that cannot be read back, and nothing stored is skipped when it is read.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::Bytes;
use flotilla_api::key::{Collection, ObjectKey, Revision};
use flotilla_api::object::{Object, Part};

use super::Write;
use super::encryption::Keyring;

/// The version of what etcd and backups hold. The embedded store's file has its own.
pub(super) const FORMAT: u64 = 1;

pub(super) fn check_format(found: u64, newest: u64) -> anyhow::Result<()> {
    if found > newest {
        bail!(
            "the data has format {found}, which a newer flotilla wrote; this one reads up to \
             format {newest}: upgrade flotilla"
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

/// An object as a restore writes it to etcd.
pub(super) struct Row {
    pub path: String,
    pub value: Bytes,
}

/// The parts of an object that its record leaves out.
#[derive(Default)]
pub(super) struct Apart {
    pub spec: Option<Part>,
    pub status: Option<Part>,
}

/// Turns stored records into objects.
pub(super) struct Reader<'a> {
    keyring: &'a Keyring,
    /// Keys share these strings. A lookup then finds them in the processor's cache.
    collections: HashSet<Collection>,
    namespaces: HashSet<Arc<str>>,
    /// Writes that bring what was read under the current encryption key.
    pub stale: Vec<Write>,
}

impl<'a> Reader<'a> {
    pub fn new(keyring: &'a Keyring) -> Self {
        Self { keyring, collections: HashSet::new(), namespaces: HashSet::new(), stale: Vec::new() }
    }

    pub fn read(&mut self, path: &str, revision: Revision, stored: &[u8]) -> anyhow::Result<Arc<Object>> {
        self.assemble(path, revision, stored, Apart::default())
    }

    pub fn assemble(
        &mut self,
        path: &str,
        revision: Revision,
        stored: &[u8],
        Apart { spec, status }: Apart,
    ) -> anyhow::Result<Arc<Object>> {
        let mut key = key(path)?;
        key.collection = shared(&mut self.collections, key.collection);
        key.namespace = shared(&mut self.namespaces, key.namespace);
        let (json, is_stale) = self.keyring.open(&key, path, stored)?;
        let object =
            Object::new(key, revision, &json).with_context(|| format!("the stored object {path} is damaged"))?;
        // What is kept apart is plain.
        let has_plain_parts = spec.is_some() || status.is_some();
        let object = status.into_iter().fold(spec.into_iter().fold(object, Object::with_spec), Object::with_status);
        if is_stale || has_plain_parts && self.keyring.seals(&object) {
            let (key, value) = (object.key.clone(), Some(object.stored().into()));
            self.stale.push(Write { key, expected: Some(revision), value });
        }
        Ok(Arc::new(object))
    }
}

fn shared<T: Clone + Eq + std::hash::Hash>(known: &mut HashSet<T>, value: T) -> T {
    known.get(&value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value
    })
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
