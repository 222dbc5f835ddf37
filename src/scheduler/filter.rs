//! Filter: which clusters may hold the template at all.
//!
//! Taints and missing APIs keep a template out, but never drive it out: a cluster that holds it passes both.

use super::decision::Dropped;
use super::score::Candidate;
use super::select::group_names;
use super::{Member, Request};
use crate::api::karmada::placement::{ClusterAffinity, ClusterAffinityTerm};
use crate::api::karmada::taint;

/// Splits the fleet into the clusters that pass and those that don't, both in name order.
pub(super) fn filter<'a>(
    request: &Request<'a>,
    term: Option<&'a ClusterAffinityTerm>,
) -> (Vec<Candidate<'a>>, Vec<(&'a Member, Dropped<'a>)>) {
    let (fleet, resource) = (request.fleet, &request.spec.resource);
    let affinity = term.map(|term| &term.affinity).or(request.placement.cluster_affinity.as_ref());
    let tiers = tiers(request, affinity, term);
    let mut held = vec![None; tiers.len()];
    for target in &request.spec.clusters {
        if let Some(position) = fleet.position(&target.name) {
            held[position] = Some(target.replicas.max(0).unsigned_abs());
        }
    }
    let kind = format!("{}/{}", resource.api_version, resource.kind);
    let (mut candidates, mut dropped) = (Vec::with_capacity(tiers.len()), Vec::new());
    for (position, member) in fleet.members().iter().enumerate() {
        let verdict = match (tiers[position], affinity) {
            (None, Some(affinity)) => Err(Dropped::Affinity(affinity)),
            (tier, _) => admit(request, member, held[position].is_some(), &kind).map(|()| tier.unwrap_or(0)),
        };
        match verdict {
            Ok(tier) => candidates.push(Candidate::new(member, position, tier, held[position])),
            Err(reason) => dropped.push((&**member, reason)),
        }
    }
    (candidates, dropped)
}

/// For each cluster: 0 if it matches the affinity, else the number of the first overflow affinity that it matches.
fn tiers(
    request: &Request,
    affinity: Option<&ClusterAffinity>,
    term: Option<&ClusterAffinityTerm>,
) -> Vec<Option<u32>> {
    let mut tiers = vec![None; request.fleet.members().len()];
    let overflows = term.filter(|_| request.spec.is_workload()).map_or(&[][..], |term| &term.overflow_affinities);
    for (tier, affinity) in (0..).zip(affinity.into_iter().chain(overflows.iter().map(|overflow| &overflow.affinity))) {
        request.fleet.each_match(affinity, |position| _ = tiers[position].get_or_insert(tier));
    }
    tiers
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
    if member.kinds.contains(kind) { Ok(()) } else { Err(Dropped::NoApi) }
}
