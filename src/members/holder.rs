//! The Lease that tells the other replicas where a cluster's tunnel ends.
//!
//! It is a hint, and is never renewed. A replica that finds it wrong deletes it, and any replica that does hold a tunnel
//! writes it again. So a crash leaves nothing that lasts, and a steady tunnel writes nothing.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTERS, LEASES, SYSTEM_NAMESPACE};
use flotilla_store::registry::Registry;
use serde_json::json;

pub struct Holder {
    /// The replica's `HOST:PORT`.
    pub address: String,
    lease: Arc<Object>,
}

impl Holder {
    pub fn of(registry: &Registry, cluster: &str) -> Option<Self> {
        let lease = registry.cache().get(&key(cluster))?;
        Some(Self { address: lease.value().text(&["spec", "holderIdentity"]).into(), lease })
    }

    pub async fn claim(registry: &Registry, cluster: &str, address: &str) -> Result<(), ApiError> {
        let owner = CLUSTERS.key("", cluster);
        let owner = registry.cache().get(&owner).ok_or_else(|| ApiError::not_found(&owner))?;
        let owner = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "name": cluster, "uid": owner.meta.uid});
        // The time makes each claim a new version, which a deletion meant for the last claim will miss.
        let spec = json!({"holderIdentity": address, "acquireTime": format!("{:.6}", jiff::Timestamp::now())});
        let lease = json!({"metadata": {"ownerReferences": [owner]}, "spec": spec});
        match Self::of(registry, cluster) {
            Some(old) => registry.edit(&old.lease, |new| json_patch::merge(new, &lease)).await.map(drop),
            None => registry.insert(&key(cluster), lease).await.map(drop),
        }
    }

    /// Does nothing if there has been a claim since.
    pub async fn retract(self, registry: &Registry) {
        if let Err(error) = registry.remove(&self.lease).await {
            tracing::debug!(%error, "a tunnel's Lease stays");
        }
    }
}

fn key(cluster: &str) -> ObjectKey {
    LEASES.key(SYSTEM_NAMESPACE, &format!("tunnel-{cluster}"))
}
