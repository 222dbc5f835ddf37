//! Webster's method with bounds: each next seat goes to the party with the greatest `weight / (2 * seats + 1)`.
//!
//! One more seat never takes one from any party. The arithmetic is exact, and the time does not grow with the seats.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Party {
    pub weight: u64,
    /// Its minimum on the way in, and its share on the way out.
    pub seats: u32,
    pub max: u32,
    /// The seats that it has today. It wins a tie for one of those, so that a tie moves nothing.
    pub held: u32,
    /// Breaks the ties that are left, upwards or downwards according to the UID.
    pub order: usize,
}

/// Raises the seats until they add up to `total`, which must lie between the sums of the bounds and fit an `i32`.
pub(super) fn apportion(parties: &mut [Party], total: u32, uid: &str) {
    // With weights of 32 bits, no product below can overflow.
    let heaviest = parties.iter().map(|party| party.weight).max().unwrap_or(0);
    let excess_bits = 32u32.saturating_sub(heaviest.leading_zeros());
    for party in parties.iter_mut().filter(|party| party.weight > 0) {
        party.weight = (party.weight >> excess_bits).max(1);
    }
    let left = head_start(parties, total);
    let descending = is_odd(uid);
    let claim = |(index, party): (usize, &Party)| {
        let order = if descending { usize::MAX - party.order } else { party.order };
        let claim = Claim { weight: party.weight, seats: party.seats, held: party.held, order, index };
        (party.weight > 0 && party.seats < party.max).then_some(claim)
    };
    let mut claims: BinaryHeap<Claim> = parties.iter().enumerate().filter_map(claim).collect();
    for _ in 0..left {
        let Some(mut best) = claims.peek_mut() else { return };
        let party = &mut parties[best.index];
        party.seats += 1;
        best.seats = party.seats;
        if party.seats == party.max {
            PeekMut::pop(best);
        }
    }
}

/// Hands out in one step the seats that are certain, by finding a scale at which rounding each party's proportional
/// share gives nearly the total and not more. Returns how many are left.
fn head_start(parties: &mut [Party], total: u32) -> u64 {
    let weights: u128 = parties.iter().map(|party| u128::from(party.weight)).sum();
    let (total, count) = (u64::from(total), parties.len() as u64);
    // Halves round down, which leaves every tie to the caller.
    let seats = |party: &Party, scale: u128| {
        let rounded = (2 * u128::from(party.weight) * scale + weights).saturating_sub(1) / (2 * weights).max(1);
        rounded.clamp(party.seats.into(), party.max.into()) as u32
    };
    let sum = |scale: u128| parties.iter().map(|party| u64::from(seats(party, scale))).sum::<u64>();
    // At `high`, even a weight of one earns more than the total.
    let (mut low, mut high) = (0, weights * u128::from(total + 1));
    let mut scale = u128::from(total.saturating_sub(count / 2));
    while low < scale && scale < high {
        match total.checked_sub(sum(scale)) {
            Some(left) if left <= count => (low, high) = (scale, scale),
            Some(_) => low = scale,
            None => high = scale,
        }
        scale = low.midpoint(high).min(2 * scale);
    }
    parties.iter_mut().for_each(|party| party.seats = seats(party, low));
    total.saturating_sub(parties.iter().map(|party| u64::from(party.seats)).sum())
}

/// The low bit of the UID's FNV-1a hash, by which Karmada picks the direction: its decisions stay valid here.
fn is_odd(uid: &str) -> bool {
    let hash = uid.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    !uid.is_empty() && hash & 1 == 1
}

/// A party's claim to its next seat. The greatest wins.
#[derive(PartialEq, Eq)]
struct Claim {
    weight: u64,
    seats: u32,
    held: u32,
    order: usize,
    index: usize,
}

impl Ord for Claim {
    fn cmp(&self, other: &Self) -> Ordering {
        let against = |ours: &Self, theirs: &Self| ours.weight * (2 * u64::from(theirs.seats) + 1);
        against(self, other)
            .cmp(&against(other, self))
            .then((self.seats < self.held).cmp(&(other.seats < other.held)))
            .then((other.seats, other.order).cmp(&(self.seats, self.order)))
    }
}

impl PartialOrd for Claim {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shares(weights: &[u64], total: u32, uid: &str) -> Vec<u32> {
        let party = |(order, weight): (usize, &u64)| Party { weight: *weight, seats: 0, max: u32::MAX, held: 0, order };
        let mut parties: Vec<Party> = weights.iter().enumerate().map(party).collect();
        apportion(&mut parties, total, uid);
        parties.iter().map(|party| party.seats).collect()
    }

    #[test]
    fn one_more_replica_takes_none_away() {
        assert_eq!(shares(&[170, 110, 60], 5, ""), [2, 2, 1]);
        assert_eq!(shares(&[170, 110, 60], 6, ""), [3, 2, 1]);
    }

    #[test]
    fn the_uid_decides_a_tie() {
        assert_eq!((shares(&[1, 1], 1, "a"), shares(&[1, 1], 1, "b")), (vec![1, 0], vec![0, 1]));
    }

    #[test]
    fn the_largest_numbers_neither_overflow_nor_take_long() {
        let most = i64::MAX as u64;
        assert_eq!(shares(&[most, most, 0], i32::MAX as u32, ""), [1 << 30, (1 << 30) - 1, 0]);
        let party = |weight, max| Party { weight, seats: 0, max, held: 0, order: 0 };
        let mut parties = [party(most, 1), party(1, u32::MAX)];
        apportion(&mut parties, i32::MAX as u32, "");
        assert_eq!(parties.map(|party| party.seats), [1, i32::MAX as u32 - 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_head_start_gives_what_seat_by_seat_gives(
            rows in prop::collection::vec((1..20u64, 0..4u32, 0..60u32), 1..8),
            percent in 0..=100u32,
        ) {
            let party = |(order, (weight, seats, span)): (usize, (u64, u32, u32))| {
                Party { weight, seats, max: seats + span, held: 0, order }
            };
            let mut fast: Vec<Party> = rows.into_iter().enumerate().map(party).collect();
            let mut slow = fast.clone();
            let extra = fast.iter().map(|party| party.max - party.seats).sum::<u32>() * percent / 100;
            for _ in 0..extra {
                let key = |party: &Party| (-(party.weight as f64) / f64::from(2 * party.seats + 1), party.seats, party.order);
                let open = slow.iter_mut().filter(|party| party.seats < party.max);
                open.min_by(|a, b| key(a).partial_cmp(&key(b)).unwrap()).unwrap().seats += 1;
            }
            apportion(&mut fast, slow.iter().map(|party| party.seats).sum(), "");
            prop_assert_eq!(fast, slow);
        }
    }
}
