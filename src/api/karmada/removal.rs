//! Why a copy leaves a cluster, why it is kept there for now, and the marks that say so. Not in Karmada.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::front_door::{Question, Topic};
use super::taint::DRAIN;
use super::work::Work;
use crate::condition;
use crate::well_known::{AWAIT_REMOVAL, ON_UNJOIN};

/// On a Work that the hub has deleted: the [`Reason`].
pub const REASON: &str = "flotilla.io/removal-reason";
/// A label on a Work whose copy is to leave and has not: the [`State`].
pub const KEPT: &str = "flotilla.io/kept";
/// Beside it: a [`Kept`], as JSON.
pub const KEPT_BECAUSE: &str = "flotilla.io/kept-because";
/// On a Work whose copy the front door is to stop sending to: `true` as a label, and a [`Withdrawal`] as an annotation.
/// Both stay when the Work is deleted, since its pods outlive that.
pub const WITHDRAWN: &str = "flotilla.io/traffic-withdrawn";
/// On a Work that is kept, or on a binding that is being deleted: a [`Fate`] that a person has asked for.
pub const PRUNE: &str = "flotilla.io/prune";
/// On a Work: a copy that the hub has let go of, and that may still use this one.
pub const USED_BY_RELEASED: &str = "flotilla.io/used-by-released";
/// On a Cluster, the time of the backup that the hub was restored from. Nothing in the member changes while it is
/// there. As a label on a Work, it says that this alone suspends it.
pub const RESTORED: &str = "flotilla.io/restored";
/// On a Cluster that `flotilla migrate` takes from a Karmada: `copying`, then [`ADOPTING`], then `done`.
pub const FROM_KARMADA: &str = "flotilla.io/from-karmada";
/// While it says this, Karmada's copies are adopted under any policy.
pub const ADOPTING: &str = "adopting";
/// Karmada puts this label on every copy, and this hub on none.
pub const KARMADAS_MARK: &str = "work.karmada.io/permanent-id";
/// On a Cluster: removals that began up to this time pass the brake.
pub const APPROVED: &str = "flotilla.io/removals-approved";
/// On a Cluster that is being drained, `true` lets workloads move off their volumes.
pub const LEAVE_VOLUMES: &str = "flotilla.io/leave-volumes";
/// In a member, a label on the claims that a workload made and has left.
pub const LEFT_BEHIND: &str = "flotilla.io/left-behind";
/// Beside it: the name of that workload's Work. While there is one, the claim is in use again.
pub const LEFT_BY: &str = "flotilla.io/left-by";
/// A Cluster's condition while the brake or a restore holds what would be done there.
pub const HELD: &str = "RemovalsHeld";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    TemplateDeleted,
    NamespaceDeleted,
    /// Its binding was written by hand, and has been deleted.
    BindingDeleted,
    /// Its binding had lost its policy or its template, and has been deleted.
    OrphanDeleted,
    /// Its binding was deleted, and a policy may make another.
    Unbound,
    Pruned,
    /// By an edit of its policy, or of a cluster's labels.
    Moved,
    /// By a taint, or for being unhealthy.
    Evicted,
    Drained,
    FailedBack,
    Rebalanced,
    ScaledDown,
    /// Its PriorityClass is preemptible, and a workload of higher priority needs its room.
    Preempted,
    /// Its binding no longer lists the cluster, and no task says why.
    Unplaced,
    /// It was there only as a dependency.
    NoLongerNeeded,
    Unjoined,
    OwnerDeleted,
    EndpointsWithdrawn,
    ImpersonatorRemoved,
}

/// What is to become of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Delete,
    /// The Work stays until the copy and its pods have gone.
    DeleteAndAwait,
    /// It runs on, without the hub's marks.
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Removal {
    pub reason: Reason,
    pub fate: Fate,
}

