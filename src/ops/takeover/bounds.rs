//! A FederatedHPA's bounds count each copy of a duplicated workload in Karmada, and all of them here. Copied as they are,
//! they would shrink it at once.

use std::collections::BTreeMap;

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::placement::Strategy;
use flotilla_api::resource::group_and_version;
use serde::Deserialize;
use serde_json::Value;

use super::inventory::{Name, name_of, template_of, title};

/// Multiplies them by the copies, and so those that a CronFederatedHPA sets. Returns what it changed, in words.
pub(super) fn widen(mut objects: Vec<&mut Value>, bindings: &[Value]) -> Vec<String> {
    let copies = |binding: &Value| {
        let spec = ResourceBinding::deserialize(binding).ok()?.spec;
        let is_duplicated = spec.placement?.strategy() == Strategy::Duplicated;
        (is_duplicated && spec.clusters.len() > 1).then(|| (template_of(binding), spec.clusters.len() as i64))
    };
    let (workloads, mut autoscalers) = (BTreeMap::from_iter(bindings.iter().filter_map(copies)), BTreeMap::new());
    for object in objects.iter_mut().filter(|object| object["kind"] == "FederatedHPA") {
        if let Some(&times) = workloads.get(&target(object)) {
            multiply(&mut object["spec"], ["minReplicas", "maxReplicas"], times);
            autoscalers.insert(name_of(object), times);
        }
    }
    let mut changed = autoscalers.clone();
    for object in objects.iter_mut().filter(|object| object["kind"] == "CronFederatedHPA") {
        if let Some(&times) = autoscalers.get(&target(object)) {
            let rules = object.items_mut(&["spec", "rules"]).iter_mut();
            rules.for_each(|rule| multiply(rule, ["targetMinReplicas", "targetMaxReplicas"], times));
            changed.insert(name_of(object), times);
        }
    }
    let told = |(name, times)| {
        format!(
            "The bounds of {} are multiplied by {times}, since here they count all copies. Do so in its file too.",
            title(&name)
        )
    };
    changed.into_iter().map(told).collect()
}

fn target(autoscaler: &Value) -> Name {
    let field = |name| autoscaler.text(&["spec", "scaleTargetRef", name]);
    [group_and_version(field("apiVersion")).0, field("kind"), autoscaler.namespace(), field("name")].map(Into::into)
}

fn multiply(holder: &mut Value, fields: [&str; 2], times: i64) {
    for field in fields {
        let product = holder[field].as_i64().map(|count| count.saturating_mul(times).min(i32::MAX.into()));
        holder.set(&[field], product);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_bounds_of_a_duplicated_workload_are_multiplied_by_its_copies() {
        const API: &str = "autoscaling.karmada.io/v1alpha1";
        let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web"});
        let object = |kind: &str, spec: Value| json!({"apiVersion": API, "kind": kind, "metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
        for (sharing, times) in [("Duplicated", 2), ("Divided", 1)] {
            let placement = json!({"replicaScheduling": {"replicaSchedulingType": sharing}});
            let binding =
                json!({"spec": {"resource": web, "placement": placement, "clusters": [{"name": "a"}, {"name": "b"}]}});
            let mut autoscaler =
                object("FederatedHPA", json!({"scaleTargetRef": web, "minReplicas": 2, "maxReplicas": 5}));
            let target = json!({"apiVersion": API, "kind": "FederatedHPA", "name": "web"});
            let mut cron =
                object("CronFederatedHPA", json!({"scaleTargetRef": target, "rules": [{"targetMinReplicas": 3}]}));
            let told = widen(vec![&mut cron, &mut autoscaler], &[binding]);
            assert_eq!(
                [&autoscaler["spec"]["minReplicas"], &autoscaler["spec"]["maxReplicas"]],
                [2 * times, 5 * times]
            );
            assert_eq!(
                (&cron["spec"]["rules"][0], told.is_empty()),
                (&json!({"targetMinReplicas": 3 * times}), times == 1)
            );
        }
    }
}
