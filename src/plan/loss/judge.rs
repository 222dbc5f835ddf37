//! What becomes of one binding when its clusters are lost. Whatever is not shown to run afterwards counts as lost.

use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::karmada::demand::Demand;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::placement::Strategy;
use flotilla_api::karmada::rollout::UNRECORDED;
use flotilla_api::karmada::taint::NO_EXECUTE;
use flotilla_api::karmada::work::Work;
use flotilla_scheduler::{self as scheduler, why_skipped};
use jiff::{SignedDuration, Timestamp};

use super::{Facts, Finding, Outcome, Scene};
use crate::moves::{Copies, Memo};
use crate::world::Decided;
use crate::{MemberCopy, Role, volume_of};

type Verdict = (Outcome, String);

/// The Works of one template.
struct Own<'a> {
    hub: &'a Facts<'a>,
    name: String,
}

/// What the hub's planners make of a binding.
#[derive(Default)]
struct Reaction {
    gains: Vec<TargetCluster>,
    /// Why some of what was lost would not run again.
    failure: Option<Verdict>,
}

impl Scene<'_> {
    pub(super) fn judge(&mut self, binding: &ResourceBinding) -> Option<Finding> {
        let own = Own { hub: self.hub, name: Identity::of(&binding.spec.resource).work_name() };
        let from = self.shares_lost(binding);
        let works = Vec::from_iter(from.iter().map(|share| own.work(&share.name)));
        let data = from.iter().zip(&works).find_map(|(share, work)| {
            let volume = own.data_of(&share.name, work.as_ref()?)?;
            Some(format!("its data in {} is in {volume}", share.name))
        });
        // What only follows other workloads fares as they do.
        let is_placed = binding.spec.placement.is_some() || binding.is_hand_written();
        let runs = is_placed && works.iter().any(|work| own.runs(binding, work.as_ref()));
        if !runs && data.is_none() {
            return None;
        }
        let after_seconds = self.patience(binding);
        let is_covered = runs && self.is_covered(binding, &own);
        let Reaction { gains, failure } = match after_seconds {
            _ if !runs || is_covered && is_everywhere_it_may_be(binding) => Reaction::default(),
            Some(seconds) if why_skipped(binding).is_none() => self.react(binding, &own, seconds),
            _ => Reaction { gains: Vec::new(), failure: Some((Outcome::Stays, self.why_unmoved(binding, &from))) },
        };
        let (outcome, reason) = match (data, failure) {
            (Some(data), _) if !runs => (Outcome::LosesData, data),
            (Some(data), _) if !gains.is_empty() => (Outcome::LosesData, format!("{data}, and it would start empty")),
            (Some(data), _) => (Outcome::LosesData, format!("{data}, and nothing would replace that copy")),
            (None, None) if !gains.is_empty() => (Outcome::Moves, String::new()),
            (None, failure) if is_covered => (Outcome::RunsElsewhere, failure.map(|it| it.1).unwrap_or_default()),
            (None, Some(failure)) => failure,
            (None, None) => (Outcome::NowhereToGo, "no copy of it works elsewhere, and none would be added".into()),
        };
        let template = &binding.spec.resource;
        Some(Finding {
            kind: template.kind.clone(),
            namespace: binding.metadata.namespace.clone(),
            name: template.name.clone(),
            outcome,
            from,
            to: gains,
            after_seconds,
            reason,
        })
    }

    /// A copy that is on its way out counts too: it may be the only one that works.
    fn shares_lost(&self, binding: &ResourceBinding) -> Vec<TargetCluster> {
        let spec = &binding.spec;
        let required = spec.required_by.iter().flat_map(|user| &user.clusters);
        let share = |name: &String| {
            let placed = spec.clusters.iter().chain(required.clone()).find(|target| target.name == *name).cloned();
            let leaving = || spec.lingering().find(|task| task.from_cluster == *name);
            placed.or_else(|| {
                leaving().map(|task| TargetCluster { name: name.clone(), replicas: task.replicas.unwrap_or(0) })
            })
        };
        self.lost.iter().filter_map(share).collect()
    }

    /// The seconds until it has been evicted from each lost cluster that ever evicts it.
    pub(super) fn patience(&self, binding: &ResourceBinding) -> Option<i64> {
        let tolerations = &binding.spec.placement.as_ref()?.cluster_tolerations;
        let held = binding.spec.clusters.iter().filter(|target| self.lost.contains(&target.name));
        let evicts = |target: &TargetCluster| {
            let taints = &self.world.fleet.get(&target.name)?.cluster().spec.taints;
            taints.iter().filter_map(|taint| taint.evicts_after(tolerations)).min()
        };
        held.filter_map(evicts).max().map(|seconds| seconds.max(0))
    }

    /// Whether what is left of it, unmoved, is a whole workload that works.
    fn is_covered(&self, binding: &ResourceBinding, own: &Own) -> bool {
        let spec = &binding.spec;
        let works = |target: &TargetCluster| {
            self.is_up(&target.name) && own.copy(&target.name).is_some_and(|copy| copy.is_living() && copy.works())
        };
        match is_duplicated(binding) {
            true => spec.clusters.iter().any(works),
            false => !spec.clusters.is_empty() && spec.clusters.iter().all(works),
        }
    }

    fn is_up(&self, cluster: &str) -> bool {
        self.world.fleet.get(cluster).is_some_and(|member| !member.is_down())
    }

    fn why_unmoved(&self, binding: &ResourceBinding, from: &[TargetCluster]) -> String {
        let is_placed = |share: &&TargetCluster| binding.spec.clusters.iter().any(|target| target.name == share.name);
        let Some(TargetCluster { name, .. }) = from.iter().find(is_placed) else {
            return "it is moving, and its replacement does not work yet".into();
        };
        let taints = self.world.fleet.get(name).map_or(&[][..], |member| &member.cluster().spec.taints);
        match (why_skipped(binding), taints.iter().find(|taint| taint.effect == NO_EXECUTE)) {
            (Some(why), _) => why.into(),
            (None, Some(taint)) => format!("it tolerates {taint} in {name} with no tolerationSeconds"),
            (None, None) => format!("no ClusterTaintPolicy would give {name} a NoExecute taint"),
        }
    }

    /// Plays the hub's turns once the binding's tolerations have run out, and takes the room that they assign.
    fn react(&mut self, before: &ResourceBinding, own: &Own, seconds: i64) -> Reaction {
        let wait = SignedDuration::from_secs(seconds.saturating_add(1));
        self.world.clock.now = self.hub.now.checked_add(wait).unwrap_or(Timestamp::MAX);
        let (mut after, unit, mut lacks_room) = (before.clone(), Demand::of(&before.spec).amounts(), false);
        let mut decide = |binding: &ResourceBinding| {
            let estimate = &mut |member: &scheduler::Member| self.room.estimate(member.name(), &unit);
            let decision = scheduler::schedule(binding, &self.world.fleet, estimate);
            lacks_room |= decision.waits_for_room();
            Decided::of(&decision)
        };
        let held = |binding: &ResourceBinding| {
            Vec::from_iter(binding.spec.clusters.iter().filter(|target| self.lost.contains(&target.name)).cloned())
        };
        // A turn that cannot leave every lost cluster at once leaves one.
        let (stranded, blocked) = loop {
            let count = held(&after).len();
            let plan = self.world.schedule_by(&mut after, own, &mut decide);
            let stranded = held(&after);
            if stranded.is_empty() || stranded.len() >= count {
                break (stranded, plan.blocked);
            }
        };

        self.world.fleet.groups.note_binding(&after);
        let gains = gains(before, &after, own);
        let unconfirmed =
            after.spec.graceful_eviction_tasks.iter().find(|task| task.is_direct() && !self.is_up(&task.from_cluster));
        if let Some(task) = unconfirmed.filter(|_| !gains.is_empty()) {
            let why = format!("its purgeMode is Directly, and {} could not confirm the removal", task.from_cluster);
            return Reaction { gains: Vec::new(), failure: Some((Outcome::Stays, why)) };
        }
        let unfit = self.seat(&after, &gains);
        let failure = match blocked {
            _ if stranded.is_empty() => unfit,
            Some(("NoReplacement", why)) if lacks_room => Some((Outcome::DoesNotFit, why)),
            Some(("NoReplacement", why)) => Some((Outcome::NowhereToGo, why)),
            Some((_, why)) => Some((Outcome::Stays, why)),
            None if Memo::of(&after).finished => Some((Outcome::Stays, "a copy of it has finished".into())),
            None => Some((Outcome::Stays, self.why_unmoved(&after, &stranded))),
        };
        Reaction { gains, failure }
    }

    /// Static weights and duplicates are assigned whatever room there is, so the pods may find none.
    fn seat(&mut self, binding: &ResourceBinding, gains: &[TargetCluster]) -> Option<Verdict> {
        let (spec, mut failure) = (&binding.spec, None);
        let unit = Demand::of(spec).amounts();
        let lacks_stable = binding.status.rollout.as_ref().is_some_and(|it| it.stable_revision == UNRECORDED);
        for TargetCluster { name, replicas } in gains {
            let count = if spec.components.len() > 1 { 1 } else { replicas.unsigned_abs() };
            let trouble = if !self.is_up(name) {
                Some((Outcome::NowhereToGo, format!("{name} would be given a share, and is down")))
            } else if spec.is_suspended(name) {
                Some((Outcome::Stays, format!("dispatching to {name} is suspended")))
            } else if lacks_stable && spec.rollout.is_some() {
                Some((Outcome::Stays, format!("its rollout has no stable revision to give {name}")))
            } else {
                let unfit = self.room.take(name, &unit, count);
                (unfit > 0).then(|| (Outcome::DoesNotFit, format!("{name} would have no room for {unfit} of {count}")))
            };
            failure = failure.or(trouble);
        }
        failure
    }
}

