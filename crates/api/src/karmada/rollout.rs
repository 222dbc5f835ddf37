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
            /// That of the template which this status is about.
            template_digest: String,
            stage: String,
            message: String,
            paused: bool,
            undone: bool,
            /// Why it has stopped, until someone resumes it or a new revision comes.
            failure: String,
            approved_stages: Vec<String>,
            /// Those that hold a cluster back for want of approval, or did when their last cluster left.
            unapproved_stages: Vec<String>,
            passed_stages: Vec<String>,
            /// In the order of their stages.
            clusters: Vec<ClusterProgress>,
        }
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

    /// In order, with [`OTHERS`] at the end.
    pub fn all_stages(&self) -> Vec<Stage> {
        self.stages.iter().cloned().chain([Stage { name: OTHERS.into(), ..Stage::default() }]).collect()
    }
}

impl RolloutStatus {
    pub fn is_complete(&self) -> bool {
        self.stable_revision == self.revision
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
        if !self.is_complete() && !self.undone && self.failure.is_empty() {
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
        self.unapproved_stages.clear();
        (self.stable_revision, self.undone, self.phase) = (good, true, Phase::Undone);
        self.clusters.iter_mut().for_each(|cluster| cluster.revision = good);
        true
    }

    /// Forgets how far the revision had come. Each cluster keeps what it has.
    pub fn start_over(&mut self) {
        (self.undone, self.failure) = (false, String::new());
        (self.approved_stages, self.passed_stages) = Default::default();
        self.clusters.iter_mut().for_each(|cluster| (cluster.state, cluster.since) = (State::Waiting, None));
    }
}
