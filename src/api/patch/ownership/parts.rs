//! How the schema splits a value into parts that can have different owners, and the step that names each part.

use std::fmt::Write;

use serde_json::{Map, Value};

use crate::schema::{List, ListKind, Schema, Shape};

#[derive(Clone, Copy)]
pub(super) enum Parts<'a> {
    /// It is owned and replaced as a whole.
    None,
    Fields(&'a Map<String, Value>),
    Items(&'a List, &'a [Value]),
}

pub(super) fn of<'a>(schema: &'a Schema, value: &'a Value) -> Parts<'a> {
    match (&schema.shape, value) {
        (Shape::Any, Value::Object(fields)) => Parts::Fields(fields),
        (Shape::Object(object), Value::Object(fields)) if !object.atomic => Parts::Fields(fields),
        (Shape::List(list), Value::Array(items)) if list.kind != ListKind::Atomic => Parts::Items(list, items),
        _ => Parts::None,
    }
}

pub(super) fn field_schema<'a>(parent: &'a Schema, name: &str) -> &'a Schema {
    parent.child(name).unwrap_or(Schema::any())
}

pub(super) fn field_step(name: &str) -> String {
    ["f:", name].concat()
}

/// The step of an item that has none of its list's keys.
pub(super) const KEYLESS: &str = "k:{}";

pub(super) fn item_step(list: &List, item: &Value) -> String {
    let ListKind::Map(keys) = &list.kind else { return format!("v:{item}") };
    let value = |key: &str| item.get(key).or_else(|| list.item.child(key)?.default.as_ref());
    let mut fields: Vec<_> = keys.iter().filter_map(|key| Some((key, value(key)?))).collect();
    fields.sort_by_key(|(key, _)| *key);
    let mut step = String::from("k:{");
    for (index, (key, value)) in fields.into_iter().enumerate() {
        // Writing to a string cannot fail.
        let _ = write!(step, "{}{key:?}:{value}", if index == 0 { "" } else { "," });
    }
    step + "}"
}
