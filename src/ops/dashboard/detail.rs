//! One workload, read from the hub on demand: its policies, the scheduler's reasons, its copies and its events.
//!
//! Each part stands alone, so a user who may not read one still sees the others. A Secret is never read, and what
//! others have said about one is withheld, since an error may quote the value that caused it.

use std::cmp::Reverse;

use flotilla_api::condition::Condition;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{FULLY_APPLIED, ResourceBinding, SCHEDULED};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::rollout::{Phase, RolloutStatus, UNRECORDED};
use flotilla_api::karmada::work::DRIFTED;
use flotilla_api::selector::is_dns_subdomain;
use flotilla_client::{Client, collection_path, escape};
use flotilla_plan::bind::claim;
use flotilla_scheduler::{self as scheduler, Fleet};
use serde_json::{Value, json};

use super::Dashboard;
use super::index::Source;
use super::row::{Row, State};
use crate::explain;
use crate::forecast::{Hub, claims, copies};

const MAX_EVENTS: usize = 50;
const WITHHELD: &str = "The message is withheld, since it may quote the Secret. Read it with kubectl describe.";

/// Gives a message as the page may show it.
type Words = fn(&str) -> &str;

pub async fn answer(dashboard: &Dashboard, namespace: &str, name: &str) -> Result<Value, ApiError> {
    let client = &dashboard.client;
    if !dashboard.index.read().rows.contains_key(&(namespace.into(), name.into())) {
        return Err(ApiError::new(404, "NotFound", "the hub has no such binding"));
    }
    let source = if namespace.is_empty() { Source::ClusterBindings } else { Source::Bindings };
    // The page takes a 401 to mean that its own key is void.
    let from_hub = |error: ApiError| ApiError { code: if error.is_not_found() { 404 } else { 502 }, ..error };
    let found = client.get(&format!("{}/{}", source.path(namespace), escape(name))).await.map_err(from_hub)?;
    let holder = claim::holder(&found).map(|(namespace, name)| {
        let kind = if namespace.is_empty() { "ClusterPropagationPolicy" } else { "PropagationPolicy" };
        json!({"kind": kind, "name": name})
    });
    let mut binding: ResourceBinding =
        serde_json::from_value(found).map_err(|_| ApiError::internal("the binding cannot be read"))?;
    binding.spec.resource.namespace = namespace.into();
    let is_secret = binding.spec.resource.kind == "Secret";
    let words: Words = if is_secret { |text| if text.is_empty() { "" } else { WITHHELD } } else { |text| text };

    let row = Row::of(&binding);
    let (shown, mut fleet) = {
        let index = dashboard.index.read();
        let knows_fleet = index.sources.get(&Source::Clusters) == Some(&Ok(()));
        (
            row.shown(namespace, name, &index.away()),
            knows_fleet.then(|| Fleet::from_iter(index.clusters.values().cloned())),
        )
    };
    if let Some(fleet) = &mut fleet {
        fleet.tenancy = crate::forecast::tenancy(client, namespace).await.unwrap_or_default();
    }
    let policies = async {
        if is_secret {
            Ok(Value::Null)
        } else {
            policies(client, &binding, fleet.is_none() && !namespace.is_empty()).await
        }
    };
    let overrides = async {
        let notes = copies::notes(client, &binding).await?;
        Ok(Value::from_iter(notes.into_iter().map(|(cluster, notes)| (cluster, notes.overrides))))
    };
    let (policies, overrides, events) = tokio::join!(policies, overrides, events(client, &binding, words));
    let (spec, conditions) = (&binding.spec, &binding.status.conditions);
    let is_problem = |one: &&Condition| one.holds() == (one.kind == DRIFTED) && one.kind != FULLY_APPLIED;
    let problems = conditions.iter().filter(is_problem).map(|one| {
        let message = if one.kind == SCHEDULED { &*one.message } else { words(&one.message) };
        json!({"reason": one.reason, "message": message})
    });
    let evictions =
        spec.graceful_eviction_tasks.iter().map(|task| json!({"cluster": task.from_cluster, "reason": task.reason}));
    Ok(json!({
        "row": shown, "apiVersion": spec.resource.api_version, "replicas": spec.replicas,
        "holder": holder, "policies": part(policies),
        "requiredBy": Vec::from_iter(spec.required_by.iter().map(|dependent| &dependent.name)),
        "problems": Vec::from_iter(problems), "evictions": Vec::from_iter(evictions),
        "skipped": scheduler::why_skipped(&binding),
        "scheduled": conditions.iter().find(|one| one.kind == SCHEDULED).map(|one| &one.message),
        "placement": fleet.filter(|_| spec.placement.is_some()).map(|fleet| explain::placement(&binding, &fleet)),
        "rollout": rollout(&binding, words),
        "messages": messages(&binding, &row, words),
        "overrides": part(overrides), "events": part(events),
    }))
}

fn part(outcome: anyhow::Result<Value>) -> Value {
    outcome.map_or_else(|error| json!({"error": format!("{error:#}")}), |value| json!({"value": value}))
}

