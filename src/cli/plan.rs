//! `flotilla plan`: what applying some files would create, move and delete in the members.
//!
//! It only reads, and sends dry runs. The rest happens here, with the binder's and the scheduler's own functions.

use anyhow::Result;
use flotilla_ops::plan::plan;

use super::output::Options;

/// Show what applying templates or policies would create, move and delete in the members. Changes nothing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla plan -f policy.yaml
  flotilla plan -k overlays/prod
  helm template shop ./chart | flotilla plan -n shop -f - -o json")]
pub struct Args {
    #[command(flatten)]
    input: super::manifests::Input,

    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<()> {
    let objects = args.input.read()?;
    let hub = args.options.hub().await?;
    args.options.print(&plan(hub, objects).await?)
}
