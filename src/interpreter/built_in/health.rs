//! Whether a copy does what its spec asks, and whether it has run to its end.

use flotilla_api::json::Json;
use flotilla_api::karmada::work::{Testimony, Vitals};
use serde_json::Value;

use super::{Kind, number};
use crate::conditions::{find, holds};
use crate::standard;

/// The names under which other kinds commonly count their ready pods.
const READY_COUNTS: [&str; 5] = ["readyReplicas", "availableReplicas", "numberReady", "readyInstances", "ready"];

pub fn is_healthy(live: &Value) -> bool {
    let (kind, status) = (Kind::of(live), &live["status"]);
    let generation = number(&live["metadata"]["generation"]);
    if kind.observes_generation() && number(&status["observedGeneration"]) < generation {
        return false;
    }
    let has_address = || {
        let addresses = status.items(&["loadBalancer", "ingress"]);
        addresses.iter().any(|one| !one.text(&["ip"]).is_empty() || !one.text(&["hostname"]).is_empty())
    };
    match kind {
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet => {
            is_rolled_out(kind, &live["spec"], status)
        }
        Kind::Job => !holds(status, "Failed"),
        Kind::Pod => status["phase"] == "Succeeded" || status["phase"] == "Running" && holds(status, "Ready"),
        Kind::Service => live["spec"]["type"] != "LoadBalancer" || has_address(),
        Kind::Ingress => has_address(),
        Kind::Claim => status["phase"] == "Bound",
        Kind::Volume => status["phase"] != "Failed",
        Kind::DisruptionBudget => number(&status["currentHealthy"]) >= number(&status["desiredHealthy"]),
        Kind::Definition => holds(status, "Established"),
        // What has run to its end need not be available any more.
        _ => standard::is_well(live) || find(status, "Ready").is_none() && vitals(live, status).is_finished,
    }
}

/// Whether the pods that should be new are, and enough are available.
fn is_rolled_out(kind: Kind, spec: &Value, status: &Value) -> bool {
    let count = |field| number(&status[field]);
    let (wanted, updated, available) = match kind {
        Kind::DaemonSet => (count("desiredNumberScheduled"), count("updatedNumberScheduled"), count("numberAvailable")),
        _ => (spec["replicas"].as_i64().unwrap_or(1), count("updatedReplicas"), count("availableReplicas")),
    };
    let left_old = if kind == Kind::ReplicaSet || spec["updateStrategy"]["type"] == "OnDelete" {
        wanted
    } else {
        number(&spec["updateStrategy"]["rollingUpdate"]["partition"])
    };
    updated >= wanted.saturating_sub(left_old) && available >= wanted.max(updated)
}

/// `status` is as it was reflected.
pub fn vitals(manifest: &Value, status: &Value) -> Vitals {
    let (kind, count) = (Kind::of(manifest), |field| number(&status[field]));
    let (ready, pods, updated) = match kind {
        Kind::Deployment | Kind::StatefulSet => {
            (Some(count("readyReplicas")), count("replicas"), count("updatedReplicas"))
        }
        Kind::ReplicaSet => (Some(count("readyReplicas")), count("replicas"), 0),
        Kind::DaemonSet => {
            (Some(count("numberReady")), count("currentNumberScheduled"), count("updatedNumberScheduled"))
        }
        Kind::CronJob => (None, status.items(&["active"]).len() as i64, 0),
        Kind::Other => {
            let ready = READY_COUNTS.iter().find_map(|field| status[field].as_i64());
            (ready, count("replicas"), status["updatedReplicas"].as_i64().unwrap_or(i64::MAX))
        }
        _ => (None, 0, 0),
    };
    let is_stale = status["observedGeneration"].as_i64().is_some_and(|seen| seen < count("generation"));
    let serves = find(status, "Available").is_some() || manifest["spec"]["replicas"].is_number() || ready > Some(0);
    Vitals {
        ready: ready.map(|ready| ready.clamp(0, i32::MAX.into()) as i32),
        is_finished: match kind {
            Kind::Job => is_finished(status),
            Kind::Pod => status["phase"] == "Succeeded",
            // As Tekton's runs say it. What serves means its rollout.
            Kind::Other if serves => false,
            Kind::Other => ["Succeeded", "Complete", "Completed"].iter().any(|end| holds(status, end)),
            _ => false,
        },
        is_autoscaled: false,
        has_old_pods: pods > updated || pods > 0 && is_stale,
        testimony: match kind {
            Kind::Other if ready.is_some() || find(status, "Ready").is_some() => Testimony::Readiness,
            Kind::Other if status.as_object().is_some_and(|fields| !fields.is_empty()) => Testimony::AStatus,
            _ => Testimony::Nothing,
        },
    }
}

pub fn may_have_finished(manifest: &Value, last_status: &Value) -> bool {
    match Kind::of(manifest) {
        Kind::Job => is_finished(last_status) || !manifest["spec"]["ttlSecondsAfterFinished"].is_null(),
        Kind::Pod => last_status["phase"] == "Succeeded",
        _ => false,
    }
}

pub(super) fn is_finished(job_status: &Value) -> bool {
    holds(job_status, "Complete") || holds(job_status, "Failed")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_custom_kind_has_finished_only_if_it_does_not_serve() {
        let holding = |kinds: &[&str]| json!({"conditions": Vec::from_iter(kinds.iter().map(|kind| json!({"type": kind, "status": "True"})))});
        for (spec, status, is_finished, testimony) in [
            (json!({}), json!(null), false, Testimony::Nothing),
            (json!({}), holding(&["Completed"]), true, Testimony::AStatus),
            (json!({}), holding(&["Completed", "Available"]), false, Testimony::AStatus),
            (json!({"replicas": 0}), holding(&["Completed"]), false, Testimony::AStatus),
            (json!({}), holding(&["Ready"]), false, Testimony::Readiness),
        ] {
            let read = vitals(&json!({"apiVersion": "example.com/v1", "kind": "Thing", "spec": spec}), &status);
            assert_eq!((read.is_finished, read.testimony), (is_finished, testimony), "{spec} {status}");
        }
    }
}
