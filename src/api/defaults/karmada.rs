//! What Karmada's mutating webhook and aggregated server add to its kinds. The defaults that its CRDs declare come
//! from the schema instead.

use serde_json::{Map, Value};

use super::fill::Place;
use crate::json::Json;
use crate::karmada::service;
use crate::time::now;

pub(super) fn prepare(kind: &str, object: &mut Place, old: Option<&Value>) {
    match kind {
        "Cluster" => cluster(object, old),
        "PropagationPolicy" | "ClusterPropagationPolicy" => propagation_policy(object),
        "FederatedHPA" => object.if_present("spec", federated_autoscaler),
        "OverridePolicy" => override_policy(object),
        _ => {}
    }
    if let Some(label) = identity_label(kind) {
        identify(object, old, label, kind.ends_with("Policy"));
    }
}

/// The label that holds an object's permanent ID, for the kinds that have one.
pub(crate) fn identity_label(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "PropagationPolicy" => "propagationpolicy.karmada.io/permanent-id",
        "ClusterPropagationPolicy" => "clusterpropagationpolicy.karmada.io/permanent-id",
        "ResourceBinding" => "resourcebinding.karmada.io/permanent-id",
        "ClusterResourceBinding" => "clusterresourcebinding.karmada.io/permanent-id",
        "MultiClusterService" => service::PERMANENT_ID,
        "Work" => "work.karmada.io/permanent-id",
        _ => return None,
    })
}

/// An update that leaves the label out, as `kubectl replace` does, keeps the ID. With `always_fresh`, a new object
/// gets its own even if it is a copy of another.
fn identify(object: &mut Place, old: Option<&Value>, label: &str, always_fresh: bool) {
    if object.label(label).is_none() || (always_fresh && old.is_none()) {
        let id = old.and_then(|old| old.label(label)).map_or_else(|| uuid::Uuid::new_v4().to_string(), str::to_owned);
        object.set(&["metadata", "labels", label], id);
    }
}

fn federated_autoscaler(spec: &mut Place) {
    if spec.items(&["metrics"]).is_empty() {
        spec.unset(&["metrics"]);
    }
    super::workloads::autoscaler(spec);
}

fn propagation_policy(policy: &mut Place) {
    selector_namespaces(policy);
    policy.if_present("spec", |spec| {
        spec.within("placement", placement);
        // An import is of no use without its derived Service.
        let is_import = |selector: &Value| {
            selector["kind"] == "ServiceImport" && selector.text(&["apiVersion"]).starts_with(service::GROUP)
        };
        if spec.items(&["resourceSelectors"]).iter().any(is_import) {
            spec.set(&["propagateDeps"], true);
        }
        spec.if_present("failover", |failover| {
            failover.if_present("application", |application| {
                if application["purgeMode"] == "Gracefully" || application["purgeMode"] == "Graciously" {
                    application.fill("gracePeriodSeconds", 600);
                }
            });
        });
    });
}

fn override_policy(policy: &mut Place) {
    selector_namespaces(policy);
    policy.if_present("spec", |spec| spec.fill("overriders", Map::new()));
}

/// A namespaced policy selects in its own namespace.
fn selector_namespaces(policy: &mut Place) {
    if let Some(namespace) = policy["metadata"].get("namespace").cloned() {
        policy.if_present("spec", |spec| {
            spec.each("resourceSelectors", |selector| selector.fill("namespace", namespace.clone()));
        });
    }
}

fn placement(placement: &mut Place) {
    placement.each("spreadConstraints", |constraint| {
        if constraint["spreadByLabel"].as_str().is_none_or(str::is_empty) {
            constraint.fill("spreadByField", "cluster");
        }
        if constraint["minGroups"].as_i64().unwrap_or(0) == 0 {
            constraint.set(&["minGroups"], 1);
        }
    });
    placement.if_present("replicaScheduling", |scheduling| {
        if scheduling["replicaSchedulingType"] == "Divided" {
            scheduling.fill("replicaDivisionPreference", "Weighted");
        }
    });
}

fn cluster(cluster: &mut Place, old: Option<&Value>) {
    let old = old.map_or(&Value::Null, |old| &old["spec"]);
    cluster.if_present("spec", |spec| {
        // `zone` is stored as `zones`, so a manifest that is applied again meets the list that it made before.
        if (spec["zones"].is_null() || spec["zones"] == old["zones"])
            && let Some(zone) = spec.unset(&["zone"])
        {
            spec.set(&["zones"], [zone]);
        }
        spec.each("taints", |taint| {
            if taint["effect"] == "NoExecute" {
                // Tolerations count from this time, so sending a taint again must not restart the clock.
                let same = |other: &&Value| ["key", "value", "effect"].iter().all(|field| other[field] == taint[field]);
                let since = old.items(&["taints"]).iter().find(same).and_then(|taint| taint.get("timeAdded")).cloned();
                taint.fill("timeAdded", since.unwrap_or_else(|| now().into()));
            }
        });
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn edit(value: &mut Value, change: impl FnOnce(&mut Place)) {
        change(&mut Place::new(value, &mut Default::default()));
    }

    #[test]
    fn a_spread_constraint_gets_a_lower_bound_but_no_upper_one() {
        let mut value = json!({"spreadConstraints": [{}, {"spreadByLabel": "rack", "minGroups": 2}]});
        edit(&mut value, placement);
        let want = json!([{"spreadByField": "cluster", "minGroups": 1}, {"spreadByLabel": "rack", "minGroups": 2}]);
        assert_eq!(value["spreadConstraints"], want);
    }

    #[test]
    fn a_copied_policy_gets_a_new_identity_and_a_replaced_one_keeps_its_own() {
        let original = json!({"metadata": {"labels": {"id": "original"}}});
        let (mut copy, mut replacement) = (original.clone(), json!({"metadata": {}}));
        edit(&mut copy, |it| identify(it, None, "id", true));
        edit(&mut replacement, |it| identify(it, Some(&original), "id", true));
        assert_ne!(copy, original);
        assert_eq!(replacement, original);
    }

    #[test]
    fn sending_a_cluster_again_changes_nothing() {
        let taint = json!({"key": "down", "effect": "NoExecute"});
        let stored = json!({"spec": {"zones": ["a"], "taints": [
            {"key": "down", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"}]}});
        let mut again = json!({"spec": {"zone": "a", "zones": ["a"], "taints": [taint]}});
        edit(&mut again, |it| cluster(it, Some(&stored)));
        assert_eq!(again, stored);
    }
}
