//! Deals with the copies of a Work that is being deleted. This is the only place that deletes from a member.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use super::copies::Address;
use super::mark::{self, KEEP};
use super::{Agent, Hub};
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::work::Work;
use crate::api::object::Object;
use crate::api::resource::group_and_version;
use crate::api::well_known::{AWAIT_REMOVAL, ON_UNJOIN, WORK_FINALIZER};
use crate::client::{self, JSON, MERGE_PATCH};

impl<H: Hub> Agent<H> {
    pub(super) async fn withdraw(&self, object: &Arc<Object>, work: &Work) -> Result<(), ApiError> {
        for manifest in work.spec.workload.manifests.iter().filter(|manifest| !manifest.name().is_empty()) {
            let (api_version, kind) = (manifest.text(&["apiVersion"]), manifest.text(&["kind"]));
            if self.apis.read().find(api_version, kind).is_none() {
                self.discover().await?;
            }
            // A member that serves no such kind holds no such object.
            let Some(api) = self.apis.read().find_any(api_version, kind)? else { continue };
            let address = Address::new(api, manifest);
            if let Some(live) = self.look_up(&address).await? {
                self.withdraw_copy(object, work, &address, &live).await?;
            }
            self.copies.forget(&address, &object.key.name);
        }
        self.endings.forget(object);
        self.hub.release_work(object).await
    }

    async fn withdraw_copy(
        &self,
        object: &Object,
        work: &Work,
        address: &Address,
        live: &Value,
    ) -> Result<(), ApiError> {
        let Some(mark) = self.mark_on(live, object) else { return Ok(()) };
        if mark.revision > object.revision {
            return Err(ApiError::conflict(&object.key, "the member holds a later revision of it"));
        }
        let cluster = self.hub.cluster();
        // Either wish leaves the copies, and with no Cluster there is no telling what was wished.
        let keeps_workloads = cluster
            .as_ref()
            .is_none_or(|cluster| cluster.is_deleting() && cluster.annotations().contains_key(ON_UNJOIN));
        let leaving = cluster.filter(|cluster| cluster.is_deleting());
        // On an unjoin, nobody has asked to be rid of what the member itself keeps in a namespace or under a CRD.
        let holds_more = mark::is_container(live)
            && (leaving.is_some() || live.annotation(KEEP).is_some() || self.is_inhabited(object, live)?);
        let done = if work.spec.preserve_resources_on_deletion == Some(true) {
            self.protect_containers(address).await?;
            self.member.patch(&address.path(), MERGE_PATCH, &mark::removal(live)).await
        } else if keeps_workloads || holds_more {
            self.member.patch(&address.path(), MERGE_PATCH, &mark::removal(live)).await
        } else if work.metadata.annotations.contains_key(AWAIT_REMOVAL) {
            // In the foreground, an object outlasts its pods. A later turn finds it gone.
            if live.at(&["metadata", "deletionTimestamp"]).is_null() {
                let options = json!({"propagationPolicy": "Foreground", "preconditions": mark::preconditions(live)});
                self.member.call(Method::DELETE, &address.path(), JSON, Some(&options)).await?;
            }
            Err(ApiError::conflict(&object.key, "its copy is still shutting down"))
        } else {
            self.member.delete(&address.path(), mark::preconditions(live)).await
        };
        match done {
            Err(error) => self.ensure_gone(address, error).await,
            Ok(_) => Ok(()),
        }
    }

    async fn look_up(&self, address: &Address) -> Result<Option<Value>, ApiError> {
        match self.member.get(&address.path()).await {
            Err(error) => self.ensure_gone(address, error).await.map(|()| None),
            Ok(live) => Ok(Some(live)),
        }
    }

    /// A 404 may also come from a gateway, or mean that the member has stopped serving this version of the kind.
    async fn ensure_gone(&self, address: &Address, error: ApiError) -> Result<(), ApiError> {
        if error.is_not_found() && error.details["name"] != address.name {
            self.discover().await?;
        }
        let is_served = self.apis.read().find(&address.api.api_version, &address.api.kind).is_some();
        if is_absent(&error) && is_served { Ok(()) } else { Err(error) }
    }

    /// Whether other Works keep copies in a namespace, or under a CRD. Those that are being deleted go first, since
    /// one of them may ask for the container to be kept.
    fn is_inhabited(&self, own: &Object, container: &Value) -> Result<bool, ApiError> {
        let is_inside = |manifest: &Value| match container.text(&["kind"]) {
            "Namespace" => manifest.namespace() == container.name(),
            _ => {
                group_and_version(manifest.text(&["apiVersion"])).0 == container.text(&["spec", "group"])
                    && manifest["kind"] == *container.at(&["spec", "names", "kind"])
            }
        };
        let mut inside = self.hub.works();
        inside.retain(|other| other.key != own.key && other.has_finalizer(WORK_FINALIZER));
        inside.retain(|other| other.value().items(&["spec", "workload", "manifests"]).iter().any(is_inside));
        if !inside.is_empty() && inside.iter().all(|other| other.is_deleting()) {
            return Err(ApiError::conflict(&own.key, "what it holds has yet to go"));
        }
        Ok(!inside.is_empty())
    }

    /// A preserved copy must not go down later with its namespace or its CRD.
    async fn protect_containers(&self, address: &Address) -> Result<(), ApiError> {
        let namespace = Some(&address.namespace)
            .filter(|name| !name.is_empty())
            .map(|name| client::object_path("v1", "namespaces", "", name));
        let group = address.api.api_version.split_once('/').map(|(group, _)| group).filter(|group| group.contains('.'));
        let definition = group.map(|group| format!("{}.{group}", address.api.plural));
        let definition = definition
            .map(|name| client::object_path("apiextensions.k8s.io/v1", "customresourcedefinitions", "", &name));
        for path in namespace.into_iter().chain(definition) {
            let container = match self.member.get(&path).await {
                Err(error) if is_absent(&error) => continue,
                found => found?,
            };
            if container.annotation(mark::APPLIED).is_some() && container.annotation(KEEP).is_none() {
                self.member.patch(&path, MERGE_PATCH, &json!({"metadata": {"annotations": {KEEP: "true"}}})).await?;
            }
        }
        Ok(())
    }
}

/// Whether an API server itself says that there is no such object.
fn is_absent(error: &ApiError) -> bool {
    error.is_not_found() && error.reason == "NotFound"
}
