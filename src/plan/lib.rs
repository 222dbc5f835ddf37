//! Every decision but placement: which policy binds a template, what each cluster is sent and when, when a copy moves,
//! and whether it may be removed. No I/O and no clock: callers bring the facts and the time.
//!
//! ```text
//! moves ─► spec.clusters and tasks ─► removal ─► brake ─► the hub deletes a Work ─► fate ─► the member
//! ```
//!
//! A removal is refused unless a rule allows it, so a case that nobody thought of keeps the copy. Planning again from
//! a plan's result changes nothing.

pub mod autoscale;
pub mod bind;
pub mod brake;
mod clock;
mod copy;
pub mod fate;
pub mod forecast;
mod handover;
pub mod loss;
pub mod moves;
pub mod overrides;
pub mod quota;
pub mod removal;
pub mod restore;
pub mod rollout;
pub mod scope;
pub mod taints;
#[cfg(test)]
mod tests;
pub mod usage;
pub mod withdrawal;
pub mod world;

use std::time::Duration;

pub use clock::Clock;
pub use copy::{MemberCopy, Role, volume_of};
use flotilla_api::karmada::policy::PurgeMode;

#[derive(Clone, Debug)]
pub struct Config {
    /// How long an old copy waits for its replacement to be healthy, before one that works as well will do.
    pub timeout: Duration,
    /// For policies that name none.
    pub purge_mode: PurgeMode,
    /// The share of the members above which their being down is taken for the hub's own fault.
    pub unhealthy_threshold: f64,
    /// Workloads a second, over the whole fleet.
    pub eviction_rate: f64,
    pub brake: brake::Limits,
    /// How long a copy that may go waits for its requests to end.
    pub traffic_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(600),
            purge_mode: PurgeMode::Gracefully,
            unhealthy_threshold: 0.5,
            eviction_rate: 50.0,
            brake: brake::Limits::default(),
            traffic_timeout: Duration::from_secs(60),
        }
    }
}
