//! `flotilla tenant`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use flotilla_api::codec;
use flotilla_api::json::Json;
use flotilla_api::quantity::Quantity;
use flotilla_api::selector::LabelSelector;
use flotilla_client::{APPLY_PATCH, object_path};
use flotilla_ops::membership::{self, CLUSTERS, RBAC};
use flotilla_ops::tenant::Team;
use flotilla_ops::text::title;

use super::console::say;
use super::hub::HubFlags;

/// Set a team up: its namespaces, the clusters that they may use, its rights and its quota
#[derive(clap::Args)]
#[command(after_help = "\
Run it again to change the Tenant. It deletes nothing.

Examples:
  flotilla tenant shop -C east,west --group shop-devs --quota cpu=40,memory=160Gi
  flotilla tenant bank --namespaces ledger,reports --cluster-selector pci=true --reserve")]
pub struct Args {
    /// The team
    #[arg(value_name = "NAME")]
    name: String,

    /// Its namespaces, which are made if need be [default: NAME]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,

    /// The clusters that it may use
    #[arg(short = 'C', long = "cluster", value_name = "NAME", value_delimiter = ',', value_parser = membership::cluster_name,
        required_unless_present = "cluster_selector", conflicts_with = "cluster_selector")]
    clusters: Vec<String>,

    /// The same by their labels, as in env=prod
    #[arg(long, value_name = "SELECTOR")]
    cluster_selector: Option<LabelSelector>,

    /// Keep other namespaces out of these clusters. What they run there moves away
    #[arg(long)]
    reserve: bool,

    /// A group that gets the role in each namespace; repeat it for more
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,

    /// The ClusterRole that the groups get
    #[arg(long, default_value = "edit", requires = "groups")]
    role: String,

    /// What each namespace may take in the whole fleet
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = amount)]
    quota: Vec<(String, Quantity)>,

    /// Print the objects as YAML, and store none
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { name, namespaces, clusters, cluster_selector, reserve, groups, role, quota, dry_run, hub } = args;
    let namespaces = if namespaces.is_empty() { vec![name.clone()] } else { namespaces };
    let quota = quota.into_iter().collect();
    let team = Team { name, namespaces, clusters, cluster_selector, reserves: reserve, groups, role, quota };
    if dry_run {
        let documents = Vec::from_iter(team.objects().iter().map(|(_, object)| codec::to_yaml(object)));
        return Ok(write!(io::stdout(), "{}", documents.join("---\n"))?);
    }
    let hub = hub.connect().await?;
    for name in &team.clusters {
        let is_joined = hub.find(&format!("{CLUSTERS}/{name}")).await?.is_some();
        ensure!(is_joined, "no cluster is joined as {name}: see `kubectl get clusters`");
    }
    let has_role = hub.find(&object_path(RBAC, "clusterroles", "", &team.role)).await?.is_some();
    ensure!(has_role, "there is no ClusterRole {:?}: choose view, edit, admin or one of your own", team.role);
    for (path, object) in team.objects() {
        let what = title(object.text(&["kind"]), object.namespace(), object.name());
        let applied = hub.patch(&format!("{path}?fieldManager=flotilla-tenant&force=true"), APPLY_PATCH, &object).await;
        applied.with_context(|| format!("cannot write {what}"))?;
        say(format_args!("{what} is set up"));
    }
    Ok(())
}

fn amount(text: &str) -> Result<(String, Quantity), String> {
    let (name, amount) = text.split_once('=').ok_or("expected a resource and an amount, as in cpu=40")?;
    Ok((name.into(), amount.parse().map_err(|error| format!("{error}"))?))
}
