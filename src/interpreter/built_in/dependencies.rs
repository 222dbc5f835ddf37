//! The ConfigMaps, Secrets, ServiceAccounts and claims that a template names, and an import's derived Service.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Kind;
use crate::api::json::Json;
use crate::api::karmada::service::DERIVED_PREFIX;
use crate::interpreter::Dependency;

const CONFIG_MAP: &str = "ConfigMap";
const SECRET: &str = "Secret";
const ACCOUNT: &str = "ServiceAccount";
const CLAIM: &str = "PersistentVolumeClaim";

/// Every namespace of every member has its own of these.
const ALWAYS_THERE: [(&str, &str); 2] = [(ACCOUNT, "default"), (CONFIG_MAP, "kube-root-ca.crt")];

/// Where a pod's `spec` names an object. `*` stands for each item of a list, or each value of a map.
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
];
const IN_CONTAINER: &[(&str, &[&str])] = &[
    (CONFIG_MAP, &["*", "envFrom", "*", "configMapRef", "name"]),
    (SECRET, &["*", "envFrom", "*", "secretRef", "name"]),
    (CONFIG_MAP, &["*", "env", "*", "valueFrom", "configMapKeyRef", "name"]),
    (SECRET, &["*", "env", "*", "valueFrom", "secretKeyRef", "name"]),
];

type Names<'a> = BTreeSet<(&'static str, &'a str)>;

pub fn dependencies(template: &Value) -> Vec<Dependency> {
    let kind = Kind::of(template);
    if kind == Kind::ServiceImport {
        let derived = format!("{DERIVED_PREFIX}{}", template.name());
        return references([("Service", derived.as_str())].into(), template.namespace());
    }
    let mut names = kind.pod_spec().map(|path| in_pod(template.at(path))).unwrap_or_default();
    if kind == Kind::Ingress {
        collect(template, SECRET, &["spec", "tls", "*", "secretName"], &mut names);
    }
    // A StatefulSet makes these claims itself, and a volume of the same name is only a placeholder.
    for claim in template.items(&["spec", "volumeClaimTemplates"]) {
        names.remove(&(CLAIM, claim.name()));
    }
    references(names, template.namespace())
}

fn in_pod(spec: &Value) -> Names<'_> {
    let mut names = Names::new();
    IN_POD.iter().for_each(|(kind, path)| collect(spec, kind, path, &mut names));
    for containers in ["initContainers", "containers", "ephemeralContainers"] {
        IN_CONTAINER.iter().for_each(|(kind, path)| collect(&spec[containers], kind, path, &mut names));
    }
    names
}

fn collect<'a>(value: &'a Value, kind: &'static str, path: &[&str], names: &mut Names<'a>) {
    match (path, value) {
        ([], Value::String(name)) if !name.is_empty() => drop(names.insert((kind, name))),
        (["*", rest @ ..], Value::Array(items)) => items.iter().for_each(|item| collect(item, kind, rest, names)),
        (["*", rest @ ..], Value::Object(map)) => map.values().for_each(|item| collect(item, kind, rest, names)),
        ([field, rest @ ..], Value::Object(_)) => collect(&value[field], kind, rest, names),
        _ => {}
    }
}

fn references(names: Names, namespace: &str) -> Vec<Dependency> {
    let reference = |(kind, name): (&str, &str)| Dependency {
        api_version: "v1".into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
        label_selector: None,
    };
    names.into_iter().filter(|name| !ALWAYS_THERE.contains(name)).map(reference).collect()
}
