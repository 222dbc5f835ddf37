//! How each copy is doing, by its binding. `fleet` is `None` for a caller who may not read the clusters.

use std::collections::BTreeSet;

use flotilla_api::condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{AggregatedStatusItem, RENDERED, ResourceBinding, SCHEDULED, STALLED};
use flotilla_api::karmada::eviction::BLOCKED;
use flotilla_api::karmada::rollout::State;
use flotilla_api::karmada::work::Health;
use flotilla_client::Client;
use flotilla_scheduler::Fleet;
use serde::Serialize;
use serde_json::Value;

use crate::forecast::copies::{self, Notes};

#[derive(Serialize)]
pub struct CopyReport {
    pub cluster: String,
    pub state: &'static str,
    pub message: String,
    /// The override policies that have changed it.
    pub overrides: Vec<String>,
}

pub async fn of(hub: &Client, binding: &ResourceBinding, fleet: Option<&Fleet>) -> Vec<CopyReport> {
    let mut notes = copies::notes(hub, binding).await.unwrap_or_default();
    let report = |item: &AggregatedStatusItem| {
        let (spec, name) = (&binding.spec, &item.cluster_name);
        let is_down = fleet.and_then(|fleet| fleet.get(name)).is_some_and(|member| member.is_down());
        let leaving = spec.graceful_eviction_tasks.iter().find(|task| task.from_cluster == *name);
        let status = item.status.as_ref().unwrap_or_default();
        let stale = why_stale(binding, name);
        let Notes { overrides, kept_because } = notes.remove(name).unwrap_or_default();
        let (state, message) = match (is_down, leaving, item.health) {
            (true, ..) => ("unknown", "the cluster does not answer: see `flotilla status`".into()),
            _ if !item.applied_message.is_empty() => ("refused", item.applied_message.clone()),
            (_, Some(task), _) => {
                let why = kept_because.unwrap_or_else(|| "until its replacement is healthy".into());
                ("leaving", format!("{why} ({})", task.reason))
            }
            _ if stale.is_some() => ("stale", Vec::from_iter(pods(status).into_iter().chain(stale)).join(", but ")),
            _ if spec.is_suspended(name) => ("suspended", "the policy suspends dispatching".into()),
            _ if !item.applied => ("pending", "the member has not taken the latest version".into()),
            (.., Some(Health::Healthy)) => ("healthy", pods(status).unwrap_or_default()),
            (.., Some(Health::Unhealthy)) => {
                ("unhealthy", Vec::from_iter(pods(status).into_iter().chain(complaint(status))).join(": "))
            }
            _ => ("unknown", "the cluster does not answer, or has not reported".into()),
        };
        CopyReport { cluster: name.clone(), state, message, overrides }
    };
    binding.status.aggregated_status.iter().map(report).collect()
}

/// Why the hub has not sent a cluster what the template and its overrides now say, if it has not.
pub fn why_stale(binding: &ResourceBinding, cluster: &str) -> Option<String> {
    let status = &binding.status;
    let held =
        status.conditions.iter().find(|it| it.kind == RENDERED && !it.holds() || it.kind == STALLED && it.holds());
    let rollout = status.rollout.as_ref().filter(|it| binding.spec.rollout.is_some() && !it.is_complete());
    let behind = rollout.filter(|it| it.undone || it.cluster(cluster).is_some_and(|own| own.state == State::Waiting));
    held.map(|held| format!("changes are held back: {}", held.message)).or_else(|| {
        let rollout = behind?;
        let own = rollout.cluster(cluster).and_then(|own| own.remark());
        Some(format!("it lacks revision {}: {}", rollout.revision, own.as_ref().unwrap_or(&rollout.message)))
    })
}

pub fn notes(binding: &ResourceBinding, fleet: Option<&Fleet>) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(rollout) = binding.status.rollout.as_ref().filter(|rollout| !rollout.is_complete()) {
        notes
            .push(format!("Revision {} of its rollout is {:?}: {}.", rollout.revision, rollout.phase, rollout.message));
    }
    let blocked = condition::find(&binding.status.conditions, BLOCKED).filter(|blocked| blocked.holds());
    notes.extend(blocked.map(|blocked| format!("It cannot be moved: {}.", blocked.message.trim_end_matches('.'))));
    let Some(fleet) = fleet else {
        notes.extend(
            condition::find(&binding.status.conditions, SCHEDULED)
                .map(|it| format!("The scheduler says: {}", it.message)),
        );
        notes.push(
            "You may not read the whole hub, so this does not say why each cluster was chosen or left out.".into(),
        );
        return notes;
    };
    let affinities = binding.spec.placement.iter().flat_map(|placement| {
        placement.cluster_affinity.iter().chain(placement.cluster_affinities.iter().map(|term| &term.affinity))
    });
    let named =
        BTreeSet::from_iter(affinities.flat_map(|affinity| affinity.cluster_names.iter().chain(&affinity.exclude)));
    let unknown = named.into_iter().filter(|name| fleet.get(name).is_none());
    notes.extend(unknown.map(|name| format!("The policy names the cluster {name}, which is not joined.")));
    notes
}

fn pods(status: &Value) -> Option<String> {
    let wanted = status["specReplicas"].as_i64().or(status["desiredNumberScheduled"].as_i64())?;
    let ready = status["readyReplicas"].as_i64().or(status["numberReady"].as_i64()).unwrap_or(0);
    Some(format!("{ready} of {wanted} pods are ready"))
}

/// The message of the condition that says most about a failure.
fn complaint(status: &Value) -> Option<String> {
    const BAD: [[&str; 2]; 5] = [
        ["ReplicaFailure", "True"],
        ["Failed", "True"],
        ["Progressing", "False"],
        ["Ready", "False"],
        ["Available", "False"],
    ];
    let conditions = status.items(&["conditions"]);
    let found =
        BAD.iter().find_map(|[kind, state]| conditions.iter().find(|it| it["type"] == *kind && it["status"] == *state));
    Some(found?["message"].as_str()?.into())
}
