//! The autoscaling flags of `flotilla serve`.

use std::time::Duration;

use flotilla_controllers::autoscaling::Config;

use super::scheduling::positive_duration;

#[derive(clap::Args)]
pub struct Autoscaling {
    /// How often each FederatedHPA reads its metrics [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    horizontal_pod_autoscaler_sync_period: Option<Duration>,

    /// Leave a workload's count to a HorizontalPodAutoscaler that travels with it, and write the total to its template
    #[arg(long)]
    sync_autoscaled_replicas: bool,
}

impl Autoscaling {
    pub fn config(&self) -> Config {
        Config {
            period: self.horizontal_pod_autoscaler_sync_period.unwrap_or(Config::default().period),
            syncs_replicas: self.sync_autoscaled_replicas,
        }
    }
}
