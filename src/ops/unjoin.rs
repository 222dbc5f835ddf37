//! Deletes a Cluster, waits for the hub to clear the member, and then closes the hub's account there.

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
use flotilla_client::{Client, Config, MERGE_PATCH, object_path};
use flotilla_plan::forecast::forecast;
use flotilla_plan::removal::Verdict;
use serde_json::{Value, json};

use crate::account::Account;
use crate::forecast::removals;
use crate::membership::{self, CLUSTERS, Member, RBAC, poll};
use crate::remark::{Remark, Tell};

/// Once the hub has given up on the member, only its own store is left to clear.
const ABANDON_WAIT: Duration = Duration::from_secs(60);
const KEEP_WORKLOADS: &str = "keep-workloads";

pub struct Request<'a> {
    pub name: &'a str,
    /// Of the hub's account in the member.
    pub namespace: &'a str,
    pub keep_workloads: bool,
    pub force: bool,
    pub wait: Duration,
    pub tell: Tell,
}

/// An unjoin that has passed its checks, and has changed nothing yet.
pub struct Unjoining<'a> {
    request: Request<'a>,
    hub: Client,
    member: Option<Member>,
    cluster: Value,
}

impl<'a> Unjoining<'a> {
    /// `member` is the outcome of connecting to it, if the user said how.
    pub async fn check(request: Request<'a>, config: Config, member: Option<Result<Member>>) -> Result<Self> {
        let (name, hub) = (request.name, Client::new(config.clone())?);
        let member = member.transpose().or_else(|error| request.warn_if_forced(error).map(|()| None))?;
        let joined = membership::clusters(&hub, &config.cluster_url, member.as_ref()).await?;
        let Some(cluster) = joined.iter().find(|cluster| cluster.name() == name) else {
            bail!("no cluster is joined as {name}: see `kubectl get clusters`");
        };
        if let Some(member) =
            member.as_ref().filter(|member| !["", &member.id].contains(&cluster.text(&["spec", "id"])))
        {
            bail!(
                "--cluster-kubeconfig leads to {}, which is not the cluster that was joined as {name}",
                member.config.cluster_url
            );
        }
        let (given, actual) = (request.namespace, cluster.text(&["spec", "secretRef", "namespace"]));
        if given != ACCOUNT_NAMESPACE && !["", given].contains(&actual) {
            bail!("the hub's account for {name} is in {actual}, not in {given}: leave out --cluster-namespace");
        }
        if request.keep_workloads && is_pulled(cluster) && !has_our_agent(cluster) {
            bail!(
                "{name} was not registered by `flotilla register`, and karmada-agent would delete the workloads anyway. \
             Stop its agent, and then run `flotilla unjoin {name} --force --wait 0s`, which leaves them running"
            );
        }
        Ok(Self { request, hub, member, cluster: cluster.clone() })
    }

    /// What would become of each copy, in words.
    pub async fn fates(&self) -> Result<Vec<String>> {
        fates(&self.request, &self.hub).await
    }

    pub async fn carry_out(self) -> Result<()> {
        let Self { request, hub, member, cluster } = self;
        let Request { name, tell, .. } = request;
        if cluster.annotation(RESTORED).is_some() && !request.force {
            bail!("the hub knows {name} only from a backup: first run `flotilla approve {name}`, or add --force");
        }
        let uncleared = remove_cluster(&request, &hub, &cluster).await?;
        if let Some(warning) = uncleared {
            tell(Remark::Warning(warning.into()));
        }
        if let Some(member) = member {
            close_account(&cluster, &member, tell).await.or_else(|error| request.warn_if_forced(error))?;
        } else if let Some(account) = Account::of(&cluster).filter(|it| uncleared.is_some() || !it.closes_itself()) {
            tell(Remark::Note(account.advice()));
        }
        if is_pulled(&cluster) {
            tell(Remark::Note("its agent has nothing left to do: stop it".into()));
        }
        Ok(())
    }
}

impl Request<'_> {
    fn warn_if_forced(&self, error: anyhow::Error) -> Result<()> {
        if !self.force {
            return Err(error);
        }
        (self.tell)(Remark::Warning(format!("{error:#}")));
        Ok(())
    }
}

fn is_pulled(cluster: &Value) -> bool {
    cluster["spec"]["syncMode"] == "Pull"
}

