//! Whether a copy does what its spec asks, and whether it has run to its end.

use serde_json::Value;

use super::{Kind, number};
use crate::api::json::Json;
use crate::interpreter::conditions::{find, holds};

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
        _ => find(status, "Ready").is_none_or(|ready| {
            ready["status"] == "True" && ready["observedGeneration"].as_i64().is_none_or(|seen| seen >= generation)
        }),
    }
}

/// Whether the pods that should be new are, and enough are available.
pub(super) fn is_rolled_out(kind: Kind, spec: &Value, status: &Value) -> bool {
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
