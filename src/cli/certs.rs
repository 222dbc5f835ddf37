//! `flotilla certs`: shows and changes the certificates in a data directory, whether or not its server runs.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use flotilla_api::time;
use flotilla_ops::text::table;
use flotilla_pki::maintenance::{self, Change, Summary};
use flotilla_pki::{self as pki, AltName, Key, Step};
use jiff::Timestamp;
use serde::Serialize;

use super::console::say;
use super::duration;
use super::output::Format;
use super::values::DataDir;
use crate::install::{self, Rotation, Ssh};

/// List, renew and extend this node's certificates, or replace the hub's keys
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
    /// Print admin.kubeconfig, for a hub in a container that has no other program
    #[command(after_help = "Example:\n  kubectl exec hub-0 -- flotilla certs admin-kubeconfig --data-dir /data/hub")]
    AdminKubeconfig,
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
    /// Replace the CA or other keys, and trust the old ones for a while longer
    #[command(after_help = "\
Examples:
  flotilla certs rotate-ca --overlap 14d
  flotilla certs rotate-ca --keys all --ssh flotilla-ha
  flotilla certs rotate-ca --finish --ssh flotilla-ha")]
    RotateCa(Rotate),
}

#[derive(clap::Args)]
struct Rotate {
    /// Which keys to replace
    #[arg(long, value_name = "KEY", value_delimiter = ',', default_value = "ca")]
    keys: Vec<Which>,

    /// How long kubeconfigs with the old CA go on working. The other old keys are trusted until --finish
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = duration)]
    overlap: Duration,

    /// Stop trusting the old keys now
    #[arg(long, conflicts_with_all = ["overlap", "keys"])]
    finish: bool,

    /// Do it on every node of the hub whose bundles `flotilla init` wrote to this directory
    #[arg(long, value_name = "DIR", help_heading = "On several nodes")]
    ssh: Option<PathBuf>,

    /// Whom to log in as [default: what ssh's settings say]
    #[arg(long, value_name = "USER", requires = "ssh", help_heading = "On several nodes")]
    ssh_user: Option<String>,

    /// By hand: take the new keys from this copy of the first node's pki folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["overlap", "finish", "keys", "ssh"], help_heading = "On several nodes")]
    from: Option<PathBuf>,

    /// Then restart etcd if its CA has changed, and wait until the nodes are healthy
    #[arg(long, requires = "from", help_heading = "On several nodes")]
    restart: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Which {
    Ca,
    FrontProxy,
    Etcd,
    Token,
    All,
}

const ROTATING: &str = "The new keys sign from now on. Hand out new kubeconfigs, and then add --finish.";

pub async fn run(args: Args) -> Result<()> {
    if let Action::RotateCa(rotate @ Rotate { ssh: Some(out), .. }) = &args.action {
        return rotate.on_all_nodes(out);
    }
    let data_dir = args.data_dir.or_the_nodes().path()?;
    let (dir, keys) = (data_dir.join(pki::DIRECTORY), &mut Vec::new());
    let (change, outcome) = match &args.action {
        Action::List { output } => return list(&dir, *output),
        Action::AdminKubeconfig => {
            let path = data_dir.join(pki::ADMIN_KUBECONFIG);
            let text = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            return Ok(io::stdout().write_all(&text)?);
        }
        Action::Renew => (Change::Renew, "Renewed. Copies of admin.kubeconfig stay valid until they expire."),
        Action::AddSan { names } => {
            (Change::AddNames(names), "Added. If the hub has other nodes, do the same on each.")
        }
        Action::RotateCa(Rotate { finish: true, .. }) => (
            Change::FinishRotation,
            "This node no longer trusts the old keys. They are void only once every node of the hub has finished.",
        ),
        Action::RotateCa(Rotate { from: Some(theirs), restart: true, .. }) => {
            ensure!(data_dir == Path::new(install::DATA_DIR), "--restart is for root on a node that was installed");
            install::follow_and_restart(theirs).await?;
            return list(&dir, Format::Text);
        }
        Action::RotateCa(Rotate { from: Some(theirs), .. }) => {
            (Change::FollowRotation(theirs), "This node has followed.")
        }
        Action::RotateCa(rotate) => {
            *keys = rotate.keys_among(&maintenance::rotations(&dir)?);
            ensure!(!keys.contains(&Key::Etcd), "etcd's members must change their CA in step: add --ssh");
            (Change::StartRotation(keys, rotate.overlap), ROTATING)
        }
    };
    install::refresh_kubeconfig(&maintenance::apply(&dir, &change)?, &data_dir)?;
    list(&dir, Format::Text)?;
    Ok(writeln!(io::stdout(), "\n{outcome}")?)
}

impl Rotate {
    fn on_all_nodes(&self, out: &Path) -> Result<()> {
        let rotation = Rotation { out: out.into(), ssh: Ssh { user: self.ssh_user.clone() }, tell: say };
        if self.finish {
            return rotation.finish().map(|()| say("No node trusts the old keys any more."));
        }
        rotation.start(&self.keys_among(&rotation.keys()?), self.overlap).map(|()| say(ROTATING))
    }

    fn keys_among(&self, present: &[(Key, Step)]) -> Vec<Key> {
        let names = [Which::Ca, Which::FrontProxy, Which::Etcd, Which::Token];
        let is_implied = |key| self.keys.contains(&Which::All) && present.iter().any(|(own, _)| *own == key);
        let chosen = Key::ALL.into_iter().zip(names).filter(|(key, name)| self.keys.contains(name) || is_implied(*key));
        chosen.map(|(key, _)| key).collect()
    }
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
