//! `flotilla join`.

use std::io::{self, Write};

use anyhow::Result;
use flotilla_api::condition::Condition;
use flotilla_api::selector::{is_label_key, is_label_value};
use flotilla_ops::join::{self, Request};
use flotilla_ops::membership;

use super::cluster_api::{self, ClusterApiFlags};
use super::console::tell;
use super::hub::HubFlags;
use super::member::MemberFlags;

/// Join a cluster in push mode: the hub connects to it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla join east --cluster-kubeconfig ~/.kube/east --kubeconfig admin.kubeconfig
  flotilla join west --cluster-kubeconfig ~/.kube/config --cluster-context west --cluster-region us-west
  flotilla join edge --cluster-kubeconfig ~/.kube/edge --labels env=canary --cordon
  flotilla join --cluster-api ~/.kube/management -l fleet=shops --copy-labels env")]
pub struct Args {
    /// The name that policies will know the cluster by
    #[arg(value_parser = membership::cluster_name, required_unless_present = "cluster_api")]
    pub name: Option<String>,

    #[command(flatten)]
    pub member: MemberFlags,

    #[command(flatten)]
    pub place: Place,

    /// Labels for the cluster, for placement
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    pub labels: Vec<(String, String)>,

    /// Keep workloads out of it until `flotilla uncordon`
    #[arg(long)]
    pub cordon: bool,

    /// Check both sides and say what would happen, but change nothing
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    pub management: ClusterApiFlags,

    #[command(flatten)]
    pub hub: HubFlags,
}

#[derive(Default, clap::Args)]
pub struct Place {
    /// The cluster's provider, for placement
    #[arg(long, value_name = "NAME")]
    pub cluster_provider: Option<String>,

    /// The cluster's region, for placement
    #[arg(long, value_name = "NAME")]
    pub cluster_region: Option<String>,

    /// The cluster's zones, for placement
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub cluster_zones: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    if let Some(kubeconfig) = &args.management.cluster_api {
        return cluster_api::run(kubeconfig, &args.management, request(&args), &args.hub).await;
    }
    let name = args.name.as_deref().unwrap_or_default();
    match join(&args).await? {
        None if args.dry_run => writeln!(io::stdout(), "cluster {name} can be joined (dry run)")?,
        Some(ready) if ready.holds() => writeln!(io::stdout(), "cluster {name} is joined and ready")?,
        ready => {
            writeln!(io::stdout(), "cluster {name} is joined")?;
            let why = ready.map_or("the hub has not checked it".into(), |ready| ready.message);
            writeln!(io::stderr(), "warning: it is not ready yet: {why}. See `kubectl describe cluster {name}`")?;
        }
    }
    Ok(())
}

/// Returns the cluster's Ready condition, if it has one by then.
pub async fn join(args: &Args) -> Result<Option<Condition>> {
    join::join(&request(args), args.hub.config().await?, args.member.connect().await?, tell).await
}

fn request(args: &Args) -> Request<'_> {
    Request {
        name: args.name.as_deref().unwrap_or_default(),
        namespace: &args.member.cluster_namespace,
        provider: args.place.cluster_provider.as_deref(),
        region: args.place.cluster_region.as_deref(),
        zones: &args.place.cluster_zones,
        labels: args.labels.iter().cloned().collect(),
        cordon: args.cordon,
        dry_run: args.dry_run,
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, value)| is_label_key(key) && is_label_value(value));
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected a label such as env=prod")
}
