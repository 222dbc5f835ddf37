//! The hub as a push-mode agent sees it: this process's own cache and registry.

use std::sync::Arc;

use flotilla_agent::Hub;
use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::ClusterStatus;
use flotilla_api::karmada::work::WorkStatus;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTERS, WORK_FINALIZER, WORKS, execution_namespace};
use flotilla_controllers::{Context, report};
use serde_json::json;

pub struct InProcess {
    context: Arc<Context>,
    id: String,
    cluster: ObjectKey,
    namespace: String,
}

impl InProcess {
    pub fn new(context: Arc<Context>, cluster: &str) -> Result<Self, ApiError> {
        let (id, namespace) = (context.registry.hub_id()?, execution_namespace(cluster));
        Ok(Self { context, id, cluster: CLUSTERS.key("", cluster), namespace })
    }
}

impl Hub for InProcess {
    fn id(&self) -> &str {
        &self.id
    }

    fn cluster(&self) -> Option<Arc<Object>> {
        self.context.registry.cache().get(&self.cluster)
    }

    fn work(&self, name: &str) -> Option<Arc<Object>> {
        self.context.registry.cache().get(&WORKS.key(&self.namespace, name))
    }

    fn works(&self) -> Vec<Arc<Object>> {
        self.context.registry.cache().snapshot(&WORKS).range(Some(&self.namespace), None).cloned().collect()
    }

    async fn report_cluster(&self, cluster: &Arc<Object>, status: ClusterStatus) -> Result<(), ApiError> {
        self.context.registry.set_status(cluster, json!(status)).await.map(drop)
    }

    async fn report_work(&self, work: &Arc<Object>, status: WorkStatus) -> Result<(), ApiError> {
        report(&self.context, work, status).await
    }

    async fn release_work(&self, work: &Arc<Object>) -> Result<(), ApiError> {
        self.context.registry.set_finalizer(work, WORK_FINALIZER, false).await.map(drop)
    }
}
