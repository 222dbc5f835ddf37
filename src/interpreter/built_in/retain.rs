//! Carries over from a live copy what its member chose, so that an apply neither undoes it nor is refused for it.
//!
//! A Service's addresses need nothing here: a member's API server keeps the IPs and node ports that an update leaves out.

use flotilla_api::json::Json;
use flotilla_api::time;
use serde_json::Value;

use super::{JOB_LABELS, Kind, TOKEN_OWNER, TOKEN_TYPE};
use crate::ownership;

const RESTARTED_AT: [&str; 5] = ["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];
/// How Argo Rollouts points a Service at one revision. A selector is applied as a whole.
const ROLLOUT_REVISION: [&str; 3] = ["spec", "selector", "rollouts-pod-template-hash"];
/// On a ServiceAccount that a member has added pull secrets to, those that came from the hub.
const HUB_PULL_SECRETS: &str = "flotilla.io/hub-image-pull-secrets";

pub fn retain(desired: &mut Value, live: &Value) {
    match Kind::of(desired) {
        Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet => latest_restart(desired, live),
        Kind::Job if desired["spec"]["manualSelector"] != true => {
            fill(desired, live, &[&["spec", "selector"]]);
            for label in JOB_LABELS {
                fill(desired, live, &[&["spec", "template", "metadata", "labels", label]]);
            }
        }
        Kind::Service if desired["spec"]["selector"].is_object() => fill(desired, live, &[&ROLLOUT_REVISION]),
        Kind::Pod => pod(desired, live),
        Kind::Claim => fill(desired, live, &[&["spec", "volumeName"], &["spec", "storageClassName"]]),
        Kind::Volume => {
            let claim = ["spec", "claimRef"];
            let same = |field| desired.at(&claim)[field] == live.at(&claim)[field];
            if desired.at(&claim).is_null() || same("name") && same("namespace") {
                desired.set(&claim, live.at(&claim).clone());
            }
        }
        Kind::ServiceAccount => pull_secrets(desired, live),
        Kind::Secret if desired["type"] == TOKEN_TYPE => fill(desired, live, &[&["data"], &TOKEN_OWNER]),
        Kind::ClusterRole if !desired["aggregationRule"].is_null() => fill(desired, live, &[&["rules"]]),
        _ => {}
    }
}

/// Whether it is one of the usual kinds, in a state in which [`retain`] has nothing to carry over.
pub fn is_the_hubs_alone(object: &Value) -> bool {
    match Kind::of(object) {
        Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet => object.at(&RESTARTED_AT).is_null(),
        Kind::Secret => object["type"] != TOKEN_TYPE,
        _ => object["apiVersion"] == "v1" && object["kind"] == "ConfigMap",
    }
}

/// Takes from `live` each of these fields that `desired` lacks.
fn fill(desired: &mut Value, live: &Value, paths: &[&[&str]]) {
    for path in paths {
        if desired.at(path).is_null() {
            desired.set(path, live.at(path).clone());
        }
    }
}

/// A `rollout restart` counts wherever it was run. Going back to an earlier one would restart the pods again.
fn latest_restart(desired: &mut Value, live: &Value) {
    if time::parse(live.text(&RESTARTED_AT)) > time::parse(desired.text(&RESTARTED_AT)) {
        desired.set(&RESTARTED_AT, live.at(&RESTARTED_AT).clone());
    }
}

/// A pod's `spec` may hardly change, so all that the member's scheduler and admission added to it must stay.
fn pod(desired: &mut Value, live: &Value) {
    for field in ["nodeName", "serviceAccountName", "serviceAccount", "priority", "preemptionPolicy"] {
        fill(desired, live, &[&["spec", field]]);
    }
    let mut tolerations = live.items(&["spec", "tolerations"]).to_vec();
    let added = desired.items(&["spec", "tolerations"]).iter().filter(|one| !tolerations.contains(one));
    tolerations.extend(added.cloned().collect::<Vec<_>>());
    desired.set(&["spec", "tolerations"], tolerations);
    desired.unset_if_empty(&["spec", "tolerations"]);
}

/// The list is applied as a whole, so the member's entries must be in it, but not those that the hub has dropped.
fn pull_secrets(desired: &mut Value, live: &Value) {
    let field = ["imagePullSecrets"];
    let ours = desired.items(&field);
    let earlier = live.annotation(HUB_PULL_SECRETS);
    let shared = ownership::other_managers(live).any(|entry| !entry["fieldsV1"]["f:imagePullSecrets"].is_null());
    if earlier.is_none() && (ours.is_empty() || !shared) {
        return;
    }
    let was_ours = |secret: &Value| earlier.unwrap_or_default().split(',').any(|name| secret["name"] == name);
    let kept = live.items(&field).iter().filter(|secret| ours.contains(secret) || !was_ours(secret));
    let added = ours.iter().filter(|secret| !live.items(&field).contains(secret));
    let merged: Value = kept.chain(added).cloned().collect();
    let names = ours.iter().map(|secret| secret.text(&["name"])).collect::<Vec<_>>().join(",");
    desired.set(&field, merged);
    desired.unset_if_empty(&field);
    desired.set(&["metadata", "annotations", HUB_PULL_SECRETS], names);
}
