//! Objects that a loop has yet to store, so that other loops can build on them before they are.
//!
//! A draft has the revision of the version that it is to replace, or 0 if there is none.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::{Object, Part};
use flotilla_api::{defaults, schema};
use serde_json::Value;

use super::{Registry, draft, encode, metadata, modified, unless_lost};
use crate::{Checked, MAX_VALUE_BYTES};

impl Registry {
    /// Of an object that does not exist. Its kind, name and namespace come from `key`.
    pub async fn draft_new(&self, key: &ObjectKey, mut object: Value) -> Result<Object, ApiError> {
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
        draft(key, None, object)
    }

    /// Of what is to replace `old`, which may be a draft itself, but is not being deleted.
    pub fn draft(&self, old: &Object, new: Value) -> Result<Object, ApiError> {
        draft(&old.key, Some(old.revision), self.succeed(old, new)?)
    }

    /// Of `old` with another status. `None` if that cannot be stored without a look at the rest.
    pub fn draft_status(&self, old: &Object, status: &mut Value) -> Result<Option<Object>, ApiError> {
        let resource = self.stored_resource(&old.key.collection)?;
        let is_usual = resource.has_status
            && resource.custom.is_none()
            && !old.is_deleting()
            && !json::deeper_than(status, json::MAX_DEPTH - 1)
            && schema::normalize_status(resource.schema(), status)?;
        let text = is_usual.then(|| encode(status)).transpose()?;
        Ok(text.map(|text| old.clone().with_status(Part::new(&text))).filter(|new| new.size() <= MAX_VALUE_BYTES))
    }

    pub async fn save(&self, draft: Object) -> Result<Arc<Object>, ApiError> {
        let lost = lost(&draft);
        self.store_draft(draft).await?.ok_or_else(lost)
    }

    /// Stores `draft` in one commit with the writes that `follow` has begun when it first waits. None of those is made
    /// without it, and `follow` goes on only once it is. Until then `follow` must change nothing outside the store.
    pub async fn save_ahead_of<T>(
        &self,
        draft: Object,
        follow: impl Future<Output = T>,
    ) -> Result<(Revision, T), ApiError> {
        let lost = lost(&draft);
        let outcome = self.store.commit_ahead_of(Checked::of_draft(draft)?, follow).await;
        unless_lost(outcome)?.map(|(change, followed)| (change.revision, followed)).ok_or_else(lost)
    }

    /// Makes `new` fit to take the place of `old`.
    pub(super) fn succeed(&self, old: &Object, mut new: Value) -> Result<Value, ApiError> {
        let before = old.value_without_managers();
        let resource = self.stored_resource(&old.key.collection)?;
        // A custom resource may still be in an earlier version, whose fields today's schema would prune.
        let own_schema = resource.custom.as_ref().and_then(|custom| custom.definition.schema_of(&new));
        schema::normalize(own_schema.unwrap_or(resource.schema()), &mut new)?;
        metadata::carry_over(&before, &mut new);
        metadata::count_generation(&resource, &before, &mut new, false);
        Ok(new)
    }
}

/// The error for a draft that another writer has come before.
fn lost(draft: &Object) -> impl FnOnce() -> ApiError + use<> {
    let (key, is_new) = (draft.key.clone(), draft.revision == Revision(0));
    move || if is_new { ApiError::already_exists(&key) } else { modified(&key) }
}
