//! How many replicas a template should have: by metrics, by the clock, or by what the members' own autoscalers chose.
//!
//! ```text
//! readings ─► propose ─► a count for each metric ─► decide: bounds, windows, policies ─► the template's count
//! ```
//!
//! Bounds, targets and policies count the pods of the whole fleet. Nothing shrinks for want of a member's word.

mod behavior;
pub mod cron;
mod proposal;
pub mod sync;
#[cfg(test)]
mod tests;

pub use self::behavior::{Advice, Decision, History, Hold, Limit, decide};
pub use self::proposal::{Phase, Pod, Proposal, Reading, Sample, Scene, Unusable, combine, propose};

/// How a template's count becomes pods, and how many of those are in members that were heard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    /// `unheard` adds up the shares of the silent members.
    Divided { unheard: i32 },
    /// Each copy runs the whole count.
    Duplicated { copies: i32, heard: i32 },
}

impl Spread {
    /// How many pods one more replica on the template makes.
    pub fn copies(self) -> i32 {
        match self {
            Self::Divided { .. } => 1,
            Self::Duplicated { copies, .. } => copies.max(1),
        }
    }

    pub fn pods(self, count: i32) -> i32 {
        count.saturating_mul(self.copies())
    }

    /// The count at which the members that were heard run at least `pods`, while the others keep what they have.
    fn count_for_heard(self, pods: i32) -> i32 {
        match self {
            Self::Divided { unheard } => pods.saturating_add(unheard),
            Self::Duplicated { heard, .. } => divide_up(pods, heard.max(1)),
        }
    }
}

fn divide_up(amount: i32, by: i32) -> i32 {
    amount.max(0).cast_unsigned().div_ceil(by.cast_unsigned()).cast_signed()
}
