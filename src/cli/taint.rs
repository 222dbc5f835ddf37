//! `flotilla taint`, `cordon` and `uncordon`.

use anyhow::Result;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_client::Client;
use flotilla_ops::membership;
use flotilla_ops::taint::{self, Edited, apply};

use super::console::{Mistake, say};
use super::hub::HubFlags;

/// Add taints to a cluster, or remove them. NoSchedule keeps new workloads out, and NoExecute also evicts
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla taint east dedicated=gpu:NoSchedule
  flotilla taint east dedicated:NoSchedule-
  flotilla taint clusters east dedicated-")]
pub struct Args {
    /// The cluster's name, and then KEY[=VALUE]:EFFECT to add or KEY[:EFFECT]- to remove
    #[arg(value_name = "NAME TAINT", required = true, num_args = 2..)]
    words: Vec<String>,

    /// Replace the value of a taint that the cluster already has
    #[arg(long)]
    overwrite: bool,

    /// Have the hub check the change, but not make it
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    hub: HubFlags,
}

#[derive(clap::Args)]
pub struct Target {
    /// The cluster's name
    #[arg(value_parser = membership::cluster_name)]
    pub name: String,

    /// Have the hub check the change, but not make it
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    pub hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    // karmadactl wants the kind first.
    let words = match &args.words[..] {
        [kind, name, _, ..]
            if matches!(&**kind, "cluster" | "clusters") && !name.contains(':') && !name.ends_with('-') =>
        {
            &args.words[1..]
        }
        all => all,
    };
    let name = membership::cluster_name(&words[0]).map_err(|why| Mistake(format!("{}: {why}", words[0])))?;
    let target = Target { name, dry_run: args.dry_run, hub: args.hub };
    let change = |cluster: &mut Cluster| {
        words[1..].iter().try_for_each(|word| apply(&mut cluster.spec.taints, word, args.overwrite))
    };
    let verb = if words[1..].iter().all(|word| word.ends_with('-')) { "untainted" } else { "tainted" };
    target.edit(&target.hub.connect().await?, verb, change).await.map(drop)
}

pub async fn cordon(target: Target) -> Result<()> {
    target.edit(&target.hub.connect().await?, "cordoned", taint::cordon).await.map(drop)
}

pub async fn uncordon(target: Target) -> Result<()> {
    target.edit(&target.hub.connect().await?, "uncordoned", taint::uncordon).await.map(drop)
}

impl Target {
    /// Changes the cluster's taints and what a drain may do, says that it is now `done`, and returns it.
    pub async fn edit(&self, hub: &Client, done: &str, change: impl Fn(&mut Cluster) -> Result<()>) -> Result<Cluster> {
        let (name, note) = (&self.name, if self.dry_run { " (dry run)" } else { "" });
        let Edited { cluster, has_changed } = taint::edit(hub, name, self.dry_run, change).await?;
        match has_changed {
            true => say(format_args!("cluster {name} is {done}{note}")),
            false => say(format_args!("cluster {name} is already {done}")),
        }
        Ok(cluster)
    }
}
