//! `flotilla diff`.

use anyhow::Result;
use flotilla_ops::diff;

use super::output::Options;

/// Show how the copies in the members differ from what the hub sent; fail if any does, or cannot be read
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla diff -n shop
  flotilla diff deployment/web --clusters east
  flotilla diff -A -o json")]
pub struct Args {
    /// The objects, each a kind as kubectl takes it and then /NAME [default: all that the namespace propagates]
    #[arg(value_name = "KIND/NAME")]
    objects: Vec<String>,

    /// Compare the objects of every namespace, and the cluster-scoped ones
    #[arg(short = 'A', long, conflicts_with = "objects")]
    all_namespaces: bool,

    /// Compare only in these members
    #[arg(long, short = 'C', alias = "cluster", value_name = "NAME,...", value_delimiter = ',')]
    clusters: Vec<String>,

    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<()> {
    let mut hub = args.options.bindings().await?;
    let bindings =
        if args.objects.is_empty() { hub.all(args.all_namespaces).await? } else { hub.named(&args.objects).await? };
    let report = diff::of_bindings(&mut hub, &bindings, &args.clusters).await?;
    let printed = args.options.print(&report);
    report.verdict().and(printed)
}
