//! The members, and what the hub is told to run on them.
//!
//! Clusters come in cells of four. Each cell has a policy that picks its Deployments by a label, and puts each on the
//! three clusters with the most room, so every decision asks the estimator and every copy has somewhere to fail over to.

use std::collections::HashSet;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_client::{Event, collection_path};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::hub::{CLUSTER_API, Hub};
use crate::member::{Identity, Member};

pub const CELL: usize = 4;
pub const COPIES: usize = 3;
/// Each one goes to every member, so their number stays the same at every size.
const NAMESPACES: usize = 10;
const REQUESTS_AT_ONCE: usize = 32;
pub const POLICY_API: &str = "policy.karmada.io/v1alpha1";

pub struct Fleet {
    pub members: Vec<Member>,
    identity: Identity,
    deployments: usize,
}

impl Fleet {
    pub async fn start(clusters: usize, deployments: usize) -> Result<Self> {
        let (identity, mut members) = (Identity::new()?, Vec::new());
        for index in 0..clusters {
            members.push(Member::start(cluster_name(index), &identity).await?);
        }
        Ok(Self { members, identity, deployments })
    }

    /// Makes everything but the Deployments, and returns once every cluster is ready.
    pub async fn join(&self, hub: &Hub) -> Result<()> {
        each(NAMESPACES, |index| hub.create("namespaces", namespace(&namespace_of(index)))).await?;
        hub.create("clustertaintpolicies", taint_policy()).await?;
        each(self.cells(), |cell| hub.create("propagationpolicies", cell_policy(cell))).await?;
        self.join_labelled(hub, |index| json!({"cell": (index / CELL).to_string()})).await
    }

    /// Returns once every cluster is ready.
    pub async fn join_labelled(&self, hub: &Hub, labels: impl Fn(usize) -> Value) -> Result<()> {
        each(self.members.len(), |index| self.join_one(hub, index, labels(index))).await?;
        for index in 0..self.members.len() {
            while !hub.is_ready(&cluster_name(index)).await? {
                tokio::time::sleep(crate::POLL).await;
            }
        }
        Ok(())
    }

    /// Stores what `flotilla join` would.
    async fn join_one(&self, hub: &Hub, index: usize, labels: Value) -> Result<()> {
        let (name, member) = (cluster_name(index), &self.members[index]);
        let secrets = [name.clone(), format!("{name}-impersonator")];
        let secrets = secrets.map(|name| json!({"namespace": "karmada-cluster", "name": name}));
        for metadata in &secrets {
            // As long as a service account's.
            let (token, authority) =
                (BASE64_STANDARD.encode("t".repeat(900)), BASE64_STANDARD.encode(&self.identity.pem));
            let data = json!({"token": token, "caBundle": authority});
            hub.create("secrets", json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
                .await?;
        }
        let cluster = json!({
            "apiVersion": CLUSTER_API, "kind": "Cluster",
            "metadata": {"name": name, "labels": labels},
            "spec": {
                "id": name, "syncMode": "Push", "apiEndpoint": format!("https://{}", member.address),
                "secretRef": secrets[0], "impersonatorSecretRef": secrets[1],
            },
        });
        hub.create("clusters", cluster).await
    }

    pub async fn deploy(&self, hub: &Hub) -> Result<()> {
        let template = deployment("NAMESPACE", "NAME", "CELL").to_string();
        let create = async |index: usize| {
            let (cell, name) = (index % self.cells(), format!("web-{index}"));
            let namespace = namespace_of(cell);
            let body =
                template.replace("NAMESPACE", &namespace).replace("NAME", &name).replace("CELL", &cell.to_string());
            hub.post(&collection_path("apps/v1", "deployments", &namespace), body).await
        };
        each(self.deployments, &create).await
    }

    /// Waits until the hub has shown each Deployment with all its copies ready.
    pub async fn summed(&self, hub: &Hub) {
        #[derive(Deserialize)]
        struct Metadata {
            name: String,
        }
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        let (mut events, mut ready) = (hub.client.follow("/apis/apps/v1/deployments"), HashSet::new());
        let sign = "NewReplicaSetAvailable";
        while ready.len() < self.deployments {
            if let Event::Present(json) = events.next().await
                && str::from_utf8(&json).is_ok_and(|json| json.contains(sign))
                && let Ok(Head { metadata }) = serde_json::from_slice(&json)
                && metadata.name != crate::probe::NAME
            {
                ready.insert(metadata.name);
            }
        }
    }

    /// Whether the running members hold every copy, the probe's too, and have reported each ready.
    pub fn is_complete(&self) -> bool {
        self.members.iter().map(Member::ready).sum::<usize>() >= (self.deployments + 1) * COPIES
    }

    pub fn writes(&self) -> usize {
        self.members.iter().map(Member::writes).sum()
    }

    fn cells(&self) -> usize {
        self.members.len() / CELL
    }
}

pub async fn each<F: Future<Output = Result<()>>>(count: usize, act: impl Fn(usize) -> F) -> Result<()> {
    stream::iter(0..count).map(act).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
}

pub fn cluster_name(index: usize) -> String {
    format!("member-{index}")
}

fn namespace_of(cell: usize) -> String {
    format!("team-{}", cell % NAMESPACES)
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn cell_policy(cell: usize) -> Value {
    let placement = json!({
        "clusterAffinity": {"labelSelector": {"matchLabels": {"cell": cell.to_string()}}},
        "spreadConstraints": [{"spreadByField": "cluster", "minGroups": COPIES, "maxGroups": COPIES}],
    });
    policy(&namespace_of(cell), &cell.to_string(), placement)
}

pub fn policy(namespace: &str, cell: &str, placement: Value) -> Value {
    let selector =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": {"matchLabels": {"cell": cell}}});
    json!({
        "apiVersion": POLICY_API, "kind": "PropagationPolicy",
        "metadata": {"namespace": namespace, "name": format!("cell-{cell}")},
        "spec": {"resourceSelectors": [selector], "placement": placement},
    })
}

fn taint_policy() -> Value {
    let when = |status| json!([{"conditionType": "Ready", "operator": "In", "statusValues": [status]}]);
    json!({
        "apiVersion": POLICY_API, "kind": "ClusterTaintPolicy", "metadata": {"name": "down"},
        "spec": {
            "addOnConditions": when("False"), "removeOnConditions": when("True"),
            "taints": [{"key": "example.com/down", "effect": "NoExecute"}],
        },
    })
}

pub fn deployment(namespace: &str, name: &str, cell: &str) -> Value {
    let container = json!({
        "name": "web", "image": "example.com/shop/web:1.4.2", "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": name, "cell": cell}},
        "spec": {
            "replicas": 1, "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
        },
    })
}
