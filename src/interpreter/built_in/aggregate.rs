//! Folds the members' statuses into one for the template, such that `kubectl wait` and `kubectl rollout status` on the
//! hub succeed only when they would in every member.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::AggregatedStatusItem;
use serde_json::{Value, json};

use super::health::is_finished;
use super::progress::{self, Obstacle};
use super::{Kind, number};
use crate::conditions::{self, in_all, in_any};
use crate::generations;

type Items<'a> = &'a [AggregatedStatusItem];

pub fn aggregate(template: &Value, items: Items, obstacle: Option<&Obstacle>) -> Option<Value> {
    let kind = Kind::of(template);
    if matches!(kind, Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::DaemonSet) {
        return Some(progress::status(kind, template, items, obstacle));
    }
    let mut status = json!({});
    for field in kind.counts() {
        let sum = each(items, field).map(number).fold(0, i64::saturating_add);
        status.set(&[field], sum.clamp(0, i32::MAX.into()));
    }
    let all = |kind| in_all(kind, template, items);
    let any = |kind| in_any(kind, template, items);
    match kind {
        Kind::Job if is_finished(&template["status"]) => return None,
        Kind::Job => job(&mut status, template, items),
        Kind::CronJob => {
            status.set(&["active"], joined(items, &["active"]));
            for field in ["lastScheduleTime", "lastSuccessfulTime"] {
                status.set(&[field], times(items, field).chain(template["status"][field].as_str()).max());
            }
        }
        Kind::Pod => {
            status.set(&["phase"], phase(items, &["Failed", "Pending", "Running", "Succeeded"]));
            for field in ["containerStatuses", "initContainerStatuses"] {
                status.set(&[field], joined(items, &[field]));
            }
            status.set(&["qosClass"], template["status"]["qosClass"].clone());
            conditions::put(&mut status, ["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(all));
        }
        Kind::Service | Kind::Ingress => {
            let mut addresses = joined(items, &["loadBalancer", "ingress"]).unwrap_or_default();
            addresses.sort_by_cached_key(Value::to_string);
            addresses.dedup();
            status["loadBalancer"] = if addresses.is_empty() { json!({}) } else { json!({"ingress": addresses}) };
        }
        Kind::Claim => status.set(&["phase"], phase(items, &["Lost", "Pending", "Bound"])),
        Kind::Volume => status.set(&["phase"], phase(items, &["Failed", "Pending", "Available", "Bound", "Released"])),
        Kind::DisruptionBudget => {
            for item in items {
                let disrupted = item.status.as_ref().and_then(|status| status["disruptedPods"].as_object());
                for (pod, time) in disrupted.into_iter().flatten() {
                    status.set(&["disruptedPods", &format!("{}/{pod}", item.cluster_name)], time.clone());
                }
            }
            conditions::put(&mut status, [all("DisruptionAllowed")]);
        }
        Kind::Autoscaler if template["apiVersion"] == "autoscaling/v1" => {}
        Kind::Autoscaler => {
            conditions::put(&mut status, [all("AbleToScale"), all("ScalingActive"), any("ScalingLimited")])
        }
        _ => return None,
    }
    if kind.observes_generation() {
        let observed = !items.is_empty() && generations::all_observed(template, items);
        let generation = if observed { ["metadata", "generation"] } else { ["status", "observedGeneration"] };
        status.set(&["observedGeneration"], template.at(&generation).clone());
    }
    Some(status)
}

/// A Job fails as soon as one member's does, and is complete when all are. After that its status stands.
fn job(status: &mut Value, template: &Value, items: Items) {
    let in_every = |kind| in_all(kind, template, items).filter(|condition| condition["status"] == "True");
    let failed = in_any("Failed", template, items);
    let started = template["status"]["startTime"].as_str().or_else(|| times(items, "startTime").min());
    status.set(&["startTime"], started);
    if failed.is_some() {
        status.unset(&["active"]);
        status.unset(&["ready"]);
        conditions::put(status, [in_any("FailureTarget", template, items), failed]);
    } else {
        conditions::put(status, ["Suspended", "SuccessCriteriaMet", "Complete"].map(in_every));
        if is_finished(status) {
            status.set(&["completionTime"], times(items, "completionTime").max());
        }
    }
    // Helm 3 reads no condition. It compares these two with the spec of one copy.
    if let Some(completions) =
        template["spec"]["completions"].as_i64().filter(|_| !conditions::holds(status, "Complete"))
    {
        status.set(&["succeeded"], number(&status["succeeded"]).min(completions - 1).max(0));
    }
    if let Some(limit) = template["spec"]["backoffLimit"].as_i64().filter(|_| !conditions::holds(status, "Failed")) {
        status.set(&["failed"], number(&status["failed"]).min(limit));
    }
}

/// The first of `order` that any member is in. One that has not said is pending.
fn phase<'a>(items: Items, order: &[&'a str]) -> &'a str {
    let is_in = |item: &AggregatedStatusItem, phase| {
        item.status.as_ref().and_then(|status| status["phase"].as_str()).unwrap_or("Pending") == phase
    };
    order.iter().copied().find(|phase| items.iter().any(|item| is_in(item, *phase))).unwrap_or("Pending")
}

fn joined(items: Items, path: &[&str]) -> Option<Vec<Value>> {
    let all: Vec<_> =
        items.iter().flat_map(|item| &item.status).flat_map(|status| status.items(path)).cloned().collect();
    (!all.is_empty()).then_some(all)
}

/// API servers write times in UTC and in whole seconds, so they sort as text.
fn times<'a>(items: Items<'a>, field: &'a str) -> impl Iterator<Item = &'a str> {
    each(items, field).filter_map(Value::as_str)
}

fn each<'a>(items: Items<'a>, field: &'a str) -> impl Iterator<Item = &'a Value> {
    items.iter().filter_map(move |item| item.status.as_ref()?.get(field))
}
