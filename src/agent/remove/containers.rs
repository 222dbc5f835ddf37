//! A namespace or a CRD takes all that it holds along, so the member itself is asked what that is.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::CARRIES_LABEL;
use flotilla_api::object::Object;
use flotilla_api::resource::group_and_version;
use flotilla_api::selector::Labels;
use flotilla_api::time;
use flotilla_api::well_known::WORK_FINALIZER;
use flotilla_client::{self as client, MERGE_PATCH};
use flotilla_plan::fate;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::is_absent;
use crate::copies::Address;
use crate::discovery::Api;
use crate::mark::{self, KEEP};
use crate::works::is_about_the_member;
use crate::{Agent, Hub};

#[derive(PartialEq)]
pub(super) enum Contents {
    Nothing,
    /// Copies whose Works are being deleted. One of them may ask for the container to be kept.
    Leaving,
    /// The member cannot list one of its kinds, as happens for a moment when a CRD comes or goes.
    InDoubt,
    /// Or so it must be assumed, once a doubt has lasted.
    Something,
}

/// How long after its Work's deletion a container waits for a doubt to clear.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

impl Contents {
    fn doubted(work: &Object, container: &Value, why: &str) -> Self {
        let deleted = work.meta.deletion_timestamp.as_deref().and_then(time::parse);
        if deleted.is_some_and(|deleted| Timestamp::now().duration_since(deleted).abs() < PATIENCE) {
            return Self::InDoubt;
        }
        tracing::info!(container = container.name(), why, "it is not deleted, since what it holds is unknown");
        Self::Something
    }
}

impl<H: Hub> Agent<H> {
    pub(super) async fn contents(&self, own: &Object, container: &Value) -> Result<Contents, ApiError> {
        let (group, kind) = (container.text(&["spec", "group"]), container.text(&["spec", "names", "kind"]));
        let namespace = if container["kind"] == "Namespace" { container.name() } else { "" };
        let is_inside = |manifest: &Value| match namespace {
            "" => group_and_version(manifest.text(&["apiVersion"])).0 == group && manifest["kind"] == kind,
            _ => manifest.namespace() == namespace,
        };
        let mut inside = self.hub.works();
        inside.retain(|other| other.key != own.key && other.has_finalizer(WORK_FINALIZER));
        inside.retain(|other| other.value().items(&["spec", "workload", "manifests"]).iter().any(is_inside));
        if !inside.is_empty() {
            inside.retain(|other| !other.is_deleting());
            return Ok(match inside.iter().all(|other| other.meta.labels.value_of(CARRIES_LABEL).is_some()) {
                true if inside.is_empty() => Contents::Leaving,
                // The hub withdraws those only once the namespace's Work is deleted.
                true => Contents::doubted(own, container, "it still holds imports"),
                false => Contents::Something,
            });
        }

        // A kind may have come since the last look.
        self.discover().await?;
        let apis = self.apis.read().clone();
        let is_of_the_crd = |api_version: &str| group_and_version(api_version).0 == group;
        let mut kinds = apis.stored();
        kinds.retain(|api| match namespace {
            "" => is_of_the_crd(&api.api_version) && api.kind == kind,
            _ => api.namespaced && !fate::is_a_record(group_and_version(&api.api_version).0, &api.kind),
        });
        let is_in_doubt = match namespace {
            // A CRD with no version served still has its objects.
            "" => kinds.is_empty(),
            _ => apis.silent().iter().any(|silent| !fate::holds_only_records(group_and_version(silent).0)),
        };
        let follows = |owner: &Value| {
            let api = apis.find_any(owner.text(&["apiVersion"]), owner.text(&["kind"]));
            !namespace.is_empty() && api.is_ok_and(|api| api.is_some_and(|api| api.namespaced))
        };
        if is_in_doubt {
            return Ok(Contents::doubted(own, container, "the member does not serve all its kinds"));
        }
        for api in kinds {
            let found =
                match self.list(&api, namespace, |object| fate::is_of_worth(&api.kind, object, follows), 1).await {
                    Err(error) if is_about_the_member(&error) => return Err(error),
                    Err(error) => {
                        let why = format!("{} cannot be listed: {error}", api.kind);
                        return Ok(Contents::doubted(own, container, &why));
                    }
                    Ok(objects) => objects.first().map(|object| object.name().to_owned()),
                };
            if let Some(found) = found {
                let (container, kind) = (container.name(), &api.kind);
                tracing::info!(container, kind, found, "it is not deleted, since it holds what the hub did not send");
                return Ok(Contents::Something);
            }
        }
        Ok(Contents::Nothing)
    }

    /// The objects of a kind that are `wanted`, page by page until there are `enough`.
    pub(super) async fn list(
        &self,
        api: &Api,
        namespace: &str,
        wanted: impl Fn(&Value) -> bool,
        enough: usize,
    ) -> Result<Vec<Value>, ApiError> {
        let path = client::collection_path(&api.api_version, &api.plural, namespace);
        let (mut found, mut next) = (Vec::new(), String::new());
        loop {
            let mut page = self.member.get(&format!("{path}?limit=100&continue={}", client::escape(&next))).await?;
            next = page.text(&["metadata", "continue"]).into();
            found.extend(page.items_mut(&["items"]).iter_mut().filter(|item| wanted(item)).map(Value::take));
            if next.is_empty() || found.len() >= enough {
                return Ok(found);
            }
        }
    }

    /// A released copy must not go down later with its namespace or its CRD.
    pub(super) async fn protect_containers(&self, address: &Address) -> Result<(), ApiError> {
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
                let mut patch = json!({"metadata": mark::preconditions(&container)});
                patch.set(&["metadata", "annotations", KEEP], "true");
                self.member.patch(&path, MERGE_PATCH, &patch).await?;
            }
        }
        Ok(())
    }
}
