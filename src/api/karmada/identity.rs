//! What tells one template from every other, whatever version it is read in.

use serde_json::Value;

use super::binding::{ObjectReference, binding_key};
use crate::digest;
use crate::json::Json;
use crate::key::ObjectKey;
use crate::resource::{Catalog, Resource, group_and_version};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Identity<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Identity<'a> {
    pub fn new(resource: &'a Resource, key: &'a ObjectKey) -> Self {
        Self { group: &resource.group, kind: &resource.kind, namespace: &key.namespace, name: &key.name }
    }

    pub fn of(reference: &'a ObjectReference) -> Self {
        let ObjectReference { api_version, kind, namespace, name, .. } = reference;
        Self { group: group_and_version(api_version).0, kind, namespace, name }
    }

    pub fn of_manifest(manifest: &'a Value) -> Self {
        let group = group_and_version(manifest.text(&["apiVersion"])).0;
        Self { group, kind: manifest.text(&["kind"]), namespace: manifest.namespace(), name: manifest.name() }
    }

    /// The name of its Work, the same for every cluster.
    pub fn work_name(self) -> String {
        digest::name(self.name, &self)
    }

    /// The two keys that its binding may have.
    pub fn binding_keys(self) -> [ObjectKey; 2] {
        let plain = format!("{}-{}", self.name.replace(':', "."), self.kind).to_lowercase();
        [&plain, &digest::name(&plain, &self)].map(|name| binding_key(self.namespace, name))
    }

    /// Stands for every object of its kind in its namespace.
    pub fn nameless(self) -> Self {
        Self { name: "", ..self }
    }

    /// Its key, if its kind is served.
    pub fn key(self, catalog: &Catalog) -> Option<ObjectKey> {
        let resource = catalog.all().iter().find(|resource| resource.is(self.group, self.kind))?;
        (resource.namespaced != self.namespace.is_empty()).then(|| resource.collection.key(self.namespace, self.name))
    }

    /// Whether deleting it loses data.
    pub fn is_volume(self) -> bool {
        matches!((self.group, self.kind), ("", "PersistentVolumeClaim" | "PersistentVolume"))
    }

    /// Whether deleting it takes other objects with it.
    pub fn is_container(self) -> bool {
        matches!((self.group, self.kind), ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition"))
    }
}

/// `Deployment shop/web`, or `ClusterRole reader`.
impl std::fmt::Display for Identity<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
