//! A member gets what the user wrote, soon, and keeps what is its own.

mod add_ons;
mod applying;
mod oldest;
mod workloads;

use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::*;

fn job(s: &Scene, name: &str, spec: Value) -> Value {
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1"}]}});
    s.object("batch/v1", "Job", name, json!({"spec": merged(json!({"template": pod}), spec)}))
}

/// Its rule is for a kind that nobody serves, unless `hook` says otherwise.
fn webhook_configuration(hook: Value) -> Value {
    let rule = json!({"apiGroups": ["absent.example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["things"]});
    let usual = json!({
        "name": "check.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"service": {"name": "checker", "namespace": "default"}},
    });
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": unique("hooks")}, "webhooks": [merged(usual, hook)],
    })
}

fn cluster_policy(s: &Scene, templates: &[&Value], terms: Value) -> Value {
    let policy = s.policy(&unique("p"), templates, terms);
    merged(policy, json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}}))
}

/// A JSON patch, by some manager in a member.
#[track_caller]
fn edit(member: &Api, object: &Value, manager: &str, operations: Value) {
    member
        .send("PATCH", &format!("{}?fieldManager={manager}", path_of(object)), JSON_PATCH, operations.to_string())
        .ok();
}

fn set(path: &str, value: impl Into<Value>) -> Value {
    json!([{"op": "add", "path": path, "value": value.into()}])
}

/// Changes a label on the hub, and returns the first member's copy once it has that.
#[track_caller]
fn released(s: &Scene, template: &Value) -> Value {
    let mark = unique("release");
    s.hub.patch(&path_of(template), &json!({"metadata": {"labels": {"release": mark}}}));
    arrives(&s.members[0], template, |copy| copy["metadata"]["labels"]["release"] == mark)
}
