//! Takes out of a template what one cluster chose, and each member must choose for itself.

use flotilla_api::json::Json;
use flotilla_api::well_known::ALLOCATED_NODE_PORTS;
use serde_json::{Value, json};

use super::{JOB_LABELS, Kind, TOKEN_OWNER, TOKEN_TYPE};

const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

pub fn strip(template: &mut Value) {
    let kind = Kind::of(template);
    match kind {
        Kind::Service => service(template),
        Kind::Job if template["spec"]["manualSelector"] != true => job(template),
        Kind::ServiceAccount => service_account(template),
        Kind::Secret if template["type"] == TOKEN_TYPE => unset(template, &[&["data"], &TOKEN_OWNER]),
        Kind::Claim if template.annotation(BOUND_BY_CONTROLLER).is_some() => {
            unset(template, &[&["spec", "volumeName"]])
        }
        Kind::Volume => unset(template, &[&["spec", "claimRef", "uid"], &["spec", "claimRef", "resourceVersion"]]),
        Kind::ClusterRole if !template["aggregationRule"].is_null() => unset(template, &[&["rules"]]),
        _ => {}
    }
    for annotation in generated_annotations(kind) {
        template.unset(&["metadata", "annotations", annotation]);
    }
    template.unset_if_empty(&["metadata", "annotations"]);
}

fn generated_annotations(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Deployment => &["deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history"],
        Kind::DaemonSet => &["deprecated.daemonset.template.generation"],
        Kind::Service => &[ALLOCATED_NODE_PORTS],
        Kind::Volume => &[BOUND_BY_CONTROLLER],
        Kind::Claim => &[
            BOUND_BY_CONTROLLER,
            "pv.kubernetes.io/bind-completed",
            "volume.kubernetes.io/selected-node",
            "volume.kubernetes.io/storage-provisioner",
            "volume.beta.kubernetes.io/storage-provisioner",
        ],
        _ => &[],
    }
}

fn service(service: &mut Value) {
    let listed = service.annotation(ALLOCATED_NODE_PORTS).unwrap_or_default();
    let allocated: Vec<i64> = listed.split(',').filter_map(|port| port.parse().ok()).collect();
    let release = |place: &mut Value, field| {
        if place[field].as_i64().is_some_and(|port| allocated.contains(&port)) {
            place.unset(&[field]);
        }
    };
    let Some(spec) = service.at_mut(&["spec"]) else { return };
    spec.items_mut(&["ports"]).iter_mut().for_each(|port| release(port, "nodePort"));
    release(spec, "healthCheckNodePort");
    if spec["clusterIP"] != "None" {
        unset(spec, &[&["clusterIP"], &["clusterIPs"]]);
    }
    // The hub's default, which a member with only IPv6 would refuse.
    if spec["ipFamilies"] == json!(["IPv4"]) {
        spec.unset(&["ipFamilies"]);
    }
}

fn job(job: &mut Value) {
    // A Job with no labels of its own is given its pods'.
    let labelled_as_its_pods = JOB_LABELS[..2].iter().any(|label| job.label(label).is_some());
    for label in JOB_LABELS {
        job.unset(&["spec", "template", "metadata", "labels", label]);
        if labelled_as_its_pods {
            job.unset(&["metadata", "labels", label]);
        }
    }
    job.unset(&["spec", "selector"]);
    job.unset_if_empty(&["spec", "template", "metadata", "labels"]);
    job.unset_if_empty(&["metadata", "labels"]);
}

fn service_account(account: &mut Value) {
    let generated = format!("{}-token-", account.name());
    if let Some(Value::Array(secrets)) = account.at_mut(&["secrets"]) {
        secrets.retain(|secret| !secret.text(&["name"]).starts_with(&generated));
    }
    account.unset_if_empty(&["secrets"]);
}

fn unset(object: &mut Value, paths: &[&[&str]]) {
    for path in paths {
        object.unset(path);
    }
}
