//! What `join` and `unjoin` share: telling a hub from a member, and writing to either.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use flotilla_api::json::Json;
use flotilla_api::selector::is_dns_subdomain;
use flotilla_api::well_known::SYSTEM_LABEL;
use flotilla_client::{self as client, APPLY_PATCH, Client, Config};
use serde_json::{Value, json};

pub const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";
pub const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub const FIELD_MANAGER: &str = "flotilla-join";
/// With `karmada-es-` in front it must still be a namespace's name, and Karmada stops here.
const MAX_NAME: usize = 48;

/// A member, reached with the user's own credential.
pub struct Member {
    pub config: Config,
    pub client: Client,
    /// The UID of its `kube-system`, which stays the same for a cluster's whole life.
    pub id: String,
}

impl Member {
    pub async fn connect(config: Config) -> Result<Self> {
        let client = Client::new(config.clone())?;
        let id = identity(&client)
            .await
            .with_context(|| format!("cannot read the member at {} (--cluster-kubeconfig)", config.cluster_url))?;
        Ok(Self { config, client, id })
    }
}

pub fn cluster_name(name: &str) -> Result<String, String> {
    let valid = is_dns_subdomain(name) && !name.contains('.') && name.len() <= MAX_NAME;
    valid.then(|| name.into()).ok_or(format!("use at most {MAX_NAME} lower-case letters, digits and inner hyphens"))
}

pub async fn identity(server: &Client) -> Result<String> {
    Ok(server.get("/api/v1/namespaces/kube-system").await?.text(&["metadata", "uid"]).into())
}

/// The hub's Clusters. If it is no hub, says what it is instead.
pub async fn clusters(hub: &Client, url: &http::Uri, member: Option<&Member>) -> Result<Vec<Value>> {
    if let Some(list) = hub
        .find(CLUSTERS)
        .await
        .with_context(|| format!("cannot list the clusters of the hub at {url} (--kubeconfig)"))?
    {
        return Ok(list.items(&["items"]).to_vec());
    }
    if let Some(member) = member
        && matches!(member.client.find(CLUSTERS).await, Ok(Some(_)))
    {
        bail!(
            "the kubeconfigs are swapped: --kubeconfig leads to a plain cluster ({url}), and --cluster-kubeconfig to the hub \
             ({}). --kubeconfig is the hub's, and --cluster-kubeconfig the member's",
            member.config.cluster_url
        );
    }
    bail!(
        "{url} is not a hub: give the admin.kubeconfig that `flotilla serve` wrote as --kubeconfig, or export KUBECONFIG"
    )
}

/// An object, and its path.
pub struct Placed {
    pub path: String,
    pub object: Value,
}

impl Placed {
    pub fn new(
        api_version: &str,
        (kind, plural): (&str, &str),
        namespace: &str,
        name: &str,
        mut object: Value,
    ) -> Self {
        let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": {SYSTEM_LABEL: "true"}}});
        json_patch::merge(&mut object, &head);
        object.set(&["metadata", "namespace"], Some(namespace).filter(|name| !name.is_empty()));
        Self { path: client::object_path(api_version, plural, namespace, name), object }
    }

    pub async fn apply(&self, server: &Client) -> Result<Value> {
        let applied = server
            .patch(&format!("{}?fieldManager={FIELD_MANAGER}&force=true", self.path), APPLY_PATCH, &self.object)
            .await;
        applied.with_context(|| format!("cannot write the {} {}", self.object.text(&["kind"]), self.object.name()))
    }
}

/// Asks until there is an answer, or `None` once `limit` has passed.
pub async fn poll<T>(limit: Duration, ask: impl AsyncFn() -> Result<Option<T>>) -> Result<Option<T>> {
    let (began, mut pause) = (tokio::time::Instant::now(), Duration::from_millis(10));
    loop {
        let answer = ask().await?;
        if answer.is_some() || began.elapsed() >= limit {
            return Ok(answer);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}
