//! The one write path: default, admit, validate, commit. Reads are here too, so that both agree on versions.
//!
//! Clients come in through [`write`], [`delete`], [`read`] and [`watch`]. Controllers come in through [`internal`],
//! which skips admission and field ownership but ends in the same [`Registry::commit`].

mod admission;
mod bootstrap;
mod catalog;
mod delete;
mod drafts;
mod imports;
mod internal;
mod metadata;
mod pace;
mod placement;
mod read;
mod request;
pub mod scale;
mod services;
mod settled;
pub mod unclaimed;
mod versions;
mod watch;
mod write;

use std::sync::Arc;

pub use admission::{Admission, Attempt, Operation};
pub use delete::{DeleteOptions, Deleted, Propagation};
use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::key::{Collection, ObjectKey, Revision};
use flotilla_api::object::Object;
use flotilla_api::resource::{Catalog, Resource};
use flotilla_api::well_known::WORKS;
use parking_lot::RwLock;
pub use placement::PlacementWarnings;
pub use read::{Filter, Freshness, ListOptions, Page};
pub use request::{FieldValidation, Request, Target};
use serde_json::Value;
pub use settled::{SETTLING, unsettles};
pub use versions::Converter;
pub use watch::{EventType, WatchStart, Watcher};
pub use write::{Change, Written};

use crate::{Cache, Checked, MAX_VALUE_BYTES, Observer, Store, StoreError, Write};

#[derive(Clone)]
pub struct Registry {
    store: Store,
    shared: Arc<Shared>,
}

struct Shared {
    catalog: tokio::sync::watch::Receiver<Arc<Catalog>>,
    _definitions: Observer,
    converter: RwLock<Option<Arc<dyn Converter>>>,
    admission: RwLock<Vec<Arc<dyn Admission>>>,
    services: services::Allocator,
    statuses: pace::Pace,
}

impl Registry {
    /// Makes the namespaces and the Service that every cluster has, if they are missing.
    pub async fn open(store: Store) -> Result<Self, ApiError> {
        let (catalog, _definitions) = catalog::follow(store.cache());
        let shared = Shared {
            catalog,
            _definitions,
            converter: RwLock::default(),
            admission: RwLock::default(),
            services: services::Allocator::new(store.cache()),
            statuses: pace::Pace::new(),
        };
        let registry = Self { store, shared: Arc::new(shared) };
        registry.bootstrap().await?;
        Ok(registry)
    }

    /// The same registry, writing through a leader's fenced store.
    pub fn with_store(&self, store: Store) -> Self {
        Self { store, shared: self.shared.clone() }
    }

    pub fn cache(&self) -> &Cache {
        self.store.cache()
    }

    /// Adds a step to admission. Steps run in the order in which they were added.
    pub fn admit_with(&self, step: Arc<dyn Admission>) {
        self.shared.admission.write().push(step);
    }

    /// For how the store stands. Writes must go through the registry.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Waits until the cache holds every write that any replica has acknowledged.
    pub async fn sync(&self) -> Result<(), ApiError> {
        Ok(self.store.sync().await?)
    }

    /// The bytes of a backup of the whole store.
    pub async fn backup(&self) -> Result<impl Iterator<Item = bytes::Bytes> + Send + use<>, ApiError> {
        Ok(self.store.backup().await?)
    }

    fn stored_resource(&self, collection: &Collection) -> Result<Arc<Resource>, ApiError> {
        let unknown = || ApiError::new(404, "NotFound", format!("the server does not serve {collection}"));
        self.shared.catalog.borrow().stored(collection).cloned().ok_or_else(unknown)
    }

    /// Stores `new` in place of `old`, or finishes a deletion that `new` no longer holds up. A write that changes
    /// nothing gets no new revision. Returns `None` if another writer came first.
    async fn commit(
        &self,
        key: &ObjectKey,
        old: Option<&Arc<Object>>,
        new: Value,
        dry_run: bool,
    ) -> Result<Option<Arc<Object>>, ApiError> {
        let finished = old.is_some_and(|old| old.is_deleting()) && !delete::is_held(key, &new);
        let draft = draft(key, old.map(|old| old.revision), new)?;
        if let Some(old) = old.filter(|old| !finished && old.has_the_content_of(&draft)) {
            return Ok(Some(old.clone()));
        }
        if dry_run {
            return Ok(Some(draft.into()));
        }
        if finished {
            let deletion = Write { key: key.clone(), expected: Some(draft.revision), value: None };
            return Ok(self.store_write(deletion).await?.map(|change| draft.at(change.revision).into()));
        }
        self.store_draft(draft).await
    }

    async fn store_draft(&self, draft: Object) -> Result<Option<Arc<Object>>, ApiError> {
        Ok(unless_lost(self.store.commit_checked(Checked::of_draft(draft)?).await)?.and_then(|change| change.new))
    }

    async fn store_write(&self, write: Write) -> Result<Option<crate::Change>, ApiError> {
        unless_lost(self.store.commit(write).await)
    }
}

/// `None` if another writer came first.
fn unless_lost<T>(outcome: Result<T, StoreError>) -> Result<Option<T>, ApiError> {
    match outcome {
        Ok(done) => Ok(Some(done)),
        Err(StoreError::Conflict) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// What is to be stored in place of the version `old`. It has that revision, or 0.
fn draft(key: &ObjectKey, old: Option<Revision>, mut new: Value) -> Result<Object, ApiError> {
    // A Work wraps a template, so it may nest deeper, but must still parse inside a list or a watch event.
    let limit = json::MAX_DEPTH + if key.collection == WORKS { 10 } else { 0 };
    if json::deeper_than(&new, limit) {
        return Err(ApiError::bad_request(format!("{key} nests more than {limit} levels deep: flatten it")));
    }
    new.unset(&["metadata", "resourceVersion"]);
    let mut stored = encode(&new)?;
    // As in Kubernetes, the record of who owns which field gives way, unless an applier relies on it.
    let managers = ["metadata", "managedFields"];
    if stored.len() > MAX_VALUE_BYTES && new.items(&managers).iter().all(|entry| entry["operation"] != "Apply") {
        new.unset(&managers);
        stored = encode(&new)?;
    }
    Object::new(key.clone(), old.unwrap_or_default(), stored.as_bytes())
        .map_err(|error| StoreError::Malformed(error.to_string()).into())
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::TooLarge => Self::too_large(error),
            StoreError::Full => Self::new(507, "InsufficientStorage", error),
            StoreError::Malformed(_) => Self::bad_request(error),
            _ => Self::unavailable(error),
        }
    }
}

fn encode(value: &Value) -> Result<String, ApiError> {
    let text = String::from_utf8(json::to_vec(value).map_err(ApiError::internal)?).map_err(ApiError::internal)?;
    // serde_json reads a map with this key as something else, so the object could never be read back.
    if text.contains(r#""$serde_json::private::RawValue":"#) {
        return Err(ApiError::bad_request("the key $serde_json::private::RawValue is reserved: rename it"));
    }
    Ok(text)
}

fn modified(key: &ObjectKey) -> ApiError {
    ApiError::conflict(
        key,
        "the object has been modified; please apply your changes to the latest version and try again",
    )
}