async fn policies(client: &Client, binding: &ResourceBinding, is_confined: bool) -> anyhow::Result<Value> {
    let (mut hub, identity) =
        (Hub::new(client.clone(), binding.metadata.namespace.clone()), Identity::of(&binding.spec.resource));
    hub.is_confined = is_confined;
    if identity.key(&hub.catalog).is_none() {
        hub.learn_custom_kinds(crate::forecast::Schemas::Without).await?;
    }
    let Some(key) = identity.key(&hub.catalog) else { anyhow::bail!("the hub does not serve {}", identity.kind) };
    let Some(template) = hub.find(&key).await? else { anyhow::bail!("its template no longer exists") };
    hub.read_policies("").await?;
    if !key.namespace.is_empty() {
        hub.read_policies(&key.namespace).await?;
    }
    hub.bindings.insert(key.clone(), binding.clone());
    let contest = claims::contest(&hub, &key, &template)?;
    Ok(json!({"reports": contest.reports, "deferred": contest.is_deferred}))
}

fn rollout(binding: &ResourceBinding, words: Words) -> Option<Value> {
    let (terms, status) = binding.spec.rollout.as_ref().zip(binding.status.rollout.as_ref())?;
    let stages = terms.all_stages().into_iter().map(|stage| {
        let clusters = Vec::from_iter(status.clusters.iter().filter(|cluster| cluster.stage == stage.name));
        let approval = match () {
            () if status.approved_stages.contains(&stage.name) => Some("approved"),
            () if status.is_under_way() && status.unapproved_stages.contains(&stage.name) => Some("needs approval"),
            () => stage.require_approval.then_some("asks before each revision"),
        };
        let clusters = Vec::from_iter(clusters.into_iter().map(
            |one| json!({"name": one.name, "revision": one.revision, "state": one.state, "remark": one.remark()}),
        ));
        json!({
            "name": stage.name, "maxInFlight": stage.max_in_flight.as_ref().map_or(json!(1), |limit| json!(limit)),
            "maxFailures": stage.max_failures, "hasWindows": terms.has_windows_for(&stage.name),
            "soakSeconds": stage.soak_seconds,
            "approval": approval, "clusters": clusters,
            "isCurrent": stage.name == status.stage && !status.is_complete() && !status.undone,
        })
    });
    Some(json!({
        "phase": status.phase, "revision": status.revision, "message": words(&status.message),
        "stages": Vec::from_iter(stages), "next": next_commands(binding, status),
    }))
}

/// What a person can do about a rollout that will not go on by itself, each with its command.
fn next_commands(binding: &ResourceBinding, status: &RolloutStatus) -> Vec<[String; 2]> {
    let (template, revision) = (Identity::of(&binding.spec.resource), format!(" --revision {}", status.revision));
    let word = |text: &str| match is_dns_subdomain(text) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    };
    let place = if template.namespace.is_empty() { String::new() } else { format!(" -n {}", word(template.namespace)) };
    let object = format!("{}/{}", word(&template.kind.to_lowercase()), word(template.name));
    let step =
        |aim: &str, verb: &str, flags: &str| [aim.into(), format!("flotilla rollout {verb}{place} {object}{flags}")];
    let back = (status.stable_revision != UNRECORDED).then(|| step("To go back", "undo", &revision));
    match status.phase {
        _ if status.paused => vec![step("To go on", "resume", "")],
        Phase::AwaitingApproval => [step("To go on", "approve", &revision)].into_iter().chain(back).collect(),
        Phase::Failed => back.into_iter().chain([step("To try again", "resume", "")]).collect(),
        Phase::Undone => vec![step("To try again", "resume", "")],
        _ => Vec::new(),
    }
}

/// By cluster: why the member refused the copy, or what the copy says of itself while it is not ready.
fn messages(binding: &ResourceBinding, row: &Row, words: Words) -> Value {
    let said = binding.status.aggregated_status.iter().map(|item| {
        let is_unready =
            row.cells.iter().any(|cell| *cell.cluster == *item.cluster_name && cell.state == State::Unready);
        let conditions = item.status.iter().filter(|_| is_unready).flat_map(|status| status.items(&["conditions"]));
        let texts = conditions.map(|condition| condition.text(&["message"])).chain([&*item.applied_message]);
        (item.cluster_name.clone(), Value::from_iter(texts.filter(|text| !text.is_empty()).map(words)))
    });
    Value::Object(said.collect())
}

/// Those about the template and those about its binding, latest first.
async fn events(client: &Client, binding: &ResourceBinding, words: Words) -> anyhow::Result<Value> {
    let namespace = if binding.metadata.namespace.is_empty() { "default" } else { &binding.metadata.namespace };
    let (path, mut events) = (collection_path("v1", "events", namespace), Vec::new());
    for uid in [&binding.spec.resource.uid, &binding.metadata.uid] {
        if uid.is_empty() {
            continue;
        }
        let list = client.get(&format!("{path}?fieldSelector=involvedObject.uid%3D{}", escape(uid))).await?;
        events.extend(list.items(&["items"]).iter().map(|event| {
            let times = [&event["lastTimestamp"], &event["eventTime"], event.at(&["metadata", "creationTimestamp"])];
            json!({
                "time": times.into_iter().find_map(Value::as_str), "count": event["count"].as_i64().unwrap_or(1),
                "warning": event["type"] == "Warning", "reason": event.text(&["reason"]),
                "about": event.text(&["involvedObject", "kind"]), "message": words(event.text(&["message"])),
            })
        }));
    }
    events.sort_by_cached_key(|event| Reverse(event.text(&["time"]).to_owned()));
    events.truncate(MAX_EVENTS);
    Ok(events.into())
}
