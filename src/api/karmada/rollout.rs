//! Staged rollouts: the stages that a policy lists, and how far a binding's revision has come. Not in Karmada.
//!
//! The status is the whole state of a rollout. People steer one by changing it, with the commands here.

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::front_door::Question;
use super::placement::ClusterAffinity;
use super::portion::Portion;
use super::traffic_gate::{TrafficGate, TrafficProgress};
use super::window::{TIME_ZONE, Window};

/// The last stage, of the clusters that no listed stage selects.
pub const OTHERS: &str = "others";
/// In place of a revision's number: whatever a cluster had before its policy had stages.
pub const UNRECORDED: i64 = 0;
/// Why a complete rollout cannot be undone just after an edit.
pub const NOT_TAKEN_IN: &str =
    "the hub has yet to take in its last change, so no cluster has that: see `flotilla rollout status`";

wire_structs! {
    Rollout {
        required { stages: Vec<Stage> }
        optional {
            progress_deadline_seconds: Option<i32>,
            auto_undo: bool,
            windows: Vec<Window>,
            /// For the clusters that name none of their own.
            default_time_zone: String,
        }
    }

    Stage {
        required { name: String }
        optional {
            target_cluster: Option<ClusterAffinity>,
            max_in_flight: Option<Portion>,
            max_failures: Option<Portion>,
            soak_seconds: i32,
            require_approval: bool,
            ignore_windows: bool,
            traffic: Option<TrafficGate>,
        }
    }

    RolloutStatus {
        required { phase: Phase }
        optional {
            /// What the hub's objects say now. It only ever grows.
            revision: i64,
            /// The last one that reached every cluster.
            stable_revision: i64,
            /// The stable one before that.
            previous_revision: i64,
            /// The one that was still under way when this one came, if any was.
            replaced_revision: i64,
            /// That of the template which this status is about.
            template_digest: String,
            /// The same for its overrides. Empty if it has none.
            overrides_digest: String,
            stage: String,
            message: String,
            paused: bool,
            undone: bool,
            /// Why it has stopped, or has undone itself, until someone resumes it or a new revision comes.
            failure: String,
            approved_stages: Vec<String>,
            /// Those whose approval this revision still needs. Only an approval takes one off the list.
            unapproved_stages: Vec<String>,
            /// Who has stood behind which approval since the last revision that was complete or undone.
            gates: Vec<Gate>,
            passed_stages: Vec<String>,
            /// In the order of their stages.
            clusters: Vec<ClusterProgress>,
            /// Those that left the placement unhealthy. They go on counting against their stages' `maxFailures`.
            departed: Vec<ClusterProgress>,
        }
    }

    Gate {
        required { stage: String }
        optional { clusters: Vec<String> }
    }

    ClusterProgress {
        required { name: String, stage: String, state: State }
        optional {
            /// The one that its Work is to carry.
            revision: i64,
            /// When it became healthy, or else when the wait for that began.
            since: Option<String>,
            /// Whether it has been down during that wait, which then says nothing about the revision.
            was_down: bool,
            /// Set once the rollout no longer waits for it.
            setback: Option<Setback>,
            /// While it waits and its window is closed.
            window_opens_at: Option<String>,
            /// If its stage has a gate on that.
            traffic: Option<TrafficProgress>,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Progressing,
    Soaking,
    AwaitingApproval,
    AwaitingWindow,
    Paused,
    Failed,
    Undone,
    Complete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// On an earlier revision.
    #[default]
    Waiting,
    /// The new revision makes no difference here, so the cluster takes no part.
    Unchanged,
    Updating,
    Healthy,
    /// It refused the new revision, or was healthy on it and no longer is.
    Unhealthy,
    /// The rollout is complete, and no longer follows its health.
    Updated,
}

/// Why a cluster has not proved the revision.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Setback {
    /// It answered until the deadline, and did not become healthy.
    Unhealthy,
    Unreachable,
    /// Its requests were beyond a limit of its stage.
    BadTraffic,
    /// It got too few requests to tell.
    TooLittleTraffic,
}

impl Setback {
    pub fn speaks_against_the_revision(self) -> bool {
        matches!(self, Self::Unhealthy | Self::BadTraffic)
    }
}

impl Stage {
    /// Of the `size` clusters that take part.
    pub fn in_flight_limit(&self, size: usize) -> usize {
        self.max_in_flight.as_ref().map_or(1, |limit| limit.of(size).max(1))
    }

    /// Never all of them: a stage in which no cluster is healthy has proved nothing.
    pub fn failure_budget(&self, size: usize) -> usize {
        self.max_failures.as_ref().map_or(0, |budget| budget.of(size).min(size.saturating_sub(1)))
    }
}

impl ClusterProgress {
    pub fn takes_part(&self) -> bool {
        !matches!(self.state, State::Unchanged | State::Updated)
    }

    /// What its state leaves unsaid, in a few words.
    pub fn remark(&self) -> Option<String> {
        match self.setback {
            Some(Setback::Unhealthy) => Some("was not healthy in time".into()),
            Some(Setback::Unreachable) => Some("was not reachable in time".into()),
            Some(Setback::BadTraffic) => Some("its requests failed or were slow".into()),
            Some(Setback::TooLittleTraffic) => Some("got too few requests to tell".into()),
            None => match self.traffic.as_ref().map(|traffic| traffic.counts) {
                Some(it) => Some(format!("{} requests, {} failed, {} slow", it.requests, it.failures, it.slow)),
                None => self.window_opens_at.as_ref().map(|time| format!("its window opens at {time}")),
            },
        }
    }

    /// Gives it a whole deadline again.
    pub fn wait_anew(&mut self) {
        self.since = None;
        self.was_down = false;
        self.setback = None;
        self.traffic = None;
    }
}

impl Rollout {
    /// Whether the clusters of a stage start only in their windows.
    pub fn has_windows_for(&self, stage: &str) -> bool {
        !self.windows.is_empty() && !self.stages.iter().any(|listed| listed.name == stage && listed.ignore_windows)
    }

    /// Empty if nobody has said. To guess would update a site in its busiest hour.
    pub fn time_zone_of<'a>(&'a self, cluster: &'a Cluster) -> &'a str {
        cluster.metadata.annotations.get(TIME_ZONE).unwrap_or(&self.default_time_zone)
    }

    /// The name of the first stage that selects a cluster.
    pub fn stage_of(&self, cluster: &Cluster) -> &str {
        let selects = |stage: &&Stage| stage.target_cluster.as_ref().is_none_or(|target| target.matches(cluster));
        self.stages.iter().find(selects).map_or(OTHERS, |stage| &stage.name)
    }

    /// The stage whose approval the clusters of `stage` need: itself, or the last before it that requires one.
    pub fn gate_of(&self, stage: &str) -> Option<&str> {
        let end = match stage {
            OTHERS => self.stages.len(),
            _ => self.stages.iter().position(|listed| listed.name == stage)? + 1,
        };
        self.stages[..end].iter().rfind(|stage| stage.require_approval).map(|stage| &*stage.name)
    }

    pub fn traffic_gate_of(&self, stage: &str) -> Option<&TrafficGate> {
        self.stages.iter().find(|listed| listed.name == stage)?.traffic.as_ref()
    }

    /// What the hub asks the ingress about the clusters of a binding in `namespace`.
    pub fn questions(&self, namespace: &str, status: &RolloutStatus) -> Vec<Question> {
        let clusters = status.clusters.iter().filter(|_| status.is_under_way());
        clusters.filter_map(|cluster| self.traffic_gate_of(&cluster.stage)?.question(namespace, cluster)).collect()
    }

    /// In order, with [`OTHERS`] at the end.
    pub fn all_stages(&self) -> Vec<Stage> {
        self.stages.iter().cloned().chain([Stage { name: OTHERS.into(), ..Stage::default() }]).collect()
    }
}

impl RolloutStatus {
    pub fn is_complete(&self) -> bool {
        self.stable_revision == self.revision
    }

    /// Whether the revision is still on its way, or could be once it is approved or no longer paused.
    pub fn is_under_way(&self) -> bool {
        !self.is_complete() && !self.undone && self.failure.is_empty()
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterProgress> {
        self.clusters.iter().find(|cluster| cluster.name == name)
    }

    /// Lets no further cluster start, on this revision or a later one.
    pub fn pause(&mut self) {
        self.paused = true;
        if matches!(self.phase, Phase::Progressing | Phase::Soaking | Phase::AwaitingApproval | Phase::AwaitingWindow) {
            self.phase = Phase::Paused;
        }
    }

    /// Ends a pause. Only without one does it try a failed or undone revision again, so that nobody does so by accident.
    pub fn resume(&mut self) {
        if !std::mem::take(&mut self.paused) {
            (self.undone, self.failure) = (false, String::new());
            self.departed.clear();
            let is_unproven = |one: &&mut ClusterProgress| one.state != State::Healthy || one.setback.is_some();
            self.clusters.iter_mut().filter(is_unproven).for_each(ClusterProgress::wait_anew);
        }
        if self.is_under_way() {
            self.phase = Phase::Progressing;
        }
    }

    /// Holds for the present revision only.
    pub fn approve(&mut self, stage: &str) {
        if !self.approved_stages.iter().any(|approved| approved == stage) {
            self.approved_stages.push(stage.into());
        }
    }

    /// Sends every cluster back to the last good revision at once. Returns false if there is none.
    pub fn undo(&mut self) -> bool {
        let good = if self.is_complete() { self.previous_revision } else { self.stable_revision };
        if good == UNRECORDED {
            return false;
        }
        if self.is_complete() {
            self.previous_revision = UNRECORDED;
        }
        self.start_over();
        self.gates.clear();
        (self.stable_revision, self.undone, self.phase) = (good, true, Phase::Undone);
        self.clusters.iter_mut().for_each(|cluster| cluster.revision = good);
        true
    }

    /// Forgets how far the revision had come. Each cluster keeps what it has.
    pub fn start_over(&mut self) {
        (self.undone, self.failure) = (false, String::new());
        (self.approved_stages, self.unapproved_stages, self.passed_stages) = Default::default();
        self.departed.clear();
        for cluster in &mut self.clusters {
            cluster.state = State::Waiting;
            cluster.window_opens_at = None;
            cluster.wait_anew();
        }
    }
}
