//! Assign: how many replicas each chosen cluster gets. Divided shares add up to the total, and each is within its bounds.

use std::cmp::Reverse;

use flotilla_api::karmada::placement::{ClusterAffinity, Strategy};

use super::Request;
use super::decision::{Failure, Split};
use super::score::{Candidate, total};
use super::webster::{self, Party};

/// Gives each candidate, which must still be in name order, its static weight and its bounds. Where several rules
/// match, the greatest weight and the tightest bounds win, and a maximum wins over a minimum.
pub(super) fn read_rules(request: &Request, candidates: &mut [Candidate]) {
    let rules = request.placement.replica_scheduling.as_ref().filter(|_| request.strategy != Strategy::Duplicated);
    let Some(rules) = rules else { return };
    let mut each = |affinity: &ClusterAffinity, change: &dyn Fn(&mut Candidate)| {
        request.fleet.each_match(affinity, |position| {
            if let Ok(index) = candidates.binary_search_by_key(&position, |candidate| candidate.position) {
                change(&mut candidates[index]);
            }
        });
    };
    for bounds in &rules.replica_bounds {
        let count = |bound: Option<i32>, unset| bound.map_or(unset, |bound| bound.max(0).unsigned_abs());
        each(&bounds.target_cluster, &|candidate| {
            candidate.max = candidate.max.min(count(bounds.max_replicas, u32::MAX));
            candidate.min = candidate.min.max(count(bounds.min_replicas, 0)).min(candidate.max);
        });
    }
    if request.strategy == Strategy::StaticWeight {
        for rule in rules.weight_preference.iter().flat_map(|weights| &weights.static_weight_list) {
            let weight = rule.weight.max(0).unsigned_abs();
            each(&rule.target_cluster, &|candidate| candidate.weight = candidate.weight.max(weight));
        }
        if candidates.iter().all(|candidate| candidate.weight == 0) {
            candidates.iter_mut().for_each(|candidate| candidate.weight = 1);
        }
    }
}

pub(super) fn assign(request: &Request, chosen: &mut [Candidate]) -> Result<Split, Failure<'static>> {
    if request.strategy == Strategy::Duplicated {
        chosen.iter_mut().for_each(|candidate| candidate.replicas = request.replicas);
        return Ok(Split::Copied);
    }
    let is_static = request.strategy == Strategy::StaticWeight;
    if request.is_indivisible() {
        return to_one(request, chosen, is_static);
    }
    let least = total(chosen, |candidate| candidate.min);
    let most = total(chosen, |one| if is_static && one.weight == 0 { one.min } else { one.max });
    match u64::from(request.replicas) {
        replicas if replicas < least => return Err(Failure::BelowMinimums(least)),
        replicas if replicas > most => return Err(Failure::AboveMaximums(most)),
        replicas if !is_static && replicas > total(chosen, Candidate::capacity) => return Err(Failure::NoRoom),
        _ if is_static => by_weight(request, chosen),
        _ => by_tier(request, chosen, least),
    }
    Ok(Split::Divided)
}

/// The cluster that has it keeps it. Otherwise the greatest weight wins, or the most room.
fn to_one(request: &Request, chosen: &mut [Candidate], is_static: bool) -> Result<Split, Failure<'static>> {
    let limit = |one: &Candidate| if is_static { one.max * u32::from(one.weight > 0) } else { one.capacity() };
    let fitting = chosen.iter_mut().filter(|one| limit(one) >= request.replicas);
    let best = fitting.min_by_key(|one| {
        (one.held.is_none(), one.member.is_down(), one.tier, Reverse((one.weight, limit(one))), one.position)
    });
    let best = best.ok_or(Failure::NoRoomInOne)?;
    best.replicas = request.replicas;
    // With no replicas, every cluster that is chosen would get a copy.
    let position = best.position;
    chosen.iter_mut().for_each(|one| one.is_chosen &= request.replicas > 0 || one.position == position);
    Ok(Split::Divided)
}

fn by_weight(request: &Request, chosen: &mut [Candidate]) {
    // A cluster that is down gets no more than it has, unless the others cannot take the rest.
    let capped = |one: &Candidate| match one.weight {
        0 => one.min,
        _ if one.member.is_down() => one.held.unwrap_or(0).clamp(one.min, one.max),
        _ => one.max,
    };
    let spares_the_down = total(chosen, capped) >= request.replicas.into();
    let party = |one: &Candidate| {
        let held = one.held.filter(|_| !request.fresh).unwrap_or(0);
        Party {
            weight: one.weight,
            seats: one.min,
            max: if spares_the_down { capped(one) } else { one.max },
            held,
            order: one.position,
        }
    };
    let mut parties: Vec<Party> = chosen.iter().map(party).collect();
    webster::apportion(&mut parties, request.replicas, &request.spec.resource.uid);
    chosen.iter_mut().zip(parties).for_each(|(candidate, party)| candidate.replicas = party.seats);
}

/// Fills the preferred clusters, then each overflow tier in turn, and leaves the later tiers their minimums.
fn by_tier(request: &Request, chosen: &mut [Candidate], mut reserved: u64) {
    chosen.sort_by_key(|candidate| candidate.tier);
    let mut left = u64::from(request.replicas);
    for tier in chosen.chunk_by_mut(|a, b| a.tier == b.tier) {
        reserved -= total(tier, |candidate| candidate.min);
        let share = (left - reserved).min(total(tier, Candidate::capacity));
        by_room(request, tier, share);
        left -= share;
    }
}

/// Moves only the difference: more replicas go where there is room, and fewer are kept in proportion to those held.
fn by_room(request: &Request, tier: &mut [Candidate], share: u64) {
    let kept = |one: &Candidate| if request.fresh { one.min } else { one.held.unwrap_or(0).clamp(one.min, one.max) };
    let grows = total(tier, kept) <= share;
    for candidate in tier.iter_mut() {
        let (base, limit) =
            if grows { (kept(candidate), candidate.capacity()) } else { (candidate.min, kept(candidate)) };
        (candidate.replicas, candidate.weight) = (base, u64::from(limit - base));
    }
    let wanted = share - total(tier, |candidate| candidate.replicas);
    let mut used = tier.len();
    if request.strategy == Strategy::Aggregated {
        tier.sort_unstable_by_key(|one| {
            let size = if grows { one.capacity() } else { 0 };
            (grows && one.replicas == 0, Reverse(one.weight), Reverse(size), one.position)
        });
        let mut sum = 0;
        let is_enough = |one: &Candidate| {
            sum += one.weight;
            sum >= wanted
        };
        used = tier.iter().position(is_enough).map_or(used, |last| last + 1);
    }
    // The weights add up to at least what is wanted, and then Webster's method gives no party more than its weight.
    let party = |one: &Candidate| Party { weight: one.weight, seats: 0, max: u32::MAX, held: 0, order: one.position };
    let mut parties: Vec<Party> = tier[..used].iter().map(party).collect();
    webster::apportion(&mut parties, wanted as u32, &request.spec.resource.uid);
    tier.iter_mut().zip(parties).for_each(|(candidate, party)| candidate.replicas += party.seats);
}
