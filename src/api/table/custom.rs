//! The columns of a custom resource, as its definition lists them. One that lists none shows its age.

use serde_json::{Value, json};

use super::cell::age;
use crate::extension::crd::Column;
use crate::json::Json;

pub(super) fn columns(listed: &[Column]) -> Value {
    let name = json!({"name": "Name", "type": "string", "format": "name", "description": "", "priority": 0});
    let listed = listed.iter().map(|Column { name, kind, format, description, priority, .. }| {
        json!({"name": name, "type": kind, "format": format, "description": description, "priority": priority})
    });
    std::iter::once(name).chain(listed).collect()
}

pub(super) fn cells(listed: &[Column], object: &Value) -> Vec<Value> {
    let listed = listed.iter().map(|column| match column.cell(object) {
        since @ Value::String(_) if column.kind == "date" => age(&since).into(),
        cell => cell,
    });
    std::iter::once(object.name().into()).chain(listed).collect()
}
