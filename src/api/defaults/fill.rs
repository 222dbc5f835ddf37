//! Editing JSON the way defaults do: a value that the user set is never replaced.

use std::ops::{Deref, DerefMut};

use serde_json::{Map, Value};

use crate::json::Json;

/// A value inside an object that is being defaulted.
pub(super) struct Place<'a> {
    value: &'a mut Value,
    trail: &'a mut Trail,
}

#[derive(Default)]
pub(super) struct Trail {
    steps: Vec<Step<'static>>,
    /// The fields that held their default already, each before the struct that it is in.
    pub found: Vec<Found<'static>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

pub(super) enum Found<'a> {
    Default(Vec<Step<'a>>),
    /// One that is made if it is absent.
    Struct(Vec<Step<'a>>),
}

impl<'a> Place<'a> {
    pub fn new(value: &'a mut Value, trail: &'a mut Trail) -> Self {
        Self { value, trail }
    }

    /// Sets `key` unless it has a value. An empty string counts as none, as it does in Go.
    pub fn fill(&mut self, key: &'static str, value: impl Into<Value>) {
        let value = value.into();
        self.note(key, &value);
        fill(self.value, key, value);
    }

    /// The same for a value that always travels. A member would not work it out again when what it follows from changes.
    pub fn derive(&mut self, key: &'static str, value: impl Into<Value>) {
        fill(self.value, key, value.into());
    }

    /// As `fill`, for a number that Go cannot tell from an absent one when it is zero.
    pub fn fill_zero(&mut self, key: &'static str, value: i64) {
        if self.value[key] == 0 {
            self.value.unset(&[key]);
        }
        self.fill(key, value);
    }

    /// For a default that another step fills in.
    pub fn note(&mut self, key: &'static str, default: &Value) {
        if !default.is_null() && self.value[key] == *default {
            self.trail.found.push(Found::Default(self.trail.path_to(key)));
        }
    }

    /// Edits the object at `key`, which is created if it is absent.
    pub fn within(&mut self, key: &'static str, edit: impl FnOnce(&mut Place)) {
        fill(self.value, key, Map::new().into());
        self.if_present(key, edit);
        self.trail.found.push(Found::Struct(self.trail.path_to(key)));
    }

    /// Edits the object at `key`, if there is one.
    pub fn if_present(&mut self, key: &'static str, edit: impl FnOnce(&mut Place)) {
        if let Some(child @ Value::Object(_)) = self.value.get_mut(key) {
            self.trail.steps.push(Step::Key(key));
            edit(&mut Place::new(child, self.trail));
            self.trail.steps.pop();
        }
    }

    /// Edits each item of the list at `key`.
    pub fn each(&mut self, key: &'static str, mut edit: impl FnMut(&mut Place)) {
        for (index, item) in self.value.items_mut(&[key]).iter_mut().enumerate() {
            self.trail.steps.extend([Step::Key(key), Step::Index(index)]);
            edit(&mut Place::new(item, self.trail));
            self.trail.steps.truncate(self.trail.steps.len() - 2);
        }
    }
}

impl Trail {
    fn path_to(&self, key: &'static str) -> Vec<Step<'static>> {
        [&self.steps[..], &[Step::Key(key)]].concat()
    }
}

impl Deref for Place<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

impl DerefMut for Place<'_> {
    fn deref_mut(&mut self) -> &mut Value {
        self.value
    }
}

fn fill(object: &mut Value, key: &str, value: Value) {
    let current = &object[key];
    if object.is_object() && (current.is_null() || current == "") {
        object.set(&[key], value);
    }
}

/// Adds to the map at `target` the entries of the map at `source` that it lacks.
pub(super) fn fill_entries(object: &mut Value, target: &str, source: &str) {
    if let Some(entries) = object[source].as_object().filter(|entries| !entries.is_empty()).cloned() {
        fill(object, target, Map::new().into());
        for (key, value) in entries {
            fill(&mut object[target], &key, value);
        }
    }
}
