//! Counters that each worker allocates at its first use of them, from its own heap, so that no other core writes near them.
//! Only a reader adds them up.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub struct Shards<T>(Box<[OnceLock<Box<T>>]>);

/// It has one writer, and so needs no atomic addition.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl<T: Default> Shards<T> {
    pub fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| OnceLock::new()).collect())
    }

    pub fn of(&self, worker: usize) -> &T {
        self.0[worker].get_or_init(Box::default)
    }

    pub fn sum(&self, tally: impl Fn(&T) -> &Tally) -> u64 {
        self.0.iter().filter_map(OnceLock::get).map(|shard| tally(shard).0.load(Relaxed)).sum()
    }
}

impl Tally {
    pub fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    pub fn take_one(&self) {
        self.0.store(self.0.load(Relaxed) - 1, Relaxed);
    }
}
