//! `flotilla token`: the bootstrap tokens with which clusters register in pull mode. Only `create` shows a token's secret.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flotilla_agent::pull::Pin;
use flotilla_api::enrolment::{REGISTRARS, RESERVATION_PREFIX};
use flotilla_api::json::Json;
use flotilla_api::secret::{self, BOOTSTRAP_TOKEN};
use flotilla_api::time;
use flotilla_client::{Client, escape};
use flotilla_ops::membership;
use flotilla_ops::text::table;
use flotilla_pki::{AltName, ServerUrl};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::hub::HubFlags;
use super::{duration, kubeconfig};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

/// Make, list or delete the tokens with which clusters register in pull mode
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla token create --server https://hub.example.com:32443
  flotilla token create --cluster-name edge --ttl 1h
  flotilla token list
  flotilla token delete abcdef")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token, and print the `flotilla register` command that uses it
    Create(Create),

    /// List the tokens, without their secret parts
    List(HubFlags),

    /// Delete tokens. The clusters that have registered with them stay
    Delete {
        /// A token, or the part before its dot
        #[arg(required = true, value_name = "ID")]
        tokens: Vec<String>,

        #[command(flatten)]
        hub: HubFlags,
    },
}

#[derive(clap::Args)]
struct Create {
    /// Let it register only this cluster, only once. It may be one that exists, whose old credential then ends
    #[arg(long, value_name = "NAME", value_parser = membership::cluster_name)]
    cluster_name: Option<String>,

    /// How long it lasts; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration)]
    ttl: Duration,

    /// A note on what it is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,

    /// URL under which the member reaches the hub; repeat it for each node [default: those that you use]
    #[arg(long, value_name = "URL")]
    server: Vec<ServerUrl>,

    /// karmadactl prints the command only when asked.
    #[arg(long = "print-register-command", hide = true)]
    _print: bool,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    match args.action {
        Action::Create(args) => create(args).await,
        Action::List(hub) => list(&hub.connect().await?).await,
        Action::Delete { tokens, hub } => delete(&hub.connect().await?, &tokens).await,
    }
}

async fn create(args: Create) -> Result<()> {
    let config = args.hub.config().await?;
    let hub = Client::new(config.clone())?;
    membership::clusters(&hub, &config.cluster_url, None).await?;
    let pins = Vec::from_iter(config.root_cert.iter().flatten().filter_map(|ca| Some(Pin::of(ca)?.to_string())));
    ensure!(!pins.is_empty(), "your kubeconfig names no CA, so there is none whose hash to hand on");
    let urls = kubeconfig::urls_to_hand_on(&args.hub, &config, &args.server).await?;

    let (id, key) = (random_text(6), random_text(16));
    let reservation = args.cluster_name.as_ref().map(|name| format!(",{RESERVATION_PREFIX}{name}"));
    let mut fields = json!({
        "token-id": id, "token-secret": key, "usage-bootstrap-authentication": "true",
        "auth-extra-groups": format!("{REGISTRARS}{}", reservation.unwrap_or_default()),
    });
    let end = Timestamp::now().checked_add(args.ttl).context("--ttl is too long")?;
    fields.set(&["expiration"], (!args.ttl.is_zero()).then(|| time::format(end)));
    fields.set(&["description"], args.description);
    let metadata = json!({"name": format!("bootstrap-token-{id}")});
    hub.create(SECRETS, &json!({"metadata": metadata, "type": BOOTSTRAP_TOKEN, "stringData": fields})).await?;

    if args.server.is_empty() && urls.iter().all(is_loopback) {
        writeln!(io::stderr(), "note: this command works only on the hub's own machine. For another, give --server")?;
    }
    // The brackets of an IPv6 address are a pattern to a shell.
    let word = |url: String| if url.contains('[') { format!("'{url}'") } else { url };
    Ok(writeln!(
        io::stdout(),
        "flotilla register {} --token {id}.{key} --discovery-token-ca-cert-hash {}{}",
        Vec::from_iter(urls.iter().map(ToString::to_string).map(word)).join(" "),
        pins.join(","),
        args.cluster_name.map(|name| format!(" --cluster-name {name}")).unwrap_or_default(),
    )?)
}

async fn list(hub: &Client) -> Result<()> {
    let tokens = hub.get(&format!("{SECRETS}?fieldSelector=type%3D{}", escape(BOOTSTRAP_TOKEN))).await?;
    let rows = tokens.items(&["items"]).iter().map(|token| {
        let expires = secret::bootstrap_expiry(token).map_or("never".into(), time::format);
        [secret::text(token, "token-id"), expires, reach(token), secret::text(token, "description")]
    });
    Ok(write!(io::stdout(), "{}", table(["ID", "EXPIRES", "REGISTERS", "DESCRIPTION"], rows))?)
}

fn reach(token: &Value) -> String {
    let groups = secret::text(token, "auth-extra-groups");
    match groups.split(',').find_map(|group| group.strip_prefix(RESERVATION_PREFIX)) {
        _ if !groups.split(',').any(|group| group == REGISTRARS) => "nothing".into(),
        Some(cluster) => format!("only {cluster}"),
        None => "any new cluster".into(),
    }
}

async fn delete(hub: &Client, tokens: &[String]) -> Result<()> {
    for id in tokens.iter().map(|token| token.split('.').next().unwrap_or_default()) {
        let deleted = hub.delete(&format!("{SECRETS}/bootstrap-token-{}", escape(id)), json!({})).await;
        ensure!(
            !deleted.as_ref().is_err_and(|error| error.is_not_found()),
            "there is no token {id:?}: see `flotilla token list`"
        );
        deleted?;
        writeln!(io::stdout(), "token {id} is deleted")?;
    }
    Ok(())
}

/// From `rand`'s own generator, which is cryptographically secure.
fn random_text(length: usize) -> String {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    (0..length).map(|_| char::from(ALPHABET[rand::random_range(0..ALPHABET.len())])).collect()
}

fn is_loopback(url: &ServerUrl) -> bool {
    match &url.host {
        AltName::Ip(address) => address.is_loopback(),
        AltName::Dns(name) => name == "localhost",
    }
}
