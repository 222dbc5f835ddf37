//! `flotilla removals`: every copy that is to leave a cluster and has not, and what would release it.

use anyhow::{Result, ensure};
use flotilla_ops::removals::{Scope, Survey};

use super::console::note;
use super::hub::HubFlags;
use super::output::Format;

/// List the copies that are waiting to be removed, held or left behind, and what would release each
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla removals
  flotilla removals -n shop --clusters east -o json
  flotilla removals --unknown")]
pub struct Args {
    /// Only those of this namespace [default: all, and the cluster-scoped ones]
    #[arg(short, long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,

    /// Only those in these members
    #[arg(long, short = 'C', alias = "cluster", value_name = "NAME,...", value_delimiter = ',')]
    clusters: Vec<String>,

    /// Also search every kind in the members for copies that the hub sent and no longer knows
    #[arg(long)]
    unknown: bool,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = args.hub.connect().await?;
    let scope = Scope { namespace: args.namespace.as_deref(), clusters: &args.clusters, unknown: args.unknown };
    let survey = Survey::take(&hub, scope).await?;
    args.output.print(&survey)?;
    survey.unread.iter().for_each(note);
    ensure!(!args.unknown || survey.unread.is_empty(), "not every member could be searched");
    Ok(())
}
