//! The Cluster objects of a management cluster, in either version of Cluster API. It only reads.

use anyhow::{Context, Result, bail};
use flotilla_api::json::Json;
use flotilla_client::{Client, collection_path, escape, object_path};
use serde_json::Value;

use super::kubeconfig::config_in;
use crate::membership::Member;

/// On one of Cluster API's Clusters: the name to join it under, if not its own.
pub const NAME: &str = "flotilla.io/cluster-name";
const VERSIONS: [&str; 2] = ["cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"];

pub struct Source {
    pub client: Client,
    /// Empty for all.
    pub namespace: String,
    pub selector: String,
}

impl Source {
    /// It asks for the version each time, since an upgrade of Cluster API may withdraw one.
    pub async fn clusters(&self) -> Result<Vec<Value>> {
        for version in VERSIONS {
            let path = collection_path(version, "clusters", &self.namespace);
            let list = self.client.find(&format!("{path}?labelSelector={}", escape(&self.selector))).await;
            if let Some(list) = list.context("cannot list the management cluster's Clusters")? {
                return Ok(list.items(&["items"]).to_vec());
            }
        }
        bail!("the management cluster serves neither {}: check --cluster-api", VERSIONS.join(" nor "))
    }

    pub async fn connect(&self, cluster: &Value) -> Result<Member> {
        let name = format!("{}-kubeconfig", cluster.name());
        let secret = self.client.get(&object_path("v1", "secrets", cluster.namespace(), &name)).await;
        let secret = secret.with_context(|| format!("cannot read the Secret {name}"))?;
        Member::connect(config_in(&secret).with_context(|| format!("cannot use the Secret {name}"))?).await
    }
}

/// It does not wait for nodes, which may need a network plugin that the hub is to send.
pub fn is_ready(cluster: &Value) -> bool {
    let (status, initialized) = (&cluster["status"], &cluster["status"]["initialization"]);
    let in_v1beta1 = status["controlPlaneReady"] == true && status["infrastructureReady"] == true;
    let in_v1beta2 = initialized["controlPlaneInitialized"] == true && initialized["infrastructureProvisioned"] == true;
    (in_v1beta1 || in_v1beta2) && !is_deleting(cluster) && cluster["spec"]["paused"] != true
}

pub fn is_deleting(cluster: &Value) -> bool {
    !cluster["metadata"]["deletionTimestamp"].is_null()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_is_ready_once_its_control_plane_is_in_either_version() {
        let old = |control| json!({"controlPlaneReady": control, "infrastructureReady": true});
        let new = |control| json!({"initialization": {"controlPlaneInitialized": control, "infrastructureProvisioned": true}});
        for (cluster, expected) in [
            (json!({}), false),
            (json!({"status": old(true)}), true),
            (json!({"status": old(false)}), false),
            (json!({"status": new(true)}), true),
            (json!({"status": new(false)}), false),
            (json!({"status": new(true), "spec": {"paused": true}}), false),
            (json!({"status": new(true), "metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), false),
        ] {
            assert_eq!(is_ready(&cluster), expected, "{cluster}");
        }
    }
}
