//! Conversion between the versions of a built-in kind. A round trip loses nothing.

mod autoscaler;

use std::borrow::Cow;

use serde_json::Value;

use super::json::Json;
use super::resource::{Origin, Resource};
use super::schema;

/// An Event's fields in the core group, which is stored, and in `events.k8s.io`.
const EVENT_FIELDS: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
    ("reportingComponent", "reportingController"),
];

pub fn convert(object: &mut Value, from: &Resource, to: &Resource) {
    if let Some(version) = Secondary::of(from) {
        version.store(object);
    }
    if let Some(version) = Secondary::of(to) {
        version.serve(object);
    }
    object.set(&["apiVersion"], &*to.api_version);
    if to.origin == Origin::Kubernetes {
        // The versions differ in which empty fields they write. Each value was of the right type before it moved.
        let _ = schema::normalize(to.schema(), object);
    }
}

/// An object of `resource` with the fields of the stored version, for code that reads only those.
pub(super) fn with_stored_fields<'a>(resource: &Resource, object: &'a Value) -> Cow<'a, Value> {
    let mut object = Cow::Borrowed(object);
    if let Some(version) = Secondary::of(resource) {
        version.store(object.to_mut());
    }
    object
}

/// The versions that are served but not stored.
#[derive(Clone, Copy)]
enum Secondary {
    Event,
    Autoscaler,
}

impl Secondary {
    fn of(resource: &Resource) -> Option<Self> {
        match (resource.api_version.as_str(), resource.kind.as_str()) {
            ("events.k8s.io/v1", "Event") => Some(Self::Event),
            ("autoscaling/v1", "HorizontalPodAutoscaler") => Some(Self::Autoscaler),
            _ => None,
        }
    }

    fn store(self, object: &mut Value) {
        match self {
            Self::Event => EVENT_FIELDS.iter().for_each(|(stored, served)| relocate(object, &[served], &[stored])),
            Self::Autoscaler => autoscaler::to_v2(object),
        }
    }

    fn serve(self, object: &mut Value) {
        match self {
            Self::Event => EVENT_FIELDS.iter().for_each(|(stored, served)| relocate(object, &[stored], &[served])),
            Self::Autoscaler => autoscaler::to_v1(object),
        }
    }
}

fn relocate(object: &mut Value, from: &[&str], to: &[&str]) {
    if let Some(value) = object.unset(from) {
        object.set(to, value);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::resource::Catalog;

    #[test]
    fn a_round_trip_through_the_other_version_loses_nothing() {
        let average = json!({"type": "AverageValue", "averageValue": "1k"});
        let metric = json!({"name": "requests", "selector": {"matchLabels": {"a": "b"}}});
        let autoscaler = json!({
            "spec": {
                "metrics": [
                    {"type": "Pods", "pods": {"metric": metric, "target": average}},
                    {"type": "External", "external": {"metric": metric, "target": {"type": "Value", "value": "2"}}},
                    {"type": "Object", "object": {"metric": metric, "target": average, "describedObject": {"name": "a"}}},
                    {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 5}}},
                ],
                "behavior": {"scaleDown": {"stabilizationWindowSeconds": 60}},
            },
            "status": {
                "conditions": [{"type": "AbleToScale", "status": "True"}],
                "currentMetrics": [{"type": "Resource", "resource": {"name": "cpu", "current": {"averageValue": "1m"}}}],
            },
        });
        let event = json!({"involvedObject": {"name": "a"}, "message": "m", "count": 2, "reportingComponent": "c"});
        let catalog = Catalog::built_in();
        for (kind, versions, mut object) in [
            ("HorizontalPodAutoscaler", ["autoscaling/v2", "autoscaling/v1"], autoscaler),
            ("Event", ["v1", "events.k8s.io/v1"], event),
        ] {
            let [stored, served] = versions.map(|version| catalog.by_kind(version, kind).unwrap());
            object.set(&["apiVersion"], versions[0]);
            schema::normalize(stored.schema(), &mut object).unwrap();
            let mut converted = object.clone();
            convert(&mut converted, stored, served);
            convert(&mut converted, served, stored);
            assert_eq!(converted, object);
        }
    }
}
