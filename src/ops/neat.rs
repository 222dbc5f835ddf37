//! Turns an object that was read from a server back into one that a person could have written. Pure.

use flotilla_api::json::Json;
use flotilla_api::resource::{Origin, Resource};
use flotilla_api::{defaults, schema};
use flotilla_interpreter::Interpreter;
use serde_json::Value;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The labels and annotations that a server or a control plane writes. One that ends in `/` stands for its domain.
const MARKS: &[&str] = &[
    LAST_APPLIED,
    "flotilla.io/at-least",
    "flotilla.io/carried-replicas",
    "flotilla.io/left-behind",
    "flotilla.io/left-by",
    "kubernetes.io/metadata.name",
    "karmada.io/managed",
    "propagationpolicy.karmada.io/",
    "clusterpropagationpolicy.karmada.io/",
    "resourcebinding.karmada.io/",
    "clusterresourcebinding.karmada.io/",
    "work.karmada.io/name",
    "work.karmada.io/namespace",
    "work.karmada.io/permanent-id",
    "resourcetemplate.karmada.io/uid",
    "resourcetemplate.karmada.io/generation",
    "resourcetemplate.karmada.io/managed-labels",
    "resourcetemplate.karmada.io/managed-annotations",
    "flotilla.io/applied",
    "flotilla.io/at-least",
    "flotilla.io/autoscaled",
    "flotilla.io/autoscaler-left",
    "flotilla.io/carried-replicas",
    "flotilla.io/deferred-at",
    "flotilla.io/hub-image-pull-secrets",
    "flotilla.io/hub-replicas",
    "flotilla.io/keep",
    "endpoints.kubernetes.io/last-change-trigger-time",
];

/// These tell a reader something even where they hold their default.
const WORTH_SAYING: [&str; 5] = ["replicas", "selector", "emptyDir", "podSelector", "policyTypes"];

/// Without its status, the server's metadata, a control plane's marks, and what its cluster allocated.
pub fn clean(mut object: Value) -> Value {
    Interpreter::default().strip(&mut object);
    object.unset(&["status"]);
    object.map_mut(&["metadata"]).retain(|key, _| matches!(&**key, "name" | "namespace" | "labels" | "annotations"));
    let is_mark = |key: &str| MARKS.iter().any(|mark| key == *mark || mark.ends_with('/') && key.starts_with(mark));
    for section in ["labels", "annotations"] {
        object.map_mut(&["metadata", section]).retain(|key, _| !is_mark(key));
        object.unset_if_empty(&["metadata", section]);
    }
    if object["apiVersion"] == "v1" && object["kind"] == "Namespace" {
        object.unset(&["spec"]);
    }
    object
}

/// Without the fields of its `spec` that the server would fill in just so.
pub fn without_defaults(resource: &Resource, mut object: Value) -> Value {
    // `None` if it has a field that is not known here, which must not pass for a default.
    let stored = |object: &Value| {
        let mut object = object.clone();
        schema::normalize(resource.schema(), &mut object).ok().filter(Vec::is_empty)?;
        defaults::apply(resource, &mut object);
        Some(object)
    };
    let goal = stored(&object).filter(|_| resource.origin == Origin::Kubernetes && resource.namespaced);
    let mut places = Vec::from_iter(goal.is_some().then(|| "/spec".to_owned()));
    while let Some(place) = places.pop() {
        let found = object.pointer(&place).unwrap_or(&Value::Null);
        places.extend((0..found.items(&[]).len()).map(|index| format!("{place}/{index}")));
        for key in found.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect::<Vec<_>>() {
            let mut shorter = object.clone();
            shorter.pointer_mut(&place).and_then(|parent| parent.unset(&[&key]));
            if !WORTH_SAYING.contains(&&*key) && stored(&shorter) == goal {
                object = shorter;
            } else {
                places.push(format!("{place}/{}", key.replace('~', "~0").replace('/', "~1")));
            }
        }
    }
    object
}

#[cfg(test)]
mod tests {
    use flotilla_api::resource::Catalog;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_export_reads_as_it_was_written() {
        let catalog = Catalog::built_in();
        let resource = catalog.by_kind("apps/v1", "Deployment").unwrap();
        let labels = json!({"app": "web", "resourcetemplate.karmada.io/retain-replicas": "true"});
        let written = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "labels": labels},
            "spec": {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}, "template": {
                "metadata": {"labels": {"app": "web"}},
                "spec": {
                    "containers": [{"name": "main", "image": "nginx:1.27", "imagePullPolicy": "Always"}],
                    "volumes": [{"name": "tmp", "emptyDir": {}}],
                },
            }},
        });
        let mut export = written.clone();
        defaults::apply(resource, &mut export);
        let marks = json!({
            "uid": "u", "finalizers": ["f"], "annotations": {"deployment.kubernetes.io/revision": "3", LAST_APPLIED: "{}"},
            "labels": {"karmada.io/managed": "true", "propagationpolicy.karmada.io/permanent-id": "p"},
        });
        json_patch::merge(&mut export, &json!({"metadata": marks, "status": {"replicas": 1}}));
        assert_eq!(without_defaults(resource, clean(export.clone())), written);

        export["spec"]["fromTheFuture"] = true.into();
        assert_eq!(without_defaults(resource, export.clone()), export);
    }
}
