//! `metadata.managedFields`: who owns which paths. No entry is empty, and the entries are in Kubernetes' order.

use std::collections::HashMap;
use std::fmt;

use serde_json::{Map, Value};

use super::compare::Difference;
use super::set::{FieldSet, is_well_formed};
use crate::json::Json;

/// Beyond this many, the oldest updaters are folded into one.
const MAX_UPDATERS: usize = 10;
const FOLDED: &str = "ancient-changes";

/// Who an entry belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Manager {
    pub name: String,
    pub api_version: String,
    pub subresource: String,
    pub applies: bool,
}

impl Manager {
    /// An applier is the same in every version; an updater is not.
    fn is(&self, other: &Self) -> bool {
        (&self.name, &self.subresource, self.applies) == (&other.name, &other.subresource, other.applies)
            && (self.applies || self.api_version == other.api_version)
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)?;
        if !self.subresource.is_empty() {
            write!(f, " with subresource {:?}", self.subresource)?;
        }
        if self.applies { Ok(()) } else { write!(f, " using {}", self.api_version) }
    }
}

pub(super) struct Entry {
    pub manager: Manager,
    pub time: Option<String>,
    pub fields: FieldSet,
}

#[derive(Default)]
pub(super) struct Managers(pub Vec<Entry>);

impl Managers {
    /// Whether a client's `managedFields` can stand in for the stored ones.
    pub fn are_well_formed(entries: &[Value]) -> bool {
        entries.iter().all(|entry| {
            matches!(entry.text(&["operation"]), "Apply" | "Update")
                && !entry.text(&["apiVersion"]).is_empty()
                && entry["fieldsType"] == "FieldsV1"
                && entry.get("fieldsV1").is_none_or(is_well_formed)
        })
    }

    pub fn decode(entries: Option<Value>) -> Self {
        let Some(Value::Array(entries)) = entries else { return Self::default() };
        let decode = |mut entry: Value| {
            let Value::Object(fields) = entry.unset(&["fieldsV1"])? else { return None };
            let text = |name| entry.text(&[name]).to_owned();
            let (name, api_version, subresource) = (text("manager"), text("apiVersion"), text("subresource"));
            let manager = Manager { name, api_version, subresource, applies: entry["operation"] == "Apply" };
            Some(Entry {
                manager,
                time: entry["time"].as_str().map(str::to_owned),
                fields: FieldSet::from_stored(fields),
            })
        };
        Self(entries.into_iter().filter_map(decode).collect())
    }

    /// The list to store, or null if nobody owns anything.
    pub fn encode(mut self) -> Value {
        self.sort();
        let encode = |Entry { manager, time, fields }| {
            let mut entry = Value::Object(Map::new());
            entry.set(&["manager"], Some(manager.name).filter(|name| !name.is_empty()));
            entry.set(&["operation"], if manager.applies { "Apply" } else { "Update" });
            entry.set(&["apiVersion"], manager.api_version);
            entry.set(&["subresource"], Some(manager.subresource).filter(|name| !name.is_empty()));
            entry.set(&["time"], time);
            entry.set(&["fieldsType"], "FieldsV1");
            entry.set(&["fieldsV1"], fields.into_stored());
            entry
        };
        if self.0.is_empty() { Value::Null } else { self.0.into_iter().map(encode).collect() }
    }

    fn sort(&mut self) {
        self.0.retain(|entry| !entry.fields.is_empty());
        self.0
            .sort_by(|a, b| (!a.manager.applies, &a.time, &a.manager).cmp(&(!b.manager.applies, &b.time, &b.manager)));
    }

    pub fn remove(&mut self, manager: &Manager) -> Option<Entry> {
        self.0.iter().position(|entry| entry.manager.is(manager)).map(|at| self.0.remove(at))
    }

    /// Adds to what the entry's manager has.
    pub fn grant(&mut self, mut entry: Entry) {
        if let Some(earlier) = self.remove(&entry.manager) {
            entry.fields.add(earlier.fields);
        }
        self.0.push(entry);
    }

    /// Takes from everybody the paths that a write changed or removed. Returns who lost which changed ones.
    pub fn revoke(&mut self, difference: &Difference) -> Vec<(Manager, FieldSet)> {
        let revoke = |entry: &mut Entry| {
            let lost = entry.fields.take_shared(difference.changed.view());
            entry.fields.take_shared(difference.removed.view());
            (!lost.is_empty()).then(|| (entry.manager.clone(), lost))
        };
        self.0.iter_mut().filter_map(revoke).collect()
    }

    /// Folds the oldest updaters into one entry for each version, until few enough are left.
    pub fn cap(&mut self) {
        self.sort();
        let updaters = self.0.split_off(self.0.partition_point(|entry| entry.manager.applies));
        let mut excess = updaters.len().saturating_sub(MAX_UPDATERS);
        // The entry that others of its version are folded into: an earlier fold, or else the oldest.
        let (earlier, updaters): (Vec<_>, Vec<_>) = updaters.into_iter().partition(|it| it.manager.name == FOLDED);
        let mut folds = HashMap::<String, Entry>::new();
        for entry in earlier.into_iter().chain(updaters) {
            match folds.get_mut(&entry.manager.api_version) {
                None => drop(folds.insert(entry.manager.api_version.clone(), entry)),
                Some(_) if excess == 0 => self.0.push(entry),
                Some(fold) => {
                    (fold.manager.name, fold.manager.subresource) = (FOLDED.to_owned(), String::new());
                    fold.time = entry.time;
                    fold.fields.add(entry.fields);
                    excess -= 1;
                }
            }
        }
        self.0.extend(folds.into_values());
    }
}
