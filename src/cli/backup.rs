//! `flotilla backup`: saves a running hub's objects. The file appears only once it is whole, checked and durable.

use std::io::{self, Write};
use std::path::PathBuf;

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

    /// Check that this copy of the data directory, or of shared.keys, is enough to restore it
    #[arg(long, value_name = "DIR")]
    keys: Option<PathBuf>,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let file = args.file.display();
    ensure!(!args.file.exists() || args.file.is_file(), "{file} is not a plain file: give the name of one");
    let bytes = args.hub.connect().await?.download("/backup").await.context("cannot get a backup from the hub")?;
    let backup = Backup::parse(bytes.clone()).context("the hub's backup did not arrive whole")?;
    flotilla_files::replace(&args.file, flotilla_files::PRIVATE, |mut file| file.write_all(&bytes))
        .with_context(|| format!("cannot write {file}"))?;
    writeln!(io::stdout(), "Saved {} objects at revision {} to {file}.", backup.objects(), backup.revision)?;
    if let Some(keys) = &args.keys {
        backup.check_keys(keys).context("the backup is saved, but could not be restored")?;
        return Ok(writeln!(io::stdout(), "It restores with the keys in {}.", keys.display())?);
    }
    writeln!(
        io::stdout(),
        "A restore also needs encryption.yaml and pki/ from the data directory: keep a copy of both."
    )?;
    Ok(())
}
