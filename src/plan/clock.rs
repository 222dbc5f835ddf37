//! The time of one turn, and the next moment at which time alone may change its plan.

use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Timestamp,
    pub leading_since: Timestamp,
    pub(crate) wake: Option<Timestamp>,
}

impl Clock {
    pub fn new(now: Timestamp, leading_since: Timestamp) -> Self {
        Self { now, leading_since, wake: None }
    }

    /// Whether `span` has gone by since `start`. If not, the plan asks to be woken when it has.
    pub(crate) fn has_passed(&mut self, start: Timestamp, span: SignedDuration) -> bool {
        let Ok(end) = start.checked_add(span) else { return span.is_negative() };
        if end > self.now {
            self.wake = Some(self.wake.map_or(end, |wake| wake.min(end)));
        }
        end <= self.now
    }

    /// The same for a wait that a report could have ended. If it ran out while nobody led, what was last reported is
    /// stale, so the members get up to `listen` to report again.
    pub(crate) fn has_run_out(&mut self, start: Timestamp, span: SignedDuration, listen: SignedDuration) -> bool {
        let was_missed = start.checked_add(span).is_ok_and(|end| end < self.leading_since);
        self.has_passed(start, span) && (!was_missed || self.has_passed(self.leading_since, span.min(listen)))
    }
}
