//! Karmada's kinds, and what a real kube-apiserver cannot confirm. The differential test covers the built-in kinds.

use serde_json::json;

use super::*;
use crate::defaults;
use crate::resource::Catalog;

/// The code and the paths of the refusal, if there is one.
fn outcome(api_version: &str, kind: &str, mut object: Value, old: Option<&Value>) -> Result<Value, (u16, String)> {
    let catalog = Catalog::built_in();
    let resource = catalog.by_kind(api_version, kind).unwrap();
    object.set(&["metadata", "name"], "a");
    object.set(&["metadata", "namespace"], resource.namespaced.then_some("shop"));
    schema::normalize(resource.schema(), &mut object).unwrap();
    defaults::apply(resource, &mut object);
    defaults::prepare(resource, &mut object, old);
    validate(resource, "", &object, old).map(|()| object.clone()).map_err(|error| {
        let paths: Vec<_> = error.details.items(&["causes"]).iter().map(|cause| cause.text(&["field"])).collect();
        assert!(!error.message.contains("hunter2") && error.message.len() < 50_000, "{error}");
        (error.code, paths.join(" "))
    })
}

fn policy(patch: &Value, old: Option<&Value>) -> Result<Value, (u16, String)> {
    let mut spec = json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}]});
    json_patch::merge(&mut spec, patch);
    outcome("policy.karmada.io/v1alpha1", "PropagationPolicy", json!({"spec": spec}), old)
}

#[test]
fn a_policy_is_refused_with_karmadas_code() {
    let spread = |constraints| json!({"placement": {"spreadConstraints": constraints}});
    let divided = |bounds| json!({"placement": {"replicaScheduling": {"replicaBounds": bounds}}});
    for (patch, code, path) in [
        (json!({"resourceSelectors": []}), 422, "spec.resourceSelectors"),
        (json!({"conflictResolution": "Merge"}), 422, "spec.conflictResolution"),
        (
            json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret", "namespace": "bank"}]}),
            403,
            "spec.resourceSelectors[0].namespace",
        ),
        (json!({"preemption": "Always"}), 403, "spec.resourceSelectors[0].name"),
        (json!({"failover": {"application": {"decisionConditions": {}}}}), 403, "spec.propagateDeps"),
        (spread(json!([{"spreadByField": "region"}])), 403, "spec.placement.spreadConstraints"),
        (spread(json!([{"minGroups": 3, "maxGroups": 2}])), 403, "spec.placement.spreadConstraints[0].maxGroups"),
        (spread(json!([{}, {}])), 403, "spec.placement.spreadConstraints[1].spreadByField"),
        (
            divided(json!([{"targetCluster": {}, "minReplicas": 2, "maxReplicas": 1}])),
            403,
            "spec.placement.replicaScheduling.replicaBounds[0].maxReplicas",
        ),
        (
            json!({"placement": {"clusterAffinity": {"labelSelector": {"matchExpressions": [{"key": "a", "operator": "in"}]}}}}),
            403,
            "spec.placement.clusterAffinity.labelSelector.matchExpressions[0].operator",
        ),
        (json!({"association": true}), 422, "spec.association"),
    ] {
        assert_eq!(policy(&patch, None), Err((code, path.into())), "{patch}");
    }
    assert!(policy(&spread(json!([{"minGroups": 3}, {"spreadByLabel": "rack"}])), None).is_ok());
}

#[test]
fn a_policy_keeps_its_scheduler() {
    let old = policy(&json!({}), None).unwrap();
    assert_eq!(policy(&json!({"schedulerName": "other"}), Some(&old)), Err((403, "spec.schedulerName".into())));
}

#[test]
fn a_cluster_needs_a_mode_and_a_plain_url() {
    for (spec, path) in [
        (json!({}), "spec.syncMode"),
        (json!({"syncMode": "Push", "apiEndpoint": "10.0.0.1:6443"}), "spec.apiEndpoint"),
        (json!({"syncMode": "Push", "apiEndpoint": "https://me:hunter2@example.com"}), "spec.apiEndpoint"),
        (json!({"syncMode": "Pull", "zone": "a", "zones": ["b"]}), "spec.zone"),
        (json!({"syncMode": "Pull", "taints": [{"key": "a", "effect": "PreferNoSchedule"}]}), "spec.taints[0].effect"),
    ] {
        assert_eq!(
            outcome("cluster.karmada.io/v1alpha1", "Cluster", json!({"spec": spec}), None),
            Err((422, path.into()))
        );
    }
}

#[test]
fn a_refusal_is_short_and_quotes_no_secret() {
    let secret = json!({"type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": "hunter2", "a/b": "hunter2"}});
    assert_eq!(outcome("v1", "Secret", secret, None), Err((422, "data[a/b] data[.dockercfg]".into())));
    let variable = json!({"name": "=".repeat(1000), "value": "hunter2", "valueFrom": {}});
    let pod = json!({"spec": {"containers": [{"name": "a", "image": "a", "env": vec![variable; 1000]}]}});
    assert_eq!(outcome("v1", "Pod", pod, None).unwrap_err().1.split(' ').count(), 100);
}

#[test]
fn data_may_fill_one_mebibyte_exactly() {
    for (kind, field) in [("ConfigMap", "data"), ("Secret", "stringData")] {
        let sized = |size| outcome("v1", kind, json!({field: {"a": "x".repeat(size)}}), None).map(drop);
        assert_eq!([sized(1 << 20), sized((1 << 20) + 1)], [Ok(()), Err((422, "data".into()))]);
    }
}
