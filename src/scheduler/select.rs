//! Select: which of the candidates to use, so that every spread constraint holds.

use flotilla_api::karmada::placement::{Placement, SpreadConstraint, Strategy};

use super::decision::Failure;
use super::score::{self, Candidate, total};
use super::{Member, Request, groups, search};

/// A placement's spread constraints: how many clusters, and how many groups of each other sort.
pub(super) struct Spread<'a> {
    pub clusters: Limits,
    pub dimensions: Vec<(&'a SpreadConstraint, Limits)>,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub min: usize,
    pub max: usize,
}

impl<'a> Spread<'a> {
    pub fn of(placement: &'a Placement) -> Self {
        let mut spread = Self { clusters: Limits { min: 1, max: usize::MAX }, dimensions: Vec::new() };
        // As in Karmada, static weights already say where replicas go, and spread constraints yield to them.
        if placement.spread_constraints.is_empty() || placement.strategy() == Strategy::StaticWeight {
            return spread;
        }
        for constraint in &placement.spread_constraints {
            let positive = |count: i64| usize::try_from(count).ok().filter(|count| *count > 0);
            let min = positive(constraint.min_groups).unwrap_or(1);
            let limits = Limits { min, max: positive(constraint.max_groups).unwrap_or(usize::MAX).max(min) };
            if is_by_cluster(constraint) {
                spread.clusters = limits;
            } else {
                spread.dimensions.push((constraint, limits));
            }
        }
        // As in Karmada, each group that must be used gets a cluster, even where that is more clusters than were allowed.
        // A cluster can be in several zones.
        let exclusive = spread.dimensions.iter().filter(|(constraint, _)| constraint.spread_by_field != "zone");
        let groups = exclusive.map(|(_, limits)| limits.min);
        spread.clusters.max = groups.fold(spread.clusters.max, usize::max);
        spread
    }

    /// Whether some of this many candidates may have to be left out.
    pub fn must_choose(&self, candidates: usize) -> bool {
        candidates > self.clusters.max || !self.dimensions.is_empty()
    }

    /// Holders rank first, so room has no say when they fill the places exactly.
    pub fn chooses_by_room(&self, candidates: &[Candidate]) -> bool {
        let holders = candidates.iter().filter(|one| one.tier == 0 && one.held.is_some()).count();
        self.must_choose(candidates.len()) && !(self.dimensions.is_empty() && holders == self.clusters.max)
    }
}

/// The groups that a cluster is in. Only zones can be several.
pub(super) fn group_names<'a>(constraint: &SpreadConstraint, member: &'a Member) -> &'a [String] {
    let cluster = &member.cluster;
    if is_by_cluster(constraint) {
        std::slice::from_ref(&cluster.metadata.name)
    } else if constraint.spread_by_label.is_empty() {
        cluster.spec.field(&constraint.spread_by_field)
    } else {
        cluster.metadata.labels.get(&constraint.spread_by_label).map_or(&[], std::slice::from_ref)
    }
}

fn is_by_cluster(constraint: &SpreadConstraint) -> bool {
    constraint.spread_by_label.is_empty() && matches!(constraint.spread_by_field.as_str(), "" | "cluster")
}

/// Moves the chosen candidates to the front, and returns how many they are. With `stay`, the groups that hold the
/// template now come before better ones.
pub(super) fn select<'a>(
    request: &Request,
    candidates: &mut [Candidate<'a>],
    spread: &Spread<'a>,
    stay: bool,
) -> Result<usize, Failure<'a>> {
    candidates.iter_mut().for_each(|candidate| (candidate.is_chosen, candidate.replicas) = (false, 0));
    if candidates.len() < spread.clusters.min {
        return Err(Failure::TooFewClusters { found: candidates.len(), needed: spread.clusters.min });
    }
    if !spread.must_choose(candidates.len()) {
        candidates.iter_mut().for_each(|candidate| candidate.is_chosen = true);
        return Ok(candidates.len());
    }
    score::rank(candidates);
    let needed = if request.strategy.follows_room() { request.replicas.into() } else { 0 };
    let overlaps = |constraint| candidates.iter().any(|one| group_names(constraint, one.member).len() > 1);
    let chosen = match spread.dimensions[..] {
        [] => best_clusters(candidates, spread.clusters.max, needed),
        [(constraint, limits)] if !overlaps(constraint) => {
            groups::choose(request, candidates, (constraint, limits), spread.clusters, stay)?
        }
        _ => search::choose(candidates, spread, needed)?,
    };
    chosen.iter().for_each(|index| candidates[*index].is_chosen = true);
    candidates.sort_by_key(|candidate| !candidate.is_chosen);
    Ok(chosen.len())
}

/// The first `count`. While they lack room, the worst gives way to the roomiest of the rest.
fn best_clusters(candidates: &mut [Candidate], count: usize, needed: u64) -> Vec<usize> {
    let (best, rest) = candidates.split_at_mut(count);
    let mut capacity = total(best, Candidate::capacity);
    if capacity < needed {
        rest.sort_by_key(|candidate| std::cmp::Reverse(candidate.capacity()));
    }
    let mut rest = rest.iter_mut().peekable();
    for worst in best.iter_mut().rev().filter(|candidate| !candidate.holds_unseen()) {
        if let Some(roomier) = rest.next_if(|other| capacity < needed && other.capacity() > worst.capacity()) {
            capacity += u64::from(roomier.capacity() - worst.capacity());
            std::mem::swap(worst, roomier);
        }
    }
    (0..count).collect()
}
