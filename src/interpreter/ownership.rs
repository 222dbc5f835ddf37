//! Who has written a copy's fields, as its `managedFields` tell.

use flotilla_api::json::Json;
use serde_json::Value;

const OUR_MANAGER: &str = "flotilla";

pub fn other_managers(live: &Value) -> impl Iterator<Item = &Value> {
    live.items(&["metadata", "managedFields"]).iter().filter(|entry| entry["manager"] != OUR_MANAGER)
}

pub fn is_ours(live: &Value, path: &[&str]) -> bool {
    let holds =
        |entry: &Value| path.iter().fold(&entry["fieldsV1"], |fields, step| &fields[format!("f:{step}")]).is_object();
    live.items(&["metadata", "managedFields"]).iter().any(|entry| entry["manager"] == OUR_MANAGER && holds(entry))
}

/// The path of the one field that a manager of the `scale` subresource holds.
pub fn only_field(entry: &Value) -> Option<Vec<&str>> {
    let (mut path, mut fields) = (Vec::new(), entry["fieldsV1"].as_object()?);
    while let Some((name, inner)) = fields.iter().find_map(|(key, inner)| Some((key.strip_prefix("f:")?, inner))) {
        path.push(name);
        fields = inner.as_object()?;
    }
    (!path.is_empty()).then_some(path)
}
