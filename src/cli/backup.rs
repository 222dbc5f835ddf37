//! `flotilla backup`: saves a running hub's objects. The file appears only once it is whole, checked and durable.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flotilla_store::Backup;

use super::hub::HubFlags;

/// Save every object of a running hub to a file
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  flotilla backup hub-$(date +%F).backup")]
pub struct Args {
    /// The file to write. It is replaced if it exists
    file: PathBuf,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let file = args.file.display();
    ensure!(!args.file.exists() || args.file.is_file(), "{file} is not a plain file: give the name of one");
    let bytes = args.hub.connect().await?.download("/backup").await.context("cannot get a backup from the hub")?;
    let backup = Backup::parse(bytes.clone()).context("the hub's backup did not arrive whole")?;
    save(&args.file, &bytes).with_context(|| format!("cannot write {file}"))?;
    writeln!(io::stdout(), "Saved {} objects at revision {} to {file}.", backup.objects(), backup.revision)?;
    writeln!(
        io::stdout(),
        "A restore also needs encryption.yaml and pki/ from the data directory: keep a copy of both."
    )?;
    Ok(())
}

fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.with_file_name("");
    // Only its owner can read it, and it is removed if anything fails.
    let mut draft = tempfile::Builder::new().suffix(".part").tempfile_in(&directory)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(directory)?.sync_all()
}
