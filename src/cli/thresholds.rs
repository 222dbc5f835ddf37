//! The flags that say how soon a member's Ready condition turns, for every command that runs an agent.

use std::time::Duration;

use flotilla_agent::Thresholds;

#[derive(clap::Args)]
pub struct ThresholdFlags {
    /// How long a member that was not ready must answer before it is Ready [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    cluster_success_threshold: Option<Duration>,

    /// How long a member must fail its checks before it is not Ready [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    cluster_failure_threshold: Option<Duration>,
}

impl ThresholdFlags {
    pub fn thresholds(&self) -> Thresholds {
        let defaults = Thresholds::default();
        Thresholds {
            success: self.cluster_success_threshold.unwrap_or(defaults.success),
            failure: self.cluster_failure_threshold.unwrap_or(defaults.failure),
        }
    }
}
