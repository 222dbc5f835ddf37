//! The scheduling flags of `flotilla serve`. They have the names of karmada-scheduler's and karmada-descheduler's.

use std::path::PathBuf;
use std::time::Duration;

use flotilla_agent::estimator::grpc::{ServiceLookup, Settings, TlsFiles};
use flotilla_controllers::scheduling;

#[derive(clap::Args)]
pub struct Scheduling {
    /// How long a pod must have found no node before it moves to another member [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = crate::cli::duration)]
    unschedulable_threshold: Option<Duration>,

    /// How often a workload with unready replicas is checked for such pods [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    descheduling_interval: Option<Duration>,

    /// Ask each cluster's karmada-scheduler-estimator-NAME Service before the built-in estimator
    #[arg(long)]
    enable_scheduler_estimator: bool,

    /// Namespace of those Services
    #[arg(long, value_name = "NAME", default_value = "karmada-system", requires = "enable_scheduler_estimator")]
    scheduler_estimator_service_namespace: String,

    /// Their names, up to the dash before the cluster's
    #[arg(
        long,
        value_name = "PREFIX",
        default_value = "karmada-scheduler-estimator",
        requires = "enable_scheduler_estimator"
    )]
    scheduler_estimator_service_prefix: String,

    /// Their port
    #[arg(long, value_name = "PORT", default_value_t = 10352, requires = "enable_scheduler_estimator")]
    scheduler_estimator_port: u16,

    /// How long to wait for a remote estimator [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    scheduler_estimator_timeout: Option<Duration>,

    /// CA that signed the remote estimators' certificates. Without it, they are asked in plain text
    #[arg(long, value_name = "FILE")]
    scheduler_estimator_ca_file: Option<PathBuf>,

    /// Client certificate for remote estimators
    #[arg(long, value_name = "FILE", requires_all = ["scheduler_estimator_key_file", "scheduler_estimator_ca_file"])]
    scheduler_estimator_cert_file: Option<PathBuf>,

    /// Key of that certificate
    #[arg(long, value_name = "FILE", requires = "scheduler_estimator_cert_file")]
    scheduler_estimator_key_file: Option<PathBuf>,
}

impl Scheduling {
    pub fn config(&self) -> scheduling::Config {
        let defaults = scheduling::Config::default();
        scheduling::Config {
            descheduling_interval: self.descheduling_interval.unwrap_or(defaults.descheduling_interval),
            unschedulable_threshold: self.unschedulable_threshold.unwrap_or(defaults.unschedulable_threshold),
            ..defaults
        }
    }

    pub fn remote_estimators(&self) -> Settings {
        let services = self.enable_scheduler_estimator.then(|| ServiceLookup {
            namespace: self.scheduler_estimator_service_namespace.clone(),
            prefix: self.scheduler_estimator_service_prefix.clone(),
            port: self.scheduler_estimator_port,
        });
        let cert_and_key = self.scheduler_estimator_cert_file.clone().zip(self.scheduler_estimator_key_file.clone());
        let timeout = self.scheduler_estimator_timeout.unwrap_or(Settings::default().timeout);
        Settings { services, timeout, tls: TlsFiles { cert_and_key, ca: self.scheduler_estimator_ca_file.clone() } }
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    Some(crate::cli::duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or("expected more than zero, such as 30s")
}
