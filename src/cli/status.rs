//! `flotilla status`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use flotilla_ops::status;
use flotilla_pki as pki;

use super::hub::HubFlags;
use super::output::Format;
use crate::install::{CLUSTER_FILE, Cluster, DATA_DIR};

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
    let report = status::survey(&config, cluster.as_ref().map(Cluster::places)).await;
    // The exit code matters more than a reader that has gone.
    let printed = args.output.print(&report);
    ensure!(report.problems.is_empty(), "the hub needs attention:\n  {}", report.problems.join("\n  "));
    printed
}
