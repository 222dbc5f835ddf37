use serde_json::json;

use super::*;
use crate::schema::of;

fn stored(api_version: &str, kind: &str, mut object: Value) -> (Value, Vec<String>) {
    let schema = of(api_version, kind).unwrap();
    let unknown = normalize(schema, &mut object).unwrap();
    let mut again = object.clone();
    assert_eq!((normalize(schema, &mut again).unwrap().len(), &again), (0, &object), "a second pass changed it");
    (object, unknown)
}

#[test]
fn a_pod_comes_back_as_go_would_write_it() {
    let (pod, unknown) = stored(
        "v1",
        "Pod",
        json!({
            "metadata": {"name": "a", "labels": {}, "creationTimestamp": null, "annotations": {"empty": null}},
            "spec": {
                "hostNetwork": false, "priority": 0, "securityContext": {}, "affinity": null, "volumes": [],
                "containers": [{"imgae": "x"}, {"name": "b", "resources": {"limits": {"cpu": 0.5, "memory": "1.5Gi"}}}],
            },
            "status": {"conditions": [{"type": "Ready", "lastTransitionTime": "2024-01-01T01:00:00.9+01:00"}]},
        }),
    );
    assert_eq!(unknown, ["spec.containers[0].imgae"]);
    assert_eq!(
        pod,
        json!({
            "metadata": {"name": "a", "annotations": {"empty": ""}},
            "spec": {"priority": 0, "securityContext": {}, "containers": [
                {"name": "", "resources": {}},
                {"name": "b", "resources": {"limits": {"cpu": "500m", "memory": "1536Mi"}}},
            ]},
            "status": {"conditions": [
                {"type": "Ready", "status": "", "lastProbeTime": null, "lastTransitionTime": "2024-01-01T00:00:00Z"},
            ]},
        })
    );
}

#[test]
fn an_empty_list_without_omitempty_becomes_null() {
    let (role, _) = stored("rbac.authorization.k8s.io/v1", "Role", json!({"rules": []}));
    assert_eq!(role, json!({"metadata": {}, "rules": null}));
}

#[test]
fn base64_may_have_line_breaks() {
    let (secret, _) = stored("v1", "Secret", json!({"data": {"a": "aGVs\nbG8=\n", "empty": ""}}));
    assert_eq!(secret["data"], json!({"a": "aGVsbG8=", "empty": ""}));
}

#[test]
fn a_wrong_type_is_a_bad_request_that_names_the_field_but_not_the_value() {
    for (kind, mut object, field) in [
        ("Secret", json!({"data": {"key": "hunter2!"}}), "data.key must be base64"),
        ("ConfigMap", json!({"data": {"port": 80}}), "data.port must be a string"),
        ("Pod", json!({"spec": {"priority": 3_000_000_000u64}}), "spec.priority must be a 32-bit"),
        ("Pod", json!({"spec": {"containers": {}}}), "spec.containers must be a list"),
        ("Pod", json!({"spec": {"overhead": {"cpu": "hunter2"}}}), "spec.overhead.cpu must be a quantity"),
        ("Pod", json!({"status": {"startTime": "2024-01-01"}}), "status.startTime must be a time"),
        ("Pod", json!([]), "an object was expected"),
    ] {
        let error = normalize(of("v1", kind).unwrap(), &mut object).unwrap_err();
        assert!(error.code == 400 && error.message.starts_with(field) && !error.message.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_apply_configuration_gains_and_loses_no_known_field() {
    let mut partial = json!({"spec": {"hostNetwork": false, "affinity": null, "containers": [{"name": "a"}], "x": 1}});
    assert_eq!(normalize_partial(of("v1", "Pod").unwrap(), &mut partial).unwrap(), ["spec.x"]);
    assert_eq!(partial, json!({"spec": {"hostNetwork": false, "affinity": null, "containers": [{"name": "a"}]}}));
}

#[test]
fn a_policy_is_pruned_and_defaulted_as_a_custom_resource() {
    let spec = json!({"propagateDeps": false, "preemption": null, "failover": null, "stray": 1});
    let (policy, unknown) = stored("policy.karmada.io/v1alpha1", "PropagationPolicy", json!({"spec": spec}));
    assert_eq!(unknown, ["spec.stray"]);
    assert_eq!(
        policy["spec"],
        json!({
            "propagateDeps": false, "preemption": "Never", "conflictResolution": "Abort", "priority": 0,
            "schedulerName": "default-scheduler",
        })
    );
}

#[test]
fn a_custom_resource_keeps_what_its_schema_preserves() {
    let schema = Schema::from_openapi(&json!({"type": "object", "properties": {
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"strict": {"type": "object"}}},
        "maybe": {"type": "string", "nullable": true, "default": "x"},
        "outer": {"type": "object", "default": {}, "properties": {"inner": {"type": "integer", "default": 1}}},
        "pod": {"type": "object", "x-kubernetes-embedded-resource": true},
    }}));
    let mut object = json!({
        "metadata": {"name": "a", "x": 1}, "free": {"a": null, "strict": {"x": 1}}, "maybe": null,
        "pod": {"kind": "Pod", "metadata": {"x": 1}, "spec": {}},
    });
    let unknown = normalize(&schema, &mut object).unwrap();
    assert_eq!(unknown, ["free.strict.x", "metadata.x", "pod.metadata.x", "pod.spec"]);
    assert_eq!(
        object,
        json!({
            "metadata": {"name": "a"}, "free": {"a": null, "strict": {}}, "maybe": null, "outer": {"inner": 1},
            "pod": {"kind": "Pod", "metadata": {}},
        })
    );
}
