//! `flotilla explain`.

use anyhow::Result;
use flotilla_ops::explain::explain;

use super::output::Options;
use super::values::kind_and_name;

/// Say which policy claimed an object, where it went, why, and how each copy is doing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla explain deployment/web
  flotilla explain -n shop configmap settings -o json")]
pub struct Args {
    /// A kind as kubectl takes it, such as deploy, Deployment or deployments.apps, and then /NAME
    #[arg(value_name = "KIND/NAME")]
    object: String,

    /// The name, if it does not follow the kind
    name: Option<String>,

    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<()> {
    let (kind, name) = kind_and_name(&args.object, args.name.as_deref())?;
    let (hub, sees_fleet) = args.options.hub_as_far_as_allowed().await?;
    args.options.print(&explain(hub, sees_fleet, kind, name).await?)
}
