//! The loops that set a template's count: from the fleet's metrics, from a timetable, and from the members' own
//! autoscalers. Each writes only the template. The binder and the scheduler take it from there.

mod aims;
mod cron;
mod horizontal;
mod samples;
mod status;
mod survey;
mod syncer;
mod target;

use std::sync::Arc;
use std::time::Duration;

pub use flotilla_members::Members;
use tokio::task::JoinSet;

use crate::Context;

#[derive(Clone, Debug)]
pub struct Config {
    /// How often a FederatedHPA reads its metrics.
    pub period: Duration,
    /// Whether templates that do not say follow the members' autoscalers.
    pub syncs_replicas: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { period: Duration::from_secs(15), syncs_replicas: false }
    }
}

/// Runs the loops until it is dropped. It returns only if one of them has died.
pub async fn run(context: Arc<Context>, members: Members) {
    let mut loops = JoinSet::<()>::new();
    loops.spawn(horizontal::run(context.clone(), members));
    loops.spawn(cron::run(context.clone()));
    loops.spawn(syncer::run(context));
    loops.join_next().await;
}
