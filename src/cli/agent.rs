//! `flotilla agent`: runs a registered cluster's agent, next to the member or inside it.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use flotilla_agent::pull::{self, Storage};
use flotilla_client::{Client, Config, load_config};

use super::termination;
use super::thresholds::ThresholdFlags;

/// Keep a pull-mode member in step with its hub, over outbound connections only. Run `flotilla register` first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla agent --credential edge.credential --cluster-kubeconfig ~/.kube/edge
  flotilla agent    # in a pod of the member; see deploy/agent.yaml")]
pub struct Args {
    /// The file that `register` wrote, which is rewritten at each renewal [default: the member's Secret
    /// karmada-system/flotilla-agent]
    #[arg(long, value_name = "FILE")]
    credential: Option<PathBuf>,

    /// The member's kubeconfig [default: in a pod, its service account; else $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,

    /// The context to use in it
    #[arg(long, value_name = "NAME")]
    cluster_context: Option<String>,

    #[command(flatten)]
    readiness: ThresholdFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = termination()?;
    let is_in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let member = match (&args.cluster_kubeconfig, &args.cluster_context) {
        (None, None) if is_in_pod => Config::in_cluster().context("cannot use the pod's service account")?,
        (file, context) => load_config(file.as_deref(), context.as_deref())?,
    };
    let storage = match args.credential {
        Some(file) => Storage::File(file),
        None => Storage::Secret(Client::new(member.clone())?),
    };
    tokio::select! {
        outcome = pull::run(&storage, member, args.readiness.thresholds()) => outcome,
        () = stop => Ok(()),
    }
}
