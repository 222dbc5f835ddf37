//! Which revision each cluster is to run. Pure: planning again from the result changes nothing.
//!
//! A cluster gets the new revision only when its stage starts it. Until then it keeps the one that it has, and one
//! that is new to the binding gets the stable one. An approval that a revision or a cluster has come to need stays
//! needed, whatever happens to the cluster's labels or to the stages.

mod budget;
mod gates;
mod roll;
mod stage;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_at_scale;
mod traffic;

use std::collections::HashMap;

use flotilla_api::karmada::rollout::{
    ClusterProgress, Phase, Rollout, RolloutStatus, Setback, Stage, State, UNRECORDED,
};
use flotilla_api::karmada::window::Opening;
use flotilla_api::time;
use jiff::{SignedDuration, Timestamp};

use self::gates::note_gates;
pub use self::traffic::Observed;

const DEFAULT_DEADLINE: i32 = 600;
/// How long a new leader listens to the members before it trusts what they last said to the old one.
const LISTEN_FIRST: i32 = 10;

pub struct Facts<'a> {
    pub terms: &'a Rollout,
    pub revision: i64,
    /// If the revision is new: whether it comes of an edit of the template or an override, and not of what they meet.
    pub is_edit: bool,
    pub sites: &'a [Site],
    /// The stages in which a cluster that is placed later might get another copy than the stable revision gives it.
    pub exposed: &'a [String],
    /// Why no cluster should be sent back to the stable revision.
    pub undo_obstacle: Option<&'a str>,
    pub now: Timestamp,
    pub leading_since: Timestamp,
}

/// One of the binding's clusters.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub name: String,
    pub stage: String,
    /// Whether its copy differs between the stable revision and the new one.
    pub is_affected: bool,
    /// Why it cannot be started now.
    pub obstacle: Option<String>,
    pub is_down: bool,
    /// `None` if no window holds it, and an error if its time of day is unknown.
    pub window: Option<Result<Opening, String>>,
    /// About the new revision.
    pub report: Report,
    pub traffic: Observed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Report {
    #[default]
    Unapplied,
    Refused(String),
    NotHealthy(String),
    Healthy,
}

pub struct Plan {
    pub status: RolloutStatus,
    /// When time alone will change the plan.
    pub wake: Option<Timestamp>,
}

struct Planner<'a> {
    facts: &'a Facts<'a>,
    stages: &'a [Stage],
    sites: HashMap<&'a str, &'a Site>,
    status: RolloutStatus,
    wake: Option<Timestamp>,
    /// The stage whose approval it waits for.
    awaited: Option<String>,
}

type Verdict = (Phase, String);

pub fn plan(mut status: RolloutStatus, facts: &Facts) -> Plan {
    if status.revision != facts.revision {
        begin(&mut status, facts);
    }
    let stages = facts.terms.all_stages();
    let sites = facts.sites.iter().map(|site| (&*site.name, site)).collect();
    let mut planner = Planner { facts, stages: &stages, sites, status, wake: None, awaited: None };
    // A cluster that has just been started is looked at like the others, so that the next plan finds nothing to add.
    loop {
        planner.take_roll();
        let before = planner.status.clusters.clone();
        (planner.wake, planner.awaited) = (None, None);
        (planner.status.phase, planner.status.message) = planner.step();
        if planner.status.clusters == before {
            break;
        }
    }
    let open = planner.open_stage().map(|stage| stage.name.clone());
    planner.status.stage = planner.awaited.or(open).unwrap_or_default();
    Plan { status: planner.status, wake: planner.wake }
}

fn begin(status: &mut RolloutStatus, facts: &Facts) {
    let stopped = (status.undone, status.failure.clone());
    status.replaced_revision = if status.is_under_way() { status.revision } else { UNRECORDED };
    status.revision = facts.revision;
    status.stage.clear();
    status.start_over();
    // A new label must not send out again the template that failed.
    if !facts.is_edit {
        (status.undone, status.failure) = stopped;
    }
    // The label that brought this revision may have moved its cluster to another stage too.
    note_gates(status, facts.terms);
}

