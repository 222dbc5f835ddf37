//! The ConfigMaps, Secrets, ServiceAccounts and claims that an object names.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::json::Json;

const CONFIG_MAP: &str = "ConfigMap";
pub const SECRET: &str = "Secret";
pub const ACCOUNT: &str = "ServiceAccount";
pub const CLAIM: &str = "PersistentVolumeClaim";
const DEVICES: &str = "ResourceClaim";
const DEVICE_TEMPLATE: &str = "ResourceClaimTemplate";

/// Every namespace of every member has its own of these.
pub const ALWAYS_THERE: [(&str, &str); 2] = [(ACCOUNT, "default"), (CONFIG_MAP, "kube-root-ca.crt")];

/// Where a pod's `spec` names an object.
const IN_POD: &[(&str, &[&str])] = &[
    (ACCOUNT, &["serviceAccountName"]),
    (SECRET, &["imagePullSecrets", "*", "name"]),
    (CLAIM, &["volumes", "*", "persistentVolumeClaim", "claimName"]),
    (CONFIG_MAP, &["volumes", "*", "configMap", "name"]),
    (CONFIG_MAP, &["volumes", "*", "projected", "sources", "*", "configMap", "name"]),
    (SECRET, &["volumes", "*", "projected", "sources", "*", "secret", "name"]),
    (SECRET, &["volumes", "*", "*", "secretName"]),
    (SECRET, &["volumes", "*", "*", "secretRef", "name"]),
    (SECRET, &["volumes", "*", "csi", "nodePublishSecretRef", "name"]),
    (DEVICES, &["resourceClaims", "*", "resourceClaimName"]),
    (DEVICE_TEMPLATE, &["resourceClaims", "*", "resourceClaimTemplateName"]),
];
const IN_CONTAINER: &[(&str, &[&str])] = &[
    (CONFIG_MAP, &["*", "envFrom", "*", "configMapRef", "name"]),
    (SECRET, &["*", "envFrom", "*", "secretRef", "name"]),
    (CONFIG_MAP, &["*", "env", "*", "valueFrom", "configMapKeyRef", "name"]),
    (SECRET, &["*", "env", "*", "valueFrom", "secretKeyRef", "name"]),
];

/// Kinds, and names in the namespace of the object that has them.
pub type Names<'a> = BTreeSet<(&'static str, &'a str)>;

/// Of a kind in [`Names`].
pub fn api_version(kind: &str) -> &'static str {
    if [DEVICES, DEVICE_TEMPLATE].contains(&kind) { "resource.k8s.io/v1" } else { "v1" }
}

/// The `metadata` and `spec` of an object's pods, if it has them where Kubernetes' own kinds do.
pub fn pod_template(object: &Value) -> Option<&Value> {
    let places: [&[&str]; 3] = [&["spec", "template"], &["spec", "jobTemplate", "spec", "template"], &[]];
    let has_containers = |pod: &&Value| pod.at(&["spec", "containers"]).is_array();
    places.into_iter().map(|path| object.at(path)).find(has_containers)
}

/// What must be there before `object` can work. `pod` is the `spec` of its pods, or null.
pub fn named<'a>(object: &'a Value, pod: &'a Value) -> Names<'a> {
    let mut names = in_pod(pod);
    if object["kind"] == "Ingress" {
        collect(object, SECRET, &["spec", "tls", "*", "secretName"], &mut names);
    }
    // A StatefulSet makes these claims itself, and a volume of the same name is only a placeholder.
    for claim in object.items(&["spec", "volumeClaimTemplates"]) {
        names.remove(&(CLAIM, claim.name()));
    }
    names.retain(|name| !ALWAYS_THERE.contains(name));
    names
}

fn in_pod(spec: &Value) -> Names<'_> {
    let mut names = Names::new();
    IN_POD.iter().for_each(|(kind, path)| collect(spec, kind, path, &mut names));
    for containers in ["initContainers", "containers", "ephemeralContainers"] {
        IN_CONTAINER.iter().for_each(|(kind, path)| collect(&spec[containers], kind, path, &mut names));
    }
    names
}

/// Adds each string at `path`, in which `*` stands for each item of a list, or each value of a map.
pub fn collect<'a>(value: &'a Value, kind: &'static str, path: &[&str], names: &mut Names<'a>) {
    match (path, value) {
        ([], Value::String(name)) if !name.is_empty() => drop(names.insert((kind, name))),
        (["*", rest @ ..], Value::Array(items)) => items.iter().for_each(|item| collect(item, kind, rest, names)),
        (["*", rest @ ..], Value::Object(map)) => map.values().for_each(|item| collect(item, kind, rest, names)),
        ([field, rest @ ..], Value::Object(_)) => collect(&value[field], kind, rest, names),
        _ => {}
    }
}
