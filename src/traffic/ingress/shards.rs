//! Counters that all workers add to, and only a reader adds up.
//!
//! Most routes are quiet, so their counters are narrow and shared, and cost the same for any number of workers. Once they
//! are busy, each worker allocates its own, from its own heap, so that no other core writes near them.

use std::array;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// After so many additions.
const BUSY: u32 = 10_000;

#[derive(Default)]
pub struct Shards<const N: usize>(OnceLock<Box<Used<N>>>);

/// Which thread adds.
#[derive(Clone, Copy)]
pub struct Seat {
    pub index: usize,
    pub among: usize,
}

struct Used<const N: usize> {
    shared: [AtomicU32; N],
    additions: AtomicU32,
    own: OnceLock<Box<[Shard<N>]>>,
}

/// It has one writer, and so needs no atomic addition.
type Shard<const N: usize> = OnceLock<Box<[AtomicU64; N]>>;

impl<const N: usize> Shards<N> {
    pub fn add(&self, seat: Seat, counter: usize, amount: u64) {
        let new = || Used { shared: array::from_fn(|_| 0.into()), additions: 0.into(), own: OnceLock::new() };
        let Used { shared, additions, own } = &**self.0.get_or_init(|| new().into());
        if own.get().is_none() && additions.fetch_add(1, Relaxed) < BUSY {
            let grown = |old: u32| old.checked_add(amount.try_into().ok()?);
            if shared[counter].fetch_update(Relaxed, Relaxed, grown).is_ok() {
                return;
            }
        }
        let shard = &own.get_or_init(|| (0..seat.among).map(|_| OnceLock::new()).collect())[seat.index];
        let counter = &shard.get_or_init(|| array::from_fn(|_| 0.into()).into())[counter];
        counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    pub fn sum(&self, counter: usize) -> u64 {
        let Some(used) = self.0.get() else { return 0 };
        let shards = used.own.get().into_iter().flatten().filter_map(OnceLock::get);
        shards.fold(used.shared[counter].load(Relaxed).into(), |sum, it| sum.wrapping_add(it[counter].load(Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_lost_when_counters_become_busy_or_outgrow_their_width() {
        let (often, much) = (Shards::<2>::default(), Shards::<2>::default());
        std::thread::scope(|scope| {
            for seat in (0..4).map(|index| Seat { index, among: 4 }) {
                let (often, much) = (&often, &much);
                scope.spawn(move || (0..BUSY).for_each(|_| often.add(seat, 1, 3)));
                scope.spawn(move || (0..BUSY).for_each(|_| much.add(seat, 0, 1 << 31)));
            }
        });
        let additions = 4 * u64::from(BUSY);
        assert_eq!([often.sum(0), often.sum(1), much.sum(0)], [0, 3 * additions, additions << 31]);
    }
}
