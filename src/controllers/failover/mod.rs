//! Plans a binding's way out of a cluster, and back. Pure: the scheduling loop brings the facts and the time.
//!
//! A cluster leaves `spec.clusters` only in the write that gives its replicas another place. That write also adds the
//! eviction task that keeps the old copy, so no crash can come between the two.

mod evict;
mod failback;
mod state;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

pub use self::failback::HOME;
use crate::api::karmada::binding::{GracefulEvictionTask, ResourceBinding, TargetCluster};
use crate::api::karmada::policy::GRACEFULLY;
use crate::scheduler::Fleet;

/// The binding's condition while a move is due and cannot go on.
pub const BLOCKED: &str = "EvictionBlocked";

#[derive(Clone, Debug)]
pub struct Config {
    /// How long an old copy waits for its replacement to be healthy.
    pub timeout: Duration,
    /// For policies that name none.
    pub purge_mode: String,
    /// The share of the members above which their being down is taken for the hub's own fault.
    pub unhealthy_threshold: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(600), purge_mode: GRACEFULLY.into(), unhealthy_threshold: 0.5 }
    }
}

/// What a cluster's Work says of its copy.
#[derive(Clone, Default)]
pub struct Replica {
    /// The replicas that the Work was rendered with.
    pub share: i32,
    /// Whether the member has taken the Work as it is now.
    pub is_current: bool,
    pub is_healthy: Option<bool>,
    pub status: serde_json::Value,
}

pub struct Facts<'a> {
    pub binding: &'a ResourceBinding,
    pub fleet: &'a Fleet,
    /// By cluster. None if there is no Work.
    pub replica: &'a (dyn Fn(&str) -> Option<Replica> + Sync),
    pub config: &'a Config,
    pub suspicion: Suspicion,
    pub now: Timestamp,
    pub leading_since: Timestamp,
}

/// Since when, by cluster, a copy has been unhealthy or a home fit to return to. A new leader counts from the start.
#[derive(Clone, Default)]
pub struct Clocks {
    unhealthy: HashMap<String, Timestamp>,
    fit: HashMap<String, Timestamp>,
}

/// A binding as it would be after a move, for the scheduler to try.
pub struct Trial {
    pub binding: ResourceBinding,
    /// Empty for a failback.
    evictions: Vec<GracefulEvictionTask>,
}

/// One turn: `new` finds the moves that are due, `offer` takes the first that the scheduler can place, and `finish`
/// says what to record.
pub struct Planner<'a> {
    facts: Facts<'a>,
    due: Vec<GracefulEvictionTask>,
    taken: Option<Trial>,
    plan: Plan,
}

#[derive(Default)]
pub struct Plan {
    pub tasks: Vec<GracefulEvictionTask>,
    /// The value of [`HOME`].
    pub home: Option<String>,
    /// The reason and message of [`BLOCKED`].
    pub blocked: Option<(&'static str, String)>,
    /// What was evicted in this turn, and why.
    pub evicted: Option<String>,
    /// When the passing of time alone may change the plan.
    pub wake: Option<Timestamp>,
}

impl<'a> Planner<'a> {
    /// Also returns the moves to try, best first.
    pub fn new(facts: Facts<'a>, clocks: &mut Clocks) -> (Self, Vec<Trial>) {
        let mut this = Self { facts, due: Vec::new(), taken: None, plan: Plan::default() };
        this.due = this.due_evictions(&mut clocks.unhealthy);
        let mut trials = this.eviction_trials();
        trials.extend(this.failback_trial(&mut clocks.fit));
        (this, trials)
    }

    /// Takes the scheduler's answer to a trial, and returns whether the move is to be made.
    pub fn offer(&mut self, trial: Trial, answer: Result<&[TargetCluster], &str>) -> bool {
        let refusal = match answer {
            _ if trial.evictions.is_empty() => answer.err(),
            Ok(clusters) => self.why_unsafe(&trial, clusters),
            Err(why) => Some(why),
        };
        match refusal {
            Some(why) if !trial.evictions.is_empty() => {
                let from: Vec<_> = trial.evictions.iter().map(|task| &*task.from_cluster).collect();
                self.block("NoReplacement", format!("It stays in {}. {why}", from.join(", ")));
            }
            Some(_) => {}
            None => (self.taken, self.plan.blocked) = (Some(trial), None),
        }
        self.taken.is_some()
    }

    /// `clusters` are those that the binding is about to have.
    pub fn finish(mut self, clusters: &[TargetCluster]) -> Plan {
        self.plan.home = self.home_after(clusters);
        let mut tasks = self.tasks_after(clusters);
        tasks.retain(|task| self.is_open(task, clusters));
        let evictions = self.taken.iter().flat_map(|trial| &trial.evictions);
        let evicted: Vec<_> =
            evictions.map(|task| format!("Evicted from {}: {}", task.from_cluster, task.message)).collect();
        Plan { tasks, evicted: (!evicted.is_empty()).then(|| evicted.join(". ")), ..self.plan }
    }

    /// Whether `span` has gone by since `start`. If not, the plan asks to be woken when it has.
    fn has_passed(&mut self, start: Timestamp, span: SignedDuration) -> bool {
        let Ok(end) = start.checked_add(span) else { return span.is_negative() };
        if end > self.facts.now {
            self.plan.wake = Some(self.plan.wake.map_or(end, |wake| wake.min(end)));
        }
        end <= self.facts.now
    }

    fn suspects_the_hub(&mut self) -> bool {
        match self.facts.suspicion {
            Suspicion::None => false,
            Suspicion::Present => true,
            Suspicion::EndedAt(end) => !self.has_passed(end, Suspicion::LINGERS),
        }
    }

    fn block(&mut self, reason: &'static str, message: String) {
        self.plan.blocked.get_or_insert((reason, message));
    }

    fn is_up(&self, cluster: &str) -> bool {
        self.facts.fleet.get(cluster).is_some_and(|member| !member.is_down())
    }

    /// Whether a cluster is to have the template for the first time, or more of its replicas.
    fn gains(&self, target: &TargetCluster) -> bool {
        share(&self.facts.binding.spec.clusters, &target.name).is_none_or(|held| held < target.replicas)
    }
}

fn share(clusters: &[TargetCluster], name: &str) -> Option<i32> {
    clusters.iter().find(|target| target.name == name).map(|target| target.replicas)
}

impl Clocks {
    pub fn is_empty(&self) -> bool {
        self.unhealthy.is_empty() && self.fit.is_empty()
    }
}

/// Whether so many members look dead that the fault is more likely the hub's.
#[derive(Clone, Copy, Default)]
pub enum Suspicion {
    #[default]
    None,
    Present,
    EndedAt(Timestamp),
}

impl Suspicion {
    /// Members come back one by one, and the last must not be evicted for being last.
    const LINGERS: SignedDuration = SignedDuration::from_secs(60);

    pub fn after(self, fleet: &Fleet, config: &Config, now: Timestamp) -> Self {
        let down = fleet.members().iter().filter(|member| member.is_down()).count();
        match self {
            _ if down > 1 && down as f64 > fleet.members().len() as f64 * config.unhealthy_threshold => Self::Present,
            Self::Present => Self::EndedAt(now),
            other => other,
        }
    }
}