/// With the replicas that an autoscaler had added, which move too.
fn gains(before: &ResourceBinding, after: &ResourceBinding, own: &Own) -> Vec<TargetCluster> {
    let floors = Memo::of(after).floors;
    let gain = |target: &TargetCluster| {
        let held = before.spec.clusters.iter().find(|old| old.name == target.name).map(|old| old.replicas);
        let ready = || own.copy(&target.name).map_or(0, |copy| copy.ready()).max(held.unwrap_or(0));
        let to_floor = floors.get(&target.name).map_or(0, |floor| floor - ready());
        let replicas = (target.replicas - held.unwrap_or(0)).max(to_floor);
        (held.is_none() || replicas > 0).then(|| TargetCluster { name: target.name.clone(), replicas })
    };
    after.spec.clusters.iter().filter_map(gain).collect()
}

fn is_duplicated(binding: &ResourceBinding) -> bool {
    let spec = &binding.spec;
    let has_shares = spec.replicas > 0 && spec.components.len() <= 1;
    !has_shares || spec.placement.as_ref().is_none_or(|placement| placement.strategy() == Strategy::Duplicated)
}

/// Then nothing would be added, and a workload of a thousand sites need not be scheduled once for each.
fn is_everywhere_it_may_be(binding: &ResourceBinding) -> bool {
    is_duplicated(binding) && binding.spec.placement.as_ref().is_none_or(|it| it.spread_constraints.is_empty())
}

