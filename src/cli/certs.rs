//! `flotilla certs`: shows and changes the certificates in a data directory, whether or not its server runs.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use flotilla_api::time;
use flotilla_ops::text::table;
use flotilla_pki::maintenance::{self, Change, Summary};
use flotilla_pki::{self as pki, AltName, ServerUrl};
use jiff::Timestamp;
use serde::Serialize;

use super::duration;
use super::output::Format;
use super::values::DataDir;

/// List, renew and extend this node's certificates, or replace its CA. None needs a restart
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla certs list
  flotilla certs add-san hub.example.com 203.0.113.7 --data-dir /var/lib/flotilla
  flotilla certs rotate-ca --overlap 14d")]
pub struct Args {
    #[command(flatten)]
    data_dir: DataDir,

    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show each certificate, its names and when it expires
    #[command(after_help = "Example:\n  flotilla certs list -o json")]
    List {
        /// How to print them
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Give every certificate but the CAs a new key and a full year
    #[command(after_help = "Example:\n  flotilla certs renew --data-dir /var/lib/flotilla")]
    Renew,
    /// Make the serving certificate cover more DNS names or IP addresses, from now on
    #[command(after_help = "Example:\n  flotilla certs add-san hub.example.com 203.0.113.7")]
    AddSan {
        /// DNS names or IP addresses
        #[arg(required = true, value_name = "NAME", value_delimiter = ',')]
        names: Vec<AltName>,
    },
    /// Replace the CA, and trust the old one for a while longer
    #[command(after_help = "Examples:\n  flotilla certs rotate-ca --overlap 14d\n  flotilla certs rotate-ca --finish")]
    RotateCa {
        /// How long kubeconfigs with the old CA go on working
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = duration)]
        overlap: Duration,
        /// On the other nodes of a hub: take the new CA from this copy of the first node's pki folder
        #[arg(long, value_name = "DIR", conflicts_with_all = ["overlap", "finish"])]
        from: Option<PathBuf>,
        /// Stop trusting the old CA now
        #[arg(long, conflicts_with = "overlap")]
        finish: bool,
    },
}

pub fn run(args: Args) -> Result<()> {
    let data_dir = args.data_dir.or_the_nodes().path()?;
    let dir = data_dir.join(pki::DIRECTORY);
    let rotating = "The new CA signs from now on. Hand out new kubeconfigs before ca-bridge.crt expires.";
    let (change, outcome) = match &args.action {
        Action::List { output } => return list(&dir, *output),
        Action::Renew => (Change::Renew, "Renewed. Copies of admin.kubeconfig stay valid until they expire."),
        Action::AddSan { names } => {
            (Change::AddNames(names), "Added. If the hub has other nodes, do the same on each.")
        }
        Action::RotateCa { finish: true, .. } => (
            Change::FinishRotation,
            "This node no longer trusts the old CA. It is void only once every node of the hub has finished.",
        ),
        Action::RotateCa { from: Some(theirs), .. } => (Change::FollowRotation(theirs), rotating),
        Action::RotateCa { overlap, .. } => (Change::StartRotation(*overlap), rotating),
    };
    let changed = maintenance::apply(&dir, &change)?;
    let kubeconfig = data_dir.join(pki::ADMIN_KUBECONFIG);
    if let urls @ [_, ..] = &urls_in(&kubeconfig)[..] {
        changed.write_admin_kubeconfig(&kubeconfig, urls)?;
    }
    list(&dir, Format::Text)?;
    Ok(writeln!(io::stdout(), "\n{outcome}")?)
}

/// None if the file is gone or damaged, and then the server writes it anew.
fn urls_in(kubeconfig: &Path) -> Vec<ServerUrl> {
    let Ok(file) = flotilla_client::Kubeconfig::read(Some(kubeconfig)) else { return Vec::new() };
    file.servers().filter(|(name, _)| name.starts_with("flotilla")).filter_map(|(_, url)| url.parse().ok()).collect()
}

fn list(dir: &Path, format: Format) -> Result<()> {
    format.print(&Certificates(maintenance::list(dir)?))
}

#[derive(Serialize)]
struct Certificates(Vec<Summary>);

impl fmt::Display for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.0.iter().map(|Summary { file, subject, expires, names, .. }| {
            let left = expires.duration_since(Timestamp::now());
            let left = if left.is_negative() { "expired".into() } else { format!("{}d", left.as_hours() / 24) };
            [file.to_string(), subject.clone(), time::format(*expires), left, names.join(",")]
        });
        f.write_str(&table(["FILE", "SUBJECT", "EXPIRES", "LEFT", "NAMES"], rows))
    }
}
