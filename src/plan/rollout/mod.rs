//! Which revision each cluster is to run. Pure: planning again from the result changes nothing.
//!
//! A cluster gets the new revision only when its stage starts it. Until then it keeps the one that it has, and one
//! that is new to the binding gets the stable one. An approval that a revision or a cluster has come to need stays
//! needed, whatever happens to the cluster's labels or to the stages.

#[cfg(test)]
mod tests;

use flotilla_api::karmada::rollout::{ClusterProgress, Gate, Phase, Rollout, RolloutStatus, Stage, State, UNRECORDED};
use flotilla_api::time;
use jiff::{SignedDuration, Timestamp};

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
    /// About the new revision.
    pub report: Report,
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
    let mut planner = Planner { facts, stages: &stages, status, wake: None, awaited: None };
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

fn note_gates(status: &mut RolloutStatus, terms: &Rollout) {
    for cluster in &status.clusters {
        note_gate(&mut status.gates, terms, &cluster.name, &cluster.stage);
    }
}

fn note_gate(gates: &mut Vec<Gate>, terms: &Rollout, cluster: &str, stage: &str) {
    let Some(stage) = terms.gate_of(stage) else { return };
    match gates.iter_mut().find(|gate| gate.stage == stage) {
        Some(gate) if gate.clusters.iter().any(|name| name == cluster) => {}
        Some(gate) => gate.clusters.push(cluster.into()),
        None => gates.push(Gate { stage: stage.into(), clusters: vec![cluster.into()] }),
    }
}

impl<'a> Planner<'a> {
    /// Lists the clusters that the binding has now.
    fn take_roll(&mut self) {
        let (sites, status) = (self.facts.sites, &mut self.status);
        // Failover may well take a bad revision's cluster away. That must not read as a stage with nothing to prove.
        let is_behind = |site: &Site| status.cluster(&site.name).is_none_or(|one| one.revision != status.revision);
        let others_wait = !status.undone && sites.iter().any(|site| site.is_affected && is_behind(site));
        let is_a_loss = |gone: &&ClusterProgress| {
            let is_unproven = !status.passed_stages.contains(&gone.stage)
                && !sites.iter().any(|site| site.stage == gone.stage && site.is_affected);
            sites.iter().all(|site| site.name != gone.name)
                && match gone.state {
                    State::Updating | State::Unhealthy => true,
                    State::Healthy => is_unproven,
                    // Such as a canary that was down when its turn came, and has been failed over since.
                    State::Waiting => is_unproven && gone.stage == status.stage && others_wait,
                    State::Unchanged | State::Updated => false,
                }
        };
        if let Some(gone) = status.clusters.iter().find(is_a_loss).filter(|_| status.failure.is_empty()) {
            status.failure = format!("{} left the placement before it had proved the revision", gone.name);
        }
        let position = |stage: &str| self.stages.iter().position(|listed| listed.name == stage);
        let has_begun = !status.stage.is_empty() && !status.is_complete() && !status.undone;
        // No cluster jumps the queue, and none that has the revision leaves its stage with nothing to prove.
        let stays = |old: &&ClusterProgress, site: &Site| {
            let has_started = old.revision == status.revision;
            has_begun && position(&old.stage).is_some() && (has_started || position(&site.stage) < position(&old.stage))
        };
        let entry = |site: &Site| {
            let new = ClusterProgress { revision: status.stable_revision, ..ClusterProgress::default() };
            let old = status.cluster(&site.name);
            let stage = old.filter(|old| stays(old, site)).map_or(&site.stage, |old| &old.stage).clone();
            ClusterProgress { name: site.name.clone(), stage, ..old.cloned().unwrap_or(new) }
        };
        let mut clusters: Vec<_> = sites.iter().map(entry).collect();
        clusters.sort_by_cached_key(|one| (position(&one.stage), one.name.clone()));
        status.clusters = clusters;
    }