/// What keeps a copy that is to leave.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    /// Its replacement is not healthy yet.
    Replacement,
    /// The time for that is up, and too little else works.
    ReplacementUnhealthy,
    Suppressed,
    /// Only requests keep it: the front door still sends to it, or they have yet to end.
    Traffic,
    InUse,
    Orphaned,
    Rebinding,
    Brake,
    Restored,
    Volume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    /// For a person's approval.
    Held,
    /// For something that may come by itself.
    Waiting,
    /// Until someone prunes it.
    LeftBehind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub reason: Reason,
    pub hold: Hold,
    pub message: String,
    /// When it was first to leave.
    pub since: String,
    /// Whether it has been seen to work since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worked: bool,
    /// With [`Hold::Traffic`]. It has a mark of its own.
    #[serde(skip)]
    pub withdrawal: Option<Withdrawal>,
}

/// The traffic that is being taken away from a copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withdrawal {
    pub namespace: String,
    pub services: Vec<String>,
    /// For those of the Services that keep other pods in the cluster: the copy's own. The rest lose the cluster.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pods: BTreeMap<String, BTreeSet<IpAddr>>,
    pub since: String,
}

/// What a person has asked of a cluster that is being unjoined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unjoin {
    /// Move what can move, and leave the rest running.
    Move,
    KeepWorkloads,
    /// No agent will answer.
    Abandon,
}

/// What a Cluster says about removals from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub is_down: bool,
    pub is_draining: bool,
    pub leaves_volumes: bool,
    pub is_restored: bool,
    pub is_held: bool,
    pub unjoin: Option<Unjoin>,
    pub approved_until: Option<jiff::Timestamp>,
}

impl Standing {
    pub fn of(cluster: &Cluster) -> Self {
        let annotation = |key: &str| cluster.metadata.annotations.get(key).map(String::as_str);
        let is_draining = cluster.spec.taints.iter().any(|taint| taint.key == DRAIN);
        let unjoin = match annotation(ON_UNJOIN) {
            None => Unjoin::Move,
            Some("abandon") => Unjoin::Abandon,
            Some(_) => Unjoin::KeepWorkloads,
        };
        Self {
            is_down: condition::find(&cluster.status.conditions, super::cluster::READY).is_some_and(|it| !it.holds()),
            is_draining,
            leaves_volumes: is_draining && annotation(LEAVE_VOLUMES) == Some("true"),
            is_restored: annotation(RESTORED).is_some(),
            is_held: condition::holds(&cluster.status.conditions, HELD),
            unjoin: cluster.metadata.deletion_timestamp.is_some().then_some(unjoin),
            approved_until: annotation(APPROVED).and_then(crate::time::parse),
        }
    }

    /// Whether a copy there counts as a replacement.
    pub fn is_sound(&self) -> bool {
        !self.is_down && self.unjoin.is_none()
    }
}

impl Hold {
    pub fn state(self) -> State {
        match self {
            Self::Brake | Self::Restored => State::Held,
            Self::Volume => State::LeftBehind,
            _ => State::Waiting,
        }
    }
}

impl Withdrawal {
    pub fn question(&self, service: &str, cluster: &str) -> Question {
        let (namespace, round) = (self.namespace.clone(), self.since.clone());
        let pods = self.pods.get(service).cloned();
        Question { namespace, service: service.into(), cluster: cluster.into(), round, topic: Topic::Flow, pods }
    }
}

impl Work {
    pub fn kept(&self) -> Option<Kept> {
        let marks = &self.metadata.annotations;
        let withdrawal = marks.get(WITHDRAWN).and_then(|text| serde_json::from_str(text).ok());
        Some(Kept { withdrawal, ..serde_json::from_str(marks.get(KEPT_BECAUSE)?).ok()? })
    }

    pub fn removal_reason(&self) -> Option<Reason> {
        named(self.metadata.annotations.get(REASON)?)
    }

    /// What deleting it does, in the fields that karmada-agent reads too.
    pub fn fate(&self) -> Fate {
        if self.spec.preserve_resources_on_deletion == Some(true) {
            Fate::Release
        } else if self.metadata.annotations.contains_key(AWAIT_REMOVAL) {
            Fate::DeleteAndAwait
        } else {
            Fate::Delete
        }
    }
}

/// The variant of this name.
pub fn named<T: serde::de::DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_value(name.into()).ok()
}

macro_rules! display_by_name {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self, f)
            }
        }
    )*};
}

display_by_name!(Reason, Fate, Hold, State);
