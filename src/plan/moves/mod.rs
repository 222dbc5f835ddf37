//! Plans a binding's way out of a cluster, and back. The scheduler says where it could be, and this whether it goes.
//!
//! A cluster leaves `spec.clusters` only in the write that gives its replicas another place. That write also adds the
//! eviction task that says why, so no crash can come between the two.

mod evict;
mod failback;
mod floors;
mod memo;
mod pins;
mod preemption;
mod state;
mod tasks;
#[cfg(test)]
mod tests;
mod undo;

use flotilla_api::karmada::binding::{GracefulEvictionTask, ResourceBinding, TargetCluster};
use flotilla_api::karmada::removal::Standing;
use flotilla_scheduler::Fleet;
use jiff::Timestamp;

pub use self::failback::HOME;
pub use self::memo::{MEMO, Memo, Suspicion};
pub use self::pins::{Pin, VOLUME_BOUND};
use crate::{Clock, Config, MemberCopy};

/// What a binding's Works say, by cluster. Each is read only if the plan depends on it.
pub trait Copies: Sync {
    fn copy(&self, cluster: &str) -> Option<MemberCopy>;

    /// See [`volume_of`](crate::volume_of).
    fn volume(&self, cluster: &str) -> Option<String>;

    /// Whether the rate limit lets an eviction through now. If not, the caller plans again when it does.
    fn may_evict(&self) -> bool;
}

pub struct Facts<'a> {
    pub binding: &'a ResourceBinding,
    pub fleet: &'a Fleet,
    pub copies: &'a dyn Copies,
    pub config: &'a Config,
    pub suspicion: Suspicion,
    pub clock: Clock,
}

/// A binding as it would be after a move, for the scheduler to try.
pub struct Trial {
    pub binding: ResourceBinding,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    Evict(Vec<GracefulEvictionTask>),
    FailBack,
    /// What began the move that is under way has been taken back.
    Undo,
    /// A rebalance would take it off its volumes.
    Stay,
    /// Some replicas find no node.
    Unstick,
}

/// The scheduler's clusters. If it could not place the binding, they are those that it keeps.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub clusters: &'a [TargetCluster],
    pub refusal: Option<&'a str>,
}

/// One turn: `new` finds the moves that are due, `offer` takes the first that the scheduler can place, and `finish`
/// says what to record.
pub struct Planner<'a> {
    facts: Facts<'a>,
    due: Vec<GracefulEvictionTask>,
    taken: Option<Purpose>,
    plan: Plan,
}

#[derive(Default)]
pub struct Plan {
    pub clusters: Vec<TargetCluster>,
    pub tasks: Vec<GracefulEvictionTask>,
    /// Why `clusters` are not the scheduler's.
    pub pin: Option<Pin>,
    /// The reason and message of the `EvictionBlocked` condition.
    pub blocked: Option<(&'static str, String)>,
    /// What was evicted in this turn, and why.
    pub evicted: Option<String>,
    /// When the passing of time alone may change the plan.
    pub wake: Option<Timestamp>,
    home: Option<String>,
    memo: Memo,
    is_deferred: bool,
}

impl<'a> Planner<'a> {
    /// Also returns the moves to try, best first.
    pub fn new(facts: Facts<'a>) -> (Self, Vec<Trial>) {
        let plan = Plan { memo: Memo::of(facts.binding), ..Plan::default() };
        let mut this = Self { facts, due: Vec::new(), taken: None, plan };
        this.due = this.due_evictions();
        let mut trials = this.eviction_trials();
        trials.extend(this.undo_trial());
        trials.extend(this.failback_trial());
        trials.extend(this.staying_trial());
        (this, trials)
    }

    /// Takes the scheduler's answer to a trial, and returns whether the move is to be made.
    pub fn offer(&mut self, Trial { binding, purpose }: Trial, answer: Answer) -> bool {
        let is_taken = match &purpose {
            Purpose::Evict(evictions) => self.may_evict(evictions, answer),
            _ if answer.refusal.is_some() || self.pin_against(answer.clusters).is_some() => false,
            Purpose::Undo => answer.clusters == binding.spec.clusters,
            _ => true,
        };
        if is_taken {
            (self.taken, self.plan.blocked) = (Some(purpose), None);
        }
        is_taken
    }

