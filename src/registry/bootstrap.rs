//! What every cluster holds from its first start. Replicas may race here: whoever loses has nothing left to do.

use serde_json::json;

use super::Registry;
use crate::api::error::ApiError;
use crate::api::well_known::{CLUSTER_NAMESPACE, NAMESPACES, SERVICES, SYSTEM_NAMESPACE};

impl Registry {
    pub(super) async fn bootstrap(&self) -> Result<(), ApiError> {
        let names = ["default", "kube-system", "kube-public", "kube-node-lease", SYSTEM_NAMESPACE, CLUSTER_NAMESPACE];
        futures::future::try_join_all(names.map(|name| self.ensure(NAMESPACES.key("", name), json!({})))).await?;
        let service = json!({
            "metadata": {"labels": {"component": "apiserver", "provider": "kubernetes"}},
            "spec": {
                "clusterIP": "10.96.0.1", "clusterIPs": ["10.96.0.1"],
                "ports": [{"name": "https", "port": 443, "targetPort": 32443}],
            },
        });
        self.ensure(SERVICES.key("default", "kubernetes"), service).await
    }
}
