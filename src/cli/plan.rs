//! `flotilla plan`: what applying some files would create, move and delete in the members.
//!
//! It only reads, and sends dry runs. The rest happens here, with the binder's and the scheduler's own functions.

use std::path::PathBuf;

use anyhow::Result;
use flotilla_ops::plan::plan;

use super::output::Options;

/// Show what applying templates or policies would create, move and delete in the members. Changes nothing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla plan -f policy.yaml
  helm template shop ./chart | flotilla plan -n shop -f - -o json")]
pub struct Args {
    /// A YAML or JSON file, a directory of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<()> {
    let objects = super::manifests::read(&args.files)?;
    let hub = args.options.hub().await?;
    args.options.print(&plan(hub, objects).await?)
}
