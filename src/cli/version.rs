//! `flotilla version`.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::json::Json;
use flotilla_client::within;
use serde::Serialize;

use super::hub::HubFlags;
use super::output::Format;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Print the version of this program, and that of the hub
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  flotilla version\n  flotilla version --client -o json")]
pub struct Args {
    /// Do not ask the hub
    #[arg(long)]
    client: bool,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    hub: HubFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Versions {
    client_version: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    server_version: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut hub = Ok(None);
    // With no kubeconfig there is no hub to ask, and that is no fault.
    if !args.client && (args.hub.kubeconfig.is_some() || args.hub.context.is_some() || args.hub.replicas().is_ok()) {
        hub = of_hub(&args.hub).await.map(Some).context("cannot ask the hub: to leave it out, give --client");
    }
    let server_version = hub.as_ref().ok().cloned().flatten();
    let printed = args.output.print(&Versions { client_version: env!("CARGO_PKG_VERSION"), server_version });
    hub.and(printed)
}

async fn of_hub(hub: &HubFlags) -> Result<String> {
    Ok(within(TIMEOUT, hub.connect().await?.get("/version")).await?.text(&["gitVersion"]).into())
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Client Version: {}", self.client_version)?;
        self.server_version
            .iter()
            .try_for_each(|it| writeln!(f, "Server Version: {}", flotilla_ops::text::printable(it)))
    }
}
