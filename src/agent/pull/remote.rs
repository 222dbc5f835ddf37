//! The hub as an agent sees it over HTTPS: a copy of its Cluster and its Works, and conditional writes to them.
//!
//! A copy only ever moves forward, whether a version comes from a watch or as the answer to a write.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::ClusterStatus;
use flotilla_api::karmada::work::WorkStatus;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTERS, WORK_FINALIZER, WORKS, execution_namespace};
use flotilla_client::{self as client, MERGE_PATCH, object_path};
use parking_lot::RwLock;
use serde_json::{Value, json};

use super::contact::Contact;
use super::feed;
use crate::Hub;

pub const CLUSTER_API: &str = "cluster.karmada.io/v1alpha1";
pub const WORK_API: &str = "work.karmada.io/v1alpha1";
const JSON_PATCH: &str = "application/json-patch+json";

pub struct Remote {
    contact: Arc<Contact>,
    id: String,
    objects: RwLock<HashMap<ObjectKey, Arc<Object>>>,
}

impl Remote {
    pub fn new(contact: Arc<Contact>, id: String) -> Self {
        Self { contact, id, objects: RwLock::default() }
    }

    /// Returns whether more than its status is new.
    pub fn put(&self, new: Object) -> bool {
        let mut objects = self.objects.write();
        let held = objects.get(&new.key);
        if held.is_some_and(|held| held.revision >= new.revision) {
            return false;
        }
        let is_news = held.is_none_or(|held| !held.differs_only_in_status(&new));
        objects.insert(new.key.clone(), Arc::new(new));
        is_news
    }

    pub fn remove(&self, key: &ObjectKey) {
        self.objects.write().remove(key);
    }

    async fn set_status(&self, old: &Object, status: Value) -> Result<(), ApiError> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": old.revision.to_string()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let written = self.patch(&old.key, "/status", JSON_PATCH, &operations).await?;
        // Only in place of `old`: the watch may have brought a later version meanwhile, or its end.
        if let Some(new) = feed::object(&old.key.collection, written)
            && let Some(held) = self.objects.write().get_mut(&old.key).filter(|held| held.revision == old.revision)
        {
            *held = Arc::new(new);
        }
        Ok(())
    }

    /// No failure here is "unreachable", which the agent would take to be about its member.
    async fn patch(&self, key: &ObjectKey, part: &str, kind: &str, patch: &Value) -> Result<Value, ApiError> {
        if self.contact.is_away() {
            return Err(ApiError::unavailable("the hub is away"));
        }
        let (api, plural) = if key.collection == WORKS { (WORK_API, "works") } else { (CLUSTER_API, "clusters") };
        let path = object_path(api, plural, &key.namespace, &key.name) + part;
        self.contact.hub.patch(&path, kind, patch).await.map_err(|error| {
            if !matches!(error.code, 404 | 409 | 429) {
                self.contact.doubt();
            }
            if client::is_unreachable(&error) {
                ApiError::unavailable(format!("the hub is away: {error}"))
            } else {
                error
            }
        })
    }
}

impl Hub for &Remote {
    fn id(&self) -> &str {
        &self.id
    }

    fn cluster(&self) -> Option<Arc<Object>> {
        self.objects.read().get(&CLUSTERS.key("", &self.contact.cluster)).cloned()
    }

    fn work(&self, name: &str) -> Option<Arc<Object>> {
        self.objects.read().get(&WORKS.key(&execution_namespace(&self.contact.cluster), name)).cloned()
    }

    fn works(&self) -> Vec<Arc<Object>> {
        self.objects.read().values().filter(|object| object.key.collection == WORKS).cloned().collect()
    }

    async fn report_cluster(&self, cluster: &Arc<Object>, status: ClusterStatus) -> Result<(), ApiError> {
        self.set_status(cluster, json!(status)).await
    }

    async fn report_work(&self, work: &Arc<Object>, status: WorkStatus) -> Result<(), ApiError> {
        self.set_status(work, json!(status)).await
    }

    async fn release_work(&self, work: &Arc<Object>) -> Result<(), ApiError> {
        if !work.has_finalizer(WORK_FINALIZER) {
            return Ok(());
        }
        let others = Vec::from_iter(work.meta.finalizers.iter().map(|one| &**one).filter(|one| *one != WORK_FINALIZER));
        let patch = json!({"metadata": {"resourceVersion": work.revision.to_string(), "finalizers": others}});
        let released = self.patch(&work.key, "", MERGE_PATCH, &patch).await.map(drop);
        released.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }
}
