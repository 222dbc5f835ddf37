//! Custom resources, admission webhooks and aggregated APIs.
//!
//! Most scenarios run on a real kube-apiserver too, which keeps their expectations honest.

mod aggregation;
mod custom_resources;
mod karmada_guide;
pub mod mock;
mod webhooks;

use serde_json::{Value, json};

use crate::harness::{Api, eventually};

/// Makes two tests of a scenario: one on flotilla, one on Kubernetes.
macro_rules! as_in_kubernetes {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn on_flotilla() {
                super::$scenario(&crate::harness::Hub::start());
            }

            #[test]
            fn on_kubernetes() {
                super::$scenario(crate::harness::KubeApiserver::shared());
            }
        }
    )+};
}
use as_in_kubernetes;

/// The definition of `Widget` in a group.
fn widgets(group: &str, versions: Value) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"}, "versions": versions},
    })
}

/// A served version whose `spec` has this schema, and whose `status` may hold anything.
fn version(name: &str, storage: bool, spec: Value) -> Value {
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": status}});
    json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": schema}})
}

/// Creates a definition, and waits until its kind is served.
fn define(api: &Api, crd: &Value) {
    api.create(crd);
    let path = format!("/apis/{}/v1", crd["spec"]["group"].as_str().unwrap());
    eventually("the kind is discovered", || api.get(&path));
    api.kubectl(&["wait", "--for=condition=Established", "crd", crd["metadata"]["name"].as_str().unwrap()]).ok();
}

fn widget(api_version: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name, "namespace": "default"}, "spec": spec})
}