    fn step(&mut self) -> Verdict {
        let (revision, stable) = (self.status.revision, self.status.stable_revision);
        if self.status.is_complete() {
            return self.complete();
        }
        if self.status.undone {
            self.status.gates.clear();
            return (Phase::Undone, format!("revision {revision} was undone, and every cluster is to run {stable}"));
        }
        let mut clusters = std::mem::take(&mut self.status.clusters);
        clusters.iter_mut().for_each(|cluster| self.observe(cluster));
        let is_done = |stage: &String| {
            !clusters.iter().any(|one| one.stage == *stage && matches!(one.state, State::Waiting | State::Updating))
        };
        self.status.passed_stages.retain(is_done);
        self.status.clusters = clusters;
        self.demand_approvals();
        if let Some(verdict) = self.halt() {
            return verdict;
        }
        while let Some(stage) = self.open_stage() {
            if let Some(verdict) = self.work_on(stage) {
                return verdict;
            }
            self.status.passed_stages.push(stage.name.clone());
        }
        // That of a stage which the policy no longer lists.
        match self.status.unapproved_stages.first().cloned() {
            Some(gate) => self.await_approval(gate),
            None => self.complete(),
        }
    }

    fn observe(&mut self, cluster: &mut ClusterProgress) {
        let (site, now) = (self.site(&cluster.name), self.facts.now);
        if cluster.revision != self.status.revision {
            let is_stable = cluster.revision == self.status.stable_revision;
            cluster.state = if is_stable && !site.is_affected { State::Unchanged } else { State::Waiting };
            // Going back to what is known to be good waits for no stage.
            if is_stable || site.is_affected || self.status.paused {
                return;
            }
            cluster.revision = self.status.revision;
        }
        let was_healthy = cluster.state == State::Healthy;
        cluster.state = match (&site.report, cluster.state) {
            (Report::Healthy, _) => State::Healthy,
            (Report::Refused(_), _) | (_, State::Healthy | State::Unhealthy) => State::Unhealthy,
            _ => State::Updating,
        };
        if cluster.since.is_none() || was_healthy != (cluster.state == State::Healthy) {
            cluster.since = Some(time::format(now));
        }
        let deadline = self.facts.terms.progress_deadline_seconds.unwrap_or(DEFAULT_DEADLINE);
        if cluster.state != State::Healthy && self.status.failure.is_empty() {
            let due = self.due(cluster, deadline);
            if self.has_come(due) {
                self.status.failure = format!("{} was not healthy within {deadline} s: {}", site.name, site.trouble());
            }
        }
    }

    /// The revision needs each approval behind which it changes a copy: one that is there, or one that may come to be.
    fn demand_approvals(&mut self) {
        let Facts { terms, sites, exposed, .. } = self.facts;
        let status = &mut self.status;
        note_gates(status, terms);
        for site in *sites {
            note_gate(&mut status.gates, terms, &site.name, &site.stage);
        }
        let waits = |name: &String| {
            status.cluster(name).is_some_and(|cluster| cluster.state == State::Waiting)
                && sites.iter().any(|site| site.name == *name && site.is_affected)
        };
        let holding = status.gates.iter().filter(|gate| gate.clusters.iter().any(waits)).map(|gate| &*gate.stage);
        let needed = holding.chain(exposed.iter().filter_map(|stage| terms.gate_of(stage)));
        for gate in Vec::from_iter(needed.map(String::from)) {
            if !status.unapproved_stages.contains(&gate) {
                status.unapproved_stages.push(gate);
            }
        }
        status.unapproved_stages.retain(|gate| !status.approved_stages.contains(gate));
    }

    /// An approval that a cluster still waits for, though it may be in another stage by now.
    fn gate_before(&self, site: &Site) -> Option<String> {
        let mut own = self.status.gates.iter().filter(|gate| gate.clusters.contains(&site.name));
        own.find(|gate| self.status.unapproved_stages.contains(&gate.stage)).map(|gate| gate.stage.clone())
    }

