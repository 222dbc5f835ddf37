//! What a custom kind means when no script or webhook says: its CRD's `scale` subresource tells where its replicas
//! are, and its `Ready` condition how it is doing.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{AggregatedStatusItem, ReplicaRequirements};
use flotilla_api::mcs;
use flotilla_api::object::Object;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Replicas, conditions, generations, standard};

/// Counts that scalable kinds commonly have beside the one that their CRD names.
const USUAL_COUNTS: [&str; 3] = ["readyReplicas", "availableReplicas", "updatedReplicas"];

/// One version of a custom kind.
#[derive(Debug, PartialEq)]
pub struct Definition {
    pub api_version: String,
    pub kind: String,
    subresources: Subresources,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
struct Subresources {
    status: Option<Value>,
    scale: Option<Scale>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scale {
    spec_replicas_path: String,
    status_replicas_path: String,
    label_selector_path: String,
}

impl Definition {
    /// The versions of a CRD that have a subresource.
    pub fn all_of(crd: &Object) -> Vec<Self> {
        #[derive(Deserialize)]
        struct Version {
            name: String,
            subresources: Option<Subresources>,
        }
        #[derive(Deserialize)]
        struct Spec {
            group: String,
            names: Value,
            versions: Vec<Version>,
        }
        #[derive(Deserialize)]
        struct Crd {
            spec: Spec,
        }
        let Ok(Crd { spec: Spec { group, names, versions } }) = crd.parse() else { return Vec::new() };
        let definition = |Version { name, subresources }| {
            Some(Self {
                api_version: format!("{group}/{name}"),
                kind: names.text(&["kind"]).into(),
                subresources: subresources?,
            })
        };
        versions.into_iter().filter_map(definition).collect()
    }

    pub fn replicas_path(&self) -> Option<Vec<&str>> {
        self.subresources.scale.as_ref().map(|scale| steps(&scale.spec_replicas_path))
    }

    pub fn replicas(&self, template: &Value) -> Option<Replicas> {
        let count = template.at(&self.replicas_path()?).as_i64()?.clamp(0, i32::MAX.into()) as i32;
        let requirements =
            ReplicaRequirements::of_pod(template.at(&["spec", "template", "spec"]), template.namespace());
        Some(Replicas { count, requirements: Some(requirements), components: Vec::new() })
    }

    pub fn has_status(&self) -> bool {
        self.subresources.status.is_some()
    }

    /// Without the subresource each new status is a new generation, which no status can have observed.
    pub fn has_caught_up(&self, live: &Value) -> bool {
        self.is_scaled(live) && !(self.has_status() && standard::is_behind(live))
    }

    /// Whether a copy has all its replicas. It says nothing of one that has a `Ready` condition.
    fn is_scaled(&self, live: &Value) -> bool {
        let Some(scale) = &self.subresources.scale else { return true };
        let count = |path| live.at(&steps(path)).as_i64().unwrap_or(0);
        conditions::find(&live["status"], "Ready").is_some()
            || count(&scale.status_replicas_path) >= count(&scale.spec_replicas_path)
    }

    /// Changes only the fields that it knows, since a controller on the hub may keep the rest.
    pub fn aggregate(&self, template: &Value, items: &[AggregatedStatusItem]) -> Option<Value> {
        // Without the subresource a new status would be a new generation, and so be sent to the members.
        self.subresources.status.as_ref()?;
        // The hub works out the status of an export or an import itself.
        if mcs::is_export_or_import(template) {
            return None;
        }
        let mut status = template["status"].clone();
        let reported = |path: &[&str]| -> Vec<&Value> {
            items
                .iter()
                .filter_map(|item| Some(item.status.as_ref()?.at(path)))
                .filter(|found| !found.is_null())
                .collect()
        };
        if let Some(scale) = &self.subresources.scale {
            let in_status = |path| steps(path).strip_prefix(&["status"]).map(<[_]>::to_vec);
            for path in USUAL_COUNTS.map(|field| vec![field]).into_iter().chain(in_status(&scale.status_replicas_path))
            {
                let counts = reported(&path).into_iter().filter_map(Value::as_i64).reduce(i64::saturating_add);
                status.set(&path, counts.or(status.at(&path).is_i64().then_some(0)));
            }
            if let Some(path) = in_status(&scale.label_selector_path) {
                status.set(&path, reported(&path).first().copied().cloned());
            }
        }
        let observed = !items.is_empty() && generations::all_observed(template, items);
        let generation = template["metadata"]["generation"].clone();
        if observed && !reported(&["observedGeneration"]).is_empty() {
            status.set(&["observedGeneration"], generation.clone());
        }
        if let Some(mut ready) = conditions::in_all("Ready", template, items) {
            let before = conditions::find(&template["status"], "Ready").map(|old| old["observedGeneration"].clone());
            ready.set(&["observedGeneration"], if observed { Some(generation) } else { before });
            // The usual schema of a condition requires both.
            for (field, fallback) in [("reason", "Aggregated"), ("message", "")] {
                ready.map_mut(&[]).entry(field).or_insert(json!(fallback));
            }
            let others = status.items(&["conditions"]).iter().filter(|other| other["type"] != "Ready").cloned();
            status.set(&["conditions"], others.chain([ready]).collect::<Value>());
        }
        (!status.is_null()).then_some(status)
    }
}

/// Splits `.spec.replicas`.
fn steps(path: &str) -> Vec<&str> {
    path.split('.').skip(1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scale_subresource_and_a_ready_condition_are_enough() {
        let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.pool.size"});
        let subresources = serde_json::from_value(json!({"status": {}, "scale": scale})).unwrap();
        let definition = Definition { api_version: "a.io/v1".into(), kind: "Pool".into(), subresources };
        let mut template = json!({"metadata": {"generation": 2}, "spec": {"size": 5}, "status": {"note": "kept"}});
        assert_eq!(definition.replicas(&template).unwrap().count, 5);
        assert!(!definition.is_scaled(&template));
        let item = |size: i64, ready: &str| {
            let conditions = json!([{"type": "Ready", "status": ready}]);
            let status = json!({"pool": {"size": size}, "conditions": conditions, "resourceTemplateGeneration": 2});
            AggregatedStatusItem { status: Some(status), ..Default::default() }
        };
        for (second, ready) in [("False", false), ("True", true)] {
            let items = [item(3, "True"), item(2, second)];
            let status = definition.aggregate(&template, &items).unwrap();
            assert_eq!((&status["pool"]["size"], &status["note"]), (&json!(5), &json!("kept")));
            assert_eq!(conditions::holds(&status, "Ready"), ready);
            template["status"] = status.clone();
            assert_eq!(definition.aggregate(&template, &items), Some(status));
        }
    }
}
