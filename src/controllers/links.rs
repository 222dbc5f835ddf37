//! How a template, its binding and its Works find each other: by names that are computed, and by marks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Deserialize;

use crate::api::digest;
pub use crate::api::karmada::binding::ORPHANED;
use crate::api::karmada::binding::ObjectReference;
pub use crate::api::karmada::endpoints::NAMESPACE_LABEL as TEMPLATE_NAMESPACE;
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::resource::{Catalog, Resource, group_and_version};
use crate::api::selector::is_dns_subdomain;
use crate::api::well_known::{BINDINGS, CLUSTER_BINDINGS, WORKS, cluster_of_namespace};
use crate::store::{Cache, Observer};

/// Holds a binding until its Works have been told to go.
pub const BINDING_FINALIZER: &str = "karmada.io/binding-controller";
/// On a binding: the digest of the template's content that its spec was made from.
pub const TEMPLATE_DIGEST: &str = "flotilla.io/template-digest";
/// On a Work: the replicas that it was rendered with, before any override. Its health is for that many.
pub const SHARE: &str = "flotilla.io/share";

const BINDING_NAMESPACE: &str = "resourcebinding.karmada.io/namespace";
const BINDING_NAME: &str = "resourcebinding.karmada.io/name";
const CLUSTER_BINDING_NAME: &str = "clusterresourcebinding.karmada.io/name";

/// What tells one template from every other, whatever version it is read in.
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

    /// The name of its Work, the same for every cluster.
    pub fn work_name(self) -> String {
        digest::name(self.name, &self)
    }

    /// Its binding, or else the key that a new one gets: Karmada's `NAME-kind`, with a hash if that is taken or invalid.
    pub fn binding(self, cache: &Cache) -> Result<Arc<Object>, ObjectKey> {
        let collection = if self.namespace.is_empty() { CLUSTER_BINDINGS } else { BINDINGS };
        let plain = format!("{}-{}", self.name.replace(':', "."), self.kind).to_lowercase();
        let (plain, hashed) =
            (collection.key(self.namespace, &plain), collection.key(self.namespace, &digest::name(&plain, &self)));
        match (cache.get(&plain), cache.get(&hashed)) {
            (_, Some(binding)) if self.is_bound_by(&binding) => Ok(binding),
            (Some(binding), _) if self.is_bound_by(&binding) => Ok(binding),
            (None, _) if is_dns_subdomain(&plain.name) => Err(plain),
            _ => Err(hashed),
        }
    }

    fn is_bound_by(self, binding: &Object) -> bool {
        Identity::of(&reference(binding)) == self
    }

    /// Its key, if its kind is served.
    pub fn key(self, catalog: &Catalog) -> Option<ObjectKey> {
        let resource = catalog.all().iter().find(|resource| resource.is(self.group, self.kind))?;
        (resource.namespaced != self.namespace.is_empty()).then(|| resource.collection.key(self.namespace, self.name))
    }
}

/// With no namespace, that of a ClusterResourceBinding.
pub fn binding_key(namespace: &str, name: &str) -> ObjectKey {
    if namespace.is_empty() { CLUSTER_BINDINGS } else { BINDINGS }.key(namespace, name)
}

pub fn is_binding(key: &ObjectKey) -> bool {
    key.collection == BINDINGS || key.collection == CLUSTER_BINDINGS
}

/// The template that a binding names. It is always in the binding's own namespace, whatever the binding says.
pub fn reference(binding: &Object) -> ObjectReference {
    #[derive(Default, Deserialize)]
    struct Spec {
        resource: ObjectReference,
    }
    #[derive(Default, Deserialize)]
    struct Binding {
        spec: Spec,
    }
    let named = binding.parse_without_status::<Binding>().unwrap_or_default().spec.resource;
    ObjectReference { namespace: binding.key.namespace.to_string(), ..named }
}

/// The annotations that say which binding a Work comes from.
pub fn binding_marks(binding: &ObjectKey) -> BTreeMap<String, String> {
    let marks: &[_] = match &*binding.namespace {
        "" => &[(CLUSTER_BINDING_NAME, &binding.name)],
        _ => &[(BINDING_NAMESPACE, &binding.namespace), (BINDING_NAME, &binding.name)],
    };
    marks.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub fn binding_of(work: &Object) -> Option<ObjectKey> {
    let marks = work.annotations();
    match (marks.get(BINDING_NAMESPACE), marks.get(BINDING_NAME)) {
        (Some(namespace), Some(name)) => Some(BINDINGS.key(namespace, name)),
        _ => marks.get(CLUSTER_BINDING_NAME).map(|name| CLUSTER_BINDINGS.key("", name)),
    }
}

type NamespacesByName = HashMap<Arc<str>, BTreeSet<Arc<str>>>;

/// Finds the Works of one name in all clusters.
pub struct Works {
    cache: Cache,
    by_name: Arc<RwLock<NamespacesByName>>,
    _observer: Observer,
}

impl Works {
    pub fn new(cache: &Cache) -> Self {
        let by_name = Arc::<RwLock<NamespacesByName>>::default();
        let index = by_name.clone();
        let observer = cache.observe(move |change| {
            let ObjectKey { collection, namespace, name } = change.key();
            if *collection != WORKS || change.old.is_some() == change.new.is_some() {
                return;
            }
            let mut index = index.write();
            let namespaces = index.entry(name.clone()).or_default();
            if change.new.is_some() {
                namespaces.insert(namespace.clone());
            } else if namespaces.remove(namespace) && namespaces.is_empty() {
                index.remove(name);
            }
        });
        Self { cache: cache.clone(), by_name, _observer: observer }
    }

    /// By cluster.
    pub fn named(&self, name: &str) -> BTreeMap<String, Arc<Object>> {
        let namespaces = self.by_name.read().get(name).cloned().unwrap_or_default();
        let work = |namespace: Arc<str>| {
            Some((cluster_of_namespace(&namespace)?.into(), self.cache.get(&WORKS.key(&namespace, name))?))
        };
        namespaces.into_iter().filter_map(work).collect()
    }

    /// The Works that a binding made, by cluster.
    pub fn of(&self, binding: &ObjectKey, template: Identity) -> BTreeMap<String, Arc<Object>> {
        let mut works = self.named(&template.work_name());
        works.retain(|_, work| binding_of(work).as_ref() == Some(binding));
        works
    }
}
