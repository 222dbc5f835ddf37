//! `flotilla serve`: runs the control plane until it is told to stop.

mod audit;
mod autoscaling;
mod failover;
mod scheduling;
mod sign_on;

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::pin::pin;

use anyhow::{Context, Result};
use flotilla_apiserver as apiserver;
use flotilla_controllers as controllers;
use flotilla_ops::text::export_line;
use flotilla_pki::{AltName, ServerUrl};
use flotilla_plan::scope::Scope;
use flotilla_server::{Config, Schedule, Server};
use futures::FutureExt;
use sd_notify::NotifyState;

use super::storage::Storage;
use super::{duration, flag_file, termination};

/// Run the control plane: API server, scheduler, controllers and push agents
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla serve
  flotilla serve --data-dir /var/lib/flotilla --tls-san hub.example.com
  flotilla serve --config /etc/flotilla/serve.yaml")]
pub struct Args {
    /// YAML file with any of these flags, by their long names. A flag on the command line wins
    #[arg(id = flag_file::ID, long = "config", value_name = "FILE")]
    _config: Option<PathBuf>,

    /// Address and port to serve on
    #[arg(long, value_name = "HOST:PORT", default_value = "0.0.0.0:32443", value_parser = listen_address)]
    listen: SocketAddr,

    /// More DNS names or IP addresses for the serving certificate
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tls_san: Vec<AltName>,

    /// URL that admin.kubeconfig names in place of the local one; repeat it for each node. The certificate covers it
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    advertise_url: Vec<ServerUrl>,

    /// Network of a balancer whose PROXY header gives the client's address, for the audit log; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    accept_proxy_protocol_from: Vec<ipnet::IpNet>,

    /// How long to go on serving after SIGTERM with /readyz failing, so that balancers can stop sending first
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    shutdown_delay_duration: std::time::Duration,

    /// Most reads in flight, watches and health checks aside. 0 means no limit
    #[arg(long, value_name = "N", default_value_t = apiserver::Options::DEFAULT_READS_IN_FLIGHT)]
    max_requests_inflight: u32,

    /// Most writes in flight. 0 means no limit
    #[arg(long, value_name = "N", default_value_t = apiserver::Options::DEFAULT_WRITES_IN_FLIGHT)]
    max_mutating_requests_inflight: u32,

    /// Patterns for the namespaces that never travel, nor anything in them. The control plane's own are always skipped
    #[arg(long, value_name = "REGEX", value_delimiter = ',', default_value = Scope::DEFAULT_SKIPPED)]
    skipped_propagating_namespaces: Vec<String>,

    #[command(flatten)]
    storage: Storage,

    /// How often to save a backup. 0s means never
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = duration, help_heading = "Backups")]
    backup_interval: std::time::Duration,

    /// Where to [default: backups, in the data directory]
    #[arg(long, value_name = "DIR", help_heading = "Backups")]
    backup_dir: Option<PathBuf>,

    /// How many of them to keep
    #[arg(long, value_name = "N", default_value = "10", help_heading = "Backups")]
    backup_keep: std::num::NonZeroUsize,

    #[command(flatten, next_help_heading = "Single sign-on")]
    sign_on: sign_on::Flags,

    #[command(flatten, next_help_heading = "Audit")]
    audit: audit::Audit,

    #[command(flatten, next_help_heading = "Scheduling")]
    scheduling: scheduling::Scheduling,

    #[command(flatten, next_help_heading = "Autoscaling")]
    autoscaling: autoscaling::Autoscaling,

    #[command(flatten, next_help_heading = "Health and failover")]
    failover: failover::Failover,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = pin!(termination()?);
    let config = args.into_config()?;
    let server = tokio::select! {
        server = Server::start(config) => server?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!(url = server.url(), "serving");
    // Nobody may be reading, and that is no reason to stop serving.
    writeln!(io::stdout(), "{}", export_line(server.kubeconfig_path())).ok();
    sd_notify::notify(&[NotifyState::Ready]).context("cannot notify systemd")?;
    server.run_until(stop.map(|()| _ = sd_notify::notify(&[NotifyState::Stopping]))).await
}

impl Args {
    fn into_config(self) -> Result<Config> {
        let scope =
            Scope::skipping(&self.skipped_propagating_namespaces).context("--skipped-propagating-namespaces")?;
        Ok(Config {
            listen: self.listen,
            shutdown_delay: self.shutdown_delay_duration,
            tls_names: self.tls_san,
            advertised: self.advertise_url,
            store: self.storage.into_options()?,
            backups: Schedule {
                interval: self.backup_interval,
                directory: self.backup_dir,
                keep: self.backup_keep.get(),
            },
            api: apiserver::Options {
                max_reads_in_flight: self.max_requests_inflight,
                max_writes_in_flight: self.max_mutating_requests_inflight,
                audit: self.audit.into_options(),
                sign_on: self.sign_on.into_options()?,
                balancers: self.accept_proxy_protocol_from,
            },
            controllers: controllers::Config {
                scheduling: self.scheduling.config(),
                scope,
                autoscaling: self.autoscaling.config(),
                health: self.failover.health(),
                moves: self.failover.config(),
            },
            remote_estimators: self.scheduling.remote_estimators(),
        })
    }
}

/// `:PORT` means every interface, as it does to Go programs.
fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.strip_prefix(':').and_then(|port| port.parse().ok()) {
        Some(port) => Some((Ipv4Addr::UNSPECIFIED, port).into()),
        None => text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6)),
    };
    address.ok_or("expected an address and a port, such as 127.0.0.1:32443 or [::]:32443")
}
