//! What every cluster holds from its first start. Replicas may race here: whoever loses has nothing left to do.

use flotilla_api::codec::yaml_documents;
use flotilla_api::error::ApiError;
use flotilla_api::extension::crd::{Names, Status, next_status};
use flotilla_api::json::Json;
use flotilla_api::mcs;
use flotilla_api::well_known::{CLUSTER_NAMESPACE, CRDS, NAMESPACES, SERVICES, SYSTEM_NAMESPACE};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Registry;

const VERSIONS: &[&str] = &["spec", "versions"];

impl Registry {
    /// The UID of `kube-system`, which tells this hub from every other for as long as its data lives.
    pub fn hub_id(&self) -> Result<String, ApiError> {
        let system = NAMESPACES.key("", "kube-system");
        Ok(self.cache().get(&system).ok_or_else(|| ApiError::not_found(&system))?.meta.uid.to_string())
    }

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
        let mut definitions = yaml_documents(include_bytes!("definitions.yaml")).map_err(ApiError::internal)?;
        for crd in mcs::definitions()? {
            self.add_versions(&crd).await;
            definitions.push(crd);
        }
        let defined = futures::future::try_join_all(definitions.into_iter().map(|crd| self.define(crd)));
        futures::try_join!(self.ensure(SERVICES.key("default", "kubernetes"), service), defined).map(drop)
    }

    /// Gives a stored definition the versions of `crd` that it lacks. A full disk must not stop a start.
    async fn add_versions(&self, crd: &Value) {
        let Some(old) = self.cache().get(&CRDS.key("", crd.name())) else { return };
        if let Some(versions) = with_missing_versions(&old.value(), crd)
            && let Err(error) = self.edit(&old, |new| new.set(VERSIONS, versions)).await
            && !error.is_conflict()
        {
            tracing::warn!(definition = crd.name(), %error, "its new versions are not served until the next start");
        }
    }

    /// Established from the start, so that its kind is served by the time that the hub is ready.
    async fn define(&self, mut crd: Value) -> Result<(), ApiError> {
        let names = Names::deserialize(crd.at(&["spec", "names"])).map_err(ApiError::internal)?;
        let status = next_status(&self.catalog(), crd.text(&["spec", "group"]), &names, false, Status::default());
        crd["status"] = json!(status);
        self.ensure(CRDS.key("", crd.name()), crd).await
    }
}

/// None if `stored` lacks none. What a user has written stays as it is, and so does the version that it is stored in.
fn with_missing_versions(stored: &Value, crd: &Value) -> Option<Vec<Value>> {
    let is_known = |version: &Value| stored.items(VERSIONS).iter().any(|known| known["name"] == version["name"]);
    let mut missing = Vec::from_iter(crd.items(VERSIONS).iter().filter(|version| !is_known(version)).cloned());
    if missing.is_empty() {
        return None;
    }
    // The hub's own, from an earlier release, also needs the fields that its schema has gained.
    if stored.items(&["metadata", "managedFields"]).is_empty() && stored["metadata"]["generation"] == 1 {
        return Some(crd.items(VERSIONS).to_vec());
    }
    for version in &mut missing {
        version.set(&["storage"], false);
    }
    Some([stored.items(VERSIONS), &missing[..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_definition_only_gains_the_versions_that_it_lacks() {
        let crd = mcs::definitions().unwrap().remove(0);
        let theirs = json!({"name": "v1beta1", "storage": true, "schema": "theirs"});
        let mut stored = json!({"metadata": {"generation": 1}, "spec": {"versions": [theirs]}});
        assert_eq!(with_missing_versions(&stored, &crd).unwrap(), crd.items(VERSIONS));

        stored.set(&["metadata", "managedFields"], json!([{"manager": "kubectl"}]));
        let mut alpha = crd.items(VERSIONS)[0].clone();
        alpha.set(&["storage"], false);
        assert_eq!(with_missing_versions(&stored, &crd), Some(vec![theirs, alpha]));
        assert_eq!(with_missing_versions(&crd, &crd), None);
    }
}
