//! The status of a template that keeps pods running, as if the fleet were one cluster.
//!
//! kubectl, helm, Argo CD and Flux each compare the counts with one `spec.replicas`, in their own way, and no sum over
//! the members satisfies them all. So the counts are scaled to that number, and reach it only when every member is done.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::AggregatedStatusItem;
use flotilla_api::karmada::work::Health;
use serde_json::{Value, json};

use super::{Kind, number};
use crate::conditions::{self, in_all, in_any};
use crate::generations;

/// The one reason at which kubectl and Argo CD stop waiting.
const DEADLINE: &str = "ProgressDeadlineExceeded";
const UP_TO_DATE: [&str; 2] = ["updatedReplicas", "updatedNumberScheduled"];

/// Why the fleet does not run what a template says.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    /// Whether waiting will not help.
    pub is_final: bool,
    pub reason: String,
    pub message: String,
}

struct Fleet<'a> {
    kind: Kind,
    template: &'a Value,
    items: &'a [AggregatedStatusItem],
    /// The same, without the statuses that are about an earlier spec.
    current: Vec<AggregatedStatusItem>,
}

/// `known` is what the hub knows to be in the way, beyond what the members say.
pub(super) fn status(kind: Kind, template: &Value, items: &[AggregatedStatusItem], known: Option<&Obstacle>) -> Value {
    let mut current = items.to_vec();
    current.iter_mut().for_each(|item| drop(item.status.take_if(|it| !generations::is_current(template, it))));
    let fleet = Fleet { kind, template, items, current };
    let failure = known.filter(|known| known.is_final).cloned().or_else(|| fleet.missed_deadline());
    let trouble = failure.or_else(|| known.cloned()).or_else(|| fleet.refusal());
    let obstacle = trouble.clone().or_else(|| fleet.laggard());

    let mut status =
        if kind == Kind::DaemonSet { fleet.sums(trouble.is_some()) } else { fleet.scaled(obstacle.is_none()) };
    conditions::put(&mut status, fleet.conditions(obstacle.as_ref()));
    if kind == Kind::StatefulSet {
        revisions(&mut status, items);
    }
    // Tools read nothing else of a status whose generation is old, so trouble needs the new one. But where the counts
    // cannot say "not yet", only the generation can.
    let all_observed = !items.is_empty() && generations::all_observed(template, items);
    let is_observed = match kind {
        _ if obstacle.is_none() => true,
        Kind::DaemonSet => all_observed || trouble.is_some(),
        _ => fleet.wanted() > 0 && (all_observed || trouble.is_some()),
    };
    let generation = if is_observed { ["metadata", "generation"] } else { ["status", "observedGeneration"] };
    status.set(&["observedGeneration"], template.at(&generation).clone());
    status
}

