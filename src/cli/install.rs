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

    /// The etcd program, 3.4 or later [default: the one on PATH]
    #[arg(long, value_name = "FILE")]
    etcd: Option<PathBuf>,

    /// This node replaces a lost one: its etcd joins the running cluster, after `etcdctl member add`
    #[arg(long)]
    join: bool,

    /// Put everything under this directory, with the paths in the files to match, and leave systemd alone
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let is_live = args.root.is_none();
    let install = Install { bundle: args.bundle, root: args.root, etcd: args.etcd, joins: args.join };
    let Outcome { node, created, replaced, warnings } = install.run()?;
    for warning in warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let mut out = io::stdout().lock();
    for path in &replaced {
        writeln!(out, "replaced {}", path.display())?;
    }
    match (created.len(), replaced.len()) {
        (0, 0) => writeln!(out, "Node {node} is up to date.")?,
        (count, 0) => writeln!(out, "Installed node {node}: {count} files.")?,
        _ => writeln!(out, "Updated node {node}. Restart the services whose files changed, on one node at a time.")?,
    }
    if is_live {
        writeln!(out, "The hub serves once a majority of its nodes is installed. To check: sudo flotilla status")?;
    }
    Ok(())
}
