//! `flotilla dashboard`.

mod launch;

use std::io::{self, Write};

use anyhow::Result;
use flotilla_ops::dashboard;

use super::console::say;
use super::hub::HubFlags;
use super::termination;

/// Open a live, read-only view of the clusters and workloads in a browser
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla dashboard
  flotilla dashboard -n shop
  flotilla dashboard --port 8400 --no-browser   # behind `ssh -L 8400:127.0.0.1:8400`")]
pub struct Args {
    /// Show the workloads of one namespace [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,

    /// The port to listen on, at 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,

    /// Only print the link
    #[arg(long)]
    no_browser: bool,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = termination()?;
    let (link, serving) = start(&args.hub, args.namespace.unwrap_or_default(), args.port.unwrap_or(0)).await?;
    writeln!(io::stdout(), "The dashboard is up. This link works once:\n\n  {link}\n\nPress Ctrl-C to stop.")?;
    let _opened = if args.no_browser { None } else { launch::browser(&link) };
    tokio::select! {
        () = serving => {}
        () = stop => {}
    }
    Ok(())
}

/// Returns the first link, and a future that serves for as long as it is polled.
pub async fn start(hub: &HubFlags, namespace: String, port: u16) -> Result<(String, impl Future<Output = ()> + use<>)> {
    let tell = |link: &str| say(format_args!("\nA browser has used the dashboard's link. For another:\n\n  {link}"));
    dashboard::start(hub.replicas()?, namespace, port, tell).await
}
