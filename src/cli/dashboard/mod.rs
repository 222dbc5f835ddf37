//! `flotilla dashboard`: a read-only page on loopback, fed from the hub with the user's own credentials.
//!
//! It is not a proxy. The browser can ask two fixed questions, and each answer is built field by field from what the
//! hub said, so no manifest and no credential can reach the page.

mod detail;
mod gate;
mod index;
mod launch;
mod overview;
mod row;
mod serve;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::RwLock;
use tokio::net::TcpListener;

use self::gate::Gate;
use self::index::{Index, Source};
use super::hub::HubFlags;
use super::termination;
use crate::client::Client;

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

pub struct Dashboard {
    client: Client,
    /// The hub's host and port.
    hub: String,
    /// Empty for all.
    namespace: String,
    index: RwLock<Index>,
    gate: Gate,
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
pub async fn start(
    flags: &HubFlags,
    namespace: String,
    port: u16,
) -> Result<(String, impl Future<Output = ()> + use<>)> {
    let replicas = flags.replicas().await?;
    let url = replicas.first().map(|config| config.cluster_url.clone()).unwrap_or_default();
    let hub = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
    let client = Client::across(replicas)?;
    match client.get(&format!("{}?limit=1", Source::Bindings.path(&namespace))).await {
        Ok(_) => {}
        Err(error) if error.is_not_found() => {
            bail!("{hub} is not a hub, since it has no ResourceBindings: check --kubeconfig and --context")
        }
        Err(error) if error.code == 403 && namespace.is_empty() => {
            bail!("{error}: name a namespace that you may read, with -n")
        }
        Err(error) => return Err(error).with_context(|| format!("cannot read the hub at {hub}")),
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}; choose another --port, or none"))?;
    let gate = Gate::new(listener.local_addr()?);
    let link = gate.link();
    let dashboard = Arc::new(Dashboard { client, hub, namespace, index: RwLock::default(), gate });
    Ok((link, async move {
        tokio::join!(index::keep_current(&dashboard), serve::serve(&dashboard, listener));
    }))
}
