//! Finds the few policies, or workloads, that may want a template, without looking at all of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::ResourceSelector;
use flotilla_api::key::ObjectKey;
use flotilla_interpreter::ANY_KIND;
use flotilla_plan::scope;
use flotilla_store::registry::Registry;

use crate::links;

/// Templates of one kind. An empty namespace or name stands for any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reach {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

pub struct Index<T> {
    by_reach: HashMap<Reach, BTreeMap<ObjectKey, Arc<T>>>,
    entries: HashMap<ObjectKey, (Arc<T>, Vec<Reach>)>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { by_reach: HashMap::new(), entries: HashMap::new() }
    }
}

impl<T: PartialEq> Index<T> {
    /// Replaces or removes an entry. If that changed anything, returns what it reached before and what it reaches now.
    pub fn set(&mut self, key: &ObjectKey, entry: Option<(T, Vec<Reach>)>) -> Vec<Reach> {
        if self.entries.get(key).map(|(value, _)| &**value) == entry.as_ref().map(|(value, _)| value) {
            return Vec::new();
        }
        let mut touched = self.entries.remove(key).map(|(_, reaches)| reaches).unwrap_or_default();
        for reach in &touched {
            if self.by_reach.get_mut(reach).is_some_and(|holders| holders.remove(key).is_some() && holders.is_empty()) {
                self.by_reach.remove(reach);
            }
        }
        if let Some((value, reaches)) = entry {
            let value = Arc::new(value);
            for reach in &reaches {
                self.by_reach.entry(reach.clone()).or_default().insert(key.clone(), value.clone());
            }
            touched.extend(reaches.iter().cloned());
            self.entries.insert(key.clone(), (value, reaches));
        }
        touched
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&T> {
        self.entries.get(key).map(|(value, _)| &**value)
    }

    /// The entries that may reach a template. The caller checks each.
    pub fn near(&self, kind: &str, template: &ObjectKey) -> BTreeMap<ObjectKey, Arc<T>> {
        let (namespace, name) = (&*template.namespace, &*template.name);
        let reach = |(namespace, name): (&str, &str)| Reach {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        };
        let reaches = [(namespace, name), (namespace, ""), ("", name), ("", "")].map(reach);
        reaches
            .iter()
            .filter_map(|reach| self.by_reach.get(reach))
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }
}

impl Reach {
    /// What a selector reaches from a policy in `namespace`.
    pub fn of(selector: &ResourceSelector, namespace: &str) -> Self {
        let namespace = if namespace.is_empty() { &selector.namespace } else { namespace };
        Self { kind: selector.kind.clone(), namespace: namespace.into(), name: selector.name.clone() }
    }

    /// All of a kind, which may be [`ANY_KIND`].
    pub fn whole(kind: &str, namespace: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: String::new() }
    }

    /// The keys of the bindings of the templates in it.
    pub fn bindings(&self, registry: &Registry) -> Vec<ObjectKey> {
        let catalog = registry.catalog();
        let binding = |template: &ObjectKey| {
            let found =
                links::binding(registry.cache(), Identity::new(catalog.stored(&template.collection)?, template));
            Some(found.ok()?.key.clone())
        };
        self.templates(registry).iter().filter_map(binding).collect()
    }

    /// The keys of the templates that exist in it.
    pub fn templates(&self, registry: &Registry) -> Vec<ObjectKey> {
        let (catalog, mut keys) = (registry.catalog(), Vec::new());
        for resource in catalog.all().iter().filter(|resource| [&resource.kind, ANY_KIND].contains(&&*self.kind)) {
            if !self.name.is_empty() && resource.namespaced != self.namespace.is_empty() {
                keys.push(resource.collection.key(&self.namespace, &self.name));
                continue;
            }
            let snapshot = registry.cache().snapshot(&resource.collection);
            let all = snapshot.range(Some(&*self.namespace).filter(|name| !name.is_empty()), None);
            keys.extend(
                all.filter(|one| self.name.is_empty() || *one.key.name == self.name).map(|one| one.key.clone()),
            );
        }
        keys.retain(scope::is_template);
        keys
    }
}
