//! The part of a copy's status that the hub needs. What changes often and says little stays in the member.

use flotilla_api::json::Json;
use serde_json::{Value, json};

use super::Kind;
use crate::generations;

pub fn reflect(live: &Value) -> Option<Value> {
    let (kind, status) = (Kind::of(live), live.get("status").filter(|status| status.is_object())?);
    let besides_counts: &[&str] = match kind {
        Kind::Deployment | Kind::ReplicaSet | Kind::DaemonSet => &["observedGeneration", "conditions"],
        Kind::StatefulSet => &["observedGeneration", "currentRevision", "updateRevision"],
        Kind::DisruptionBudget => &["observedGeneration", "conditions", "disruptedPods"],
        Kind::Job => &["conditions", "startTime", "completionTime"],
        Kind::Autoscaler => &["conditions"],
        Kind::Service if live["spec"]["type"] == "LoadBalancer" => &["loadBalancer"],
        Kind::Service => return None,
        _ => return Some(status.clone()),
    };
    let mut reflected = pick(status, kind.counts().iter().chain(besides_counts));
    for condition in reflected.items_mut(&["conditions"]) {
        *condition = pick(condition, &["type", "status", "reason", "message"]);
    }
    if kind.observes_generation() {
        generations::stamp(&mut reflected, live);
    }
    if matches!(kind, Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet) {
        reflected.set(&["specReplicas"], live["spec"]["replicas"].clone());
    }
    Some(reflected)
}

fn pick<'a>(from: &Value, fields: impl IntoIterator<Item = &'a &'a str>) -> Value {
    let mut picked = json!({});
    fields.into_iter().for_each(|field| picked.set(&[field], from[field].clone()));
    picked
}
