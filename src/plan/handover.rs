//! Whether the clusters that a binding lists have taken over from a copy that is to leave or to shrink.
//!
//! No timeout gives up a copy that works better than what replaces it.

use std::collections::BTreeMap;
use std::time::Duration;

use flotilla_api::karmada::binding::{GracefulEvictionTask, TargetCluster};
use flotilla_api::karmada::eviction::{APPLICATION_FAILURE, SCALED_DOWN};
use flotilla_api::karmada::work::Health;
use flotilla_api::time;
use jiff::SignedDuration;

use crate::{Clock, MemberCopy};

/// How long a new leader listens for fresh reports before it acts on a timeout that it has missed.
pub(crate) const LISTEN: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Handover {
    Done,
    Waiting,
    /// The time is up, and too little else works.
    Overdue,
    Suppressed,
}

pub(crate) struct Successors(Vec<Successor>);

struct Successor {
    name: String,
    /// None where it has no Work, or cannot be relied on.
    copy: Option<MemberCopy>,
    has_taken_over: bool,
    /// The ready replicas that it needs for the move to lose none.
    owed: i32,
}

impl Successors {
    /// `copy` gives the living copy of a cluster that is up and stays joined.
    pub fn new(
        targets: &[TargetCluster],
        floors: &BTreeMap<String, i32>,
        copy: impl Fn(&str) -> Option<MemberCopy>,
    ) -> Self {
        let successor = |target: &TargetCluster| {
            let (copy, floor) = (copy(&target.name), floors.get(&target.name).copied());
            // Health counts only if it was reported for at least the size that the cluster is to have.
            let has_taken_over = copy.as_ref().is_some_and(|copy| {
                copy.is_current
                    && copy.health == Health::Healthy
                    && copy.share.unwrap_or(target.replicas) >= target.replicas
                    && floor.is_none_or(|floor| copy.floor == Some(floor))
                    && copy.at_least.zip(copy.vitals.ready).is_none_or(|(least, ready)| ready >= least)
            });
            let owed = copy.as_ref().and_then(|copy| copy.at_least).or(floor).unwrap_or(0);
            Successor { name: target.name.clone(), copy, has_taken_over, owed }
        };
        Self(targets.iter().map(successor).collect())
    }

    pub fn have_taken_over(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|one| one.has_taken_over)
    }

    /// `is_up` says whether the old copy's report can be trusted.
    pub fn relieve(
        &self,
        task: &GracefulEvictionTask,
        (old, is_up): (&MemberCopy, bool),
        timeout: Duration,
        clock: &mut Clock,
    ) -> Handover {
        if let Some(is_suppressed) = task.suppress_deletion {
            return if is_suppressed { Handover::Suppressed } else { Handover::Done };
        }
        let others = || self.0.iter().filter(|one| one.name != task.from_cluster);
        let copies = || others().filter_map(|one| one.copy.as_ref());
        let is_heard = |copy: &MemberCopy| copy.vitals.testimony >= old.vitals.testimony;
        let any_works = copies().any(|copy| is_heard(copy) && copy.works());
        let have_taken_over = others().all(|one| one.has_taken_over) && copies().all(is_heard);
        if any_works && (task.reason == SCALED_DOWN || have_taken_over) {
            return Handover::Done;
        }
        // One that was kept while it worked is not given up for a moment in which it does not.
        let has_worked = old.kept.as_ref().is_some_and(|kept| kept.worked);
        let is_idle = is_up && !old.works() && copies().next().is_some();
        let has_failed = task.reason == APPLICATION_FAILURE;
        if is_idle && !has_worked && !has_failed {
            return Handover::Done;
        }
        if !is_overdue(task, timeout, clock) {
            return Handover::Waiting;
        }
        let ready = |one: &Successor| i64::from(one.copy.as_ref().map_or(0, MemberCopy::ready));
        let short: i64 = others().filter(|one| one.owed > 0).map(|one| i64::from(one.owed) - ready(one)).sum();
        // With no replicas to count, a cluster that ran it before says nothing of the one that takes the old copy's place.
        let is_new = |one: &Successor| !task.clusters_before_failover.contains(&one.name);
        let only_new = others().any(is_new) && others().all(|one| one.owed == 0);
        let heirs = || others().filter(|one| !only_new || is_new(one));
        let is_healthy = |copy: &MemberCopy| is_heard(copy) && copy.health == Health::Healthy;
        let is_matched = heirs().filter_map(|one| one.copy.as_ref()).any(is_healthy)
            || old.vitals.ready.is_some_and(|old| heirs().map(ready).sum::<i64>() >= old.into());
        if any_works && short <= 0 && is_matched || is_idle && has_failed { Handover::Done } else { Handover::Overdue }
    }

    /// The clusters that are waited for, with commas.
    pub fn awaited(&self, from: &str) -> String {
        let late = self.0.iter().filter(|one| one.name != from && !one.has_taken_over);
        let names = Vec::from_iter(late.map(|one| one.name.as_str()).take(10));
        if names.is_empty() { "another cluster".into() } else { names.join(", ") }
    }
}

pub(crate) fn is_overdue(task: &GracefulEvictionTask, timeout: Duration, clock: &mut Clock) -> bool {
    let timeout = SignedDuration::try_from(timeout).unwrap_or(SignedDuration::MAX);
    let timeout = task.grace_period_seconds.map_or(timeout, |seconds| SignedDuration::from_secs(seconds.into()));
    let since = task.creation_timestamp.as_deref().and_then(time::parse).unwrap_or(clock.now);
    clock.has_run_out(since, timeout, LISTEN)
}
