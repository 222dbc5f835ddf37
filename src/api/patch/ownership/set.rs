//! A set of field paths, held in the `FieldsV1` form in which it is stored, so that a write converts nothing.
//!
//! It is a tree with one key a step: `f:NAME`, `k:{KEY FIELDS}` or `v:VALUE`. A step is in the set if it has no
//! children, or has the child `.`.

use serde_json::{Map, Value};

const SELF: &str = ".";

/// The paths at and below one value.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct FieldSet {
    /// Whether the value itself is in the set.
    pub whole: bool,
    steps: Map<String, Value>,
}

impl FieldSet {
    pub fn from_stored(mut steps: Map<String, Value>) -> Self {
        steps.remove(SELF);
        Self { whole: false, steps }
    }

    pub fn into_stored(self) -> Value {
        Value::Object(self.steps)
    }

    pub fn is_empty(&self) -> bool {
        !self.whole && self.steps.is_empty()
    }

    pub fn view(&self) -> View<'_> {
        View(Some(&self.steps))
    }

    /// Puts `child` one step down. The step is spelt out only if there is something to put.
    pub fn attach(&mut self, step: impl FnOnce() -> String, mut child: Self) {
        if child.is_empty() {
            return;
        }
        if child.whole && !child.steps.is_empty() {
            child.steps.insert(SELF.to_owned(), Value::Object(Map::new()));
        }
        self.steps.insert(step(), Value::Object(child.steps));
    }

    /// Takes out all that lies one step down.
    pub fn detach(&mut self, step: &str) -> Self {
        self.steps.remove(step).map(Self::from_step).unwrap_or_default()
    }

    fn from_step(node: Value) -> Self {
        let Value::Object(mut steps) = node else { return Self::default() };
        Self { whole: steps.is_empty() || steps.remove(SELF).is_some(), steps }
    }

    pub fn add(&mut self, other: Self) {
        self.whole |= other.whole;
        for (step, node) in other.steps {
            match self.steps.remove(&step) {
                None => drop(self.steps.insert(step, node)),
                Some(mine) => {
                    let mut child = Self::from_step(mine);
                    child.add(Self::from_step(node));
                    self.attach(|| step, child);
                }
            }
        }
    }

    /// Removes the paths that `other` has too, and returns them.
    pub fn take_shared(&mut self, other: View) -> Self {
        let mut shared = Self::default();
        for (step, theirs) in other.children() {
            let Some((step, mine)) = self.steps.remove_entry(step) else { continue };
            let mut child = Self::from_step(mine);
            let mut taken = child.take_shared(theirs);
            taken.whole = child.whole && theirs.is_whole();
            child.whole &= !taken.whole;
            shared.attach(|| step.clone(), taken);
            self.attach(|| step, child);
        }
        shared
    }

    /// Each path, as Kubernetes writes it in a conflict: `.spec.containers[name="web"].image`.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        self.view().collect_paths("", &mut paths);
        paths
    }
}

/// A borrowed part of a set, which may be absent.
#[derive(Clone, Copy)]
pub(super) struct View<'a>(Option<&'a Map<String, Value>>);

impl<'a> View<'a> {
    pub fn child(self, step: &str) -> Self {
        Self(self.0.and_then(|steps| steps.get(step)?.as_object()))
    }

    /// Whether the set has this step, or anything below it.
    pub fn is_present(self) -> bool {
        self.0.is_some()
    }

    pub fn is_whole(self) -> bool {
        self.0.is_some_and(|steps| steps.is_empty() || steps.contains_key(SELF))
    }

    fn children(self) -> impl Iterator<Item = (&'a str, View<'a>)> {
        let steps = self.0.into_iter().flatten().filter(|(step, _)| *step != SELF);
        steps.map(|(step, node)| (step.as_str(), View(node.as_object())))
    }

    fn collect_paths(self, prefix: &str, paths: &mut Vec<String>) {
        for (step, child) in self.children() {
            let path = match step.split_once(':') {
                Some(("f", name)) => format!("{prefix}.{name}"),
                Some(("k", key)) => {
                    let fields: Map<_, _> = serde_json::from_str(key).unwrap_or_default();
                    let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
                    format!("{prefix}[{}]", fields.join(","))
                }
                Some(("v", value)) => format!("{prefix}[={value}]"),
                _ => format!("{prefix}[{step}]"),
            };
            if child.is_whole() {
                paths.push(path.clone());
            }
            child.collect_paths(&path, paths);
        }
    }
}

/// Whether a client's `fieldsV1` is a set at all.
pub(super) fn is_well_formed(node: &Value) -> bool {
    let is_step = |step: &str| step == SELF || ["f:", "k:", "v:", "i:"].iter().any(|kind| step.starts_with(kind));
    node.as_object().is_some_and(|steps| steps.iter().all(|(step, child)| is_step(step) && is_well_formed(child)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn build(paths: &BTreeSet<String>) -> FieldSet {
        let mut set = FieldSet::default();
        for path in paths {
            let leaf = FieldSet { whole: true, ..FieldSet::default() };
            set.add(path.rsplit('.').filter(|name| !name.is_empty()).fold(leaf, |child, name| {
                let mut parent = FieldSet::default();
                parent.attach(|| format!("f:{name}"), child);
                parent
            }));
        }
        set
    }

    proptest! {
        #[test]
        fn it_behaves_like_a_plain_set_of_paths(
            a in prop::collection::btree_set(r"(\.[ab]){1,3}", 0..8),
            b in prop::collection::btree_set(r"(\.[ab]){1,3}", 0..8),
        ) {
            let (mut union, mut rest) = (build(&a), build(&a));
            union.add(build(&b));
            let shared = rest.take_shared(build(&b).view());
            prop_assert_eq!(BTreeSet::from_iter(union.paths()), &a | &b);
            prop_assert_eq!(shared, build(&(&a & &b)));
            prop_assert_eq!(rest, build(&(&a - &b)));
        }
    }
}
