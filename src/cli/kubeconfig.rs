//! `flotilla kubeconfig`: a credential for a pipeline, limited to one namespace and to a time.
//!
//! It is a service account's token and not a certificate, because only a token can be revoked. Nothing is created
//! until it is known that the kubeconfig would work.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::json::Json;
use flotilla_api::well_known::SYSTEM_LABEL;
use flotilla_client::{CertificateFault, Client, Config, certificate_fault, collection_path, object_path};
use flotilla_ops::membership::{self, CLUSTERS};
use flotilla_pki::{Credential, Kubeconfig, ServerUrl};
use serde_json::json;

use super::duration;
use super::hub::HubFlags;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const MANAGER: &str = "flotilla-kubeconfig";
const ISSUING: [&str; 6] = ["user", "namespace", "role", "server", "ttl", "revoke"];
const GLOBAL_PROXY: &str = "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy";
const SHORTEST: Duration = Duration::from_mins(10);

/// Issue a kubeconfig that reaches one namespace and can be revoked, or write your own for a proxy
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla kubeconfig --user ci --namespace shop --server https://203.0.113.7:32443 --ttl 30d > ci.kubeconfig
  flotilla kubeconfig --user ci --namespace shop --revoke
  flotilla kubeconfig --cluster east --out east.kubeconfig
  flotilla kubeconfig --global-proxy --out fleet.kubeconfig")]
pub struct Args {
    /// Name of the service account that it stands for
    #[arg(long, value_name = "NAME", required_unless_present = "proxy", requires = "namespace")]
    user: Option<String>,

    /// The one namespace that it reaches
    #[arg(short, long)]
    namespace: Option<String>,

    /// With your own credentials, reach this member through the hub
    #[arg(long, value_name = "NAME", group = "proxy", value_parser = membership::cluster_name, conflicts_with_all = ISSUING)]
    cluster: Option<String>,

    /// With your own credentials, reach what the ResourceRegistries select in all members
    #[arg(long, group = "proxy", conflicts_with_all = ISSUING)]
    global_proxy: bool,

    /// ClusterRole that it has in that namespace
    #[arg(long, default_value = "edit")]
    role: String,

    /// URL under which its holder reaches the hub; repeat it for each node [default: those that you use]
    #[arg(long, value_name = "URL")]
    server: Vec<ServerUrl>,

    /// How long it lasts
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = duration)]
    ttl: Duration,

    /// Write it to this file, for your eyes only, and not to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Void every kubeconfig issued for this user and namespace
    #[arg(long, conflicts_with_all = ["role", "server", "ttl", "out"])]
    revoke: bool,

    #[command(flatten)]
    hub: HubFlags,
}

/// Whom a kubeconfig is issued for.
struct Grant<'a> {
    user: &'a str,
    namespace: &'a str,
    role: &'a str,
    ttl: Duration,
}

pub async fn run(args: Args) -> Result<()> {
    let Some((user, namespace)) = args.user.as_deref().zip(args.namespace.as_deref()) else {
        return write_for_proxy(&args).await;
    };
    let grant = Grant { user, namespace, role: &args.role, ttl: args.ttl };
    ensure!(args.ttl >= SHORTEST, "--ttl must be 10m or more");
    let config = args.hub.config().await?;
    let hub = Client::new(config.clone())?;
    hub.get("/version").await.with_context(|| format!("cannot reach the hub at {}", config.cluster_url))?;
    if args.revoke {
        return revoke(&hub, &grant).await;
    }
    let ca = config.root_cert.as_ref().context("your kubeconfig names no CA, so there is none to hand on")?;
    let ca_pem = String::from_iter(ca.iter().map(|der| flotilla_api::codec::to_pem(der)));
    let urls = urls_to_hand_on(&args.hub, &config, &args.server).await?;

    let (token, expires) = issue(&hub, &grant).await?;
    let role = grant.role;
    let kubeconfig = Kubeconfig {
        urls: &urls,
        ca_pem: &ca_pem,
        user,
        namespace: Some(namespace),
        credential: Credential::Token(&token),
    };
    match &args.out {
        Some(path) => kubeconfig.write(path)?,
        None => write!(io::stdout(), "{}", kubeconfig.to_yaml())?,
    }
    let revocation = format!("flotilla kubeconfig --user {user} --namespace {namespace} --revoke");
    Ok(writeln!(
        io::stderr(),
        "{user} has the role {role} in {namespace} until {expires}. To end that sooner: {revocation}"
    )?)
}

async fn write_for_proxy(args: &Args) -> Result<()> {
    let (name, path) = match &args.cluster {
        Some(name) => (&**name, format!("{CLUSTERS}/{name}/proxy")),
        None => ("fleet", GLOBAL_PROXY.into()),
    };
    let hub = args.hub.connect().await?;
    hub.get(&format!("{path}/version")).await.with_context(|| format!("cannot reach {name} through the hub"))?;
    let own = flotilla_client::Kubeconfig::read(args.hub.kubeconfig.as_deref())?;
    let text = flotilla_api::codec::to_yaml(&own.below(args.hub.context.as_deref(), name, &path)?);
    match &args.out {
        Some(path) => Ok(flotilla_pki::replace_file(path, &text)?),
        None => Ok(write!(io::stdout(), "{text}")?),
    }
}

