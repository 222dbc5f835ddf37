//! Gateway API through a real hub and ingress. The CRDs here take anything and default nothing.

mod echo;
mod life;
mod traffic;

use serde_json::{Value, json};

use super::{Ingress, put};
use crate::harness::scene::{establish, merged};
use crate::harness::{Api, Hub, eventually, path_of};

const GROUP: &str = "gateway.networking.k8s.io";
const KINDS: [(&str, &str); 6] = [
    ("GatewayClass", "gatewayclasses"),
    ("Gateway", "gateways"),
    ("HTTPRoute", "httproutes"),
    ("GRPCRoute", "grpcroutes"),
    ("ReferenceGrant", "referencegrants"),
    ("BackendTLSPolicy", "backendtlspolicies"),
];

/// ReferenceGrants have only the version that older releases have.
fn version(kind: &str) -> &'static str {
    if kind == "ReferenceGrant" { "v1beta1" } else { "v1" }
}

fn definition((kind, plural): (&str, &str)) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
        "spec": {
            "group": GROUP, "names": {"kind": kind, "plural": plural},
            "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
            "versions": [{"name": version(kind), "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

fn install(hub: &Hub) {
    for kind in KINDS {
        establish(hub, &definition(kind));
    }
}

fn class() -> Value {
    let class = object("GatewayClass", "flotilla", "controllerName: flotilla.io/ingress");
    merged(class, json!({"metadata": {"namespace": null}}))
}

/// `name` has the namespace, unless that is `default`. `spec` is YAML.
fn object(kind: &str, name: &str, spec: &str) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let spec: Value = serde_saphyr::from_str(&format!("{{{spec}}}")).unwrap();
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": format!("{GROUP}/{}", version(kind)), "kind": kind, "metadata": metadata, "spec": spec})
}

fn gateway(name: &str, listeners: &str) -> Value {
    object("Gateway", name, &format!("gatewayClassName: flotilla, listeners: [{listeners}]"))
}

/// On the Gateway `default/door`.
fn http_route(name: &str, host: &str, rules: &str) -> Value {
    let spec = format!("parentRefs: [{{namespace: default, name: door}}], hostnames: [{host}], rules: [{rules}]");
    object("HTTPRoute", name, &spec)
}

/// Waits until the conditions at a pointer into the status have these reasons, for the object's generation.
#[track_caller]
fn shows(api: &Api, like: &Value, pointer: &str, wanted: &str) -> Value {
    eventually(&format!("{} shows {wanted} at {pointer:?}", path_of(like)), || {
        let object = api.get(&path_of(like)).unwrap();
        let conditions = object.pointer(&format!("/status{pointer}/conditions")).and_then(Value::as_array);
        let current =
            conditions.into_iter().flatten().filter(|it| it["observedGeneration"] == object["metadata"]["generation"]);
        let reasons = Vec::from_iter(current.filter_map(|it| it["reason"].as_str())).join(" ");
        if reasons == wanted { Ok(object) } else { Err(object["status"].to_string()) }
    })
}
