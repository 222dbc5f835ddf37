//! Reads a member, through the hub's cluster proxy or with the user's own kubeconfig. It writes nothing there.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flotilla_agent::Apis;
use flotilla_api::condition;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{Cluster, READY};
use flotilla_api::resource::{Catalog, group_and_version};
use flotilla_client::{Client, Config, collection_path, escape, load_config};
use serde_json::Value;

use super::lists::{self, Lists};
use crate::account::KarmadasAccess;
use crate::membership::{CLUSTERS, identity};

/// Records of what happened, which nobody deploys.
pub(crate) const RECORDS: [(&str, &str); 5] = [
    ("", "Event"),
    ("events.k8s.io", "Event"),
    ("coordination.k8s.io", "Lease"),
    ("metrics.k8s.io", "PodMetrics"),
    ("storage.k8s.io", "CSIStorageCapacity"),
];

pub struct Member {
    pub cluster: Cluster,
    client: Client,
    apis: Apis,
}

impl Member {
    pub async fn through_hub(hub: &Client, config: &Config, name: &str) -> Result<Self> {
        let (cluster, mut config) = (joined(hub, name).await?, config.clone());
        let server = config.cluster_url.to_string();
        config.cluster_url = format!("{}{CLUSTERS}/{}/proxy", server.trim_end_matches('/'), escape(name)).parse()?;
        Self::new(cluster, Client::new(config)?).await.with_context(|| format!("cannot read {name} through the hub"))
    }

    pub async fn directly(hub: &Client, file: Option<&Path>, context: Option<&str>, name: &str) -> Result<Self> {
        let (cluster, config) = (joined(hub, name).await?, load_config(file, context)?);
        let (url, client) = (config.cluster_url.clone(), Client::new(config)?);
        let cannot = || format!("cannot read the member at {url} (--cluster-kubeconfig)");
        // Or one cluster's objects would overwrite another's.
        let id = identity(&client).await.with_context(cannot)?;
        ensure!(
            cluster.spec.id == id,
            "{url} is not the cluster that is joined as {name}: check --cluster-kubeconfig and --cluster-context"
        );
        Self::new(cluster, client).await.with_context(cannot)
    }

    async fn new(cluster: Cluster, client: Client) -> Result<Self> {
        let apis = Apis::default().refreshed(&client).await?.unwrap_or_default();
        Ok(Self { cluster, client, apis })
    }

    pub fn name(&self) -> &str {
        &self.cluster.metadata.name
    }

    pub fn serves(&self, api_version: &str, kind: &str) -> bool {
        self.apis.find(api_version, kind).is_some()
    }

    pub async fn karmadas_access(&self) -> Result<KarmadasAccess, ApiError> {
        KarmadasAccess::read(&self.client).await
    }

    /// Its own object with the kind and name of `like`.
    pub async fn find(&self, like: &Value) -> Result<Option<Value>> {
        self.find_in(&Lists::default(), like).await
    }

    /// What makes [`Self::find_in`] quick for all of `likes`.
    pub async fn lists<'a>(&self, likes: impl IntoIterator<Item = &'a Value>) -> Lists {
        Lists::read(&self.client, likes.into_iter().filter_map(|like| Some((self.collection_of(like)?, like)))).await
    }

    pub async fn find_in(&self, lists: &Lists, like: &Value) -> Result<Option<Value>> {
        let Some(collection) = self.collection_of(like) else { return Ok(None) };
        let found = lists.find(&self.client, &collection, like.name()).await;
        found.with_context(|| format!("cannot read {} in {}", super::title(like), self.name()))
    }

    fn collection_of(&self, like: &Value) -> Option<String> {
        let api = self.apis.find(like.text(&["apiVersion"]), like.text(&["kind"]))?;
        Some(collection_path(&api.api_version, &api.plural, if api.namespaced { like.namespace() } else { "" }))
    }

    /// All that a namespace holds of the `wanted` groups and kinds, in a version that the hub serves if there is one.
    pub async fn contents(
        &self,
        namespace: &str,
        hub: &Catalog,
        wanted: impl Fn(&str, &str) -> bool,
        note: impl Fn(String),
    ) -> Result<Vec<Value>> {
        for api_version in self.apis.silent() {
            note(format!("the {api_version} API of {} does not answer, so its objects are left out", self.name()));
        }
        let served = self.apis.enablements();
        let own = served.iter().flat_map(|api| api.resources.iter().map(|one| (&*api.group_version, &*one.kind)));
        let hubs = hub.all().iter().map(|resource| (&*resource.api_version, &*resource.kind));
        let (mut seen, mut objects) = (BTreeSet::from(RECORDS), Vec::new());
        for (api_version, kind) in hubs.chain(own) {
            let group = group_and_version(api_version).0;
            let api = self.apis.find(api_version, kind).filter(|api| api.namespaced && wanted(group, kind));
            let Some(api) = api.filter(|_| seen.insert((group, kind))) else { continue };
            match lists::list(&self.client, &collection_path(api_version, &api.plural, namespace), api_version, kind)
                .await
            {
                Ok(listed) => objects.extend(listed),
                // Such as a review, which can only be created.
                Err(error) if matches!(error.code, 404 | 405) => {}
                Err(error) if hub.by_kind(api_version, kind).is_none() => {
                    note(format!("the {} of {} are left out: {error}", api.plural, self.name()));
                }
                Err(error) => {
                    let plural = api.plural;
                    return Err(error).context(format!("cannot list {plural}; `--exclude {plural}` goes without them"));
                }
            }
        }
        Ok(objects)
    }
}

async fn joined(hub: &Client, name: &str) -> Result<Cluster> {
    let found = hub.find(&format!("{CLUSTERS}/{}", escape(name))).await?;
    let found = found.with_context(|| format!("no cluster is joined as {name}: see `kubectl get clusters`"))?;
    let cluster: Cluster = serde_json::from_value(found)?;
    ensure!(
        condition::holds(&cluster.status.conditions, READY) && cluster.metadata.deletion_timestamp.is_none(),
        "{name} is not ready: see `kubectl describe cluster {name}`"
    );
    Ok(cluster)
}
