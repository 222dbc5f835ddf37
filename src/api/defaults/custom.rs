//! Finds the fields of a custom resource that hold the defaults of its definition.

use serde_json::Value;

use super::fill::{Found, Step};
use super::written::MOST_DEFAULTS;
use crate::schema::{ListKind, Schema, Shape};

/// Defaults that lie deeper always travel.
const LONGEST_PATH: usize = 250;

pub(super) fn find<'a>(schema: &Schema, object: &'a Value) -> Vec<Found<'a>> {
    let mut found = Vec::new();
    walk(schema, object, &[], &mut Vec::new(), &mut found);
    found
}

/// `keys` tell `value` from the other items of its list, so they must travel.
fn walk<'a>(schema: &Schema, value: &'a Value, keys: &[String], path: &mut Vec<Step<'a>>, found: &mut Vec<Found<'a>>) {
    // An item's name may stand for its index.
    let bytes = |step: &Step| if let Step::Key(key) = step { key.len() } else { 64 };
    if found.len() > MOST_DEFAULTS || path.iter().map(bytes).sum::<usize>() > LONGEST_PATH {
        return;
    }
    match (&schema.shape, value) {
        (Shape::Object(object), Value::Object(fields)) => {
            for (key, value) in fields.iter().filter(|(key, _)| !keys.contains(key)) {
                let Some(child) = object.child(key) else { continue };
                path.push(Step::Key(key));
                if child.default.as_ref() == Some(value) && object.field(key).is_some() {
                    found.push(Found::Default(path.clone()));
                } else {
                    walk(child, value, &[], path, found);
                }
                path.pop();
            }
        }
        (Shape::List(list), Value::Array(items)) => {
            let keys = if let ListKind::Map(keys) = &list.kind { &keys[..] } else { &[] };
            for (index, item) in items.iter().enumerate() {
                path.push(Step::Index(index));
                walk(&list.item, item, keys, path, found);
                path.pop();
            }
        }
        _ => {}
    }
}
