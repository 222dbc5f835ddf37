//! Finds the few policies, or workloads, that may want a template, without looking at all of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::api::key::ObjectKey;
use crate::registry::Registry;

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
    /// The keys of the templates that exist in it.
    pub fn templates(&self, registry: &Registry) -> Vec<ObjectKey> {
        let (catalog, mut keys) = (registry.catalog(), Vec::new());
        for resource in catalog.all().iter().filter(|resource| resource.kind == self.kind) {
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
        keys
    }
}
