//! What the scheduler decided, with its reasons as plain values. They become text only when someone asks.

use flotilla_api::karmada::binding::TargetCluster;
use flotilla_api::karmada::placement::{ClusterAffinityTerm, SpreadConstraint};
use flotilla_api::karmada::taint::Taint;

use super::score::Candidate;
use super::{Member, Request};

pub(super) const NO_CLUSTER_FIT: &str = "NoClusterFit";

pub struct Decision<'a> {
    pub(super) request: Request<'a>,
    /// One for each affinity term that was tried, and at least one. Only the last can have succeeded.
    pub(super) attempts: Vec<Attempt<'a>>,
}

pub(super) struct Attempt<'a> {
    pub term: Option<&'a ClusterAffinityTerm>,
    pub candidates: Vec<Candidate<'a>>,
    /// Those that the affinity does not match are in neither list.
    pub dropped: Vec<(&'a Member, Dropped<'a>)>,
    pub result: Result<Split, Failure<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Split {
    /// The current shares still hold.
    Unchanged,
    Copied,
    Divided,
}

#[derive(Clone, Copy)]
pub(super) enum Dropped<'a> {
    Barred(flotilla_api::tenancy::Bar<'a>),
    Leaving,
    NoGroup(&'a SpreadConstraint),
    Evicting,
    Tainted(&'a Taint),
    NoApi,
    /// It lacks this binding of the same affinity group.
    Without(&'a str),
    /// It has this binding of the same anti-affinity group.
    Beside(&'a str),
}

#[derive(Clone, Copy)]
pub(super) enum Failure<'a> {
    NoClusterFit,
    TooFewClusters { found: usize, needed: usize },
    TooFewGroups { constraint: &'a SpreadConstraint, found: usize, needed: usize },
    CannotSpread,
    NoRoom,
    NoRoomInOne,
    BelowMinimums(u64),
    AboveMaximums(u64),
}

impl<'a> Decision<'a> {
    pub fn is_placed(&self) -> bool {
        self.success().is_some()
    }

    /// Whether the current shares were found to hold, so that none was worked out anew.
    pub fn is_unchanged(&self) -> bool {
        matches!(self.main().result, Ok(Split::Unchanged))
    }

    /// What `spec.clusters` should be, in name order.
    ///
    /// A binding that cannot be placed keeps the clusters that it has, but for those that are being unjoined.
    pub fn clusters(&self) -> Vec<TargetCluster> {
        if let Some(attempt) = self.success() {
            let mut holders: Vec<_> = attempt.candidates.iter().filter(|one| self.will_hold(one)).collect();
            holders.sort_unstable_by_key(|one| one.position);
            let target =
                |one: &Candidate| TargetCluster { name: one.member.name().into(), replicas: one.replicas as i32 };
            return holders.into_iter().map(target).collect();
        }
        let stays = |target: &&TargetCluster| self.request.fleet.get(&target.name).is_some_and(|one| !one.is_leaving());
        let mut kept: Vec<_> = self.request.spec.clusters.iter().filter(stays).cloned().collect();
        kept.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        kept
    }

    /// The name of the term of `clusterAffinities` that is in use after this decision.
    pub fn affinity_name(&self) -> &'a str {
        match self.success() {
            Some(attempt) => attempt.term.map_or("", |term| &term.affinity_name),
            None => &self.request.binding.status.scheduler_observed_affinity_name,
        }
    }

    /// The reason of the `Scheduled` condition.
    pub fn reason(&self) -> &'static str {
        match self.main().result {
            Ok(_) => "Success",
            Err(Failure::NoClusterFit) => NO_CLUSTER_FIT,
            Err(_) => "Unschedulable",
        }
    }

    /// Whether more room in a member, and no change to any object, could make it succeed.
    pub fn waits_for_room(&self) -> bool {
        !self.is_placed()
            && self.attempts.iter().any(|attempt| matches!(attempt.result, Err(Failure::NoRoom | Failure::NoRoomInOne)))
    }

    pub(super) fn will_hold(&self, candidate: &Candidate) -> bool {
        candidate.is_chosen && (candidate.replicas > 0 || self.request.replicas == 0)
    }

    /// The attempt that succeeded, or else the first that found any cluster.
    pub(super) fn main(&self) -> &Attempt<'a> {
        let came_closest = || self.attempts.iter().find(|attempt| !attempt.candidates.is_empty());
        self.success().or_else(came_closest).unwrap_or(&self.attempts[0])
    }

    fn success(&self) -> Option<&Attempt<'a>> {
        self.attempts.last().filter(|attempt| attempt.result.is_ok())
    }
}
