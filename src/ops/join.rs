//! Makes an account for the hub in a member, and registers the member with that account's token.
//!
//! The user's own credential never reaches the hub. Running it again is safe, and mends a lost token or a new address.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::condition::{self, Condition};
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{OWN_ACCOUNT, READY};
use flotilla_api::karmada::taint::{NO_SCHEDULE, UNSCHEDULABLE};
use flotilla_api::time;
use flotilla_api::well_known::SYSTEM_LABEL;
use flotilla_client::{Client, Config, MERGE_PATCH, member_proxy_url, member_secret_data, object_path};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::account::{Account, KarmadasAccess};
use crate::membership::{self, CLUSTERS, FIELD_MANAGER, Member, Placed, poll};
use crate::remark::{Remark, Tell};
use crate::taint;

const TOKEN_WAIT: Duration = Duration::from_secs(30);
const READY_WAIT: Duration = Duration::from_secs(10);

pub struct Request<'a> {
    pub name: &'a str,
    /// Of the hub's account in the member, and of its token on the hub.
    pub namespace: &'a str,
    pub provider: Option<&'a str>,
    pub region: Option<&'a str>,
    pub zones: &'a [String],
    pub labels: BTreeMap<String, String>,
    pub cordon: bool,
    pub dry_run: bool,
}

/// Returns the cluster's Ready condition, if it has one by then.
pub async fn join(request: &Request<'_>, config: Config, member: Member, tell: Tell) -> Result<Option<Condition>> {
    let Request { name, namespace, .. } = *request;
    let hub = Client::new(config.clone())?;
    let joined = membership::clusters(&hub, &config.cluster_url, Some(&member)).await?;
    if membership::identity(&hub).await.context("cannot read the hub's kube-system namespace")? == member.id {
        bail!("the hub cannot join itself: both kubeconfigs lead to it. Give the member's as --cluster-kubeconfig");
    }
    check_identity(name, &member, &joined)?;
    let karmadas = async || KarmadasAccess::read(&member.client).await.context("cannot read the member's RBAC");
    ensure!(
        !karmadas().await?.is_in(namespace),
        "`karmadactl unjoin` deletes the namespace {namespace} with every account in it: leave out --cluster-namespace"
    );
    let account = Account::new(name, namespace);
    let (mut cluster, is_new) = (cluster(request, &member, &account), joined.iter().all(|it| it.name() != name));
    let extras = extras(request);
    if is_new {
        // In the same write, so that nothing is placed before they hold.
        json_patch::merge(&mut cluster.object, &extras);
    }
    // First, so that whatever the hub would refuse leaves nothing behind in the member.
    let trial = format!("{}?dryRun=All&fieldManager={FIELD_MANAGER}&force=true", cluster.path);
    hub.patch(&trial, flotilla_client::APPLY_PATCH, &cluster.object).await.context("the hub refuses the cluster")?;
    if request.dry_run {
        return Ok(None);
    }

    ensure_namespace(&member.client, namespace).await.context("in the member")?;
    let (own, impersonator) = (account.parts(), account.impersonator());
    let tokens = futures::try_join!(make_account(&own, &member.client), make_account(&impersonator, &member.client));
    let (own, impersonator) = tokens.context("in the member")?;
    let secret = |name: &str, data| Placed::new("v1", ("Secret", "secrets"), namespace, name, json!({"data": data}));
    let secrets = [
        secret(name, member_secret_data(&own, &member.config)),
        secret(&impersonator_secret(name), json!({"token": impersonator})),
    ];
    ensure_namespace(&hub, namespace).await?;
    for secret in &secrets {
        secret.apply(&hub).await?;
    }
    let stored = cluster.apply(&hub).await?;
    if is_new {
        // Under a second name, so that a join without these flags does not take them away.
        hub.patch(
            &format!("{}?fieldManager={FIELD_MANAGER}-once", cluster.path),
            flotilla_client::APPLY_PATCH,
            &extras,
        )
        .await?;
    } else {
        hub.patch(&cluster.path, MERGE_PATCH, &json!({"metadata": extras["metadata"]})).await?;
        taint::edit(&hub, name, false, |cluster| if request.cordon { taint::cordon(cluster) } else { Ok(()) }).await?;
    }
    let owner =
        json!({"apiVersion": stored["apiVersion"], "kind": "Cluster", "name": name, "uid": stored["metadata"]["uid"]});
    for secret in &secrets {
        hub.patch(&secret.path, MERGE_PATCH, &json!({"metadata": {"ownerReferences": [owner]}})).await?;
    }

    let ready = async || {
        let conditions = Vec::<Condition>::deserialize(hub.get(&cluster.path).await?.at(&["status", "conditions"]))
            .unwrap_or_default();
        anyhow::Ok(condition::find(&conditions, READY).cloned())
    };
    poll(READY_WAIT, async || Ok(ready().await?.filter(Condition::holds))).await?;
    if let Some(before) = joined.iter().find(|cluster| cluster.name() == name) {
        retire(before, &account, &secrets, &hub, &member)
            .await
            .context("it is joined, but keeps its former account")?;
    }
    if let Some(remedy) = karmadas().await?.remedy() {
        let risk = format!("Karmada can delete what it sent to {name}");
        tell(Remark::Note(format!("{risk}. Before the hub adopts any of that, {remedy}")));
    }
    ready().await
}

