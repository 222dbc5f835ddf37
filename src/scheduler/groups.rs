//! Spread over one sort of group, such as regions: the fewest, best groups that hold enough clusters.

use std::cmp::Reverse;
use std::collections::HashMap;

use flotilla_api::karmada::placement::{SpreadConstraint, Strategy};

use super::Request;
use super::decision::Failure;
use super::score::Candidate;
use super::select::{Limits, group_names};

struct Group<'a> {
    name: &'a str,
    /// Indexes of candidates, best first.
    members: Vec<usize>,
}

/// Takes ranked candidates, and returns the indexes of the chosen: the best of each chosen group, then the best of
/// what else those groups have.
pub(super) fn choose<'a>(
    request: &Request,
    candidates: &[Candidate<'a>],
    (constraint, limits): (&'a SpreadConstraint, Limits),
    clusters: Limits,
    stay: bool,
) -> Result<Vec<usize>, Failure<'a>> {
    let mut groups = gather(candidates, constraint);
    if groups.len() < limits.min {
        return Err(Failure::TooFewGroups { constraint, found: groups.len(), needed: limits.min });
    }
    let is_kept = |group: &Group| stay && group.members.iter().any(|index| candidates[*index].held.is_some());
    groups.sort_by_cached_key(|group| {
        let members = group.members.iter().map(|index| &candidates[*index]);
        let merit = merit(request, members, limits.min, clusters.min);
        (!is_kept(group), Reverse(merit), Reverse(group.members.len()), group.name)
    });
    let max = limits.max.min(clusters.max);
    let min = groups.iter().filter(|group| is_kept(group)).count().min(max).max(limits.min);
    let picked = pick(&groups, Limits { min, max }, clusters.min).ok_or(Failure::CannotSpread)?;

    let mut chosen: Vec<usize> = picked.iter().map(|group| group.members[0]).collect();
    let mut rest: Vec<usize> = picked.iter().flat_map(|group| &group.members[1..]).copied().collect();
    rest.sort_unstable();
    chosen.extend(rest.into_iter().take(clusters.max - picked.len()));
    Ok(chosen)
}

fn gather<'a>(candidates: &[Candidate<'a>], constraint: &SpreadConstraint) -> Vec<Group<'a>> {
    let mut groups: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, candidate) in candidates.iter().enumerate() {
        for name in group_names(constraint, candidate.member) {
            groups.entry(name).or_default().push(index);
        }
    }
    groups.into_iter().map(|(name, members)| Group { name, members }).collect()
}

/// How much of its part a group can carry, then the percentage of the clusters involved that hold the template now.
/// These are Karmada's measures, so that a workload lands in the same regions under both.
fn merit<'c>(
    request: &Request,
    members: impl Iterator<Item = &'c Candidate<'c>>,
    min_groups: usize,
    min_clusters: usize,
) -> (u64, usize) {
    let part = u64::from(request.replicas).div_ceil(min_groups as u64);
    let (mut count, mut holders, mut carried) = (0, 0, 0);
    for member in members {
        let adds = match request.strategy {
            Strategy::Duplicated if member.capacity() < request.replicas => continue,
            Strategy::Duplicated => 1,
            _ if carried == part && count >= min_clusters.max(min_groups) => break,
            _ => u64::from(member.capacity()).min(part - carried),
        };
        (count, holders, carried) = (count + 1, holders + usize::from(member.held.is_some()), carried + adds);
    }
    (carried, holders * 100 / count.max(1))
}

/// Takes groups in order until they are enough, passing over any that would leave too few clusters within reach.
fn pick<'g, 'a>(groups: &'g [Group<'a>], limits: Limits, min_clusters: usize) -> Option<Vec<&'g Group<'a>>> {
    let mut by_size: Vec<usize> = (0..groups.len()).collect();
    by_size.sort_unstable_by_key(|index| Reverse(groups[*index].members.len()));
    let (mut picked, mut clusters) = (Vec::new(), 0);
    for (index, group) in groups.iter().enumerate() {
        let slots = limits.max.checked_sub(picked.len() + 1)?;
        let with_it = clusters + group.members.len();
        let largest_later = by_size.iter().filter(|later| **later > index).take(slots.min(min_clusters));
        if with_it + largest_later.map(|later| groups[*later].members.len()).sum::<usize>() >= min_clusters {
            picked.push(group);
            clusters = with_it;
        }
        if picked.len() >= limits.min && clusters >= min_clusters {
            return Some(picked);
        }
    }
    None
}