impl<'a> Planner<'a> {
    fn step(&mut self) -> Verdict {
        if self.status.is_complete() {
            return self.complete();
        }
        if self.status.undone {
            return self.undone();
        }
        let mut clusters = std::mem::take(&mut self.status.clusters);
        clusters.iter_mut().for_each(|cluster| self.observe(cluster));
        self.status.clusters = clusters;
        self.reopen_stages();
        self.demand_approvals();
        if self.status.failure.is_empty() {
            self.status.failure = self.overdraft().unwrap_or_default();
        }
        if let Some(why) = self.undo_if_asked().map(String::from) {
            return (Phase::Failed, format!("{}; it is not undone, since {why}", self.status.failure));
        }
        if self.status.undone {
            return self.undone();
        }
        if let Some(verdict) = self.halt() {
            return verdict;
        }
        while let Some(stage) = self.open_stage() {
            if let Some(verdict) = self.work_on(stage) {
                return verdict;
            }
            self.status.passed_stages.push(stage.name.clone());
            self.close_gate(stage);
        }
        // That of a stage which the policy no longer lists.
        match self.status.unapproved_stages.first().cloned() {
            Some(gate) => self.await_approval(gate),
            None => self.await_stragglers().unwrap_or_else(|| self.complete()),
        }
    }

    fn undone(&mut self) -> Verdict {
        self.status.gates.clear();
        let RolloutStatus { revision, stable_revision: stable, failure, .. } = &self.status;
        let why = if failure.is_empty() { String::new() } else { format!(", since {failure}") };
        (Phase::Undone, format!("revision {revision} was undone, and every cluster is to run {stable}{why}"))
    }

    /// Why no stage may move, if none may.
    fn halt(&self) -> Option<Verdict> {
        let status = &self.status;
        Some(if !status.failure.is_empty() {
            (Phase::Failed, status.failure.clone())
        } else if status.paused {
            (Phase::Paused, "no further cluster starts until it is resumed".into())
        } else if status.clusters.is_empty() && status.stable_revision != UNRECORDED {
            (Phase::Progressing, "it has no cluster to prove itself in".into())
        } else {
            let sick = self.site(&self.sick_beyond_budget()?.name);
            (
                Phase::Progressing,
                format!("no further cluster starts until {} is healthy: {}", sick.name, sick.trouble()),
            )
        })
    }

    fn complete(&mut self) -> Verdict {
        let status = &mut self.status;
        let is_ending = !status.is_complete();
        // Those that the failure budget covered stay marked, so that a complete rollout does not hide them.
        let setback = |one: &ClusterProgress| match one.state {
            State::Waiting if is_ending => Some(Setback::Unreachable),
            State::Unhealthy => one.setback.or(Some(Setback::Unhealthy)),
            _ => one.setback,
        };
        let setbacks = Vec::from_iter(status.clusters.iter().map(setback));
        // An undo should lead to something that differs.
        if is_ending && status.clusters.iter().any(|cluster| cluster.state != State::Unchanged) {
            status.previous_revision = status.stable_revision;
        }
        status.stable_revision = status.revision;
        status.replaced_revision = UNRECORDED;
        status.gates.clear();
        status.start_over();
        let though = match setbacks.iter().flatten().count() {
            0 => String::new(),
            count => format!(", though {count} did not prove it"),
        };
        for (cluster, setback) in status.clusters.iter_mut().zip(setbacks) {
            (cluster.revision, cluster.state, cluster.setback) = (status.revision, State::Updated, setback);
        }
        let but = if status.paused { "; the next one waits until it is resumed" } else { "" };
        (Phase::Complete, format!("revision {} is for every cluster{though}{but}", status.revision))
    }

    /// When a cluster will have been as it is for so long, and this leader has had time to hear otherwise.
    fn due(&self, cluster: &ClusterProgress, seconds: i32) -> Timestamp {
        let after = |start: Timestamp, seconds: i64| {
            start.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
        };
        let since = cluster.since.as_deref().and_then(time::parse).unwrap_or(self.facts.now);
        let listened = after(self.facts.leading_since, seconds.min(LISTEN_FIRST).into());
        match seconds {
            ..=0 => Timestamp::MIN,
            // One more, since the stored time was rounded down.
            _ => after(since, i64::from(seconds) + 1).max(listened),
        }
    }

    fn has_come(&mut self, due: Timestamp) -> bool {
        if self.facts.now < due {
            self.wake_at(due);
        }
        self.facts.now >= due
    }

    fn wake_at(&mut self, due: Timestamp) {
        self.wake = Some(self.wake.map_or(due, |wake| wake.min(due)));
    }

    fn deadline(&self) -> i32 {
        self.facts.terms.progress_deadline_seconds.unwrap_or(DEFAULT_DEADLINE)
    }

    fn site(&self, name: &str) -> &'a Site {
        self.sites.get(name).expect("the roll lists only the sites")
    }
}

impl Site {
    fn trouble(&self) -> &str {
        match &self.report {
            Report::Refused(why) | Report::NotHealthy(why) => why,
            Report::Unapplied | Report::Healthy => "it has not applied the revision",
        }
    }
}
