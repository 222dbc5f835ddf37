//! A decision in words: for `flotilla explain`, and for the binding's condition and events.

use std::collections::{BTreeMap, HashSet};

use flotilla_api::karmada::placement::{ClusterAffinity, Mismatch, SpreadConstraint, Strategy};
use serde::Serialize;

use super::Member;
use super::decision::{Attempt, Decision, Dropped, Failure, Split};
use super::score::{Candidate, Room, total};

/// Kubernetes allows a condition's message twice this.
const MAX_MESSAGE_BYTES: usize = 16 * 1024;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub placed: bool,
    pub strategy: Strategy,
    pub replicas: u32,
    /// The term of `clusterAffinities` that `clusters` describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<String>,
    /// Why each other term that was tried failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_affinities: Vec<String>,
    /// How the replicas were split, or why they could not be.
    pub summary: String,
    pub clusters: Vec<ClusterReport>,
}

#[derive(Debug, Serialize)]
pub struct ClusterReport {
    pub name: String,
    /// Whether it passes the filters.
    pub eligible: bool,
    /// Whether it holds the template after the decision.
    pub kept: bool,
    pub replicas: i32,
    pub reason: String,
}

impl Decision<'_> {
    pub fn explain(&self) -> Explanation {
        let (main, targets) = (self.main(), self.clusters());
        let eligible: HashSet<&str> = main.candidates.iter().map(|one| one.member.name()).collect();
        let report = |(member, reason): (&Member, String)| {
            let target = targets.binary_search_by(|target| target.name.as_str().cmp(member.name())).ok();
            let replicas = target.map_or(0, |index| targets[index].replicas);
            let eligible = eligible.contains(member.name());
            ClusterReport { name: member.name().into(), eligible, kept: target.is_some(), replicas, reason }
        };
        let mut clusters: Vec<_> = self.reasons(main).map(report).collect();
        clusters.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let others = self.attempts.iter().filter(|attempt| !std::ptr::eq(*attempt, main));
        Explanation {
            placed: self.is_placed(),
            strategy: self.request.strategy,
            replicas: self.request.replicas,
            affinity: main.term.map(|term| term.affinity_name.clone()),
            failed_affinities: others.map(|attempt| self.describe(attempt)).collect(),
            summary: self.summary(main),
            clusters,
        }
    }

    /// For the `Scheduled` condition: how the replicas were split, or why each cluster would not do.
    pub fn message(&self) -> String {
        let mut text = match self.main().result {
            Ok(_) => self.describe(self.main()),
            Err(_) => self.attempts.iter().map(|attempt| self.describe(attempt)).collect::<Vec<_>>().join(" "),
        };
        if let Some(unknown) = self.unknown_names().filter(|_| !self.is_placed()) {
            text = format!("No cluster is joined as {unknown}. {text}");
        }
        if text.len() > MAX_MESSAGE_BYTES {
            text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
            text.push_str("... Run `flotilla explain` for the rest.");
        }
        text
    }

    /// Those in `clusterNames`, which are most likely misspelt.
    fn unknown_names(&self) -> Option<String> {
        let affinities = self.attempts.iter().filter_map(|attempt| self.request.affinity(attempt.term));
        let names = affinities.flat_map(|affinity| &affinity.cluster_names).map(String::as_str);
        let unknown = Vec::from_iter(names.filter(|name| self.request.fleet.get(name).is_none()));
        (!unknown.is_empty()).then(|| unknown.join(" or "))
    }

    fn describe(&self, attempt: &Attempt) -> String {
        let term = attempt.term.map(|term| format!("Affinity {}: ", term.affinity_name)).unwrap_or_default();
        let mut by_reason: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        match attempt.result {
            Ok(Split::Divided) => {
                for one in attempt.candidates.iter().filter(|one| self.will_hold(one)) {
                    let reason = format!("{} ({})", one.replicas, self.facts(attempt, one));
                    by_reason.entry(reason).or_default().push(one.member.name());
                }
            }
            Ok(_) => {}
            Err(_) => self.reasons(attempt).for_each(|(one, why)| by_reason.entry(why).or_default().push(one.name())),
        }
        by_reason.values_mut().for_each(|names| names.sort_unstable());
        let mut details: Vec<_> =
            by_reason.iter().map(|(why, names)| format!(" {}: {why}.", names.join(", "))).collect();
        details.sort_unstable();
        format!("{term}{}.{}", self.summary(attempt), details.concat())
    }

    fn summary(&self, attempt: &Attempt) -> String {
        let (replicas, clusters) = (self.request.replicas, self.request.fleet.members().len());
        let method = match self.request.strategy {
            Strategy::Duplicated => "copied whole to each chosen cluster",
            Strategy::StaticWeight => "divided by static weight",
            Strategy::AvailableReplicas => "divided by available replicas",
            Strategy::Aggregated => "packed into as few clusters as have room",
        };
        match attempt.result {
            Ok(_) if replicas == 0 => "Copied whole to each chosen cluster".into(),
            Ok(_) => format!("{replicas} {} {method}", if replicas == 1 { "replica" } else { "replicas" }),
            Err(Failure::NoClusterFit) if clusters == 0 => "No cluster has joined".into(),
            Err(Failure::NoClusterFit) => format!("0/{clusters} clusters are available"),
            Err(Failure::TooFewClusters { found, needed }) => {
                format!("The spread constraints need {needed} clusters, and {found} passed the filters")
            }
            Err(Failure::TooFewGroups { constraint, found, needed }) => {
                format!("The spread constraints need {needed} groups by {}, and there are {found}", subject(constraint))
            }
            Err(Failure::CannotSpread) => "Found no set of clusters that meets all the spread constraints".into(),
            Err(Failure::NoRoom) => {
                match total(&attempt.candidates, |one| if one.is_chosen { one.capacity() } else { 0 }) {
                    _ if !attempt.candidates.iter().any(|one| one.is_chosen) => {
                        format!(
                            "Found no set of clusters that meets the spread constraints and has room for {replicas}"
                        )
                    }
                    room => format!("The clusters have room for {room} of {replicas} replicas"),
                }
            }
            Err(Failure::NoRoomInOne) if replicas == 0 => "No cluster has room for all its components".into(),
            Err(Failure::NoRoomInOne) => {
                format!("It cannot be divided, and no cluster can take all {replicas} replicas")
            }
            Err(Failure::BelowMinimums(sum)) => {
                format!("The minimums in replicaBounds add up to {sum}, over {replicas}")
            }
            Err(Failure::AboveMaximums(sum)) => {
                format!("The maximums in replicaBounds add up to {sum}, under {replicas}")
            }
        }
    }

    fn reasons<'s>(&'s self, attempt: &'s Attempt) -> impl Iterator<Item = (&'s Member, String)> {
        let dropped = attempt.dropped.iter().map(|(member, reason)| (*member, self.why_dropped(member, *reason)));
        let any_chosen = attempt.candidates.iter().any(|one| one.is_chosen);
        let candidates = attempt.candidates.iter().map(move |one| {
            let facts = self.facts(attempt, one);
            let reason = match attempt.result {
                Ok(Split::Unchanged) if !one.is_chosen => format!("{facts}; gets none until a change or a rebalance"),
                _ if any_chosen && !one.is_chosen => format!("{facts}; the spread constraints chose others"),
                Ok(_) if !self.will_hold(one) => format!("{facts}; its share is zero"),
                _ => facts,
            };
            (one.member, reason)
        });
        let matched =
            attempt.candidates.iter().map(|one| one.member).chain(attempt.dropped.iter().map(|(one, _)| *one));
        let (matched, affinity) =
            (matched.map(Member::name).collect::<HashSet<_>>(), self.request.affinity(attempt.term));
        let unmatched = self.request.fleet.members().iter().filter(move |member| !matched.contains(member.name()));
        unmatched
            .map(move |member| (&**member, why_unmatched(affinity, member).to_owned()))
            .chain(dropped)
            .chain(candidates)
    }

    fn why_dropped(&self, member: &Member, reason: Dropped) -> String {
        let resource = &self.request.spec.resource;
        match reason {
            Dropped::Barred(bar) => bar.to_string(),
            Dropped::Leaving => "is being unjoined".into(),
            Dropped::NoGroup(constraint) => format!("has no {} to spread by", subject(constraint)),
            Dropped::Evicting => "is having this workload evicted".into(),
            Dropped::Tainted(taint) => format!("has the untolerated taint {taint}"),
            Dropped::Without(other) => format!("does not have {other}, which is in the same affinity group"),
            Dropped::Beside(other) => format!("has {other}, which is in the same anti-affinity group"),
            Dropped::NoApi if member.apis.is_empty() => "has not reported its APIs".into(),
            Dropped::NoApi => format!("does not serve {} {}", resource.api_version, resource.kind),
        }
    }

    /// What was known of a candidate that bears on its share.
    fn facts(&self, attempt: &Attempt, candidate: &Candidate) -> String {
        let overflow = attempt.term.zip(candidate.tier.checked_sub(1));
        let overflow = overflow.and_then(|(term, index)| term.overflow_affinities.get(index as usize));
        let held = candidate.held.filter(|held| *held > 0 && candidate.room != Room::NotNeeded);
        let facts = [
            overflow.map(|overflow| format!("in overflow group {}", overflow.affinity_name)),
            (self.request.strategy == Strategy::StaticWeight).then(|| format!("weight {}", candidate.weight)),
            held.map(|held| format!("had {held}")),
            match candidate.room {
                Room::NotNeeded => None,
                Room::Unknown => Some("room unknown".into()),
                Room::Summary(room) => Some(format!("room for {room} more by its summary")),
                Room::Estimated(room) => Some(format!("room for {room} more node by node")),
            },
            (candidate.min > 0).then(|| format!("at least {}", candidate.min)),
            (candidate.max < u32::MAX).then(|| format!("at most {}", candidate.max)),
        ];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        if facts.is_empty() { "passes the filters".into() } else { facts.join(", ") }
    }
}

fn why_unmatched(affinity: Option<&ClusterAffinity>, member: &Member) -> &'static str {
    match affinity.and_then(|affinity| affinity.mismatch(&member.cluster)) {
        Some(Mismatch::Excluded) => "is excluded by name",
        Some(Mismatch::NotNamed) => "is not in clusterNames",
        Some(Mismatch::Labels) => "does not match the label selector",
        Some(Mismatch::Fields) | None => "does not match the field selector",
    }
}

fn subject(constraint: &SpreadConstraint) -> String {
    match constraint.spread_by_label.as_str() {
        "" => constraint.spread_by_field.clone(),
        label => format!("label {label}"),
    }
}
