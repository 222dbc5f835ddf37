//! `flotilla register`: enters a member at the hub in pull mode, and stores the credential for its agent.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use flotilla_agent::pull::{self, Pin, Storage};
use flotilla_api::enrolment::Application;
use flotilla_api::well_known::{ACCOUNT_NAMESPACE, SYSTEM_NAMESPACE};
use flotilla_client::Kubeconfig;
use flotilla_ops::join::ensure_namespace;
use flotilla_ops::membership;
use flotilla_ops::text::quoted;
use flotilla_pki::ServerUrl;

use super::join::Place;
use super::member::MemberFlags;

/// Join a cluster in pull mode: its agent connects to the hub. `flotilla token create` prints this command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla register https://hub.example.com:32443 --token TOKEN --discovery-token-ca-cert-hash sha256:HASH \\
      --cluster-name edge --cluster-kubeconfig ~/.kube/edge --credential edge.credential")]
pub struct Args {
    /// The URL, or HOST:PORT, of each of the hub's nodes
    #[arg(required = true, value_name = "URL", value_parser = server_url)]
    servers: Vec<ServerUrl>,

    /// The bootstrap token
    #[arg(long, env = "FLOTILLA_TOKEN", hide_env_values = true)]
    token: String,

    /// The hash of the hub's CA. The token is sent to no server without it
    #[arg(long, required = true, value_name = "sha256:HASH", value_delimiter = ',')]
    discovery_token_ca_cert_hash: Vec<Pin>,

    /// The name that policies will know the cluster by [default: its name in the member's kubeconfig]
    #[arg(long, value_name = "NAME", value_parser = membership::cluster_name)]
    cluster_name: Option<String>,

    /// The member's kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", visible_alias = "kubeconfig")]
    cluster_kubeconfig: Option<PathBuf>,

    /// The context to use in it
    #[arg(long, value_name = "NAME", visible_alias = "context")]
    cluster_context: Option<String>,

    /// Store the agent's credential in this file [default: in the member's Secret karmada-system/flotilla-agent]
    #[arg(long, value_name = "FILE")]
    credential: Option<PathBuf>,

    #[command(flatten)]
    place: Place,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { servers, token, discovery_token_ca_cert_hash: pins, cluster_kubeconfig, cluster_context, .. } = args;
    let flags = MemberFlags { cluster_kubeconfig, cluster_context, cluster_namespace: ACCOUNT_NAMESPACE.into() };
    let member = flags.connect().await?;
    let name = args.cluster_name.map_or_else(|| name_in_kubeconfig(&flags), Ok)?;
    let storage = match &args.credential {
        Some(file) => Storage::File(file.clone()),
        None => {
            ensure_namespace(&member.client, SYSTEM_NAMESPACE).await.context("in the member")?;
            Storage::Secret(member.client)
        }
    };
    let Place { cluster_provider: provider, cluster_region: region, cluster_zones: zones } = args.place;
    let application =
        Application { name: name.clone(), id: member.id, provider, region, zones, request: String::new() };
    pull::register(&servers, token.trim(), &pins, application, &storage).await?;

    let mut agent = "flotilla agent".to_owned();
    agent.extend(args.credential.iter().map(|file| format!(" --credential {}", quoted(file))));
    agent.extend(flags.cluster_kubeconfig.iter().map(|file| format!(" --cluster-kubeconfig {}", quoted(file))));
    agent.extend(
        flags.cluster_context.iter().map(|name| format!(" --cluster-context '{}'", name.replace('\'', r"'\''"))),
    );
    let inside = if args.credential.is_none() { " in the member, from deploy/agent.yaml, or" } else { "" };
    Ok(writeln!(
        io::stdout(),
        "cluster {name} is registered, and its credential is in {storage}\nNow start its agent{inside} here:\n  {agent}"
    )?)
}

fn server_url(text: &str) -> Result<ServerUrl, &'static str> {
    if text.contains("://") { text.parse() } else { format!("https://{text}").parse() }
}

fn name_in_kubeconfig(flags: &MemberFlags) -> Result<String> {
    let file = Kubeconfig::read(flags.cluster_kubeconfig.as_deref())?;
    let name = file.cluster_name(flags.cluster_context.as_deref())?;
    membership::cluster_name(name)
        .map_err(|why| anyhow!("{name:?} will not do as a name: give --cluster-name, and {why}"))
}
