//! `flotilla ingress`: serves the hub's MultiClusterIngresses and Gateways.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_api::traffic;
use flotilla_ops::upkeep::Upkeep;
use flotilla_traffic::ingress::{self, Settings};
use ipnet::IpNet;

use super::hub::HubFlags;
use super::values::fixed_address;
use super::{duration, termination};

const MAX_THREADS: u16 = 256;

/// Serve the hub's MultiClusterIngresses and Gateways: HTTP, WebSockets and gRPC, to pods in any member
#[derive(clap::Args)]
#[command(after_help = "\
With neither --http nor --https, it listens on 0.0.0.0:8080 and 0.0.0.0:8443. deploy/ingress runs it in a member.

Examples:
  flotilla ingress --kubeconfig hub.kubeconfig
  flotilla ingress --class nginx --http 0.0.0.0:80 --https 0.0.0.0:443 --publish-address 203.0.113.7")]
pub struct Args {
    /// The ingressClassName and the GatewayClass to serve
    #[arg(long, value_name = "NAME", default_value = "flotilla", value_parser = host_name)]
    class: String,

    /// Where to listen without TLS; may be repeated
    #[arg(long, value_name = "IP:PORT", value_parser = fixed_address)]
    http: Vec<SocketAddr>,

    /// Where to listen with TLS; may be repeated
    #[arg(long, value_name = "IP:PORT", value_parser = fixed_address)]
    https: Vec<SocketAddr>,

    /// Where to serve /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long, value_name = "IP:PORT", value_parser = fixed_address)]
    metrics: Option<SocketAddr>,

    /// Show /metrics only for the bearer token in this file, which is read at each request
    #[arg(long, value_name = "FILE", requires = "metrics")]
    metrics_token_file: Option<PathBuf>,

    /// In a pod, the Secret that --kubeconfig is mounted from. A renewed credential goes there, and not into the file
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "kubeconfig", value_parser = secret)]
    kubeconfig_secret: Option<(String, String)>,

    /// IP address or host name to put in the status of what it serves; may be repeated
    #[arg(long, value_name = "ADDRESS", value_parser = published)]
    publish_address: Vec<String>,

    /// Network whose X-Forwarded-* headers are believed; may be repeated
    #[arg(long, value_name = "CIDR")]
    trusted_proxy: Vec<IpNet>,

    /// Expect the PROXY protocol's header, version 1 or 2, on each connection from a --trusted-proxy
    #[arg(long, requires = "trusted_proxy")]
    proxy_protocol: bool,

    /// File to append a line to for each request; `-` is standard output, and `off` is none
    #[arg(long, value_name = "FILE", default_value = "-")]
    access_log: PathBuf,

    /// Threads that serve requests [default: one for each core]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_THREADS)))]
    threads: Option<u16>,

    /// How long one endpoint may take to accept a connection
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = limit)]
    connect_timeout: Duration,

    /// How long a request, a stream or a WebSocket may go without progress
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = limit)]
    timeout: Duration,

    /// How long a client may take over the TLS handshake and the head of a request
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = limit)]
    header_timeout: Duration,

    /// How long a client's connection stays open between requests
    #[arg(long, value_name = "DURATION", default_value = "75s", value_parser = limit)]
    idle_timeout: Duration,

    /// How long requests in flight may take after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = limit)]
    drain_timeout: Duration,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(mut args: Args) -> Result<()> {
    let stop = termination()?;
    if args.http.is_empty() && args.https.is_empty() {
        (args.http, args.https) = (vec![([0; 4], 8080).into()], vec![([0; 4], 8443).into()]);
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = args.threads.map_or(cores.min(MAX_THREADS.into()), usize::from);
    let settings = Settings {
        class: args.class,
        http: args.http,
        https: args.https,
        metrics: args.metrics,
        metrics_token_file: args.metrics_token_file,
        threads,
        has_spare_core: cores > threads,
        publish_addresses: args.publish_address,
        trusted_proxies: args.trusted_proxy,
        proxy_protocol: args.proxy_protocol,
        access_log: Some(args.access_log).filter(|path| path != "off"),
        connect_timeout: args.connect_timeout,
        timeout: args.timeout,
        header_timeout: args.header_timeout,
        idle_timeout: args.idle_timeout,
        drain_timeout: args.drain_timeout,
    };
    let secret = args.kubeconfig_secret.as_ref().map(|(namespace, name)| (&**namespace, &**name));
    let upkeep = args.hub.own_file().map(|file| Upkeep::open(file, args.hub.context.clone(), secret)).transpose()?;
    let Some(upkeep) = upkeep.flatten() else {
        let hub = args.hub.connect().await?;
        ensure!(secret.is_none(), "--kubeconfig-secret is for a kubeconfig that `flotilla kubeconfig` wrote");
        return ingress::run(hub, settings, Box::pin(stop)).await;
    };
    let serving = ingress::run(upkeep.client(), settings, Box::pin(stop));
    tokio::select! {
        outcome = serving => outcome,
        () = upkeep.run() => Ok(()),
    }
}

fn secret(text: &str) -> Result<(String, String), &'static str> {
    let parts =
        text.split_once('/').filter(|(namespace, name)| [namespace, name].iter().all(|it| traffic::is_host_name(it)));
    parts.map(|(namespace, name)| (namespace.into(), name.into())).ok_or("expected NAMESPACE/NAME")
}

fn published(text: &str) -> Result<String, &'static str> {
    let address = text.parse::<IpAddr>().map(|address| address.to_string());
    address
        .or_else(|_| host_name(text))
        .map_err(|_| "expected an IP address or a host name in lower case, with no port")
}

fn host_name(text: &str) -> Result<String, &'static str> {
    traffic::is_host_name(text).then(|| text.into()).ok_or("expected lower-case letters, digits, `-` and `.`")
}

fn limit(text: &str) -> Result<Duration, &'static str> {
    let limit = Some(duration(text)?).filter(|limit| !limit.is_zero() && *limit <= Duration::from_hours(30 * 24));
    limit.ok_or("must be more than 0, and at most 30d")
}