impl Own<'_> {
    fn work(&self, cluster: &str) -> Option<Work> {
        (self.hub.works)(cluster, &self.name)
    }

    fn runs(&self, binding: &ResourceBinding, work: Option<&Work>) -> bool {
        let Some(work) = work else { return binding.spec.is_workload() };
        let copy = MemberCopy::of(work, &*self.hub.vitals);
        let is_scaled_to_zero = work.manifest()["spec"]["replicas"] == 0 && copy.ready() == 0;
        copy.role != Role::Support && !copy.vitals.is_finished && !is_scaled_to_zero
    }

    /// The volume that a copy uses, or is.
    fn data_of(&self, cluster: &str, work: &Work) -> Option<String> {
        let status = work.status.manifest_statuses.first().and_then(|reported| reported.status.as_ref());
        let is_bound = status.is_some_and(|status| status["phase"] == "Bound");
        if is_bound && Identity::of_manifest(work.manifest()).is_volume() {
            return Some("its volume".into());
        }
        volume_of(work, |name| (self.hub.works)(cluster, name))
    }
}

impl Copies for Own<'_> {
    fn copy(&self, cluster: &str) -> Option<MemberCopy> {
        Some(MemberCopy::of(&self.work(cluster)?, &*self.hub.vitals))
    }

    fn volume(&self, cluster: &str) -> Option<String> {
        volume_of(&self.work(cluster)?, |name| (self.hub.works)(cluster, name))
    }

    fn may_evict(&self) -> bool {
        true
    }
}
