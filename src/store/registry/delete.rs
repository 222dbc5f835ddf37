//! Deletion. An object that finalizers hold is only marked, and goes when the last one is taken away.

use std::sync::Arc;

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::extension::crd::CLEANUP_FINALIZER;
use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::resource::Resource;
use flotilla_api::time;
use flotilla_api::well_known::{
    ACCOUNT_NAMESPACE, CLUSTER_NAMESPACE, CLUSTERS, CRDS, NAMESPACES, PROTECTED_LABEL, cluster_of_namespace,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Attempt, Filter, Operation, Registry, Request, Target, metadata};
use crate::Write;

/// A manifest that was exported from a cluster brings these along, and no controller here would ever take them away.
const MEMBERS_FINALIZERS: [&str; 6] = [
    "batch.kubernetes.io/job-tracking",
    "external-provisioner.volume.kubernetes.io/finalizer",
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
    "kubernetes.io/vac-protection",
    "service.kubernetes.io/load-balancer-cleanup",
];

#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    pub propagation: Option<Propagation>,
}

/// What becomes of the objects that the deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

pub enum Deleted {
    Gone(Arc<Object>),
    /// Finalizers hold it.
    Marked(Arc<Object>),
}

impl Registry {
    pub async fn delete(
        &self,
        target: &Target,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<Deleted, ApiError> {
        self.sync().await?;
        let key = target.key();
        loop {
            let old = self.cache().get(&key).ok_or_else(|| ApiError::not_found(&key))?;
            options.check(&old)?;
            let live = self.value_in(&target.resource, &old).await?;
            let attempt = Attempt { registry: self, operation: Operation::Delete, target, request, old: Some(&live) };
            attempt.mutate(None).await?;
            attempt.validate(None).await?;
            match self.delete_version(&old, options, request.dry_run).await? {
                Some(Deleted::Gone(object)) => return self.present_one(target, object).await.map(Deleted::Gone),
                Some(Deleted::Marked(object)) => return self.present_one(target, object).await.map(Deleted::Marked),
                None => {}
            }
        }
    }

    /// Deletes each object that `filter` selects, and returns them as they were.
    pub async fn delete_collection(
        &self,
        target: &Target,
        filter: Filter,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<super::Page, ApiError> {
        let page = self.list(target, &super::ListOptions { filter, ..Default::default() }).await?;
        for object in &page.items {
            let one = Target {
                namespace: object.key.namespace.to_string(),
                name: object.key.name.to_string(),
                ..target.clone()
            };
            // The UID spares an object that took the name since the list, and that the filter never saw.
            let same = DeleteOptions {
                uid: options.uid.clone().or_else(|| Some(object.meta.uid.to_string())),
                ..options.clone()
            };
            match self.delete(&one, &same, request).await {
                Err(error) if error.is_not_found() => {}
                Err(error) if error.is_conflict() && options.uid.is_none() && options.resource_version.is_none() => {}
                outcome => drop(outcome?),
            }
        }
        Ok(page)
    }

    /// Returns `None` if `old` is no longer the current version.
    pub(super) async fn delete_version(
        &self,
        old: &Arc<Object>,
        options: &DeleteOptions,
        dry_run: bool,
    ) -> Result<Option<Deleted>, ApiError> {
        self.check_deletable(old)?;
        let key = &old.key;
        // Kubernetes orphans a Job's pods by default. Here that would leave the Job itself in every member.
        let propagation =
            options.propagation.or_else(|| Propagation::implied_by(old)).unwrap_or(Propagation::Background);
        let mut marked = old.value();
        let ours = [Propagation::Foreground, Propagation::Orphan].map(Propagation::finalizer);
        let others = old
            .meta
            .finalizers
            .iter()
            .map(|one| &**one)
            .filter(|one| !ours.contains(&Some(one)) && !MEMBERS_FINALIZERS.contains(one));
        let sweep = key.collection == CRDS && !old.is_deleting() && !old.has_finalizer(CLEANUP_FINALIZER);
        let finalizers: Vec<_> =
            others.chain(propagation.finalizer()).chain(sweep.then_some(CLEANUP_FINALIZER)).collect();
        marked.set(&["metadata", "finalizers"], Some(finalizers).filter(|all| !all.is_empty()));

        if !is_held(key, &marked) {
            let write = Write { key: key.clone(), expected: Some(old.revision), value: None };
            let done = dry_run || self.store_write(write).await?.is_some();
            return Ok(done.then(|| Deleted::Gone(old.clone())));
        }
        if !old.is_deleting() {
            marked.set(&["metadata", "deletionTimestamp"], time::now());
            metadata::next_generation(&mut marked);
            if key.collection == NAMESPACES {
                marked.set(&["status", "phase"], "Terminating");
            } else {
                marked.set(&["metadata", "deletionGracePeriodSeconds"], 0);
            }
        }
        Ok(self.commit(key, Some(old), marked, dry_run).await?.map(Deleted::Marked))
    }

    fn check_deletable(&self, object: &Object) -> Result<(), ApiError> {
        let key = &object.key;
        if object.is_protected() {
            return Err(ApiError::refused(
                key,
                format!("This resource is protected from deletion: first remove the label {PROTECTED_LABEL}"),
            ));
        }
        if key.collection != NAMESPACES {
            return Ok(());
        }
        if ["default", "kube-system", "kube-public", CLUSTER_NAMESPACE, ACCOUNT_NAMESPACE].contains(&&*key.name) {
            return Err(ApiError::refused(key, "this namespace may not be deleted"));
        }
        match cluster_of_namespace(&key.name).and_then(|name| self.cache().get(&CLUSTERS.key("", name))) {
            Some(cluster) if !cluster.is_deleting() => {
                let name = &cluster.key.name;
                Err(ApiError::refused(
                    key,
                    format!("it holds everything that runs on {name}: use `flotilla unjoin {name}`"),
                ))
            }
            _ => Ok(()),
        }
    }
}

/// Whether finalizers keep an object from going.
pub(super) fn is_held(key: &ObjectKey, object: &Value) -> bool {
    !object.items(&["metadata", "finalizers"]).is_empty()
        || key.collection == NAMESPACES && !object.items(&["spec", "finalizers"]).is_empty()
}

impl DeleteOptions {
    /// Reads a `DeleteOptions` body. Null is an empty one.
    pub fn from_value(body: &Value) -> Result<Self, ApiError> {
        let invalid = |error| ApiError::invalid("meta.k8s.io", "DeleteOptions", "", &[error]);
        let policy = &body["propagationPolicy"];
        let unknown = |_| {
            invalid(FieldError::not_supported(
                "propagationPolicy",
                policy.clone(),
                &["Foreground", "Background", "Orphan"],
            ))
        };
        let propagation =
            match (Option::<Propagation>::deserialize(policy).map_err(unknown)?, body["orphanDependents"].as_bool()) {
                (Some(_), Some(_)) => {
                    let why = "orphanDependents and deletionPropagation cannot be both set";
                    return Err(invalid(FieldError::invalid("propagationPolicy", policy.clone(), why)));
                }
                (None, Some(orphan)) => Some(if orphan { Propagation::Orphan } else { Propagation::Background }),
                (propagation, None) => propagation,
            };
        let precondition = |field| body.at(&["preconditions", field]).as_str().map(Into::into);
        Ok(Self { uid: precondition("uid"), resource_version: precondition("resourceVersion"), propagation })
    }

    fn check(&self, object: &Object) -> Result<(), ApiError> {
        let revision = object.revision.to_string();
        for (what, wanted, actual) in
            [("UID", &self.uid, &*object.meta.uid), ("ResourceVersion", &self.resource_version, &revision)]
        {
            if let Some(wanted) = wanted.as_deref().filter(|wanted| *wanted != actual) {
                let why =
                    format!("Precondition failed: {what} in precondition: {wanted}, {what} in object meta: {actual}");
                return Err(ApiError::conflict(&object.key, why));
            }
        }
        Ok(())
    }
}

impl Propagation {
    /// The finalizer that holds the owner while the garbage collector works.
    pub fn finalizer(self) -> Option<&'static str> {
        match self {
            Self::Background => None,
            Self::Foreground => Some("foregroundDeletion"),
            Self::Orphan => Some("orphan"),
        }
    }

    /// What an object's finalizers already ask for.
    pub fn implied_by(object: &Object) -> Option<Self> {
        [Self::Orphan, Self::Foreground]
            .into_iter()
            .find(|one| one.finalizer().is_some_and(|name| object.has_finalizer(name)))
    }
}

impl Deleted {
    /// The body of the reply: the object for some kinds, and a Status for the rest.
    pub fn reply(&self, resource: &Resource) -> Value {
        const ECHOED: [&str; 17] = [
            "csidrivers.storage.k8s.io",
            "csinodes.storage.k8s.io",
            "deviceclasses.resource.k8s.io",
            "namespaces",
            "persistentvolumeclaims",
            "persistentvolumes",
            "pods",
            "podtemplates",
            "resourceclaims.resource.k8s.io",
            "resourceclaimtemplates.resource.k8s.io",
            "resourcequotas",
            "resourceslices.resource.k8s.io",
            "serviceaccounts",
            "services",
            "storageclasses.storage.k8s.io",
            "volumeattachments.storage.k8s.io",
            "volumeattributesclasses.storage.k8s.io",
        ];
        match self {
            Self::Gone(object) if !ECHOED.contains(&resource.collection.as_str()) => {
                let mut details = json!({"name": object.key.name, "kind": resource.plural, "uid": object.meta.uid});
                details.set(&["group"], Some(&*resource.group).filter(|group| !group.is_empty()));
                json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details})
            }
            Self::Gone(object) | Self::Marked(object) => object.value(),
        }
    }
}
