//! The hub's record of the members that Cluster API has brought, so that one which a person unjoins stays out.
//!
//! Each is a ConfigMap named after the member's identity, which outlasts a restart here and a `clusterctl move`.

use std::collections::HashMap;

use anyhow::{Context, Result};
use flotilla_api::json::Json;
use flotilla_api::well_known::CLUSTER_NAMESPACE;
use flotilla_client::{Client, collection_path, escape};
use serde_json::{Value, json};

use crate::membership::Placed;

const LABEL: &str = "flotilla.io/cluster-api";

/// By the member's identity, the UID of the object of Cluster API that it was last seen under.
pub struct Records(HashMap<String, String>);

impl Records {
    pub async fn read(hub: &Client) -> Result<Self> {
        let path =
            format!("{}?labelSelector={}", collection_path("v1", "configmaps", CLUSTER_NAMESPACE), escape(LABEL));
        let list =
            hub.get(&path).await.with_context(|| format!("cannot list the ConfigMaps in {CLUSTER_NAMESPACE}"))?;
        let entry = |record: &Value| (record.text(&["data", "id"]).into(), record.text(&["data", "uid"]).into());
        Ok(Self(list.items(&["items"]).iter().map(entry).collect()))
    }

    /// The identities, by the UIDs of their objects.
    pub fn by_source(&self) -> HashMap<&str, &str> {
        self.0.iter().map(|(id, uid)| (uid.as_str(), id.as_str())).collect()
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }
}

pub async fn write(hub: &Client, id: &str, source: &Value) -> Result<()> {
    let data = json!({"id": id, "uid": source["metadata"]["uid"], "cluster": super::title(source)});
    let object = json!({"metadata": {"labels": {LABEL: "true"}}, "data": data});
    // The identity is the member's word, so it does not go into a path as it is.
    let name = flotilla_api::digest::name("cluster-api", &id);
    Placed::new("v1", ("ConfigMap", "configmaps"), CLUSTER_NAMESPACE, &name, object).apply(hub).await.map(drop)
}
