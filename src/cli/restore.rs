//! `flotilla restore`: loads a backup into the store of a hub that is stopped.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use flotilla_ops::text::counted;
use flotilla_store::{Backup, Restore};

use super::flag_file;
use super::storage::Storage;

/// Load a backup into the embedded store or etcd, while no replica is serving
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla restore hub.backup --data-dir /var/lib/flotilla
  flotilla restore hub.backup --config /etc/flotilla/serve.yaml --replace")]
pub struct Args {
    /// A file that `flotilla backup` wrote
    file: PathBuf,

    /// The config file of `flotilla serve`, to take the storage flags from
    #[arg(id = flag_file::ID, long = "config", value_name = "FILE")]
    _config: Option<PathBuf>,

    /// Overwrite the data that the store holds now
    #[arg(long)]
    replace: bool,

    /// The encryption.yaml of the hub that made the backup, if this one has another key
    #[arg(long, value_name = "FILE")]
    backup_key: Option<PathBuf>,

    #[command(flatten)]
    storage: Storage,
}

pub async fn run(args: Args) -> Result<()> {
    let read = || Backup::parse(fs::read(&args.file)?.into());
    let backup = read().with_context(|| format!("cannot restore from {}", args.file.display()))?;
    let restore = Restore { replace: args.replace, backup_key: args.backup_key };
    let restored = restore.run(&backup, &args.storage.into_options()?).await?;

    let mut out = io::stdout();
    writeln!(out, "Restored {} objects as of {}.", backup.objects(), backup.taken)?;
    if let Some(path) = restored.set_aside {
        writeln!(out, "The former database is now {}.", path.display())?;
    }
    if restored.spared > 0 {
        let copies = counted(restored.spared, "copy was", "copies were");
        writeln!(out, "{copies} being deleted then. What the members have under those names now will stay there.")?;
    }
    if restored.held > 0 {
        writeln!(out, "The hub will change nothing in any member. Start it, and then run `flotilla approve`.")?;
    }
    writeln!(out, "Older tokens and certificates are refused until `flotilla approve --credentials`.")?;
    Ok(())
}
