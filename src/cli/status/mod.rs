//! `flotilla status`: is the hub whole? It asks each replica directly, so it still tells when the hub no longer serves.

mod report;
mod verdict;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use flotilla_api::error::ApiError;
use flotilla_apiserver as apiserver;
use flotilla_client::{Client, within};
use flotilla_ops::membership::CLUSTERS;
use flotilla_pki as pki;
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use self::verdict::{Replica, Survey};
use super::hub::HubFlags;
use super::output::Format;
use crate::install::{CLUSTER_FILE, Cluster, DATA_DIR};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Show the replicas, the leader, etcd, the members and the certificates; fail if anything is wrong
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo flotilla status
  flotilla status -o json
  flotilla status --nodes flotilla-ha/cluster.yaml --kubeconfig flotilla-ha/admin.kubeconfig")]
pub struct Args {
    /// The cluster.yaml that init wrote [default: this node's; with none, only the kubeconfig's server is asked]
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(mut args: Args) -> Result<()> {
    let names_a_hub =
        args.hub.kubeconfig.is_some() || args.hub.context.is_some() || env::var_os("KUBECONFIG").is_some();
    if !names_a_hub && args.nodes.is_none() && fs::exists(CLUSTER_FILE)? {
        args.nodes = Some(CLUSTER_FILE.into());
        args.hub.kubeconfig = Some(Path::new(DATA_DIR).join(pki::ADMIN_KUBECONFIG));
    }
    let cluster = args.nodes.as_deref().map(Cluster::load).transpose()?;
    let config = args.hub.config().await?;
    let own_url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let places = match &cluster {
        Some(Cluster { nodes, ports, .. }) => {
            nodes.iter().map(|node| (node.name.clone(), node.url(ports.replica), Some(node.url(ports.proxy)))).collect()
        }
        None => vec![("hub".to_owned(), own_url.clone(), None)],
    };
    let replicas = join_all(places.into_iter().map(async |(name, url, proxy)| {
        let report = async { (get(&config, &url, apiserver::REPLICA_PATH).await, Timestamp::now()) };
        let proxy = async { Some(get(&config, proxy.as_ref()?, "/version").await.map(drop)) };
        let ((report, answered), proxy) = tokio::join!(report, proxy);
        let report = report.and_then(|report| serde_json::from_value(report).map_err(|error| error.to_string()));
        Replica { name, url, report, answered, proxy }
    }));
    let (replicas, members) = tokio::join!(replicas, get(&config, &own_url, CLUSTERS));

    let report = Survey { replicas, members, sees_all: cluster.is_some() }.judge();
    // The exit code matters more than a reader that has gone.
    let printed = args.output.print(&report);
    ensure!(report.problems.is_empty(), "the hub needs attention:\n  {}", report.problems.join("\n  "));
    printed
}

async fn get(config: &kube::Config, server: &str, path: &str) -> Result<Value, String> {
    let call = async {
        let mut config = config.clone();
        config.cluster_url = server.parse().map_err(ApiError::bad_request)?;
        Client::new(config)?.get(path).await
    };
    within(TIMEOUT, call).await.map_err(|error| error.message)
}
