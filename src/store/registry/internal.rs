//! Writes by the control plane's own loops.
//!
//! They take objects in the stored version, may change spec and status at once, and pass neither admission nor
//! validation. Each is conditional on the version that the loop saw: a lost race is a 409, and the loop looks again.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::{defaults, schema};
use serde_json::Value;

use super::{DeleteOptions, Propagation, Registry, encode, metadata, modified};
use crate::{MAX_VALUE_BYTES, Write};

impl Registry {
    /// Creates an object. Its kind, name and namespace come from `key`.
    pub async fn insert(&self, key: &ObjectKey, mut object: Value) -> Result<Arc<Object>, ApiError> {
        let resource = self.stored_resource(&key.collection)?;
        self.check_namespace(key).await?;
        object.set(&["apiVersion"], &*resource.api_version);
        object.set(&["kind"], &*resource.kind);
        object.set(&["metadata", "name"], &*key.name);
        object.set(&["metadata", "namespace"], resource.namespaced.then_some(&*key.namespace));
        schema::normalize(resource.schema(), &mut object)?;
        defaults::apply(&resource, &mut object);
        metadata::stamp_new(&resource, &mut object);
        defaults::prepare(&resource, &mut object, None);
        self.commit(key, None, object, false).await?.ok_or_else(|| ApiError::already_exists(key))
    }

    /// Creates an object unless there is one.
    pub async fn ensure(&self, key: ObjectKey, object: Value) -> Result<(), ApiError> {
        if self.cache().get(&key).is_some() {
            return Ok(());
        }
        self.insert(&key, object).await.map(drop).or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
    }

    /// Replaces `old`. Taking the last finalizer from an object that is being deleted removes it.
    pub async fn replace(&self, old: &Arc<Object>, mut new: Value) -> Result<Arc<Object>, ApiError> {
        let before = old.value_without_managers();
        let resource = self.stored_resource(&old.key.collection)?;
        // A custom resource may still be in an earlier version, whose fields today's schema would prune.
        let own_schema = resource.custom.as_ref().and_then(|custom| custom.definition.schema_of(&new));
        schema::normalize(own_schema.unwrap_or(resource.schema()), &mut new)?;
        metadata::carry_over(&before, &mut new);
        metadata::count_generation(&resource, &before, &mut new, false);
        drop(before);
        self.commit(&old.key, Some(old), new, false).await?.ok_or_else(|| modified(&old.key))
    }

    /// Replaces the status of `old`. Most writes are of this sort, so the usual case parses nothing else of the object.
    pub async fn set_status(&self, old: &Arc<Object>, mut status: Value) -> Result<Arc<Object>, ApiError> {
        let resource = self.stored_resource(&old.key.collection)?;
        let is_usual = resource.has_status
            && resource.custom.is_none()
            && !old.is_deleting()
            && !json::deeper_than(&status, json::MAX_DEPTH - 1)
            && schema::normalize_status(resource.schema(), &mut status)?;
        let text = is_usual.then(|| encode(&status)).transpose()?;
        let stored = text.map(|text| old.stored_with_status(&text)).filter(|stored| stored.len() <= MAX_VALUE_BYTES);
        let Some(stored) = stored else { return self.edit(old, |new| new.set(&["status"], status)).await };
        if old.is_stored_as(&stored) {
            return Ok(old.clone());
        }
        drop(status);
        self.shared.statuses.wait().await;
        let write = Write { key: old.key.clone(), expected: Some(old.revision), value: Some(stored.into()) };
        self.store_write(write).await?.and_then(|change| change.new).ok_or_else(|| modified(&old.key))
    }

    /// Replaces `old` with an edited copy.
    pub async fn edit(&self, old: &Arc<Object>, change: impl FnOnce(&mut Value)) -> Result<Arc<Object>, ApiError> {
        let mut new = old.value();
        change(&mut new);
        self.replace(old, new).await
    }

    /// Adds or takes away one finalizer. Writes nothing if there is nothing to do.
    pub async fn set_finalizer(&self, old: &Arc<Object>, finalizer: &str, held: bool) -> Result<Arc<Object>, ApiError> {
        if old.has_finalizer(finalizer) == held {
            return Ok(old.clone());
        }
        let others = old.meta.finalizers.iter().map(|one| &**one).filter(|one| *one != finalizer);
        let all: Vec<_> = others.chain(held.then_some(finalizer)).collect();
        self.edit(old, |new| new.set(&["metadata", "finalizers"], Some(all).filter(|all| !all.is_empty()))).await
    }

    /// Deletes `old`, or marks it as being deleted if finalizers hold it. Its dependents follow in the background,
    /// unless its finalizers say otherwise.
    pub async fn remove(&self, old: &Arc<Object>) -> Result<(), ApiError> {
        self.remove_with(old, Propagation::implied_by(old).unwrap_or(Propagation::Background)).await
    }

    pub async fn remove_with(&self, old: &Arc<Object>, propagation: Propagation) -> Result<(), ApiError> {
        let options = DeleteOptions { propagation: Some(propagation), ..DeleteOptions::default() };
        self.delete_version(old, &options, false).await?.map(drop).ok_or_else(|| modified(&old.key))
    }
}
