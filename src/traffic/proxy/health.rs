//! What is known of a server's health.
//!
//! Only active checks can call a server dead, which closes its connections. Failed connects merely keep new ones away:
//! a server that is overloaded, or has stopped listening in order to finish its work, still serves the old ones.

use std::num::NonZeroU8;
use std::time::Instant;

use parking_lot::Mutex;

use super::config::Passive;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Up,
    /// Connects have been failing.
    Suspended,
    /// It says that it is shutting down.
    Draining,
    Dead,
}

/// The result of one active check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Passed,
    ShuttingDown,
    /// The host is there, but nothing listens.
    Refused,
    Failed,
}

#[derive(Debug)]
pub struct Health(Mutex<Record>);

#[derive(Debug, Default)]
struct Record {
    /// None before the first check, which decides alone.
    checked: Option<State>,
    /// Checks in a row that disagree with `checked`.
    dissent: u8,
    failed_connects: u32,
    suspended_until: Option<Instant>,
}

impl Health {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn state(&self, now: Instant) -> State {
        let record = self.0.lock();
        match record.checked.unwrap_or(State::Up) {
            State::Up if record.suspended_until.is_some_and(|until| now < until) => State::Suspended,
            state => state,
        }
    }

    /// Returns the new state, if this check changed it.
    pub fn checked(&self, verdict: Verdict, fall: NonZeroU8, rise: NonZeroU8) -> Option<State> {
        let mut record = self.0.lock();
        let (suggested, needed) = match (verdict, record.checked) {
            (Verdict::Passed, _) => (State::Up, rise),
            (Verdict::ShuttingDown, Some(State::Dead)) => (State::Dead, fall),
            // Its own kernel closes what is left when it exits.
            (Verdict::ShuttingDown, _) | (Verdict::Refused, Some(State::Draining)) => (State::Draining, NonZeroU8::MIN),
            (Verdict::Refused | Verdict::Failed, _) => (State::Dead, fall),
        };
        if verdict == Verdict::Passed {
            (record.failed_connects, record.suspended_until) = (0, None);
        }
        record.dissent = if record.checked == Some(suggested) { 0 } else { record.dissent + 1 };
        if record.checked.is_some() && record.dissent < needed.get() {
            return None;
        }
        (record.checked, record.dissent) = (Some(suggested), 0);
        Some(suggested)
    }

    /// For a server that is no longer checked, and so could never rise again.
    pub fn forget(&self) {
        self.0.lock().checked = None;
    }

    pub fn connected(&self) {
        let mut record = self.0.lock();
        (record.failed_connects, record.suspended_until) = (0, None);
    }

    /// Returns whether this failure began a suspension. After one, a single failure begins the next.
    pub fn connect_failed(&self, passive: Passive, now: Instant) -> bool {
        let mut record = self.0.lock();
        record.failed_connects = record.failed_connects.saturating_add(1);
        if passive.failures == 0 || record.failed_connects < passive.failures {
            return false;
        }
        record.suspended_until.replace(now + passive.cooldown.0).is_none()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::proxy::config::Time;

    #[test]
    fn checks_in_a_row_change_the_state() {
        // Checks are Passed, Failed, Refused or Shutting down; states are Up, Dead or draininG.
        let cases = [
            ("F", "D"),
            ("PFFPFFF", "UUUUUUD"),
            ("FPFPP", "DDDDU"),
            ("PRRR", "UUUD"),
            ("PSRRRRPP", "UGGGGGGU"),
            ("PSFFF", "UGGGD"),
            ("FS", "DD"),
        ];
        for (checks, states) in cases {
            let health = Health::new();
            let step = |check| {
                let verdicts = [Verdict::Passed, Verdict::Failed, Verdict::Refused, Verdict::ShuttingDown];
                let [fall, rise] = [3, 2].map(|count| NonZeroU8::new(count).unwrap());
                health.checked(verdicts["PFRS".find(check).unwrap()], fall, rise);
                ['U', 'S', 'G', 'D'][health.state(Instant::now()) as usize]
            };
            assert_eq!(checks.chars().map(step).collect::<String>(), states, "{checks}");
        }
    }

    #[test]
    fn failed_connects_suspend_a_server_for_the_cooldown() {
        let (health, now, cooldown) = (Health::new(), Instant::now(), Duration::from_secs(10));
        let fail = |now| health.connect_failed(Passive { failures: 2, cooldown: Time(cooldown) }, now);
        assert!(!fail(now));
        health.connected();
        assert_eq!([fail(now), fail(now)], [false, true]);
        assert_eq!([health.state(now), health.state(now + cooldown)], [State::Suspended, State::Up]);
        fail(now + cooldown);
        assert_eq!(health.state(now + cooldown), State::Suspended);
    }
}
