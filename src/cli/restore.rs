//! `flotilla restore`: loads a backup into the store of a hub that is stopped.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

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
    let options = args.storage.into_options()?;
    let restored = restore.run(&backup, &options).await;
    let handed_back = hand_back(&options.data_dir).context("cannot give the data directory's files to its owner");
    let restored = restored.and_then(|restored| handed_back.map(|()| restored))?;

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

/// What root has written through sudo must stay readable for the user that the server runs as.
fn hand_back(data_dir: &Path) -> io::Result<()> {
    let owner = fs::metadata(data_dir)?;
    for entry in fs::read_dir(data_dir)?.filter(|_| rustix::process::geteuid().is_root() && owner.uid() != 0) {
        let entry = entry?;
        if entry.metadata()?.uid() == 0 {
            lchown(entry.path(), Some(owner.uid()), Some(owner.gid()))?;
        }
    }
    Ok(())
}
