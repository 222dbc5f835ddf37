//! `flotilla plan`: what applying some files would create, move and delete in the members, or what losing some
//! clusters would do.
//!
//! It only reads, and sends dry runs. The rest happens here, with the binder's and the scheduler's own functions.

use anyhow::{Result, ensure};
use flotilla_ops::plan::{loss, plan};
use flotilla_ops::text::counted;

use super::output::Options;

/// Show what applying templates or policies, or losing clusters, would do in the members. Changes nothing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla plan -f policy.yaml
  flotilla plan -k overlays/prod
  helm template shop ./chart | flotilla plan -n shop -f - -o json
  flotilla plan --lose region=eu")]
pub struct Args {
    #[command(flatten)]
    input: super::manifests::Input,

    /// Rehearse the loss of clusters, and fail if anything would be lost: a name, or KEY=VALUE terms on region, zone,
    /// provider or labels. May be repeated
    #[arg(long, value_name = "CLUSTERS", group = "Input", conflicts_with_all = ["files", "kustomize", "namespace"])]
    lose: Vec<loss::Selector>,

    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<()> {
    if !args.lose.is_empty() {
        let report = loss::rehearse(&args.options.client().await?, &args.lose).await?;
        // A reader that has gone hides no loss.
        let printed = args.options.print(&report);
        ensure!(
            report.losses() == 0,
            "{} would be lost, in whole or in part",
            counted(report.losses(), "object", "objects")
        );
        return printed;
    }
    let objects = args.input.read()?;
    let hub = args.options.hub().await?;
    args.options.print(&plan(hub, objects).await?)
}