fn has_our_agent(cluster: &Value) -> bool {
    cluster.annotation(REGISTRATION).is_some()
}

async fn fates(request: &Request<'_>, hub: &Client) -> Result<Vec<String>> {
    let (name, mut clusters) = (request.name, removals::clusters(hub).await?);
    for metadata in clusters.iter_mut().map(|cluster| &mut cluster.metadata).filter(|metadata| metadata.name == name) {
        metadata.deletion_timestamp = Some(time::now());
        metadata.annotations.remove(ON_UNJOIN);
        metadata.annotations.extend(request.keep_workloads.then(|| (ON_UNJOIN.into(), KEEP_WORKLOADS.into())));
    }
    let mut world = removals::world(clusters.into_iter().collect(), removals::works(hub, None, "").await?);
    world.fleet.tenancy = crate::forecast::tenancy(hub, "").await?;
    let mut bindings = removals::bindings_in(hub, &mut world, name).await?;
    let outlook = forecast(world.clone(), &mut bindings);
    let bindings = std::collections::BTreeMap::from_iter(bindings.iter().map(|it| (removals::work_name(it), it)));
    let (released, unbound) =
        (Verdict::Remove(Removal { reason: Reason::Unjoined, fate: Fate::Release }), Default::default());
    let mut fates = Vec::new();
    for (_, own, work) in
        world.works().filter(|(cluster, _, work)| *cluster == name && !is_the_hubs_own(&work.metadata.labels))
    {
        let verdict = outlook.verdicts.get(own).and_then(|all| all.get(name)).unwrap_or(&released);
        let would = removals::would(verdict, bindings.get(own).copied().unwrap_or(&unbound));
        fates.push(format!("{} {would}", Identity::of_manifest(work.manifest())));
    }
    Ok(fates)
}

/// Returns a warning if the member was not cleared.
async fn remove_cluster(request: &Request<'_>, hub: &Client, cluster: &Value) -> Result<Option<&'static str>> {
    let (name, uid) = (request.name, &cluster["metadata"]["uid"]);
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
    wish(request.keep_workloads.then_some(KEEP_WORKLOADS)).await?;
    if let Err(error) = hub.delete(&path, json!({"uid": uid})).await {
        wish(cluster.annotation(ON_UNJOIN).filter(|_| !cluster["metadata"]["deletionTimestamp"].is_null())).await.ok();
        return Err(error.into());
    }
    if gone(request.wait).await? {
        return Ok(None);
    }
    if !request.force {
        let next = if is_pulled(cluster) { "waits for its agent" } else { "keeps trying" };
        bail!(
            "{name} was not cleared within {:?}, and the hub {next}. `flotilla removals -C {name}` lists what has yet to \
             move. If the member is gone for good, add --force",
            request.wait
        );
    }
    // A member that answers can still have the hub's marks taken off what is left.
    let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
    let answers =
        cluster.items(&["status", "conditions"]).iter().any(is_ready) && cluster.annotation(RESTORED).is_none();
    if answers && !request.keep_workloads && !request.wait.is_zero() {
        wish(Some(KEEP_WORKLOADS)).await?;
        if gone(request.wait).await? {
            return Ok(Some("not all had moved in time, and the rest is left running"));
        }
    }
    wish(Some("abandon")).await?;
    if !gone(ABANDON_WAIT).await? {
        bail!("{name} is still held: see the finalizers in `kubectl get cluster {name} -o yaml`");
    }
    Ok(Some("the member did not answer in time, so copies may still be running in it"))
}

async fn close_account(cluster: &Value, member: &Member, tell: Tell) -> Result<()> {
    if let Some(account) = Account::of(cluster) {
        for left in account.close(&member.client, None).await? {
            tell(Remark::Note(format!("the member keeps the account {left}, since Karmada may use it")));
        }
    }
    // The hub has removed these, unless it was told to keep its copies or gave up.
    let mut paths =
        Vec::from(["clusterroles", "clusterrolebindings"].map(|kind| object_path(RBAC, kind, "", IMPERSONATOR_ROLE)));
    paths.extend(has_our_agent(cluster).then(|| object_path("v1", "secrets", SYSTEM_NAMESPACE, pull::SECRET_NAME)));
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
