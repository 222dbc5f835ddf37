//! Editing JSON the way defaults do: a value that the user set is never replaced.

use serde_json::{Map, Value};

use crate::json::Json;

pub(super) trait Fill {
    /// Sets `key` unless it has a value. An empty string counts as none, as it does in Go.
    fn fill(&mut self, key: &str, value: impl Into<Value>);
    /// Edits the object at `key`, which is created if it is absent.
    fn within(&mut self, key: &str, edit: impl FnOnce(&mut Value));
    /// Edits the object at `key`, if there is one.
    fn if_present(&mut self, key: &str, edit: impl FnOnce(&mut Value));
    /// Edits each item of the list at `key`.
    fn each(&mut self, key: &str, edit: impl FnMut(&mut Value));
}

impl Fill for Value {
    fn fill(&mut self, key: &str, value: impl Into<Value>) {
        let current = &self[key];
        if self.is_object() && (current.is_null() || current == "") {
            self.set(&[key], value);
        }
    }

    fn within(&mut self, key: &str, edit: impl FnOnce(&mut Value)) {
        self.fill(key, Map::new());
        self.if_present(key, edit);
    }

    fn if_present(&mut self, key: &str, edit: impl FnOnce(&mut Value)) {
        if let Some(child @ Value::Object(_)) = self.get_mut(key) {
            edit(child);
        }
    }

    fn each(&mut self, key: &str, edit: impl FnMut(&mut Value)) {
        self.items_mut(&[key]).iter_mut().for_each(edit);
    }
}

/// Adds to the map at `target` the entries of the map at `source` that it lacks.
pub(super) fn fill_entries(object: &mut Value, target: &str, source: &str) {
    if let Some(entries) = object[source].as_object().filter(|entries| !entries.is_empty()).cloned() {
        object.within(target, |map| entries.into_iter().for_each(|(key, value)| map.fill(&key, value)));
    }
}
