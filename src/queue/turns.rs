//! The keys that are ready, and whose turn it is. Namespaces take turns, and each one's keys go in their order,
//! those that were postponed mostly last.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::state::Urgency;

pub(super) type Namespace = Arc<str>;

/// How many keys with news may go ahead of one that was postponed.
const MOST_AHEAD: usize = 8;

pub(super) struct Turns<K> {
    /// Of the namespaces that have a key waiting or running.
    lanes: HashMap<Namespace, Lane<K>>,
    /// Those that have a key waiting.
    order: VecDeque<Namespace>,
}

struct Lane<K> {
    news: VecDeque<K>,
    postponed: VecDeque<K>,
    /// How many have gone ahead of the first of those.
    ahead: usize,
    running: usize,
}

impl<K> Lane<K> {
    fn has_any(&self) -> bool {
        !self.news.is_empty() || !self.postponed.is_empty()
    }

    fn next(&mut self) -> Option<K> {
        if self.postponed.is_empty() || !self.news.is_empty() && self.ahead < MOST_AHEAD {
            self.ahead += usize::from(!self.postponed.is_empty());
            return self.news.pop_front();
        }
        self.ahead = 0;
        self.postponed.pop_front()
    }
}

impl<K> Turns<K> {
    pub fn new() -> Self {
        Self { lanes: HashMap::new(), order: VecDeque::new() }
    }

    pub fn push(&mut self, namespace: Namespace, key: K, urgency: Urgency) {
        let empty = Lane { news: VecDeque::new(), postponed: VecDeque::new(), ahead: 0, running: 0 };
        let lane = self.lanes.entry(namespace.clone()).or_insert(empty);
        if !lane.has_any() {
            self.order.push_back(namespace);
        }
        match urgency {
            Urgency::News => lane.news.push_back(key),
            Urgency::Postponed => lane.postponed.push_back(key),
        }
    }

    /// The next key, which counts as running until [`Turns::end`]. `only_idle` passes over namespaces that have one running.
    pub fn begin(&mut self, only_idle: bool) -> Option<(Namespace, K)> {
        let place = self.order.iter().position(|namespace| !only_idle || self.lanes[namespace].running == 0)?;
        let namespace = self.order.remove(place)?;
        let lane = self.lanes.get_mut(&namespace)?;
        let key = lane.next()?;
        lane.running += 1;
        if lane.has_any() {
            self.order.push_back(namespace.clone());
        }
        Some((namespace, key))
    }

    pub fn end(&mut self, namespace: &str) {
        let Some(lane) = self.lanes.get_mut(namespace) else { return };
        lane.running -= 1;
        if lane.running == 0 && !lane.has_any() {
            self.lanes.remove(namespace);
        }
    }
}
