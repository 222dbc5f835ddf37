//! The rate that one member can take, as learned from its refusals. Pure.
//!
//! There is no limit until the first refusal. That stops every call for its `Retry-After`, and cuts the rate to a share
//! of what was being sent. The rate then grows with time, and after [`LIFTED_AFTER`] without a refusal the limit is gone.

use std::time::Duration;

use tokio::time::Instant;

const KEPT_SHARE: f64 = 0.7;
/// Requests a second.
pub const FLOOR: f64 = 2.0;
/// What the rate gains each second. It gets a low rate going, where doubling alone would take long.
const GAIN: f64 = 2.0;
const DOUBLING: Duration = Duration::from_secs(10);
pub const LIFTED_AFTER: Duration = Duration::from_secs(30);
/// Timers fire late, so calls may make up for this much lost time.
const SLACK: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

pub struct Rate {
    cut: Option<Cut>,
    /// When the current second began, and the calls in the one before it and in it.
    second: Instant,
    sent: [u32; 2],
}

struct Cut {
    at: Instant,
    to: f64,
    resumes: Instant,
    next_call: Instant,
}

impl Rate {
    pub fn new(now: Instant) -> Self {
        Self { cut: None, second: now, sent: [0; 2] }
    }

    /// Requests a second.
    pub fn limit(&self, now: Instant) -> Option<f64> {
        let cut = self.cut.as_ref()?;
        let calm = now.saturating_duration_since(cut.resumes);
        (calm < LIFTED_AFTER).then(|| (cut.to + GAIN * calm.as_secs_f64()) * calm.div_duration_f64(DOUBLING).exp2())
    }

    /// Counts a call that may go now, or says when to ask again.
    pub fn admit(&mut self, now: Instant) -> Result<(), Instant> {
        if let Some((limit, cut)) = self.limit(now).zip(self.cut.as_mut()) {
            if now < cut.next_call {
                return Err(cut.next_call);
            }
            cut.next_call = now - (now - cut.next_call).min(SLACK) + SECOND.div_f64(limit);
        }
        let age = now.saturating_duration_since(self.second);
        if age >= SECOND {
            (self.second, self.sent) = (now, [if age < 2 * SECOND { self.sent[1] } else { 0 }, 0]);
        }
        self.sent[1] = self.sent[1].saturating_add(1);
        Ok(())
    }

    pub fn refused(&mut self, admitted: Instant, now: Instant, retry_after: Duration) {
        let rate = self.limit(now).unwrap_or(self.sent[0].max(self.sent[1]).into());
        let (at, to) = match &self.cut {
            // Calls that were in flight together are refused together, and that is one piece of news.
            Some(cut) if admitted <= cut.at => (cut.at, cut.to),
            _ => (now, (rate * KEPT_SHARE).max(FLOOR)),
        };
        let resumes = self.cut.as_ref().map_or(now, |cut| cut.resumes).max(now + retry_after);
        self.cut = Some(Cut { at, to, resumes, next_call: resumes.max(now + SECOND.div_f64(to)) });
    }
}
