//! Publishes each Cluster as a ClusterProfile, the inventory that SIG Multicluster's tools read.
//!
//! A profile only mirrors its Cluster: editing or deleting one changes nothing there. It holds no credential, and nothing
//! that changes with load. Another manager's profile is left alone, as is what others add to the status of ours.

use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{Cluster, READY, SyncMode};
use flotilla_api::karmada::window::TIME_ZONE;
use flotilla_api::well_known::{CLUSTER_NAMESPACE, CLUSTER_PROFILES, CLUSTERS, CRDS, SECRETS};
use flotilla_queue::Queue;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, WORKERS, trouble};

const MANAGER: &str = "flotilla";
const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
const VERSION: &str = "v1alpha1";

pub async fn run(context: Arc<Context>) {
    let queue = Queue::<Arc<str>>::new("profiles");
    let (noticed, observing) = (queue.clone(), context.clone());
    let _observer = context.registry.cache().observe_from(&[CLUSTERS, CLUSTER_PROFILES], move |change| {
        let key = change.key();
        let is_profile = key.collection == CLUSTER_PROFILES && *key.namespace == *CLUSTER_NAMESPACE;
        // A join names the Secret with a member's CA after its Cluster.
        let is_secret = || key.collection == SECRETS && observing.clusters.get(&CLUSTERS.key("", &key.name)).is_some();
        if key.collection == CLUSTERS || is_profile || is_secret() {
            noticed.add(key.name.clone());
        } else if key.collection == CRDS && *key.name == *CLUSTER_PROFILES.as_str() {
            for cluster in observing.clusters.all().keys() {
                noticed.add(cluster.name.clone());
            }
        }
    });
    trouble::run(&context.registry, &queue, WORKERS, |name| reconcile(&context, name)).await;
}

async fn reconcile(context: &Context, name: Arc<str>) -> Result<(), ApiError> {
    let (registry, cache) = (&context.registry, context.registry.cache());
    // The definition is the user's to replace or delete.
    let is_defined = cache.get(&CRDS.key("", CLUSTER_PROFILES.as_str())).is_some_and(|crd| !crd.is_deleting());
    if !is_defined || registry.catalog().stored(&CLUSTER_PROFILES).is_none_or(|stored| &*stored.version != VERSION) {
        return Ok(());
    }
    let key = CLUSTER_PROFILES.key(CLUSTER_NAMESPACE, &name);
    let old = cache.get(&key).map(|old| (old.value(), old));
    if old.as_ref().is_some_and(|(value, old)| old.is_deleting() || value["spec"]["clusterManager"]["name"] != MANAGER)
    {
        return Ok(());
    }
    let Some(cluster) = context.clusters.get(&CLUSTERS.key("", &name)) else {
        let Some((_, old)) = old else { return Ok(()) };
        return registry.remove(&old).await;
    };
    let reference = cluster.spec.secret_ref.as_ref();
    let secret = reference.and_then(|it| cache.get(&SECRETS.key(&it.namespace, &it.name))).map(|it| it.value());
    let mut new = old.as_ref().map_or_else(|| json!({}), |(value, _)| value.clone());
    describe(&mut new, &cluster, &secret.unwrap_or_default());
    match old {
        None => registry.insert(&key, new).await.map(drop),
        Some((value, _)) if value == new => Ok(()),
        Some((_, old)) => registry.replace(&old, new).await.map(drop),
    }
}

fn describe(profile: &mut Value, cluster: &Cluster, secret: &Value) {
    let Cluster { metadata, spec, status, .. } = cluster;
    profile.set(&["metadata", "labels"], json!(metadata.labels));
    profile.set(&["metadata", "labels", MANAGER_LABEL], MANAGER);
    profile.set(&["spec"], json!({"displayName": metadata.name, "clusterManager": {"name": MANAGER}}));
    let version = Some(&status.kubernetes_version).filter(|version| !version.is_empty());
    profile.set(&["status", "version"], version.map(|version| json!({"kubernetes": version})));

    let mut conditions = Vec::<Condition>::deserialize(profile.at(&["status", "conditions"])).unwrap_or_default();
    condition::set(&mut conditions, health(cluster));
    let is_joined = metadata.deletion_timestamp.is_none();
    let reason = if is_joined { "Joined" } else { "Unjoining" };
    condition::set(&mut conditions, Condition::new("Joined", is_joined, reason, ""));
    profile.set(&["status", "conditions"], json!(conditions));

    for (name, value) in [
        ("cluster.clusterset.k8s.io", spec.id.clone()),
        ("topology.kubernetes.io/region", spec.region.clone()),
        ("flotilla.io/zones", spec.zones.join(",")),
        ("flotilla.io/provider", spec.provider.clone()),
        ("flotilla.io/sync-mode", format!("{:?}", spec.sync_mode)),
        (TIME_ZONE, metadata.annotations.get(TIME_ZONE).cloned().unwrap_or_default()),
    ] {
        set_entry(profile, "properties", name, (!value.is_empty()).then(|| json!({"name": name, "value": value})));
    }
    let access = address(cluster, secret).map(|address| json!({"name": MANAGER, "cluster": address}));
    set_entry(profile, "accessProviders", MANAGER, access);
}

/// Without Ready's message, which may name addresses and changes with each sort of failure.
fn health(cluster: &Cluster) -> Condition {
    let ready = condition::find(&cluster.status.conditions, READY);
    let reason = ready.map(|ready| &*ready.reason).filter(|reason| !reason.is_empty());
    Condition {
        status: ready.map_or("Unknown", |ready| &ready.status).into(),
        ..Condition::new("ControlPlaneHealthy", false, reason.unwrap_or("NotReported"), "")
    }
}

/// As a kubeconfig has it. The hub knows no address of a pull member, and a proxy's may hold a password.
fn address(Cluster { spec, .. }: &Cluster, secret: &Value) -> Option<Value> {
    let is_public = spec.sync_mode == SyncMode::Push && !spec.proxy_url.contains('@');
    let config = flotilla_client::member_config(spec, secret).ok().filter(|_| is_public)?;
    let mut address = json!({"server": config.cluster_url.to_string().trim_end_matches('/')});
    address.set(&["certificate-authority-data"], secret["data"]["caBundle"].as_str().filter(|ca| !ca.is_empty()));
    address.set(&["tls-server-name"], config.tls_server_name);
    address.set(&["insecure-skip-tls-verify"], spec.insecure_skip_tls_verification.then_some(true));
    address.set(&["proxy-url"], Some(&*spec.proxy_url).filter(|url| !url.is_empty()));
    Some(address)
}

/// Sets or removes one entry of a list in the status, in its place.
fn set_entry(profile: &mut Value, list: &str, name: &str, entry: Option<Value>) {
    let mut entries = profile.items(&["status", list]).to_vec();
    let found = entries.iter().position(|entry| entry["name"] == name);
    entries.splice(found.map_or(entries.len()..entries.len(), |index| index..index + 1), entry);
    profile.set(&["status", list], Some(entries).filter(|entries| !entries.is_empty()));
}
