//! Writes by the control plane's own loops.
//!
//! They take objects in the stored version, may change spec and status at once, and pass neither admission nor
//! validation. Each is conditional on the version that the loop saw: a lost race is a 409, and the loop looks again.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_queue::LARGE;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::{DeleteOptions, Propagation, Registry, modified};

impl Registry {
    /// Creates an object. Its kind, name and namespace come from `key`.
    pub async fn insert(&self, key: &ObjectKey, object: Value) -> Result<Arc<Object>, ApiError> {
        self.save(self.draft_new(key, object).await?).await
    }

    /// Creates an object unless there is one.
    pub async fn ensure(&self, key: ObjectKey, object: Value) -> Result<(), ApiError> {
        if self.cache().get(&key).is_some() {
            return Ok(());
        }
        self.insert(&key, object).await.map(drop).or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
    }

    /// Replaces `old`. Taking the last finalizer from an object that is being deleted removes it.
    pub async fn replace(&self, old: &Arc<Object>, new: Value) -> Result<Arc<Object>, ApiError> {
        self.commit(&old.key, Some(old), self.succeed(old, new)?, false).await?.ok_or_else(|| modified(&old.key))
    }

    /// Replaces the status of `old`. Most writes are of this sort, so the usual case parses nothing else of the object.
    pub async fn set_status(&self, old: &Arc<Object>, mut status: Value) -> Result<Arc<Object>, ApiError> {
        let Some(draft) = self.draft_status(old, &mut status)? else {
            return self.edit(old, |new| new.set(&["status"], status)).await;
        };
        if draft.has_the_content_of(old) {
            return Ok(old.clone());
        }
        drop(status);
        self.shared.statuses.wait().await;
        self.save(draft).await
    }

    /// Whether statuses come so fast that they wait to share commits.
    pub fn has_a_stream_of_statuses(&self) -> bool {
        self.shared.statuses.is_streaming()
    }

    /// Gives `old` the labels and annotations in `metadata`. The usual case parses nothing else of it.
    pub async fn set_marks(&self, old: &Arc<Object>, metadata: &Value) -> Result<Arc<Object>, ApiError> {
        const SECTIONS: [&str; 2] = ["annotations", "labels"];
        type Members<'a> = BTreeMap<&'a str, &'a RawValue>;
        if self.stored_resource(&old.key.collection)?.custom.is_some() || old.is_deleting() || old.size() > LARGE {
            let put = |new: &mut Value| SECTIONS.iter().for_each(|it| new.set(&["metadata", it], metadata[it].clone()));
            return self.edit(old, put).await;
        }
        let remarked = || {
            let (stored, marks) = (old.stored(), SECTIONS.map(|section| to_raw_value(&metadata[section])));
            let mut fields: Members = serde_json::from_slice(&stored)?;
            let mut own: Members = serde_json::from_str(fields["metadata"].get())?;
            own.retain(|key, _| !SECTIONS.contains(key));
            let marks = SECTIONS.into_iter().zip(marks.iter().flatten());
            own.extend(marks.map(|(section, marks)| (section, &**marks)).filter(|(_, marks)| marks.get() != "null"));
            let own = to_raw_value(&own)?;
            fields.insert("metadata", &own);
            Object::new(old.key.clone(), old.revision, &json::to_vec(&fields)?)
        };
        self.save(remarked().map_err(ApiError::internal)?).await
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
