//! Which policy claimed a template, why each cluster was kept or dropped, and how the replicas
//! were split. The clusters and counts that it shows are always the binding's own.

mod copies;

use std::fmt;

use anyhow::{Context, Result};
use flotilla_api::condition;
use flotilla_api::karmada::binding::{MANY, RENDERED, ResourceBinding, SCHEDULED, STALLED};
use flotilla_api::well_known::CLUSTER_POLICY_NAME;
use flotilla_scheduler::{self as scheduler, Explanation, Fleet};
use serde::Serialize;

use self::copies::CopyReport;
pub(crate) use self::copies::why_stale;
use super::forecast::Hub;
use super::forecast::claims::{self, PolicyReport};
use super::naming::resolve;
use crate::text::{columns, printable, title};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    api_version: String,
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
    policies: Vec<PolicyReport>,
    binding: Option<String>,
    placement: Option<Explanation>,
    copies: Vec<CopyReport>,
    notes: Vec<String>,
}

/// Without `sees_fleet` the hub has read no cluster, definition or cluster-wide policy.
pub async fn explain(mut hub: Hub, sees_fleet: bool, kind: &str, name: &str) -> Result<Report> {
    let resource = resolve(&hub.catalog, kind).with_context(|| match sees_fleet {
        true => format!("the hub has no kind {kind:?}: see `kubectl api-resources`"),
        false => format!("{kind:?} is not a built-in kind, and for any other you need the right to read the whole hub"),
    })?;
    let key = resource.collection.key(if resource.namespaced { &hub.namespace } else { "" }, name);
    let (api_version, kind) = (resource.api_version.clone(), resource.kind.clone());
    let missing =
        || format!("there is no {}: check the name, and the namespace (-n)", title(&kind, &key.namespace, name));
    let template = hub.find(&key).await?.with_context(missing)?;
    hub.read_namespace(&key.namespace).await?;

    let (contest, binding) = (claims::contest(&hub, &key, &template)?, hub.bindings.get(&key));
    let skipped = binding.and_then(scheduler::why_skipped);
    let has_placement = binding.is_some_and(|binding| binding.spec.placement.is_some());
    let claimant = binding.and_then(|binding| binding.metadata.annotations.get(CLUSTER_POLICY_NAME));
    let unseen = claimant.filter(|_| !sees_fleet).map(|name| format!("The ClusterPropagationPolicy {name} claims it."));
    let policies = if unseen.is_some() { Vec::new() } else { contest.reports };
    let claim_note = match contest.winner {
        _ if unseen.is_some() => unseen.as_deref(),
        None if contest.is_off_limits => {
            Some("No policy may claim it. A Namespace follows to every member by itself; system objects stay.")
        }
        None if has_placement => Some("No policy claims it any more. Its copies stay as they were."),
        None => Some("No policy claims it."),
        Some(_) => {
            contest.is_deferred.then_some("The policy is lazy: its present terms apply at the template's next change.")
        }
    };
    let mut notes = Vec::from_iter(claim_note.map(String::from));
    notes.extend(skipped.map(|why| format!("The scheduler leaves the binding alone: {why}.")));
    for dependent in binding.iter().flat_map(|binding| &binding.spec.required_by) {
        let clusters: Vec<_> = dependent.clusters.iter().map(|target| &*target.name).collect();
        let leader =
            if dependent.name == MANY { "many workloads".into() } else { format!("the binding {}", dependent.name) };
        notes.push(format!("It follows {leader} to: {}.", clusters.join(", ")));
    }
    let conditions = binding.iter().flat_map(|binding| &binding.status.conditions);
    let holds = conditions.filter(|it| it.kind == STALLED || it.kind == RENDERED);
    notes.extend(holds.map(|hold| format!("Its copies are not up to date: {}.", hold.message)));
    let fleet = sees_fleet.then_some(&hub.fleet);
    notes.extend(binding.into_iter().flat_map(|binding| copies::notes(binding, fleet)));
    let copies = match binding {
        Some(binding) => copies::of(&hub.client, binding, fleet).await,
        None => Vec::new(),
    };
    let placement = binding.filter(|_| has_placement).zip(fleet).map(|(binding, fleet)| placement(binding, fleet));
    let (namespace, name, binding) =
        (key.namespace.to_string(), name.into(), binding.map(|binding| binding.metadata.name.clone()));
    Ok(Report { api_version, kind, namespace, name, policies, binding, placement, copies, notes })
}

