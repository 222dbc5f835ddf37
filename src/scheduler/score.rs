//! Score: how good each cluster that passed the filter is. Holding the template already counts most, then room.

use std::cmp::Reverse;

use super::{Estimate, Member, Request};

/// A cluster that passed the filter, and what the later steps learn about it.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub member: &'a Member,
    /// Its place in the fleet's name order.
    pub position: usize,
    /// 0, or the number of the overflow affinity that let it in.
    pub tier: u32,
    /// Its replicas before this decision, if it holds the template.
    pub held: Option<u32>,
    pub room: Room,
    pub weight: u64,
    pub min: u32,
    pub max: u32,
    pub is_chosen: bool,
    /// Its replicas after this decision.
    pub replicas: u32,
}

/// How many more replicas fit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Room {
    NotNeeded,
    /// The cluster is down, or has reported nothing. It gets no more, and is not judged for that.
    Unknown,
    Summary(u32),
    Estimated(u32),
}

pub(super) fn measure(request: &Request, candidates: &mut [Candidate], estimate: Estimate<'_>) {
    let Some(unit) = request.unit() else { return };
    for candidate in candidates {
        let member = candidate.member;
        let summary = || member.free.as_ref().map_or(Room::Unknown, |free| Room::Summary(free.holds(&unit)));
        candidate.room =
            if member.is_down() { Room::Unknown } else { estimate(member).map_or_else(summary, Room::Estimated) };
    }
}

/// Puts the best first.
pub(super) fn rank(candidates: &mut [Candidate]) {
    candidates.sort_unstable_by_key(|one| (one.tier, one.held.is_none(), Reverse(one.capacity()), one.position));
}

impl<'a> Candidate<'a> {
    pub fn new(member: &'a Member, position: usize, tier: u32, held: Option<u32>) -> Self {
        let room = Room::NotNeeded;
        Self { member, position, tier, held, room, weight: 0, min: 0, max: u32::MAX, is_chosen: false, replicas: 0 }
    }

    /// How many replicas it could have in all, within its bounds.
    pub fn capacity(&self) -> u32 {
        self.room.count().unwrap_or(0).saturating_add(self.held.unwrap_or(0)).clamp(self.min, self.max)
    }

    /// Whether it holds the template while its room cannot be seen.
    pub fn holds_unseen(&self) -> bool {
        self.held.is_some() && self.room == Room::Unknown
    }

    pub fn keep(&mut self) {
        (self.is_chosen, self.replicas) = (self.held.is_some(), self.held.unwrap_or(0));
    }
}

impl Room {
    pub fn count(self) -> Option<u32> {
        match self {
            Self::Summary(count) | Self::Estimated(count) => Some(count),
            Self::NotNeeded | Self::Unknown => None,
        }
    }
}

pub(super) fn total<'a>(candidates: &[Candidate<'a>], of: impl Fn(&Candidate<'a>) -> u32) -> u64 {
    candidates.iter().map(|candidate| u64::from(of(candidate))).sum()
}
