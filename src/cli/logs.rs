//! `flotilla logs`: a container's log, through the cluster proxy.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;

use super::container::Container;
use super::hub::HubFlags;

/// Print the log of a container in a member cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla logs web-0 -n shop --cluster east
  flotilla logs deployment/web -n shop --cluster west -f --tail 20")]
pub struct Args {
    #[command(flatten)]
    container: Container,

    /// Go on, and print each new line
    #[arg(short, long)]
    follow: bool,

    /// The log of the container's previous run
    #[arg(short, long)]
    previous: bool,

    /// Only this many of the last lines; -1 is all
    #[arg(long, value_name = "LINES", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    tail: Option<i64>,

    /// Only lines newer than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    since: Option<Duration>,

    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { follow, previous, timestamps, .. } = args;
    let (hub, mut path) = args.container.locate(&args.hub, "log").await?;
    path += &format!("&follow={follow}&previous={previous}&timestamps={timestamps}");
    path.extend(args.tail.filter(|lines| *lines >= 0).map(|lines| format!("&tailLines={lines}")));
    path.extend(args.since.map(|since| format!("&sinceSeconds={}", since.as_secs().max(1))));
    let mut chunks = hub.chunks(&path, "*/*").await?;
    while let Some(chunk) = chunks.next().await {
        io::stdout().write_all(&chunk.context("the log was cut short")?)?;
        io::stdout().flush()?;
    }
    Ok(())
}
