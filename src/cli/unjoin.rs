//! `flotilla unjoin`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use flotilla_ops::membership;
use flotilla_ops::text::printable;
use flotilla_ops::unjoin::{Request, Unjoining};

use super::console::{say, tell};
use super::duration;
use super::hub::HubFlags;
use super::member::MemberFlags;

/// Remove a cluster. What can move to another does, and the rest is left running. Volumes, namespaces and CRDs stay
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla unjoin east --cluster-kubeconfig ~/.kube/east
  flotilla unjoin east --keep-workloads
  flotilla unjoin dead --force --wait 5s")]
pub struct Args {
    /// The cluster's name
    #[arg(value_parser = membership::cluster_name)]
    name: String,

    #[command(flatten)]
    member: MemberFlags,

    /// Leave every copy running, without the hub's labels and annotations
    #[arg(long)]
    keep_workloads: bool,

    /// If the member is not cleared within --wait, remove the cluster anyway and leave what is in it
    #[arg(long)]
    force: bool,

    /// How long to wait for the member to be cleared
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    wait: Duration,

    /// Check both sides and list what would become of each copy, but change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { ref name, keep_workloads, force, wait, .. } = args;
    let request = Request { name, namespace: &args.member.cluster_namespace, keep_workloads, force, wait, tell };
    let config = args.hub.config().await?;
    let member = if args.member.is_given() { Some(args.member.connect().await) } else { None };
    let unjoining = Unjoining::check(request, config, member).await?;
    if args.dry_run {
        for fate in unjoining.fates().await? {
            say(printable(&fate));
        }
        return Ok(writeln!(io::stdout(), "cluster {name} would be unjoined (dry run)")?);
    }
    unjoining.carry_out().await?;
    Ok(writeln!(io::stdout(), "cluster {name} is unjoined")?)
}
