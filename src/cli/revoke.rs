//! `flotilla revoke`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flotilla_api::revocation;
use flotilla_ops::credentials;
use flotilla_pki::ADMIN_USER;
use jiff::Timestamp;

use super::console::say;
use super::hub::HubFlags;

/// Void client certificates: all that a user has by now, or one. What is open with them ends too
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla revoke ann
  flotilla revoke --certificate lost-laptop.crt")]
pub struct Args {
    /// The users, as their certificates' common names
    #[arg(value_name = "USER", required_unless_present = "certificate")]
    names: Vec<String>,

    /// One certificate, in PEM
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(
        !args.names.iter().any(|name| name == ADMIN_USER),
        "the hub's replicas sign in as {ADMIN_USER}: run `flotilla certs renew` on each, and revoke the old one with --certificate"
    );
    let now = Timestamp::now();
    let mut entries = Vec::from_iter(args.names.iter().map(|name| revocation::user_entry(name, now)));
    if let Some(path) = &args.certificate {
        let text = flotilla_files::read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        let chain = flotilla_client::tls::certificates(text.as_bytes());
        let chain = chain.with_context(|| format!("{} holds no PEM certificate", path.display()))?;
        entries.extend(chain.first().map(|leaf| revocation::certificate_entry(leaf, now)));
    }
    credentials::revoke(&args.hub.connect().await?, entries).await?;
    args.names.iter().for_each(|name| say(format_args!("every certificate of {name} so far is revoked")));
    if args.certificate.is_some() {
        say("the certificate is revoked, unless it is the one in the hub's present admin.kubeconfig");
    }
    Ok(())
}
