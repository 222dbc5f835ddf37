//! Autoscaling over the fleet: by metrics, by the clock, and by the members' own autoscalers.

mod adapter;
mod admission;
mod cron;
mod horizontal;
mod syncer;

use serde_json::{Value, json};

use crate::harness::path_of;
use crate::harness::scene::merged;

/// A FederatedHPA or a CronFederatedHPA, named after `target`.
fn aimed(kind: &str, target: &Value, spec: Value) -> Value {
    let metadata = json!({"name": target["metadata"]["name"], "namespace": target["metadata"]["namespace"]});
    let aim = json!({"apiVersion": target["apiVersion"], "kind": target["kind"], "name": metadata["name"]});
    let spec = merged(json!({"scaleTargetRef": aim}), spec);
    json!({"apiVersion": "autoscaling.karmada.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn deployment(name: &str) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "nginx"}]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    })
}

fn count(api: &crate::harness::Api, template: &Value) -> i64 {
    api.get(&path_of(template)).unwrap()["spec"]["replicas"].as_i64().unwrap()
}
