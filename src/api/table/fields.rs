//! The fields, besides the name and the namespace, by which each kind can be selected.

use serde_json::Value;

use super::cell::plain;
use crate::resource::{Origin, Resource};

/// The value of a selectable field of a stored object, or `None` if the kind cannot be selected by it.
pub fn field(resource: &Resource, object: &Value, field: &str) -> Option<String> {
    if resource.origin != Origin::Kubernetes {
        return resource.custom.as_ref()?.version().selectable(object, field);
    }
    let read = |path: &str| path.split('.').fold(object, |value, key| &value[key]);
    let or = |path: &str, absent: String| if read(path).is_null() { absent } else { plain(read(path)) };
    let is_core = resource.group.is_empty();
    Some(match (resource.kind.as_str(), field) {
        ("Pod", "spec.nodeName" | "spec.restartPolicy" | "spec.schedulerName" | "spec.serviceAccountName")
        | ("Pod", "status.phase" | "status.podIP" | "status.nominatedNodeName")
        | ("Event", "reason" | "type")
        | ("Secret", "type")
        | ("Service", "spec.type" | "spec.clusterIP")
        | ("Namespace", "status.phase")
        | ("CertificateSigningRequest", "spec.signerName") => plain(read(field)),
        ("Pod", "spec.hostNetwork") | ("Node", "spec.unschedulable") => or(field, "false".into()),
        ("ReplicaSet" | "ReplicationController", "status.replicas") => or(field, "0".into()),
        ("Job", "status.successful") => or("status.succeeded", "0".into()),
        ("Event", "source") if is_core => or("source.component", plain(read("reportingComponent"))),
        ("Event", "reportingComponent") if is_core => plain(read(field)),
        ("Event", "reportingController") if !is_core => plain(read("reportingComponent")),
        ("Event", _) => {
            let key = field.strip_prefix(if is_core { "involvedObject." } else { "regarding." })?;
            let known = ["apiVersion", "kind", "namespace", "name", "uid", "resourceVersion", "fieldPath"];
            known.contains(&key).then(|| plain(&object["involvedObject"][key]))?
        }
        _ => return None,
    })
}
