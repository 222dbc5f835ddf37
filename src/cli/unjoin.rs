//! `flotilla unjoin`: deletes a Cluster, waits for the hub to clear the member, and then closes the hub's account there.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flotilla_agent::pull;
use flotilla_api::enrolment::REGISTRATION;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, RESTORED, Reason, Removal};
use flotilla_api::karmada::work::is_the_hubs_own;
use flotilla_api::time;
use flotilla_api::well_known::{ACCOUNT_NAMESPACE, IMPERSONATOR_ROLE, ON_UNJOIN, SYSTEM_NAMESPACE};
use flotilla_client::{Client, MERGE_PATCH, object_path};
use flotilla_ops::account::Account;
use flotilla_ops::forecast::removals;
use flotilla_ops::membership::{self, CLUSTERS, Member, RBAC, poll};
use flotilla_ops::text::printable;
use flotilla_plan::forecast::forecast;
use flotilla_plan::removal::Verdict;
use serde_json::{Value, json};

use super::console::say;
use super::duration;
use super::hub::HubFlags;
use super::member::MemberFlags;

/// Once the hub has given up on the member, only its own store is left to clear.
const ABANDON_WAIT: Duration = Duration::from_secs(60);
const KEEP_WORKLOADS: &str = "keep-workloads";

/// Remove a cluster. What can move to another does, and the rest is left running. Volumes, namespaces and CRDs stay
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla unjoin east --cluster-kubeconfig ~/.kube/east
  flotilla unjoin east --keep-workloads
  flotilla unjoin dead --force --wait 5s")]
pub struct Args {
    /// The cluster's name
    #[arg(value_parser = membership::cluster_name)]
    name: String,

    #[command(flatten)]
    member: MemberFlags,

    /// Leave every copy running, without the hub's labels and annotations
    #[arg(long)]
    keep_workloads: bool,

    /// If the member is not cleared within --wait, remove the cluster anyway and leave what is in it
    #[arg(long)]
    force: bool,

    /// How long to wait for the member to be cleared
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    wait: Duration,

    /// Check both sides and list what would become of each copy, but change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let (name, config) = (&args.name, args.hub.config().await?);
    let hub = Client::new(config.clone())?;
    let member = match args.member.is_given() {
        true => args.member.connect().await.map(Some).or_else(|error| warn_if_forced(&args, error).map(|()| None))?,
        false => None,
    };
    let joined = membership::clusters(&hub, &config.cluster_url, member.as_ref()).await?;
    let Some(cluster) = joined.iter().find(|cluster| cluster.name() == name) else {
        bail!("no cluster is joined as {name}: see `kubectl get clusters`");
    };
    if let Some(member) = member.as_ref().filter(|member| !["", &member.id].contains(&cluster.text(&["spec", "id"]))) {
        bail!(
            "--cluster-kubeconfig leads to {}, which is not the cluster that was joined as {name}",
            member.config.cluster_url
        );
    }
    let (given, actual) = (&args.member.cluster_namespace, cluster.text(&["spec", "secretRef", "namespace"]));
    if given != ACCOUNT_NAMESPACE && !["", given].contains(&actual) {
        bail!("the hub's account for {name} is in {actual}, not in {given}: leave out --cluster-namespace");
    }
    let (is_pulled, has_our_agent) =
        (cluster["spec"]["syncMode"] == "Pull", cluster.annotation(REGISTRATION).is_some());
    if args.keep_workloads && is_pulled && !has_our_agent {
        bail!(
            "{name} was not registered by `flotilla register`, and karmada-agent would delete the workloads anyway. \
             Stop its agent, and then run `flotilla unjoin {name} --force --wait 0s`, which leaves them running"
        );
    }
    if args.dry_run {
        list_fates(&args, &hub).await?;
        return Ok(writeln!(io::stdout(), "cluster {name} would be unjoined (dry run)")?);
    }
    if cluster.annotation(RESTORED).is_some() && !args.force {
        bail!("the hub knows {name} only from a backup: first run `flotilla approve {name}`, or add --force");
    }
    remove_cluster(&args, &hub, cluster).await?;
    match member {
        Some(member) => {
            close_account(cluster, &member, has_our_agent).await.or_else(|error| warn_if_forced(&args, error))?
        }
        None => {
            if let Some(account) = Account::of(cluster) {
                writeln!(io::stderr(), "note: {}", account.advice())?;
            }
        }
    }
    if is_pulled {
        writeln!(io::stderr(), "note: its agent has nothing left to do: stop it")?;
    }
    Ok(writeln!(io::stdout(), "cluster {name} is unjoined")?)
}

