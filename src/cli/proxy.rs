//! `flotilla proxy`: runs the TCP load balancer, or checks its config.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use flotilla_traffic::proxy;

/// Balance TCP connections, over the replicas or over the members' ingresses
#[derive(clap::Args)]
#[command(after_help = "\
SIGHUP reloads the config, and drops no connection.

Example:
  flotilla proxy --config proxy.yaml --check

The smallest config:
  listeners:
  - {name: front, listen: 443, pool: members}
  pools:
  - name: members
    servers: [{address: 192.0.2.10:443}, {address: 192.0.2.20:443}]")]
pub struct Args {
    /// YAML file with listeners and pools
    #[arg(long, value_name = "FILE")]
    config: PathBuf,

    /// Only check the config
    #[arg(long)]
    check: bool,
}

pub async fn run(args: Args) -> Result<()> {
    if !args.check {
        return proxy::run(&args.config).await;
    }
    proxy::verify(&args.config).await?;
    Ok(writeln!(io::stdout(), "{} is valid", args.config.display())?)
}
