//! Lets the write of a policy be answered only once the templates' statuses tell of it.
//!
//! A policy changes what runs, but no template's generation. So a tool that applies one and then waits for a rollout would
//! otherwise read the status from before it, and stop at once. The leader notes how far it has come, where any replica
//! can see that.

use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::{Collection, ObjectKey, Revision};
use flotilla_api::well_known::{
    BINDINGS, CLUSTER_BINDINGS, CLUSTER_OVERRIDES, CLUSTER_POLICIES, LEASES, OVERRIDES, POLICIES, SYSTEM_NAMESPACE,
};
use serde_json::{Value, json};

use super::Registry;
use crate::Cache;

/// A write is not kept waiting for longer, by a leader that is busy or away.
pub const SETTLING: Duration = Duration::from_secs(2);
const REVISION: &str = "flotilla.io/revision";

fn key() -> ObjectKey {
    LEASES.key(SYSTEM_NAMESPACE, "flotilla-settled")
}

/// Whether a write to this collection and namespace can change what has been sent already.
pub fn unsettles(cache: &Cache, collection: &Collection, namespace: &str) -> bool {
    let has_any = |bindings: Collection| {
        cache.snapshot(&bindings).range(Some(namespace).filter(|it| !it.is_empty()), None).next().is_some()
    };
    [POLICIES, CLUSTER_POLICIES, OVERRIDES, CLUSTER_OVERRIDES].contains(collection)
        && (has_any(BINDINGS) || namespace.is_empty() && has_any(CLUSTER_BINDINGS))
}

impl Registry {
    pub async fn await_settled(&self, revision: Revision) {
        let cache = self.cache();
        let wait = async {
            loop {
                let seen = cache.revision();
                if cache.get(&key()).and_then(|note| note.annotation(REVISION)?.parse().ok()) >= Some(revision) {
                    return;
                }
                cache.reached(Revision(seen.0 + 1)).await;
            }
        };
        tokio::time::timeout(SETTLING, wait).await.ok();
    }

    pub async fn note_settled(&self, revision: Revision) -> Result<(), ApiError> {
        let put = |note: &mut Value| note.set(&["metadata", "annotations", REVISION], revision.to_string());
        match self.cache().get(&key()) {
            Some(note) => self.edit(&note, put).await.map(drop),
            None => self
                .insert(&key(), json!({"metadata": {"annotations": {REVISION: revision.to_string()}}}))
                .await
                .map(drop),
        }
    }
}
