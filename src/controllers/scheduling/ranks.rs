//! Gives room to the bindings of higher priority first. One that cannot use it holds nobody up.
//!
//! Room can appear without a word to the hub. So a binding takes some only after each one above it that still wants
//! room has had a turn which began later than its own first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use flotilla_api::key::ObjectKey;

/// Counts turns.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Tick(u64);

#[derive(Default)]
pub(super) struct Ranks {
    now: Tick,
    /// Those that want room, or may, with the start of their last whole turn.
    wanting: BTreeMap<(Reverse<i32>, ObjectKey), Tick>,
    priorities: HashMap<ObjectKey, i32>,
    /// Since when each has been giving way.
    giving_way: HashMap<ObjectKey, Tick>,
}

impl Ranks {
    pub fn tick(&mut self) -> Tick {
        self.now.0 += 1;
        self.now
    }

    /// `tried` is the start of the turn that found no room, or the default for one that has yet to have its turn.
    pub fn want(&mut self, key: &ObjectKey, priority: i32, tried: Tick) {
        self.forget(key);
        self.priorities.insert(key.clone(), priority);
        self.wanting.insert((Reverse(priority), key.clone()), tried);
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.giving_way.remove(key);
        if let Some(priority) = self.priorities.remove(key) {
            self.wanting.remove(&(Reverse(priority), key.clone()));
        }
    }

    /// Those that must have a turn before this one takes room.
    pub fn ahead_of(&mut self, key: &ObjectKey, priority: i32, began: Tick) -> Vec<ObjectKey> {
        let since = self.giving_way.remove(key).unwrap_or(began);
        let higher = self.wanting.iter().take_while(|((Reverse(theirs), _), _)| *theirs > priority);
        let untried = higher.filter(|((_, other), tried)| **tried < since && other != key);
        let ahead = Vec::from_iter(untried.map(|((_, other), _)| other.clone()));
        if !ahead.is_empty() {
            self.giving_way.insert(key.clone(), since);
        }
        ahead
    }
}
