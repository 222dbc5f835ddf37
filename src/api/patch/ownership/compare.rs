//! Which paths a write changes, and which paths an applied configuration claims.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use super::parts::{self, KEYLESS, Parts, field_schema, field_step, item_step};
use super::set::FieldSet;
use crate::error::ApiError;
use crate::schema::{List, Schema};

#[derive(Default)]
pub(super) struct Difference {
    /// Added or modified.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

impl Difference {
    pub fn between(schema: &Schema, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut difference = Self::default();
        if old == new {
            return difference;
        }
        let none = Map::new();
        let [before, after] = [old, new].map(|value| value.map_or(Parts::None, |value| parts::of(schema, value)));
        match (before, after) {
            (Parts::Fields(old), Parts::Fields(new)) => difference.fields(schema, old, new),
            (Parts::Fields(old), _) => difference.fields(schema, old, &none),
            (_, Parts::Fields(new)) => difference.fields(schema, &none, new),
            (Parts::Items(list, old), Parts::Items(_, new)) => difference.items(list, old, new),
            (Parts::Items(list, old), _) => difference.items(list, old, &[]),
            (_, Parts::Items(list, new)) => difference.items(list, &[], new),
            (Parts::None, Parts::None) => difference.changed.whole = new.is_some(),
        }
        // Free JSON can turn from a scalar into an object, or back.
        let is_scalar =
            |value: Option<&Value>, parts| matches!(parts, Parts::None) && value.is_some_and(|it| !it.is_null());
        difference.changed.whole |=
            old.is_none() || (new.is_some() && (is_scalar(old, before) || is_scalar(new, after)));
        difference.removed.whole = new.is_none();
        difference
    }

    fn fields(&mut self, schema: &Schema, old: &Map<String, Value>, new: &Map<String, Value>) {
        let kept = new.iter().map(|(name, value)| (name, old.get(name), Some(value)));
        let gone =
            old.iter().filter(|(name, _)| !new.contains_key(*name)).map(|(name, value)| (name, Some(value), None));
        for (name, old, new) in kept.chain(gone) {
            self.attach(|| field_step(name), Self::between(field_schema(schema, name), old, new));
        }
    }

    fn items(&mut self, list: &List, old: &[Value], new: &[Value]) {
        let mut by_step = BTreeMap::<_, [Vec<&Value>; 2]>::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            items.iter().for_each(|item| by_step.entry(item_step(list, item)).or_default()[side].push(item));
        }
        for (step, [old, new]) in by_step.into_iter().filter(|(_, [old, new])| old != new) {
            // Items that share a key cannot be told apart, so they are owned together.
            let mut child = Self::between(&list.item, only(&old), only(&new));
            child.changed.whole |= new.len() > 1;
            child.removed.whole |= old.len() > 1 && new.len() < 2;
            self.attach(|| step.clone(), child);
        }
    }

    fn attach(&mut self, step: impl Fn() -> String, child: Self) {
        self.changed.attach(&step, child.changed);
        self.removed.attach(&step, child.removed);
    }
}

fn only<'a>(items: &[&'a Value]) -> Option<&'a Value> {
    if let [item] = items { Some(item) } else { None }
}

/// The paths that applying `config` claims. A struct is claimed only through its fields, unless it is sent empty.
pub(super) fn claimed_by(schema: &Schema, config: &Value) -> Result<FieldSet, ApiError> {
    let mut set = FieldSet::default();
    match parts::of(schema, config) {
        Parts::None => set.whole = true,
        Parts::Fields(fields) => {
            set.whole = fields.is_empty();
            for (name, value) in fields {
                let mut child = claimed_by(field_schema(schema, name), value)?;
                child.whole |= schema.field(name).is_none();
                set.attach(|| field_step(name), child);
            }
        }
        Parts::Items(list, items) => {
            let mut seen = HashSet::new();
            for item in items {
                let step = item_step(list, item);
                if step == KEYLESS {
                    return Err(ApiError::bad_request("an applied list has an item without its key, such as its name"));
                }
                if items.len() > 1 && !seen.insert(step.clone()) {
                    return Err(ApiError::bad_request(format!(
                        "an applied list has duplicate entries for key {}",
                        &step[2..]
                    )));
                }
                let mut child = claimed_by(&list.item, item)?;
                child.whole = true;
                set.attach(|| step, child);
            }
        }
    }
    Ok(set)
}
