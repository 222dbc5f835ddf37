//! Pure placement: filter, score, select, assign. No I/O and no clock.
//!
//! A decision depends on the binding, the fleet and the estimates alone, and not on their order. Feeding its result
//! back in changes nothing. No replica leaves a cluster because that cluster's status is missing or stale.

mod assign;
mod decision;
mod explain;
mod filter;
mod fleet;
mod groups;
mod member;
mod neighbours;
mod score;
mod search;
mod select;
#[cfg(test)]
mod tests;
mod webster;

use std::sync::LazyLock;

pub use decision::Decision;
use decision::{Attempt, Failure, Split};
pub use explain::{ClusterReport, Explanation};
pub use fleet::Fleet;
use flotilla_api::karmada::binding::{APPLIED_PLACEMENT, INDIVISIBLE, ORPHANED, ResourceBinding, ResourceBindingSpec};
use flotilla_api::karmada::demand::Demand;
use flotilla_api::karmada::placement::{ClusterAffinity, ClusterAffinityTerm, Placement, Strategy};
use flotilla_api::karmada::resources::Amounts;
use flotilla_api::time;
pub use member::Member;
pub use neighbours::Groups;
use score::Candidate;
use select::Spread;

/// How many more replicas fit in a member, where something better than its summary is known.
pub type Estimate<'e> = &'e mut dyn FnMut(&Member) -> Option<u32>;

/// Decides where a binding goes. `estimate` is asked only when room can affect the result.
pub fn schedule<'a>(binding: &'a ResourceBinding, fleet: &'a Fleet, estimate: Estimate<'_>) -> Decision<'a> {
    let request = Request::new(binding, fleet);
    let terms = &request.placement.cluster_affinities;
    if terms.is_empty() || request.placement.cluster_affinity.is_some() {
        return Decision { attempts: vec![attempt(&request, None, estimate)], request };
    }
    let observed = terms.iter().position(|term| request.is_observed(term));
    let first = observed.filter(|_| !request.fresh).unwrap_or(0);
    let mut attempts: Vec<Attempt> = Vec::new();
    for index in (first..terms.len()).chain(0..first) {
        // A workload goes back to an earlier term only when it has nowhere else to be.
        if index < first && attempts.iter().any(|earlier| !earlier.candidates.is_empty()) {
            break;
        }
        let tried = attempt(&request, Some(&terms[index]), estimate);
        let is_last = match tried.result {
            Ok(_) => true,
            // The room may well be there, so it is no reason to move the whole workload.
            Err(Failure::NoRoom | Failure::NoRoomInOne) => tried.candidates.iter().any(Candidate::holds_unseen),
            Err(_) => false,
        };
        attempts.push(tried);
        if is_last {
            break;
        }
    }
    Decision { request, attempts }
}

/// Why a binding is not for this scheduler to place now, if it isn't.
pub fn why_skipped(binding: &ResourceBinding) -> Option<&'static str> {
    let spec = &binding.spec;
    if spec.placement.is_none() {
        Some("it has no placement of its own, and follows the workloads that need it")
    } else if binding.metadata.labels.contains_key(ORPHANED) {
        Some("no policy claims its template any more")
    } else if !matches!(spec.scheduler_name.as_str(), "" | "default-scheduler") {
        Some("its schedulerName names another scheduler")
    } else {
        spec.suspension.as_ref()?.scheduling?.then_some("its scheduling is suspended")
    }
}

/// Whether a rebalance was asked for after the last decision.
pub fn is_rebalance_due(binding: &ResourceBinding) -> bool {
    let read = |text: &Option<String>| time::parse(text.as_deref()?);
    read(&binding.spec.reschedule_triggered_at)
        .zip(read(&binding.status.last_scheduled_time))
        .is_some_and(|(a, b)| a > b)
}

/// Whether the binding's clusters were decided under the placement that it has now.
pub fn is_placement_applied(binding: &ResourceBinding) -> bool {
    let applied = binding.metadata.annotations.get(APPLIED_PLACEMENT);
    applied.and_then(|text| serde_json::from_str::<Placement>(text).ok()) == binding.spec.placement
}

/// What every step needs to know about the binding.
struct Request<'a> {
    binding: &'a ResourceBinding,
    spec: &'a ResourceBindingSpec,
    placement: &'a Placement,
    fleet: &'a Fleet,
    strategy: Strategy,
    /// Zero for what has no replicas to share, such as a ConfigMap or a workload of several components.
    replicas: u32,
    /// Whether to disregard the current shares.
    fresh: bool,
}

