//! State preservation: values from the old copy's status, which become labels on the new one.

use std::collections::BTreeMap;

use flotilla_api::json_path;
use flotilla_api::karmada::policy::{StatePreservation, StatePreservationRule};
use flotilla_api::selector::is_label_value;
use serde_json::Value;

/// All of them or none: an application that started with part of its state could do more harm than one that waits.
pub fn labels(preservation: &StatePreservation, status: &Value) -> Result<BTreeMap<String, String>, String> {
    let label = |StatePreservationRule { alias_label_name, json_path: path }: &StatePreservationRule| {
        match json_path::Template::parse(path).and_then(|template| template.fill(status)) {
            Some(value) if is_label_value(&value) => Ok((alias_label_name.clone(), value)),
            Some(_) => Err(format!("what its status has at {path} is not a valid label value")),
            None => Err(format!("its status has nothing at {path}")),
        }
    };
    preservation.rules.iter().map(label).collect()
}