/// The hub knows more about room than the summaries that can be read from here, so its own record has the last word.
pub(super) fn placement(binding: &ResourceBinding, fleet: &Fleet) -> Explanation {
    let mut explanation = scheduler::schedule(binding, fleet, &mut |_| None).explain();
    let recorded = condition::find(&binding.status.conditions, SCHEDULED);
    let mut agrees = recorded.is_some_and(|recorded| recorded.holds() == explanation.placed);
    for report in &mut explanation.clusters {
        let target = binding.spec.clusters.iter().find(|target| target.name == report.name);
        let actual = (target.is_some(), target.map_or(0, |target| target.replicas));
        agrees &= (report.kept, report.replicas) == actual;
        (report.kept, report.replicas) = actual;
    }
    explanation.placed = recorded.is_some_and(|recorded| recorded.holds());
    if !agrees || explanation.strategy.follows_room() {
        explanation.summary =
            recorded.map_or("Not scheduled yet".into(), |recorded| recorded.message.trim_end_matches('.').into());
    }
    if !agrees || !explanation.placed && explanation.strategy.follows_room() {
        let eligible = explanation.clusters.iter_mut().filter(|report| report.eligible);
        eligible.for_each(|report| report.reason = "passes the filters".into());
    }
    explanation
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", title(&self.kind, &self.namespace, &self.name))?;
        if !self.policies.is_empty() {
            let row = |one: &PolicyReport| {
                [one.title(), if one.claims { "claims it" } else { "lost" }.into(), one.reason.clone()]
            };
            writeln!(f)?;
            columns(
                f,
                "",
                [["POLICY", "RESULT", "WHY"].map(String::from)].into_iter().chain(self.policies.iter().map(row)),
            )?;
        }
        if let Some(placement) = &self.placement {
            let rows = placement.clusters.iter().map(|one| {
                let result = match (one.kept, one.eligible) {
                    (true, _) => "kept",
                    (false, true) => "unused",
                    (false, false) => "dropped",
                };
                let replicas = if one.kept && placement.replicas > 0 { one.replicas.to_string() } else { "-".into() };
                [one.name.clone(), result.into(), replicas, one.reason.clone()]
            });
            writeln!(f)?;
            columns(f, "", [["CLUSTER", "RESULT", "REPLICAS", "WHY"].map(String::from)].into_iter().chain(rows))?;
            writeln!(f)?;
            placement.failed_affinities.iter().try_for_each(|failure| writeln!(f, "{failure}"))?;
            placement
                .affinity
                .iter()
                .filter(|_| placement.placed)
                .try_for_each(|name| writeln!(f, "Uses the affinity {name}."))?;
            writeln!(f, "{}{}.", if placement.placed { "" } else { "Not placed. " }, placement.summary)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{}", printable(note)))?;
        if !self.copies.is_empty() {
            let rows = self.copies.iter().map(|one| {
                let overrides =
                    (!one.overrides.is_empty()).then(|| format!("overridden by {}", one.overrides.join(", ")));
                let details = Some(one.message.clone()).filter(|text| !text.is_empty()).into_iter().chain(overrides);
                [one.cluster.clone(), one.state.into(), Vec::from_iter(details).join("; ")]
            });
            writeln!(f)?;
            columns(f, "", [["COPY IN", "STATE", "DETAIL"].map(String::from)].into_iter().chain(rows))?;
        }
        Ok(())
    }
}