    /// `answer` is that to the trial which was taken, or else to the binding as it is.
    pub fn finish(mut self, answer: Answer) -> Plan {
        self.plan.pin = self.pin_against(answer.clusters);
        self.plan.memo.finished |= self.plan.pin == Some(Pin::Finished);
        let clusters = self.clusters_after(answer.clusters);
        self.plan.home = self.home_after(&clusters);
        let mut tasks = self.tasks_after(&clusters, answer);
        self.plan.memo.floors = self.floors_after(&clusters, &tasks);
        self.close_tasks(&mut tasks, &clusters);
        self.plan.memo.before = self.before_after(&tasks);
        if tasks.is_empty() {
            self.plan.memo.floors.clear();
        }
        let told = |task: &GracefulEvictionTask| format!("Evicted from {}: {}", task.from_cluster, task.message);
        let evicted = Vec::from_iter(self.evictions().iter().map(told));
        let evicted = (!evicted.is_empty()).then(|| evicted.join(". "));
        Plan { clusters, tasks, evicted, wake: self.facts.clock.wake, ..self.plan }
    }

    /// Those that this turn makes.
    fn evictions(&self) -> &[GracefulEvictionTask] {
        match &self.taken {
            Some(Purpose::Evict(evictions)) => evictions,
            _ => &[],
        }
    }

    fn block(&mut self, reason: &'static str, message: String) {
        self.plan.blocked.get_or_insert((reason, message));
    }

    fn standing(&self, cluster: &str) -> Option<&'a Standing> {
        self.facts.fleet.get(cluster).map(|member| member.standing())
    }

    fn is_up(&self, cluster: &str) -> bool {
        self.standing(cluster).is_some_and(|standing| !standing.is_down)
    }

    fn living(&self, cluster: &str) -> Option<MemberCopy> {
        self.facts.copies.copy(cluster).filter(MemberCopy::is_living)
    }

    /// Whether a cluster is to have the template for the first time, or more of its replicas.
    fn gains(&self, target: &TargetCluster) -> bool {
        share(&self.facts.binding.spec.clusters, &target.name).is_none_or(|held| held < target.replicas)
    }

    /// The binding's present clusters that would have no copy, or a smaller one.
    fn losers(&self, clusters: &'_ [TargetCluster]) -> Vec<&'a TargetCluster> {
        let loses = |old: &&TargetCluster| share(clusters, &old.name).is_none_or(|left| left < old.replicas);
        self.facts.binding.spec.clusters.iter().filter(|old| !clusters.contains(old)).filter(loses).collect()
    }
}

impl Plan {
    /// Whether no move is under way or to come, so that only the clusters which its policy matches concern it.
    pub fn is_settled(&self) -> bool {
        let is_waiting = self.home.is_some() || self.blocked.is_some() || self.pin.is_some() || self.is_deferred;
        self.tasks.is_empty() && !is_waiting
    }

    pub fn has_finished(&self) -> bool {
        self.memo.finished
    }

    /// Writes all but the clusters into a binding. Returns whether its annotations have changed.
    pub fn record(&self, binding: &mut ResourceBinding) -> bool {
        binding.spec.graceful_eviction_tasks.clone_from(&self.tasks);
        let (annotations, mut has_changed) = (&mut binding.metadata.annotations, false);
        for (key, value) in [(HOME, self.home.clone()), (MEMO, self.memo.text())] {
            has_changed |= annotations.remove(key) != value;
            annotations.extend(value.map(|value| (key.into(), value)));
        }
        has_changed
    }
}

fn share(clusters: &[TargetCluster], name: &str) -> Option<i32> {
    clusters.iter().find(|target| target.name == name).map(|target| target.replicas)
}
