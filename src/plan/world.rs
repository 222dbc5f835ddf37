//! A hub's clusters, bindings and Works as plain values, with the planners' turns on them. Dry runs use it to ask
//! what the hub would do.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::karmada::binding::{APPLIED_PLACEMENT, ResourceBinding, SCHEDULED};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Reason, Standing};
use flotilla_api::karmada::work::{SHARE, Vitals, Work, binding_in};
use flotilla_scheduler::{self as scheduler, Decision, Fleet};
use serde_json::Value;

use crate::brake::{Count, Sizes};
use crate::moves::{self, Answer, Copies, Pin, Planner, Suspicion};
use crate::removal::{self, Surroundings};
use crate::usage::{Cause, Lag, Profile, Usage};
use crate::{Clock, Config, MemberCopy, volume_of};

/// The interpreter's reading of a manifest and its reported status.
pub type ReadVitals = Arc<dyn Fn(&Value, &Value) -> Vitals + Send + Sync>;

#[derive(Clone)]
pub struct World {
    pub fleet: Fleet,
    pub config: Config,
    pub clock: Clock,
    pub suspicion: Suspicion,
    pub vitals: ReadVitals,
    /// By cluster, and then by name.
    works: BTreeMap<String, BTreeMap<String, Work>>,
    usage: BTreeMap<String, Usage>,
}

/// The Works of one template.
pub(crate) struct View<'a> {
    pub world: &'a World,
    pub name: String,
}

impl World {
    pub fn new(fleet: Fleet, config: Config, clock: Clock, vitals: ReadVitals) -> Self {
        let suspicion = Suspicion::None.after(&fleet, &config, clock.now);
        Self { fleet, config, clock, suspicion, vitals, works: BTreeMap::new(), usage: BTreeMap::new() }
    }

    pub fn set_work(&mut self, cluster: &str, name: &str, work: Option<Work>) {
        let profile = work.as_ref().map(|work| Profile::of(work, &*self.vitals));
        self.usage.entry(cluster.into()).or_default().set(name, profile);
        let works = self.works.entry(cluster.into()).or_default();
        match work {
            Some(work) => works.insert(name.into(), work),
            None => works.remove(name),
        };
    }

    pub fn work(&self, cluster: &str, name: &str) -> Option<&Work> {
        self.works.get(cluster)?.get(name)
    }

    /// Each with its cluster and its name.
    pub fn works(&self) -> impl Iterator<Item = (&str, &str, &Work)> {
        let clusters = self.works.iter();
        clusters.flat_map(|(cluster, works)| works.iter().map(|(name, work)| (cluster.as_str(), name.as_str(), work)))
    }

    /// Those of one template, by cluster.
    pub fn copies(&self, name: &str) -> BTreeMap<String, MemberCopy> {
        let copy = |cluster: &String| Some((cluster.clone(), MemberCopy::of(self.work(cluster, name)?, &*self.vitals)));
        self.works.keys().filter_map(copy).collect()
    }

    /// What a copy needs, by the names of their Works.
    pub fn needed_by(&self, cluster: &str, name: &str) -> Vec<String> {
        self.usage.get(cluster).into_iter().flat_map(|usage| usage.needed_by(name)).map(String::from).collect()
    }

    /// By cluster.
    pub fn sizes(&self) -> BTreeMap<String, Sizes> {
        let (mut clusters, mut fleet) = (BTreeMap::<String, Count>::new(), Count::default());
        for (cluster, _, work) in self.works().filter(|(.., work)| binding_in(&work.metadata.annotations).is_some()) {
            let is_workload = work.metadata.annotations.contains_key(SHARE);
            clusters.entry(cluster.into()).or_default().add(is_workload, 1);
            fleet.add(is_workload, 1);
        }
        clusters.into_iter().map(|(name, cluster)| (name, Sizes { cluster, fleet })).collect()
    }

    /// The scheduler's turn for a binding, which is changed as the hub would change it.
    pub fn schedule(&self, binding: &mut ResourceBinding) -> moves::Plan {
        self.schedule_with(binding, &self.view(Identity::of(&binding.spec.resource).work_name()))
    }

    pub(crate) fn schedule_with(&self, binding: &mut ResourceBinding, copies: &dyn Copies) -> moves::Plan {
        self.schedule_by(binding, copies, &mut |binding| {
            Decided::of(&scheduler::schedule(binding, &self.fleet, &mut |_| None))
        })
    }