impl<'a> Request<'a> {
    fn new(binding: &'a ResourceBinding, fleet: &'a Fleet) -> Self {
        static ANYWHERE: LazyLock<Placement> = LazyLock::new(Placement::default);
        let spec = &binding.spec;
        let placement = spec.placement.as_ref().unwrap_or(&ANYWHERE);
        let replicas = if spec.components.len() > 1 { 0 } else { spec.replicas.max(0).unsigned_abs() };
        let mut request = Self {
            binding,
            spec,
            placement,
            fleet,
            strategy: placement.strategy(),
            replicas,
            fresh: is_rebalance_due(binding),
        };
        // One that cannot be divided stays in its one cluster while it is paused.
        if replicas == 0 && !request.is_indivisible() {
            request.strategy = Strategy::Duplicated;
        }
        request
    }

    /// None allows every cluster.
    fn affinity(&self, term: Option<&'a ClusterAffinityTerm>) -> Option<&'a ClusterAffinity> {
        term.map(|term| &term.affinity).or(self.placement.cluster_affinity.as_ref())
    }

    fn is_observed(&self, term: &ClusterAffinityTerm) -> bool {
        term.affinity_name == self.binding.status.scheduler_observed_affinity_name
    }

    /// Whether the binding's clusters already have the wanted number of replicas.
    fn is_same_size(&self) -> bool {
        let mut counts = self.spec.clusters.iter().map(|target| i64::from(target.replicas));
        match self.strategy {
            Strategy::Duplicated => counts.all(|count| count == i64::from(self.replicas)),
            _ => counts.sum::<i64>() == i64::from(self.replicas),
        }
    }

    /// One that is divided already stays so: its parts cannot change once they run.
    fn is_indivisible(&self) -> bool {
        let running = self.spec.clusters.iter().filter(|target| target.replicas > 0);
        self.binding.metadata.annotations.contains_key(INDIVISIBLE)
            && (self.spec.clusters.len() <= 1 || running.count() == 1)
    }

    /// What one replica takes, or one whole set of a workload's components. None for what runs no pods.
    fn unit(&self) -> Option<Amounts> {
        (self.replicas > 0 || self.spec.components.len() > 1).then(|| Demand::of(self.spec).amounts())
    }
}

/// Runs the four steps for one affinity term.
fn attempt<'a>(request: &Request<'a>, term: Option<&'a ClusterAffinityTerm>, estimate: Estimate<'_>) -> Attempt<'a> {
    let (mut candidates, dropped) = filter::filter(request, term);
    let spread = Spread::of(request.placement);
    assign::read_rules(request, &mut candidates);
    let result = if candidates.is_empty() {
        Err(Failure::NoClusterFit)
    } else if term.is_none_or(|term| request.is_observed(term)) && is_settled(request, &candidates, &spread) {
        candidates.iter_mut().for_each(Candidate::keep);
        Ok(Split::Unchanged)
    } else {
        let is_one_set = request.spec.components.len() > 1 && spread.clusters.max == 1;
        let must_fit = is_one_set && candidates.iter().all(|candidate| candidate.held.is_none());
        if must_fit || request.strategy.follows_room() || spread.chooses_by_room(&candidates) {
            score::measure(request, &mut candidates, estimate);
        }
        if must_fit && candidates.iter().all(|candidate| candidate.room.count() == Some(0)) {
            Err(Failure::NoRoomInOne)
        } else {
            place(request, &mut candidates, &spread)
        }
    };
    Attempt { term, candidates, dropped, result }
}

/// Divided replicas stay put while nothing is wrong with where they are: a new cluster, or new room, moves none.
fn is_settled(request: &Request, candidates: &[Candidate], spread: &Spread) -> bool {
    let is_content = |candidate: &Candidate| match candidate.held {
        Some(held) => {
            let is_weightless = request.strategy == Strategy::StaticWeight && candidate.weight == 0;
            (candidate.min..=if is_weightless { candidate.min } else { candidate.max }).contains(&held)
        }
        None => candidate.min == 0 || request.is_indivisible() || spread.must_choose(candidates.len()),
    };
    request.strategy != Strategy::Duplicated
        && !request.fresh
        && request.is_same_size()
        && candidates.iter().filter(|candidate| candidate.held.is_some()).count() == request.spec.clusters.len()
        && candidates.iter().all(is_content)
        && is_placement_applied(request.binding)
}

fn place<'a>(request: &Request, candidates: &mut [Candidate<'a>], spread: &Spread<'a>) -> Result<Split, Failure<'a>> {
    let run = |candidates: &mut [Candidate<'a>], stay: bool| {
        let chosen = select::select(request, candidates, spread, stay)?;
        assign::assign(request, &mut candidates[..chosen])
    };
    if candidates.iter().any(Candidate::holds_unseen) {
        run(candidates, true)
    } else if request.is_same_size() && !request.fresh && candidates.iter().any(|candidate| candidate.held.is_some()) {
        run(candidates, true).or_else(|_| run(candidates, false))
    } else {
        run(candidates, false)
    }
}
