//! From a template to the entries that reach it.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::key::ObjectKey;

use super::{Reach, Term};

/// A reach that has fewer terms than its selector is only wider. This bounds the depth of a search.
pub const MOST_TERMS: usize = 16;

pub struct Index<K, T> {
    /// Reaches whose terms begin alike are neighbours, so a search follows only the beginnings that exist.
    by_reach: BTreeMap<Reach, BTreeMap<K, Arc<T>>>,
    entries: BTreeMap<K, (Arc<T>, Vec<Reach>)>,
}

impl<K, T> Default for Index<K, T> {
    fn default() -> Self {
        Self { by_reach: BTreeMap::new(), entries: BTreeMap::new() }
    }
}

impl<K: Clone + Ord, T: PartialEq> Index<K, T> {
    /// Replaces or removes an entry. If that changed anything, returns what it reached before and what it reaches now.
    pub fn set(&mut self, key: &K, entry: Option<(T, Vec<Reach>)>) -> Vec<Reach> {
        let held = self.entries.get(key).map(|(value, reaches)| (&**value, reaches));
        if held == entry.as_ref().map(|(value, reaches)| (value, reaches)) {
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

    pub fn get(&self, key: &K) -> Option<&T> {
        self.entries.get(key).map(|(value, _)| &**value)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&K, &T, &[Reach])> {
        self.entries.iter().map(|(key, (value, reaches))| (key, &**value, &reaches[..]))
    }

    /// The entries that have this very reach.
    pub fn at(&self, reach: &Reach) -> Option<&BTreeMap<K, Arc<T>>> {
        self.by_reach.get(reach)
    }

    /// The entries that may reach a template. The caller checks each.
    pub fn near<'a>(
        &self,
        kind: &str,
        template: &ObjectKey,
        labels: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> BTreeMap<K, Arc<T>> {
        let mut found = BTreeMap::new();
        if self.by_reach.range(Reach::whole(kind, "")..).next().is_none_or(|(first, _)| first.kind != kind) {
            return found;
        }
        let mut terms =
            Vec::from_iter(labels.flat_map(|(key, value)| [(key.into(), None), (key.into(), Some(value.into()))]));
        terms.sort();
        for namespace in ["", &template.namespace] {
            let mut reach = Reach::whole(kind, namespace);
            self.gather(&mut reach, &terms, &mut found);
            reach.name = template.name.to_string();
            self.gather(&mut reach, &[], &mut found);
        }
        found
    }

    /// Adds the entries of `reach`, and of those that narrow it by some of `terms`.
    fn gather(&self, reach: &mut Reach, terms: &[Term], found: &mut BTreeMap<K, Arc<T>>) {
        let Some((next, holders)) = self.by_reach.range(&*reach..).next() else { return };
        let is_same_place = (&next.kind, &next.namespace, &next.name) == (&reach.kind, &reach.namespace, &reach.name);
        if !is_same_place || !next.terms.starts_with(&reach.terms) {
            return;
        }
        if next == reach {
            found.extend(holders.iter().map(|(key, value)| (key.clone(), value.clone())));
        }
        for (at, term) in terms.iter().enumerate() {
            reach.terms.push(term.clone());
            self.gather(reach, &terms[at + 1..], found);
            reach.terms.pop();
        }
    }
}
