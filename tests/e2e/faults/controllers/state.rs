//! All that the hub and the members hold, field by field, without what differs between any two runs.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::json::Json;
use flotilla_api::karmada::removal::KEPT_BECAUSE;
use flotilla_api::time;
use serde_json::Value;

use super::history::APPLIED;
use crate::harness::path_of;

/// From `SERVER PATH /FIELD` to the value.
#[derive(Default)]
pub struct State(BTreeMap<String, String>);

impl State {
    pub fn add(&mut self, server: &str, mut object: Value) {
        // An event is a courtesy, which a crash may cost. That Lease holds only a revision.
        if object["kind"] == "Event" || object["metadata"]["name"] == "flotilla-settled" {
            return;
        }
        // How many generations it took may differ. Whether the status is about the last one may not.
        let generation = object.unset(&["metadata", "generation"]).unwrap_or_default();
        let relate = |holder: &mut Value| {
            for field in ["observedGeneration", "schedulerObservedGeneration"] {
                let is_current = holder.unset(&[field]).map(|seen| seen == generation);
                holder.set(&[&format!("{field}IsCurrent")], is_current);
            }
        };
        if let Some(status) = object.at_mut(&["status"]) {
            relate(status);
            let conditions = status.items_mut(&["conditions"]);
            conditions.iter_mut().for_each(relate);
            conditions.sort_by_key(|condition| condition["type"].to_string());
        }
        self.flatten(format!("{server} {} ", path_of(&object)), &object);
    }

    fn flatten(&mut self, place: String, value: &Value) {
        match value {
            Value::Object(fields) => {
                for (name, field) in fields {
                    match name.as_str() {
                        "resourceVersion" | "managedFields" | "generation" | "observedGeneration" => {}
                        APPLIED => self.flatten(format!("{place}/{name}"), &true.into()),
                        KEPT_BECAUSE => {
                            self.flatten(format!("{place}/{name}"), &field.as_str().unwrap().parse().unwrap())
                        }
                        _ => self.flatten(format!("{place}/{name}"), field),
                    }
                }
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| self.flatten(format!("{place}/{index}"), item));
            }
            Value::String(text) if text.len() == 36 && text.parse::<uuid::Uuid>().is_ok() => {
                self.0.insert(place, "a UID".into());
            }
            Value::String(text) if is_time(text) => drop(self.0.insert(place, "a time".into())),
            _ => drop(self.0.insert(place, value.to_string())),
        }
    }

    /// One line for each field that differs, among those whose place `matters`.
    pub fn differences(&self, wanted: &Self, matters: impl Fn(&str) -> bool) -> Vec<String> {
        let places = BTreeSet::from_iter(self.0.keys().chain(wanted.0.keys()).filter(|place| matters(place)));
        let line = |place: &String| {
            let [found, wanted] = [self, wanted].map(|state| state.0.get(place).map_or("absent", String::as_str));
            (found != wanted).then(|| format!("{place} is {found}, and should be {wanted}"))
        };
        places.into_iter().filter_map(line).collect()
    }

    pub fn has(&self, place: &str) -> bool {
        self.0.contains_key(place)
    }
}

pub fn is_time(text: &str) -> bool {
    text.len() == 20 && text.ends_with('Z') && time::parse(text).is_some()
}