/// Does away with the credentials that a Cluster had `before`, if it has others now.
async fn retire(before: &Value, account: &Account, secrets: &[Placed], hub: &Client, member: &Member) -> Result<()> {
    let Some(former) = Account::of(before) else { return Ok(()) };
    former.close(&member.client, Some(account)).await?;
    for reference in ["secretRef", "impersonatorSecretRef"].map(|field| &before["spec"][field]) {
        let name = reference.text(&["name"]);
        let path = object_path("v1", "secrets", reference.text(&["namespace"]), name);
        // One under another name is the user's, and may serve other clusters.
        let was_stored_by_a_join = secrets.iter().any(|secret| secret.object.name() == name);
        if was_stored_by_a_join && secrets.iter().all(|secret| secret.path != path) && hub.find(&path).await?.is_some()
        {
            hub.delete(&path, json!({})).await?;
        }
    }
    Ok(())
}

/// One cluster under two names would have two agents fighting over its objects.
fn check_identity(name: &str, member: &Member, joined: &[Value]) -> Result<()> {
    if name == "impersonator" {
        bail!("the hub's account would have the name of the cluster proxy's role: choose another name");
    }
    for cluster in joined {
        let (other, same_cluster) = (cluster.name(), cluster.text(&["spec", "id"]) == member.id);
        match (other == name, same_cluster) {
            (false, true) => bail!(
                "this cluster is already joined as {other}: keep that name, or first run `flotilla unjoin {other}`"
            ),
            (true, false) => {
                bail!("another cluster is already joined as {name}: choose another name, or first unjoin it")
            }
            (true, true) if cluster["spec"]["syncMode"] != "Push" => {
                bail!("{name} is already registered, in pull mode")
            }
            (true, true) if !cluster["metadata"]["deletionTimestamp"].is_null() => {
                bail!("{name} is still being unjoined: finish that with `flotilla unjoin {name}`")
            }
            _ if impersonator_secret(name) == other || impersonator_secret(other) == name => {
                bail!("{name} and {other} would share a Secret on the hub: choose another name")
            }
            _ => {}
        }
    }
    Ok(())
}

fn cluster(
    Request { name, namespace, provider, region, zones, .. }: &Request,
    Member { config, id, .. }: &Member,
    account: &Account,
) -> Placed {
    let mut spec = json!({
        "id": id, "syncMode": "Push", "apiEndpoint": config.cluster_url.to_string().trim_end_matches('/'),
        "secretRef": {"namespace": namespace, "name": name},
        "impersonatorSecretRef": {"namespace": namespace, "name": impersonator_secret(name)},
    });
    spec.set(&["insecureSkipTLSVerification"], config.accept_invalid_certs.then_some(true));
    spec.set(&["proxyURL"], member_proxy_url(config));
    spec.set(&["provider"], *provider);
    spec.set(&["region"], *region);
    spec.set(&["zones"], Some(*zones).filter(|zones| !zones.is_empty()));
    let metadata = json!({"name": name, "annotations": {OWN_ACCOUNT: account.name()}});
    let object =
        json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": spec});
    Placed { path: format!("{CLUSTERS}/{name}"), object }
}

/// The part of the Cluster that is set once, and is then the user's.
fn extras(Request { name, labels, cordon, .. }: &Request) -> Value {
    let mut part = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}});
    part.set(&["metadata", "labels"], (!labels.is_empty()).then(|| json!(labels)));
    if *cordon {
        part.set(&["spec", "taints"], json!([{"key": UNSCHEDULABLE, "effect": NO_SCHEDULE, "timeAdded": time::now()}]));
    }
    part
}

fn impersonator_secret(cluster: &str) -> String {
    format!("{cluster}-impersonator")
}

/// Returns the account's token, in base64.
async fn make_account<const N: usize>(account: &[Placed; N], member: &Client) -> Result<String> {
    for part in account {
        part.apply(member).await?;
    }
    let secret = &account[N - 1];
    let token =
        poll(TOKEN_WAIT, async || Ok(member.get(&secret.path).await?["data"]["token"].as_str().map(String::from)))
            .await?;
    token.with_context(|| {
        format!(
            "no token appeared in the Secret {}/{}: is kube-controller-manager running?",
            secret.object.namespace(),
            secret.object.name()
        )
    })
}

pub async fn ensure_namespace(server: &Client, name: &str) -> Result<()> {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {SYSTEM_LABEL: "true"}}});
    match server.create("/api/v1/namespaces", &namespace).await {
        Err(error) if !error.is_conflict() => Err(error).with_context(|| format!("cannot make the namespace {name}")),
        _ => Ok(()),
    }
}
