//! Staged rollouts: the stages that a policy lists, and how far a binding's revision has come. Not in Karmada.
//!
//! The status is the whole state of a rollout. People steer one by changing it, with the commands here.

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::placement::ClusterAffinity;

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
        optional { progress_deadline_seconds: Option<i32> }
    }

    Stage {
        required { name: String }
        optional {
            target_cluster: Option<ClusterAffinity>,
            max_in_flight: Option<i32>,
            soak_seconds: i32,
            require_approval: bool,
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
            /// Why it has stopped, until someone resumes it or a new revision comes.
            failure: String,
            approved_stages: Vec<String>,
            /// Those whose approval this revision still needs. Only an approval takes one off the list.
            unapproved_stages: Vec<String>,
            /// Who has stood behind which approval since the last revision that was complete or undone.
            gates: Vec<Gate>,
            passed_stages: Vec<String>,
            /// In the order of their stages.
            clusters: Vec<ClusterProgress>,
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
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Progressing,
    Soaking,
    AwaitingApproval,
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

impl Rollout {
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
        if matches!(self.phase, Phase::Progressing | Phase::Soaking | Phase::AwaitingApproval) {
            self.phase = Phase::Paused;
        }
    }

    /// Ends a pause. Only without one does it try a failed or undone revision again, so that nobody does so by accident.
    pub fn resume(&mut self) {
        if !std::mem::take(&mut self.paused) {
            (self.undone, self.failure) = (false, String::new());
            self.clusters.iter_mut().filter(|one| one.state != State::Healthy).for_each(|one| one.since = None);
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
        self.clusters.iter_mut().for_each(|cluster| (cluster.state, cluster.since) = (State::Waiting, None));
    }
}
