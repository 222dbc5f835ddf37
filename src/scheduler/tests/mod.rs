//! Whole decisions: Karmada's recorded ones, the cases where ours differ, and properties of all.

mod behaviour;
mod neighbours;
mod properties;

use std::collections::BTreeMap;

use flotilla_api::karmada::cluster::Cluster;
use serde_json::{Value, from_value, json};

use super::*;

type Shares = BTreeMap<String, i32>;

/// Decisions of a real Karmada v1.18.2. A step has two results where the template's UID breaks a tie.
#[test]
fn decides_as_karmada_was_recorded_to() {
    let recorded: Value = serde_json::from_str(include_str!("karmada.json")).unwrap();
    let fleet: Fleet = from_value::<Vec<Cluster>>(recorded["fleet"].clone()).unwrap().into_iter().collect();
    let cases = recorded["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 150);
    for (case, uid) in cases.iter().flat_map(|case| [(case, "a"), (case, "b")]) {
        let mut binding = deployment(0, case["placement"].clone());
        binding.spec.resource.uid = uid.into();
        binding.spec.replica_requirements = from_value(json!({"resourceRequest": case["requests"]})).unwrap();
        for step in case["steps"].as_array().unwrap() {
            binding.spec.replicas = from_value(step["replicas"].clone()).unwrap();
            let expected: Vec<Shares> = from_value(step["oneOf"].clone()).unwrap();
            for _ in 0..2 {
                settle(&mut binding, &fleet);
                assert!(expected.contains(&shares(&binding)), "{} {step}: {:?}", case["name"], shares(&binding));
            }
        }
    }
}

/// A cluster that serves Deployments and has room for that many pods.
fn cluster(name: &str, room: u32, spec: Value) -> Cluster {
    let apis = json!([{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
    let status = json!({"apiEnablements": apis, "resourceSummary": {"allocatable": {"pods": room}}});
    from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status})).unwrap()
}

fn deployment(replicas: i32, placement: Value) -> ResourceBinding {
    let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    from_value(json!({"spec": {"resource": resource, "replicas": replicas, "placement": placement}})).unwrap()
}

fn divided(strategy: Strategy) -> Value {
    match strategy {
        Strategy::Duplicated => json!({"replicaSchedulingType": "Duplicated"}),
        Strategy::StaticWeight => json!({"replicaSchedulingType": "Divided"}),
        Strategy::AvailableReplicas => json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}}),
        Strategy::Aggregated => json!({"replicaDivisionPreference": "Aggregated"}),
    }
}

/// Schedules, and records the result as the controller does. Returns whether it was placed.
fn settle(binding: &mut ResourceBinding, fleet: &Fleet) -> bool {
    let decision = schedule(binding, fleet, &mut |_| None);
    let (placed, clusters, term) = (decision.is_placed(), decision.clusters(), decision.affinity_name().to_owned());
    (binding.spec.clusters, binding.status.scheduler_observed_affinity_name) = (clusters, term);
    if placed {
        let applied = serde_json::to_string(&binding.spec.placement).unwrap();
        binding.metadata.annotations.insert(APPLIED_PLACEMENT.into(), applied);
        binding.spec.reschedule_triggered_at = None;
    }
    placed
}

fn shares(binding: &ResourceBinding) -> Shares {
    binding.spec.clusters.iter().map(|target| (target.name.clone(), target.replicas)).collect()
}
