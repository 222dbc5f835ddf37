//! The health, failover and removal flags of `flotilla serve`. Most have the names of karmada-controller-manager's.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flotilla_api::karmada::policy::PurgeMode;
use flotilla_controllers::health;
use flotilla_plan::{self as plan, brake};

use super::scheduling::positive_duration;
use crate::cli::thresholds::ThresholdFlags;

#[derive(clap::Args)]
pub struct Failover {
    #[command(flatten)]
    readiness: ThresholdFlags,

    /// How long a pull-mode cluster's Lease may go without renewal before the cluster is Unknown [default: 40s]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    cluster_monitor_grace_period: Option<Duration>,

    /// The same for one that has never reported [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    cluster_startup_grace_period: Option<Duration>,

    /// How long an old copy waits for a healthy replacement, before one that works as well will do [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = crate::cli::duration)]
    graceful_eviction_timeout: Option<Duration>,

    /// How long a copy that is to leave waits for the front door's requests to end. 0s never waits [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = crate::cli::duration)]
    traffic_drain_timeout: Option<Duration>,

    /// The purge mode of policies that name none [default: Gracefully]
    #[arg(long, value_name = "MODE", value_parser = purge_mode())]
    no_execute_taint_eviction_purge_mode: Option<PurgeMode>,

    /// Hold evictions while more than this share of the members is down. 1 never holds them [default: 0.5]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    unhealthy_cluster_threshold: Option<f64>,

    /// The most workloads to evict in a second, over the whole fleet [default: 50]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    resource_eviction_rate: Option<f64>,

    /// Hold removals that would take more than this share of a cluster or of the fleet. 1 never holds them [default: 0.25]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    removal_brake_share: Option<f64>,

    /// But never hold this many workloads or fewer, or four times as many objects [default: 25]
    #[arg(long, value_name = "COUNT")]
    removal_brake_minimum: Option<usize>,
}

impl Failover {
    pub fn health(&self) -> health::Config {
        let defaults = health::Config::default();
        health::Config {
            thresholds: self.readiness.thresholds(),
            monitor_grace: self.cluster_monitor_grace_period.unwrap_or(defaults.monitor_grace),
            startup_grace: self.cluster_startup_grace_period.unwrap_or(defaults.startup_grace),
        }
    }

    pub fn config(&self) -> plan::Config {
        let defaults = plan::Config::default();
        plan::Config {
            timeout: self.graceful_eviction_timeout.unwrap_or(defaults.timeout),
            traffic_timeout: self.traffic_drain_timeout.unwrap_or(defaults.traffic_timeout),
            purge_mode: self.no_execute_taint_eviction_purge_mode.unwrap_or(defaults.purge_mode),
            unhealthy_threshold: self.unhealthy_cluster_threshold.unwrap_or(defaults.unhealthy_threshold),
            eviction_rate: self.resource_eviction_rate.unwrap_or(defaults.eviction_rate),
            brake: brake::Limits {
                share: self.removal_brake_share.unwrap_or(defaults.brake.share),
                minimum: self.removal_brake_minimum.unwrap_or(defaults.brake.minimum),
            },
        }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1, such as 0.5")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.001..=1e6).contains(rate)).ok_or("expected a number from 0.001 to 1000000")
}

fn purge_mode() -> impl TypedValueParser<Value = PurgeMode> {
    PossibleValuesParser::new(["Gracefully", "Directly"]).try_map(|word| serde_json::from_value(word.into()))
}