    /// `decide` puts each question to the scheduler.
    pub(crate) fn schedule_by(
        &self,
        binding: &mut ResourceBinding,
        copies: &dyn Copies,
        decide: &mut dyn FnMut(&ResourceBinding) -> Decided,
    ) -> moves::Plan {
        let Self { fleet, config, clock, suspicion, .. } = self;
        let facts = moves::Facts { binding, fleet, copies, config, suspicion: *suspicion, clock: *clock };
        let (mut planner, trials) = Planner::new(facts);
        let taken = trials.into_iter().find_map(|trial| {
            let decided = decide(&trial.binding);
            planner.offer(trial, decided.answer()).then_some(decided)
        });
        let decided = taken.unwrap_or_else(|| decide(binding));
        let plan = planner.finish(decided.answer());

        plan.record(binding);
        binding.spec.clusters.clone_from(&plan.clusters);
        let refusal = match &plan.pin {
            Some(Pin::Volume(why)) => Some(why.clone()),
            _ => decided.refusal,
        };
        if refusal.is_none() {
            let placement = serde_json::to_string(&binding.spec.placement).unwrap_or_default();
            binding.metadata.annotations.insert(APPLIED_PLACEMENT.into(), placement);
            binding.status.scheduler_observed_affinity_name = decided.affinity_name;
            binding.status.scheduler_observed_generation = binding.metadata.generation;
            binding.status.last_scheduled_time.clone_from(&binding.spec.reschedule_triggered_at);
        }
        let scheduled = Condition::new(SCHEDULED, refusal.is_none(), "", refusal.unwrap_or_default());
        binding.status.conditions.retain(|condition| condition.kind != SCHEDULED);
        binding.status.conditions.push(scheduled);
        plan
    }

    /// The removal planner's turn for the Works of this name.
    pub fn removals(&self, name: &str, binding: Option<&ResourceBinding>, ending: Option<Reason>) -> removal::Plan {
        removal::plan(removal::Facts {
            is_awaited: false,
            binding,
            ending,
            is_preserved: binding.is_some_and(|binding| removal::is_preserved(binding, false)),
            is_sent: true,
            copies: &self.copies(name),
            around: &self.view(name.into()),
            config: &self.config,
            clock: self.clock,
        })
    }

    pub(crate) fn view(&self, name: String) -> View<'_> {
        View { world: self, name }
    }
}

/// Why a binding could not be placed, if it could not.
pub fn refusal(binding: &ResourceBinding) -> Option<&str> {
    let scheduled = condition::find(&binding.status.conditions, SCHEDULED)?;
    (!scheduled.holds()).then_some(&scheduled.message)
}

pub(crate) struct Decided {
    clusters: Vec<flotilla_api::karmada::binding::TargetCluster>,
    refusal: Option<String>,
    affinity_name: String,
}

impl Decided {
    pub(crate) fn of(decision: &Decision) -> Self {
        let refusal = (!decision.is_placed()).then(|| decision.message());
        Self { clusters: decision.clusters(), refusal, affinity_name: decision.affinity_name().into() }
    }

    fn answer(&self) -> Answer<'_> {
        Answer { clusters: &self.clusters, refusal: self.refusal.as_deref() }
    }
}

impl Copies for View<'_> {
    fn copy(&self, cluster: &str) -> Option<MemberCopy> {
        Some(MemberCopy::of(self.world.work(cluster, &self.name)?, &*self.world.vitals))
    }

    fn volume(&self, cluster: &str) -> Option<String> {
        volume_of(self.world.work(cluster, &self.name)?, |name| self.world.work(cluster, name).cloned())
    }

    fn may_evict(&self) -> bool {
        true
    }
}

impl Surroundings for View<'_> {
    fn standing(&self, cluster: &str) -> Option<Standing> {
        self.world.fleet.get(cluster).map(|member| member.standing().clone())
    }

    fn user(&self, cluster: &str, cause: Cause) -> Option<String> {
        self.user_given(cluster, cause, Lag::default())
    }
}

impl View<'_> {
    pub fn user_given(&self, cluster: &str, cause: Cause, lag: Lag) -> Option<String> {
        let usage = self.world.usage.get(cluster)?;
        usage.title(usage.keepers(&self.name, cause, |_| lag)?[0]).map(String::from)
    }
}