impl Fleet<'_> {
    fn wanted(&self) -> i64 {
        self.template["spec"]["replicas"].as_i64().unwrap_or(1)
    }

    fn missed_deadline(&self) -> Option<Obstacle> {
        self.current.iter().find_map(|item| {
            let missed =
                conditions::find(item.status.as_ref()?, "Progressing").filter(|it| it["reason"] == DEADLINE)?;
            Some(Obstacle { is_final: true, ..at(item, DEADLINE, missed.text(&["message"])) })
        })
    }

    fn refusal(&self) -> Option<Obstacle> {
        let item = self.items.iter().find(|item| !item.applied_message.is_empty())?;
        Some(at(item, "NotApplied", &item.applied_message))
    }

    /// The first member in which `kubectl rollout status` would still wait.
    fn laggard(&self) -> Option<Obstacle> {
        if self.items.is_empty() && self.wanted() > 0 {
            return Some(Obstacle { is_final: false, reason: "NoCopy".into(), message: "it is in no cluster".into() });
        }
        self.current.iter().find_map(|item| {
            let has_old_pods = |status: &Value| number(&status["replicas"]) > number(&status["updatedReplicas"]);
            let why = match &item.status {
                None => "it has not reported on this generation yet",
                Some(_) if !item.applied => "it has not taken the latest version",
                Some(_) if item.health != Some(Health::Healthy) => "its pods are not all up to date and available",
                Some(status) if self.kind == Kind::Deployment && has_old_pods(status) => "old pods still run",
                Some(_) => return None,
            };
            Some(at(item, "AwaitingMember", why))
        })
    }

    fn reports_of(&self, field: &str) -> impl Iterator<Item = &Value> + use<'_> {
        let items = if UP_TO_DATE.contains(&field) { &self.current[..] } else { self.items };
        items.iter().filter_map(|item| item.status.as_ref())
    }

    fn silent(&self) -> i64 {
        self.items.iter().filter(|item| item.status.is_none()).count() as i64
    }

    /// A DaemonSet has no count of its own. A member that is silent stands for one pod that is missing, and
    /// trouble for one that is not up to date.
    fn sums(&self, has_trouble: bool) -> Value {
        let mut status = json!({});
        for field in self.kind.counts() {
            let missing =
                if ["desiredNumberScheduled", "numberUnavailable"].contains(field) { self.silent() } else { 0 };
            let sum = self.reports_of(field).map(|report| count(&report[field])).sum::<i64>() + missing;
            status.set(&[field], sum.min(i32::MAX.into()));
        }
        if has_trouble {
            let wanted = number(&status["desiredNumberScheduled"]).max(1);
            status.set(&["desiredNumberScheduled"], wanted);
            status.set(&["updatedNumberScheduled"], number(&status["updatedNumberScheduled"]).min(wanted - 1));
        }
        status
    }

    fn scaled(&self, is_done: bool) -> Value {
        let (wanted, strategy) = (self.wanted(), &self.template["spec"]["updateStrategy"]);
        // karmada-agent does not report the first.
        let own = |report: &Value| count(report.get("specReplicas").unwrap_or(&report["replicas"]));
        let whole = match self.reports_of("replicas").map(own).sum::<i64>() {
            reported if is_done => reported,
            reported if reported < wanted => wanted,
            reported => reported + self.silent() * wanted,
        };
        let share = |field: &str| {
            let part: i64 = self.reports_of(field).map(|report| count(&report[field]).min(own(report))).sum();
            (i128::from(part) * i128::from(wanted)).checked_div(whole.into()).map_or(wanted, |share| share as i64)
        };
        let mut status = json!({});
        self.kind.counts().iter().for_each(|field| status.set(&[field], share(field)));
        status.set(&["replicas"], if self.items.is_empty() { 0 } else { wanted });

        let held_back = match strategy["type"] == "OnDelete" {
            true => wanted,
            false => number(&strategy["rollingUpdate"]["partition"]),
        };
        let (updated, ready) = (number(&status["updatedReplicas"]), number(&status["readyReplicas"]));
        // Without this block, kubectl does not read how many of a StatefulSet's pods are updated.
        let awaits_updates = self.kind == Kind::Deployment || strategy["rollingUpdate"].is_object() && held_back == 0;
        if is_done {
            status
                .set(&["updatedReplicas"], (self.kind != Kind::ReplicaSet).then_some(updated.max(wanted - held_back)));
            ["readyReplicas", "availableReplicas"].iter().for_each(|field| status.set(&[field], wanted));
        } else if ready == wanted {
            let short: &[&str] =
                if awaits_updates { &["updatedReplicas"] } else { &["readyReplicas", "availableReplicas"] };
            short.iter().for_each(|field| status.set(&[field], number(&status[field]).min(wanted - 1).max(0)));
        }
        if self.kind == Kind::Deployment {
            status.set(&["unavailableReplicas"], wanted - number(&status["availableReplicas"]));
        }
        status
    }

    fn conditions(&self, obstacle: Option<&Obstacle>) -> Vec<Option<Value>> {
        let Self { template, items, current, .. } = self;
        let new = |kind, status, reason: &str, message: &str| conditions::new(template, kind, status, reason, message);
        let mut all = vec![in_any("ReplicaFailure", template, items)];
        if self.kind == Kind::Deployment {
            let available = match obstacle {
                Some(obstacle) => in_all("Available", template, items)
                    .unwrap_or_else(|| new("Available", "False", "MinimumReplicasUnavailable", &obstacle.message)),
                None => new("Available", "True", "MinimumReplicasAvailable", ""),
            };
            let progressing = match obstacle {
                Some(obstacle) if obstacle.is_final => new("Progressing", "False", DEADLINE, &obstacle.message),
                Some(obstacle) => in_all("Progressing", template, current)
                    .filter(|reported| reported["reason"] != "NewReplicaSetAvailable")
                    .unwrap_or_else(|| new("Progressing", "True", "ReplicaSetUpdated", &obstacle.message)),
                None => new("Progressing", "True", "NewReplicaSetAvailable", ""),
            };
            all.extend([Some(available), Some(progressing)]);
        }
        // The two that kstatus reads of any kind, for helm 4 and Flux.
        let kind = |obstacle: &Obstacle| if obstacle.is_final { "Stalled" } else { "Reconciling" };
        all.push(obstacle.map(|obstacle| new(kind(obstacle), "True", &obstacle.reason, &obstacle.message)));
        all
    }
}

fn at(item: &AggregatedStatusItem, reason: &str, why: &str) -> Obstacle {
    Obstacle { is_final: false, reason: reason.into(), message: format!("in cluster {}: {why}", item.cluster_name) }
}

fn count(reported: &Value) -> i64 {
    number(reported).clamp(0, i32::MAX.into())
}

/// The two revisions differ for as long as they do in any member.
fn revisions(status: &mut Value, items: &[AggregatedStatusItem]) {
    let reported = || items.iter().filter_map(|item| item.status.as_ref());
    let updating = reported().find(|one| one["currentRevision"] != one["updateRevision"]);
    if let Some(speaker) = updating.or_else(|| reported().next()) {
        for field in ["currentRevision", "updateRevision"] {
            status.set(&[field], speaker[field].clone());
        }
    }
}
