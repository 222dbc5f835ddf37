//! Folds the members' conditions into one for the template. Its time moves only when its status does.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::AggregatedStatusItem;
use flotilla_api::time;
use serde_json::{Value, json};

pub fn find<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    status.items(&["conditions"]).iter().find(|condition| condition["type"] == kind)
}

pub fn holds(status: &Value, kind: &str) -> bool {
    find(status, kind).is_some_and(|condition| condition["status"] == "True")
}

/// A condition that holds if it does in every member. Otherwise the worst member speaks. It is absent until one
/// member has it.
pub fn in_all(kind: &str, template: &Value, items: &[AggregatedStatusItem]) -> Option<Value> {
    let reported = || items.iter().filter_map(|item| Some((item, of(item, kind)?)));
    let (_, first) = reported().next()?;
    let worst = reported().find(|(_, condition)| condition["status"] == "False");
    if let Some((item, condition)) = worst.or_else(|| reported().find(|(_, condition)| condition["status"] != "True")) {
        return Some(quote(template, item, condition));
    }
    if let Some(silent) = items.iter().find(|item| of(item, kind).is_none()) {
        let message = match &*silent.applied_message {
            "" => format!("cluster {} has not reported this yet", silent.cluster_name),
            why => format!("in cluster {}: {why}", silent.cluster_name),
        };
        return Some(new(template, kind, "Unknown", "AwaitingMember", &message));
    }
    // Progressing holds both during a rollout and after it, and only its reason tells which.
    let ongoing = reported().map(|(_, condition)| condition).find(|one| one["reason"] != "NewReplicaSetAvailable");
    let speaker = ongoing.unwrap_or(first);
    Some(new(template, kind, "True", speaker.text(&["reason"]), speaker.text(&["message"])))
}

/// A condition that is present if it holds in any member.
pub fn in_any(kind: &str, template: &Value, items: &[AggregatedStatusItem]) -> Option<Value> {
    items.iter().find_map(|item| Some(quote(template, item, of(item, kind).filter(|one| one["status"] == "True")?)))
}

pub fn new(template: &Value, kind: &str, status: &str, reason: &str, message: &str) -> Value {
    let unchanged = find(&template["status"], kind).filter(|old| old["status"] == status);
    let since = unchanged.and_then(|old| old["lastTransitionTime"].as_str()).map_or_else(time::now, str::to_owned);
    let mut condition = json!({"type": kind, "status": status, "lastTransitionTime": since});
    for (field, text) in [("reason", reason), ("message", message)] {
        condition.set(&[field], (!text.is_empty()).then_some(text));
    }
    condition
}

/// Sets a status's conditions to those that are present.
pub fn put(status: &mut Value, conditions: impl IntoIterator<Item = Option<Value>>) {
    status.set(&["conditions"], conditions.into_iter().flatten().collect::<Value>());
    status.unset_if_empty(&["conditions"]);
}

fn of<'a>(item: &'a AggregatedStatusItem, kind: &str) -> Option<&'a Value> {
    find(item.status.as_ref()?, kind)
}

fn quote(template: &Value, item: &AggregatedStatusItem, condition: &Value) -> Value {
    let text = |field| condition.text(&[field]);
    let message = match text("message") {
        "" => format!("in cluster {}", item.cluster_name),
        message => format!("in cluster {}: {message}", item.cluster_name),
    };
    new(template, text("type"), text("status"), text("reason"), &message)
}
