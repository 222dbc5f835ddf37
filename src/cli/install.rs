//! `flotilla install`: puts one of `init`'s bundles in place on this machine.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::install::{Install, Outcome};

/// Install a bundle from `flotilla init` on this node, with this program, and start its services
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo flotilla install flotilla-ha/a")]
pub struct Args {
    /// The directory that init named after this node
    bundle: PathBuf,

    /// The etcd program, 3.4 or later [default: the one on PATH, or else apt's]
    #[arg(long, value_name = "FILE")]
    etcd: Option<PathBuf>,

    /// Join the running etcd, after `etcdctl member add`. A node that finds it running joins by itself
    #[arg(long)]
    join: bool,

    /// Restart the services whose files have changed, if the other nodes are healthy, and wait until this one is
    #[arg(long, conflicts_with = "root")]
    restart: bool,

    /// Put everything under this directory, with the paths in the files to match, and leave systemd alone
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let is_live = args.root.is_none();
    let install =
        Install { bundle: args.bundle, root: args.root, etcd: args.etcd, joins: args.join, restarts: args.restart };
    let Outcome { node, created, replaced, has_joined, has_restarted, warnings } = install.run().await?;
    for warning in warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let mut out = io::stdout().lock();
    for path in &replaced {
        writeln!(out, "replaced {}", path.display())?;
    }
    if has_joined {
        writeln!(out, "Node {node} joins the running etcd.")?;
    }
    match (created.len(), replaced.len()) {
        _ if has_restarted => writeln!(out, "Updated and restarted node {node}.")?,
        (0, 0) => writeln!(out, "Node {node} is up to date.")?,
        (count, 0) => writeln!(out, "Installed node {node}: {count} files.")?,
        _ => writeln!(out, "Updated node {node}. For that to take effect, add --restart, on one node at a time.")?,
    }
    if is_live && !args.restart {
        writeln!(out, "The hub serves once a majority of its nodes is installed. To check: sudo flotilla status")?;
    }
    Ok(())
}
