//! Which keys want a turn, which have one, and which wait for their time.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

use super::Key;

pub(super) struct State<K> {
    /// Ready for a turn. `run` sorts them by namespace, since `add` is called inside each write.
    pub arrived: Vec<(K, Urgency)>,
    /// Ready, or to be so when its current turn ends.
    pub wanted: HashMap<K, Urgency>,
    pub running: HashMap<K, Runner>,
    pub failures: HashMap<K, u32>,
    timers: BTreeSet<(Instant, K)>,
    due: HashMap<K, Instant>,
    /// Shared by the queues of one name.
    depth: Gauge,
    under_way: Gauge,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    News,
    Postponed,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Runner {
    Loop,
    Borrower,
}

impl<K> Drop for State<K> {
    fn drop(&mut self) {
        self.depth.dec_by(self.wanted.len() as i64);
        self.under_way.dec_by(self.running.len() as i64);
    }
}

impl<K: Key> State<K> {
    pub fn new(depth: Gauge, under_way: Gauge) -> Self {
        Self {
            arrived: Vec::new(),
            wanted: HashMap::new(),
            running: HashMap::new(),
            failures: HashMap::new(),
            timers: BTreeSet::new(),
            due: HashMap::new(),
            depth,
            under_way,
        }
    }

    /// Returns whether the loop has something new to do.
    pub fn add(&mut self, key: K) -> bool {
        match self.wanted.insert(key.clone(), Urgency::News) {
            Some(Urgency::News) => return false,
            Some(Urgency::Postponed) => {}
            None => _ = self.depth.inc(),
        }
        let is_ready = !self.running.contains_key(&key);
        self.arrived.extend(is_ready.then_some((key, Urgency::News)));
        is_ready
    }

    pub fn postpone(&mut self) {
        let arrived = self.arrived.iter_mut().map(|(_, urgency)| urgency);
        for urgency in arrived.chain(self.wanted.values_mut()) {
            *urgency = Urgency::Postponed;
        }
    }

    pub fn add_after(&mut self, key: K, delay: Duration) {
        let Some(due) = Instant::now().checked_add(delay) else { return };
        match self.due.get(&key) {
            Some(earlier) if *earlier <= due => return,
            Some(later) => drop(self.timers.remove(&(*later, key.clone()))),
            None => {}
        }
        self.due.insert(key.clone(), due);
        self.timers.insert((due, key));
    }

    pub fn ring_timers(&mut self) {
        let now = Instant::now();
        while self.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.due.remove(&key);
            self.add(key);
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Returns false for a key that has had its turn since it arrived, or is having it.
    pub fn begin(&mut self, key: &K) -> bool {
        let begins = self.wanted.contains_key(key) && self.take(key, Runner::Loop);
        if begins {
            self.wanted.remove(key);
            self.depth.dec();
        }
        begins
    }

    pub fn take(&mut self, key: &K, runner: Runner) -> bool {
        let is_free = !self.running.contains_key(key);
        if is_free {
            self.running.insert(key.clone(), runner);
            self.under_way.inc();
        }
        is_free
    }

    /// Returns whether the key is ready for another turn.
    pub fn end(&mut self, key: &K) -> bool {
        self.running.remove(key);
        self.under_way.dec();
        let again = self.wanted.get(key).map(|urgency| (key.clone(), *urgency));
        again.map(|again| self.arrived.push(again)).is_some()
    }
}
