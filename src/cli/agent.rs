//! `flotilla agent`: runs a registered cluster's agent, next to the member or inside it.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::termination;
use super::thresholds::ThresholdFlags;
use crate::client::{Client, load_config};
use crate::pull::{self, Storage};

/// By default the allocator takes memory in huge pages and gives it back late, which doubles a heap as small as ours.
const FRUGAL: [(&str, &str); 2] = [("MIMALLOC_ALLOW_THP", "0"), ("MIMALLOC_PURGE_DELAY", "0")];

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
    restart_frugally();
    let stop = termination()?;
    let is_in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let mut member = match (&args.cluster_kubeconfig, &args.cluster_context) {
        (None, None) if is_in_pod => kube::Config::incluster().context("cannot use the pod's service account")?,
        (file, context) => load_config(file.as_deref(), context.as_deref()).await?,
    };
    // The member is close by, and answers faster than gzip packs.
    member.disable_compression = true;
    let storage = match args.credential {
        Some(file) => Storage::File(file),
        None => Storage::Secret(Client::new(member.clone())?),
    };
    tokio::select! {
        outcome = pull::run(&storage, member, args.readiness.thresholds()) => outcome,
        () = stop => Ok(()),
    }
}

/// The allocator reads its settings before `main`, so the process replaces itself. Returns if it has them, or cannot.
fn restart_frugally() {
    let missing = Vec::from_iter(FRUGAL.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
    if let Some(program) = env::current_exe().ok().filter(|_| !missing.is_empty()) {
        let error = Command::new(program).args(env::args_os().skip(1)).envs(missing).exec();
        tracing::debug!(%error, "the allocator keeps its defaults");
    }
}