/// The URLs that were given, or else our own, if the hub's certificate covers them all.
pub async fn urls_to_hand_on(hub: &HubFlags, config: &Config, given: &[ServerUrl]) -> Result<Vec<ServerUrl>> {
    let urls = match given {
        [] => {
            let own = hub.replicas()?.into_iter().map(|config| config.cluster_url.to_string().parse());
            own.collect::<Result<_, _>>().map_err(anyhow::Error::msg).context("give --server")?
        }
        given => given.to_vec(),
    };
    for url in &urls {
        check_covered(config, url).await?;
    }
    Ok(urls)
}

/// Dials the hub where we reach it, but checks its certificate as a client of `url` will. `url` itself may be
/// reachable only from elsewhere.
async fn check_covered(config: &Config, url: &ServerUrl) -> Result<()> {
    let mut config = config.clone();
    (config.tls_server_name, config.accept_invalid_certs) = (Some(url.host.to_string()), false);
    match Client::new(config)?.get("/version").await {
        Err(error) if certificate_fault(&error) == Some(CertificateFault::WrongName) => bail!(
            "the hub's certificate does not cover {0}, so clients would refuse it. On each of the hub's nodes, run \
             this (with the server's --data-dir, if it has one), and then try again:\n  flotilla certs add-san {0}",
            url.host
        ),
        outcome => outcome.map(drop).with_context(|| format!("cannot check the hub's certificate for {url}")),
    }
}

/// The token, and when it expires.
async fn issue(hub: &Client, args: &Grant<'_>) -> Result<(String, String)> {
    let Grant { user, namespace, role, .. } = args;
    let role_exists = hub.find(&object_path(RBAC, "clusterroles", "", role)).await.map(|found| found.is_some());
    // A namespace's administrator may bind roles without being able to read them.
    ensure!(
        role_exists.unwrap_or(true),
        "there is no ClusterRole {role:?}: choose view, edit, admin or one of your own"
    );
    let binding = hub.find(&binding_path(args)).await?;
    if let Some(held) = binding.as_ref().map(|binding| binding.text(&["roleRef", "name"])).filter(|held| held != role) {
        bail!("{user} has the role {held} already: give --role {held}, or --revoke first");
    }

    let metadata = |name: &str| json!({"name": name, "labels": {MANAGED_BY: MANAGER, SYSTEM_LABEL: "true"}});
    if own_account(hub, args).await?.is_none() {
        let account = json!({"metadata": metadata(user)});
        hub.create(&collection_path("v1", "serviceaccounts", namespace), &account).await?;
    }
    if binding.is_none() {
        let binding = json!({
            "metadata": metadata(&binding_name(user)),
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": user, "namespace": namespace}],
        });
        hub.create(&collection_path(RBAC, "rolebindings", namespace), &binding).await?;
    }
    let request = json!({"spec": {"expirationSeconds": args.ttl.as_secs()}});
    let reply = hub.create(&format!("{}/token", account_path(args)), &request).await?;
    Ok((reply.text(&["status", "token"]).into(), reply.text(&["status", "expirationTimestamp"]).into()))
}

async fn revoke(hub: &Client, args: &Grant<'_>) -> Result<()> {
    let Grant { user, namespace, .. } = args;
    let (account, binding) = (own_account(hub, args).await?, hub.find(&binding_path(args)).await?);
    ensure!(account.is_some() || binding.is_some(), "no kubeconfig has been issued for {user} in {namespace}");
    for (path, object) in [(account_path(args), account), (binding_path(args), binding)] {
        if let Some(object) = object {
            hub.delete(&path, json!({"uid": object.at(&["metadata", "uid"])})).await?;
        }
    }
    Ok(writeln!(io::stdout(), "Revoked every kubeconfig of {user} in {namespace}.")?)
}

/// An account that this command did not make may belong to a workload: revoking it would delete it from the members.
async fn own_account(hub: &Client, args: &Grant<'_>) -> Result<Option<serde_json::Value>> {
    let account = hub.find(&account_path(args)).await?;
    ensure!(
        account.as_ref().is_none_or(|account| account.label(MANAGED_BY) == Some(MANAGER)),
        "the service account {} was not made by this command: choose another --user",
        args.user
    );
    Ok(account)
}

fn account_path(args: &Grant<'_>) -> String {
    object_path("v1", "serviceaccounts", args.namespace, args.user)
}

fn binding_path(args: &Grant<'_>) -> String {
    object_path(RBAC, "rolebindings", args.namespace, &binding_name(args.user))
}

fn binding_name(user: &str) -> String {
    format!("{MANAGER}:{user}")
}