    fn awaits_approval(&self, stage: &Stage) -> bool {
        self.status.unapproved_stages.contains(&stage.name)
    }

    fn await_approval(&mut self, stage: String) -> Verdict {
        let message = format!("stage {stage} needs approval");
        self.awaited = Some(stage);
        (Phase::AwaitingApproval, message)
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
            let sick = self.site(&status.clusters.iter().find(|one| one.state == State::Unhealthy)?.name);
            (
                Phase::Progressing,
                format!("no further cluster starts until {} is healthy: {}", sick.name, sick.trouble()),
            )
        })
    }

    /// The first stage that has something left to prove.
    fn open_stage(&self) -> Option<&'a Stage> {
        let status = &self.status;
        let takes_part = |one: &&ClusterProgress| !matches!(one.state, State::Unchanged | State::Updated);
        let is_open = |stage: &&Stage| {
            let has_clusters = status.clusters.iter().filter(takes_part).any(|one| one.stage == stage.name);
            self.awaits_approval(stage) || has_clusters && !status.passed_stages.contains(&stage.name)
        };
        self.stages.iter().find(is_open).filter(|_| !status.undone)
    }

    /// `None` if the stage has passed.
    fn work_on(&mut self, stage: &Stage) -> Option<Verdict> {
        let (name, clusters) = (&stage.name, &self.status.clusters);
        let those = |state| clusters.iter().filter(move |one| one.stage == *name && one.state == state);
        let [waiting, in_flight] = [State::Waiting, State::Updating]
            .map(|state| Vec::from_iter(those(state).map(|cluster| self.site(&cluster.name))));
        let soaked = those(State::Healthy).map(|cluster| self.due(cluster, stage.soak_seconds)).max();
        if self.awaits_approval(stage) {
            return Some(self.await_approval(name.clone()));
        }
        let (waiting, barred): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|site| self.gate_before(site).is_none());
        let room = usize::try_from(stage.max_in_flight.unwrap_or(1)).unwrap_or(1).saturating_sub(in_flight.len());
        let starting = Vec::from_iter(waiting.iter().filter(|site| site.obstacle.is_none()).take(room));
        for cluster in self.status.clusters.iter_mut().filter(|one| starting.iter().any(|site| site.name == one.name)) {
            (cluster.revision, cluster.state) = (self.facts.revision, State::Updating);
        }
        if let Some(site) = in_flight.first().or(waiting.first()) {
            let why = site.obstacle.as_deref().filter(|_| in_flight.is_empty()).unwrap_or(site.trouble());
            return Some((Phase::Progressing, format!("stage {name} waits for {}: {why}", site.name)));
        }
        if let Some(gate) = barred.first().and_then(|site| self.gate_before(site)) {
            return Some(self.await_approval(gate));
        }
        let end = soaked.filter(|end| !self.has_come(*end))?;
        Some((Phase::Soaking, format!("stage {name} soaks until {}", time::format(end))))
    }

    fn complete(&mut self) -> Verdict {
        let status = &mut self.status;
        // An undo should lead to something that differs.
        if !status.is_complete() && status.clusters.iter().any(|cluster| cluster.state != State::Unchanged) {
            status.previous_revision = status.stable_revision;
        }
        status.stable_revision = status.revision;
        status.replaced_revision = UNRECORDED;
        status.gates.clear();
        status.start_over();
        status.clusters.iter_mut().for_each(|one| (one.revision, one.state) = (status.revision, State::Updated));
        let but = if status.paused { "; the next one waits until it is resumed" } else { "" };
        (Phase::Complete, format!("revision {} is for every cluster{but}", status.revision))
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
            self.wake = Some(self.wake.map_or(due, |wake| wake.min(due)));
        }
        self.facts.now >= due
    }

    fn site(&self, name: &str) -> &'a Site {
        self.facts.sites.iter().find(|site| site.name == name).expect("the roll lists only the sites")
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
