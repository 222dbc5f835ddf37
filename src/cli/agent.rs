//! `flotilla agent`: runs a registered cluster's agent, next to the member or inside it.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use flotilla_agent::pull::{self, Election, Storage};
use flotilla_api::well_known::SYSTEM_NAMESPACE;
use flotilla_client::{Client, Config, load_config};
use flotilla_ops::join::ensure_namespace;
use flotilla_traffic::monitor;
use tokio::net::TcpListener;

use super::termination;
use super::thresholds::ThresholdFlags;
use super::values::fixed_address;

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

    /// Work only while holding the member's Lease karmada-system/flotilla-agent [default: true in a pod of the member]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    leader_elect: Option<bool>,

    /// Where to serve /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long, value_name = "IP:PORT", value_parser = fixed_address)]
    metrics: Option<SocketAddr>,

    #[command(flatten)]
    readiness: ThresholdFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = termination()?;
    let names_a_member = args.cluster_kubeconfig.is_some() || args.cluster_context.is_some();
    let is_inside = !names_a_member && env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let member = match is_inside {
        true => Config::in_cluster().context("cannot use the pod's service account")?,
        false => load_config(args.cluster_kubeconfig.as_deref(), args.cluster_context.as_deref())?,
    };
    let client = Client::new(member.clone())?;
    if let Some(address) = args.metrics {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}: try another --metrics"))?;
        tokio::spawn(monitor::serve(listener, |request| match (request.uri().path(), pull::obstacle()) {
            ("/metrics", _) => (http::StatusCode::OK, flotilla_metrics::render()),
            (path, obstacle) => monitor::health(path, obstacle),
        }));
    }
    let storage = args.credential.map_or_else(|| Storage::Secret(client.clone()), Storage::File);
    let work = || pull::run(&storage, member.clone(), args.readiness.thresholds());
    if !args.leader_elect.unwrap_or(is_inside) {
        return tokio::select! {
            outcome = work() => outcome,
            () = stop => Ok(()),
        };
    }
    let mut election = Election::new(client.clone(), SYSTEM_NAMESPACE);
    let terms = async {
        if !is_inside {
            ensure_namespace(&client, SYSTEM_NAMESPACE).await.context("in the member, for the Lease")?;
        }
        loop {
            election.win().await;
            tokio::select! {
                outcome = work() => return outcome,
                () = election.keep() => {}
            }
        }
    };
    let outcome = tokio::select! {
        outcome = terms => outcome,
        () = stop => Ok(()),
    };
    election.resign().await;
    outcome
}