async fn list_fates(args: &Args, hub: &Client) -> Result<()> {
    let (name, mut clusters) = (&args.name, removals::clusters(hub).await?);
    for metadata in clusters.iter_mut().map(|cluster| &mut cluster.metadata).filter(|metadata| metadata.name == *name) {
        metadata.deletion_timestamp = Some(time::now());
        metadata.annotations.remove(ON_UNJOIN);
        metadata.annotations.extend(args.keep_workloads.then(|| (ON_UNJOIN.into(), KEEP_WORKLOADS.into())));
    }
    let world = removals::world(clusters.into_iter().collect(), removals::works(hub, None, "").await?);
    let mut bindings = removals::bindings_in(hub, &world, name).await?;
    let outlook = forecast(world.clone(), &mut bindings);
    let bindings = std::collections::BTreeMap::from_iter(bindings.iter().map(|it| (removals::work_name(it), it)));
    let (released, unbound) =
        (Verdict::Remove(Removal { reason: Reason::Unjoined, fate: Fate::Release }), Default::default());
    for (_, own, work) in
        world.works().filter(|(cluster, _, work)| cluster == name && !is_the_hubs_own(&work.metadata.labels))
    {
        let verdict = outlook.verdicts.get(own).and_then(|all| all.get(name)).unwrap_or(&released);
        let would = removals::would(verdict, bindings.get(own).copied().unwrap_or(&unbound));
        say(printable(&format!("{} {would}", Identity::of_manifest(work.manifest()))));
    }
    Ok(())
}

async fn remove_cluster(args: &Args, hub: &Client, cluster: &Value) -> Result<()> {
    let (name, uid) = (&args.name, &cluster["metadata"]["uid"]);
    let path = format!("{CLUSTERS}/{name}");
    let wish = async |wish: Option<&str>| {
        let patch = json!({"metadata": {"uid": uid, "annotations": {ON_UNJOIN: wish}}});
        hub.patch(&path, MERGE_PATCH, &patch)
            .await
            .map(drop)
            .or_else(|it| if it.is_not_found() { Ok(()) } else { Err(it) })
    };
    let gone = async |limit| {
        anyhow::Ok(poll(limit, async || Ok(hub.find(&path).await?.is_none().then_some(()))).await?.is_some())
    };
    // Each run states its own wish, so that none is left from one that failed.
    wish(args.keep_workloads.then_some(KEEP_WORKLOADS)).await?;
    if let Err(error) = hub.delete(&path, json!({"uid": uid})).await {
        wish(cluster.annotation(ON_UNJOIN).filter(|_| !cluster["metadata"]["deletionTimestamp"].is_null())).await.ok();
        return Err(error.into());
    }
    if gone(args.wait).await? {
        return Ok(());
    }
    if !args.force {
        let next = if cluster["spec"]["syncMode"] == "Pull" { "waits for its agent" } else { "keeps trying" };
        bail!(
            "{name} was not cleared within {:?}, and the hub {next}. `flotilla removals -C {name}` lists what has yet to \
             move. If the member is gone for good, add --force",
            args.wait
        );
    }
    // A member that answers can still have the hub's marks taken off what is left.
    let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
    let answers =
        cluster.items(&["status", "conditions"]).iter().any(is_ready) && cluster.annotation(RESTORED).is_none();
    if answers && !args.keep_workloads && !args.wait.is_zero() {
        wish(Some(KEEP_WORKLOADS)).await?;
        if gone(args.wait).await? {
            return Ok(writeln!(io::stderr(), "warning: not all had moved in time, and the rest is left running")?);
        }
    }
    wish(Some("abandon")).await?;
    if !gone(ABANDON_WAIT).await? {
        bail!("{name} is still held: see the finalizers in `kubectl get cluster {name} -o yaml`");
    }
    Ok(writeln!(io::stderr(), "warning: the member did not answer in time, so copies may still be running in it")?)
}

async fn close_account(cluster: &Value, member: &Member, has_our_agent: bool) -> Result<()> {
    if let Some(account) = Account::of(cluster) {
        for left in account.close(&member.client, None).await? {
            writeln!(io::stderr(), "note: the member keeps the account {left}, since Karmada may use it")?;
        }
    }
    // The hub has removed these, unless it was told to keep its copies or gave up.
    let mut paths =
        Vec::from(["clusterroles", "clusterrolebindings"].map(|kind| object_path(RBAC, kind, "", IMPERSONATOR_ROLE)));
    paths.extend(has_our_agent.then(|| object_path("v1", "secrets", SYSTEM_NAMESPACE, pull::SECRET_NAME)));
    for path in paths.iter().rev() {
        match member.client.delete(path, json!({})).await {
            Err(error) if !error.is_not_found() => {
                return Err(error).with_context(|| format!("cannot delete {path} in the member"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn warn_if_forced(args: &Args, error: anyhow::Error) -> Result<()> {
    if args.force { Ok(writeln!(io::stderr(), "warning: {error:#}")?) } else { Err(error) }
}
