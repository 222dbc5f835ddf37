//! Which policy claims a template, and why each other one that names its kind does not.

use std::cmp::Ordering;

use anyhow::Result;
use flotilla_api::json::Json;
use flotilla_api::karmada::policy::{PropagationPolicy, ResourceSelector};
use flotilla_api::karmada::service::MULTI_CLUSTER_SERVICE;
use flotilla_api::key::ObjectKey;
use flotilla_plan::bind;
use flotilla_plan::bind::claim::{self, Candidate, Closeness};
use flotilla_plan::scope::{self, Scope};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Hub, as_cached};
use crate::text::title;

#[derive(Serialize)]
pub struct PolicyReport {
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    pub claims: bool,
    pub reason: String,
}

pub struct Contest<'a> {
    pub winner: Option<&'a PropagationPolicy>,
    /// Whether the winner is lazy, and waits for the template to change.
    pub is_deferred: bool,
    /// Whether no policy may claim it at all.
    pub is_off_limits: bool,
    pub reports: Vec<PolicyReport>,
}

/// The hub must have read the template's namespace.
pub fn contest<'a>(hub: &'a Hub, key: &ObjectKey, template: &Value) -> Result<Contest<'a>> {
    let (resource, object) = (hub.resource(&key.collection)?, as_cached(key, template)?);
    // A claim shows that this hub skips other namespaces than the default ones.
    if !Scope::default().admits(&object) && claim::holder(template).is_none() {
        return Ok(Contest { winner: None, is_deferred: false, is_off_limits: true, reports: Vec::new() });
    }
    let binding = json!(hub.bindings.get(key));
    let candidates = claim::candidates(hub.policies.values(), &hub.catalog, resource, template);
    let choice = bind::choose(&candidates, (template, object.revision), &binding, false);
    let winner = candidates.iter().find(|one| choice.policy.is_some_and(|policy| std::ptr::eq(one.policy, policy)));
    let mut reports = Vec::new();
    if let Some(winner) = &winner {
        let losers = candidates.iter().filter(|one| !std::ptr::eq(one.policy, winner.policy));
        reports.push(report(winner.policy, true, format!("{}, at priority {}", selects(winner), priority(winner))));
        reports.extend(losers.map(|loser| report(loser.policy, false, why_lost(loser, winner))));
    }

    // A policy for another name is no rival. One that could have matched by labels is worth a line.
    let is_near = |selector: &ResourceSelector| {
        (selector.kind == resource.kind || selector.is_everything() && resource.namespaced)
            && ["", template.name()].contains(&&*selector.name)
            && ["", &key.namespace].contains(&&*selector.namespace)
    };
    let in_reach = hub.policies.values().filter(|policy| ["", &key.namespace].contains(&&*policy.metadata.namespace));
    for policy in in_reach.filter(|policy| candidates.iter().all(|one| !std::ptr::eq(one.policy, *policy))) {
        let Some(selector) = policy.spec.resource_selectors.iter().find(|selector| is_near(selector)) else { continue };
        let reason = match hub.catalog.by_kind(&selector.api_version, &selector.kind) {
            _ if policy.metadata.deletion_timestamp.is_some() => "is being deleted".into(),
            _ if selector.is_everything() && !scope::is_for_members(resource, template) => {
                "it has work to do on the hub, so a selector must name its kind".into()
            }
            _ if selector.is_everything() && !claim::may_send(policy, resource) => {
                "its author could not send this kind: someone who can must change the policy".into()
            }
            _ if selector.is_everything() => "its label selector does not match".into(),
            Some(named) if named.collection == resource.collection => "its label selector does not match".into(),
            _ => format!("selects {} in {}, not in {}", selector.kind, selector.api_version, resource.api_version),
        };
        reports.push(report(policy, false, reason));
    }
    Ok(Contest { winner: choice.policy, is_deferred: choice.is_deferred, is_off_limits: false, reports })
}

impl PolicyReport {
    pub fn title(&self) -> String {
        title(&self.kind, &self.namespace, &self.name)
    }
}

fn why_lost(loser: &Candidate, winner: &Candidate) -> String {
    if winner.policy.kind == MULTI_CLUSTER_SERVICE {
        return "a MultiClusterService comes before any policy".into();
    }
    let is_namespaced = |one: &Candidate| !one.policy.metadata.namespace.is_empty();
    let (ours, theirs) = (priority(loser), priority(winner));
    let by_rank = [
        (
            is_namespaced(loser).cmp(&is_namespaced(winner)),
            "a PropagationPolicy comes before a ClusterPropagationPolicy".into(),
        ),
        (ours.cmp(&theirs), format!("its priority {ours} is lower than {theirs}")),
    ];
    let by_detail = [
        (loser.closeness.cmp(&winner.closeness), format!("{}, and the winner {}", selects(loser), selects(winner))),
        (
            winner.policy.metadata.name.cmp(&loser.policy.metadata.name),
            "it ties with the winner, whose name sorts first".into(),
        ),
    ];
    match by_rank.into_iter().chain(by_detail).enumerate().find(|(_, (order, _))| order.is_ne()) {
        Some((_, (Ordering::Less, reason))) => reason,
        Some((0 | 1, _)) => "ranks higher, but the claim was taken already and its preemption is not Always".into(),
        _ => "the claim was taken already, and only a higher priority can preempt it".into(),
    }
}

fn selects(candidate: &Candidate) -> &'static str {
    match candidate.closeness {
        Closeness::Name => "selects it by name",
        Closeness::Labels => "selects it by labels",
        Closeness::Everything => "selects everything in its namespace",
        Closeness::Kind => "selects its whole kind",
    }
}

fn priority(candidate: &Candidate) -> i32 {
    candidate.policy.spec.priority.unwrap_or(0)
}

fn report(policy: &PropagationPolicy, claims: bool, reason: String) -> PolicyReport {
    let (namespace, name) = (policy.metadata.namespace.clone(), policy.metadata.name.clone());
    PolicyReport { kind: policy.kind.clone(), namespace, name, claims, reason }
}
