//! Filter: which clusters may hold the template at all.
//!
//! Taints and missing APIs keep a template out, but never drive it out: a cluster that holds it passes both.

use std::collections::BTreeMap;

use flotilla_api::karmada::binding::TargetCluster;
use flotilla_api::karmada::placement::ClusterAffinityTerm;
use flotilla_api::karmada::taint;

use super::decision::Dropped;
use super::neighbours::Neighbours;
use super::score::Candidate;
use super::select::group_names;
use super::{Member, Request, is_placement_applied};

/// Splits the clusters that the affinity matches into those that pass and those that don't, both in name order.
pub(super) fn filter<'a>(
    request: &Request<'a>,
    term: Option<&'a ClusterAffinityTerm>,
) -> (Vec<Candidate<'a>>, Vec<(&'a Member, Dropped<'a>)>) {
    let (fleet, resource) = (request.fleet, &request.spec.resource);
    let share = |target: &TargetCluster| Some((fleet.position(&target.name)?, target.replicas.max(0).unsigned_abs()));
    let held: BTreeMap<usize, u32> = request.spec.clusters.iter().filter_map(share).collect();
    let (kind, matching) = (format!("{}/{}", resource.api_version, resource.kind), matching(request, term));
    let (mut candidates, mut dropped) = (Vec::with_capacity(matching.len()), Vec::new());
    let allowance = fleet.tenancy.of_template(&request.binding.metadata.namespace, resource);
    let neighbours = Neighbours::of(request.binding, fleet);
    let judges_holders = neighbours.is_some() && (request.fresh || !is_placement_applied(request.binding));
    for (position, tier) in matching {
        let (member, held) = (&*fleet.members()[position], held.get(&position).copied());
        let barred = allowance.bar(&member.cluster).map(|bar| Err(Dropped::Barred(bar)));
        let judge = neighbours.as_ref().filter(|_| held.is_none() || judges_holders);
        let admitted = barred.unwrap_or_else(|| admit(request, member, held.is_some(), &kind));
        match admitted.and_then(|()| judge.map_or(Ok(()), |them| them.admit(member.name(), held.is_some()))) {
            Ok(()) => candidates.push(Candidate::new(member, position, tier, held)),
            Err(reason) => dropped.push((member, reason)),
        }
    }
    (candidates, dropped)
}

/// Positions, each with its tier: 0 if the affinity matches, else the number of the first overflow affinity that does.
fn matching<'a>(request: &Request<'a>, term: Option<&'a ClusterAffinityTerm>) -> Vec<(usize, u32)> {
    let Some(affinity) = request.affinity(term) else {
        return (0..request.fleet.members().len()).map(|position| (position, 0)).collect();
    };
    let overflows = term.filter(|_| request.spec.is_workload()).map_or(&[][..], |term| &term.overflow_affinities);
    let mut matching = Vec::new();
    for (tier, affinity) in (0..).zip([affinity].into_iter().chain(overflows.iter().map(|overflow| &overflow.affinity)))
    {
        request.fleet.each_match(affinity, |position| matching.push((position, tier)));
    }
    matching.sort_unstable();
    matching.dedup_by_key(|(position, _)| *position);
    matching
}

fn admit<'a>(request: &Request<'a>, member: &'a Member, holds: bool, kind: &str) -> Result<(), Dropped<'a>> {
    if member.is_leaving() {
        return Err(Dropped::Leaving);
    }
    let constraints = &request.placement.spread_constraints;
    if let Some(constraint) = constraints.iter().find(|constraint| group_names(constraint, member).is_empty()) {
        return Err(Dropped::NoGroup(constraint));
    }
    if request.spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == member.name() && task.bars_return())
    {
        return Err(Dropped::Evicting);
    }
    if holds {
        return Ok(());
    }
    if let Some(taint) = taint::unwelcoming(&member.cluster.spec.taints, &request.placement.cluster_tolerations) {
        return Err(Dropped::Tainted(taint));
    }
    if member.apis.serves(kind) { Ok(()) } else { Err(Dropped::NoApi) }
}
