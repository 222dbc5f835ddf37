//! Spread over groups that cut across each other, such as regions and providers at once, or clusters in several zones.
//!
//! This is a covering problem, so it is a search: best clusters first, with backtracking, for a bounded number of steps.

use std::collections::HashMap;

use super::decision::Failure;
use super::score::Candidate;
use super::select::{Limits, Spread, group_names};

/// How many clusters one decision may look at before it gives up.
const MAX_STEPS: usize = 200_000;

/// Takes ranked candidates, and returns the indexes of a set that meets every constraint and has `needed` room.
pub(super) fn choose<'a>(
    candidates: &[Candidate<'a>],
    spread: &Spread<'a>,
    needed: u64,
) -> Result<Vec<usize>, Failure<'a>> {
    let dimensions = spread.dimensions.iter().map(|(constraint, limits)| {
        let mut numbers: HashMap<&str, usize> = HashMap::new();
        let (mut groups, mut ends) = (Vec::with_capacity(candidates.len()), vec![0]);
        for candidate in candidates {
            for name in group_names(constraint, candidate.member) {
                let next = numbers.len();
                groups.push(*numbers.entry(name).or_insert(next));
            }
            ends.push(groups.len());
        }
        if numbers.len() < limits.min {
            return Err(Failure::TooFewGroups { constraint, found: numbers.len(), needed: limits.min });
        }
        Ok(Dimension { limits: *limits, groups, ends, uses: vec![0; numbers.len()], covered: 0 })
    });
    let dimensions = dimensions.collect::<Result<_, _>>()?;
    let (clusters, taken) = (spread.clusters, vec![false; candidates.len()]);
    let mut search = Search {
        candidates,
        clusters,
        needed,
        dimensions,
        chosen: Vec::new(),
        taken,
        steps: 0,
        was_short_of_room: false,
    };
    if search.cover(0) {
        Ok(search.chosen)
    } else if search.was_short_of_room {
        Err(Failure::NoRoom)
    } else {
        Err(Failure::CannotSpread)
    }
}

struct Search<'s, 'a> {
    candidates: &'s [Candidate<'a>],
    clusters: Limits,
    needed: u64,
    dimensions: Vec<Dimension>,
    chosen: Vec<usize>,
    taken: Vec<bool>,
    steps: usize,
    was_short_of_room: bool,
}

impl Search<'_, '_> {
    /// Adds clusters from `first` on, each with a group that is still wanted, until every minimum is met.
    fn cover(&mut self, first: usize) -> bool {
        if !self.dimensions.iter().any(Dimension::is_short) {
            return self.fill();
        }
        for index in first..self.candidates.len() {
            self.steps += 1;
            if self.steps > MAX_STEPS || self.chosen.len() == self.clusters.max {
                break;
            }
            let helps = |dimension: &Dimension| dimension.is_short() && dimension.new_groups(index) > 0;
            if self.dimensions.iter().any(helps) && self.take(index) {
                if self.cover(index + 1) {
                    return true;
                }
                self.give_back(self.chosen.len() - 1);
            }
        }
        false
    }

    /// Adds every further cluster that breaks no maximum. If the set is then still not good enough, undoes that.
    fn fill(&mut self) -> bool {
        let before = self.chosen.len();
        self.steps += self.candidates.len();
        (0..self.candidates.len()).for_each(|index| _ = self.take(index));
        let room: u64 = self.chosen.iter().map(|index| u64::from(self.candidates[*index].capacity())).sum();
        let leaves_unseen = self.candidates.iter().zip(&self.taken).any(|(one, taken)| one.holds_unseen() && !taken);
        let was_short_of_room = self.was_short_of_room;
        self.was_short_of_room |= room < self.needed;
        // Backtracking for room must not cost a cluster its replicas when only its report is missing.
        if self.chosen.len() >= self.clusters.min && room >= self.needed && !(was_short_of_room && leaves_unseen) {
            return true;
        }
        self.give_back(before);
        false
    }

    fn take(&mut self, index: usize) -> bool {
        let fits = |dimension: &Dimension| dimension.covered + dimension.new_groups(index) <= dimension.limits.max;
        if self.taken[index] || self.chosen.len() == self.clusters.max || !self.dimensions.iter().all(fits) {
            return false;
        }
        self.dimensions.iter_mut().for_each(|dimension| dimension.count(index, 1));
        self.taken[index] = true;
        self.chosen.push(index);
        true
    }

    fn give_back(&mut self, keep: usize) {
        for index in self.chosen.drain(keep..) {
            self.dimensions.iter_mut().for_each(|dimension| dimension.count(index, -1));
            self.taken[index] = false;
        }
    }
}

/// One constraint's groups, numbered.
struct Dimension {
    limits: Limits,
    /// The groups of candidate `i` are `groups[ends[i]..ends[i + 1]]`.
    groups: Vec<usize>,
    ends: Vec<usize>,
    /// For each group, how many chosen clusters are in it.
    uses: Vec<i32>,
    covered: usize,
}

impl Dimension {
    fn is_short(&self) -> bool {
        self.covered < self.limits.min
    }

    fn new_groups(&self, index: usize) -> usize {
        self.groups[self.ends[index]..self.ends[index + 1]].iter().filter(|group| self.uses[**group] == 0).count()
    }

    fn count(&mut self, index: usize, change: i32) {
        for group in &self.groups[self.ends[index]..self.ends[index + 1]] {
            let uses = &mut self.uses[*group];
            self.covered -= usize::from(*uses > 0);
            *uses += change;
            self.covered += usize::from(*uses > 0);
        }
    }
}
