//! Gets and lists, all from the cache. Every page of a list comes from the snapshot of its first.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::Object;
use flotilla_api::resource::Resource;
use flotilla_api::selector::{FieldSelector, LabelSelector};
use flotilla_api::table;

use super::{Registry, Target};
use crate::{Snapshot, StoreError};

/// How long a read waits for a revision that this replica has not seen.
const CATCH_UP: Duration = Duration::from_secs(3);

/// Which state a read is answered from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Freshness {
    /// Every acknowledged write is seen.
    #[default]
    Latest,
    /// Whatever the cache holds, once it has reached this revision. Revision 0 never waits.
    NotOlderThan(Revision),
    Exact(Revision),
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    pub filter: Filter,
    pub freshness: Freshness,
    /// 0 means no limit.
    pub limit: usize,
    /// Empty for the first page.
    pub continue_token: String,
}

pub struct Page {
    pub items: Vec<Arc<Object>>,
    pub revision: Revision,
    pub continue_token: Option<String>,
    /// Known only without selectors.
    pub remaining: Option<usize>,
}

impl Registry {
    pub async fn get(&self, target: &Target, freshness: Freshness) -> Result<Arc<Object>, ApiError> {
        self.reach(freshness).await?;
        let key = target.key();
        self.present_one(target, self.cache().get(&key).ok_or_else(|| ApiError::not_found(&key))?).await
    }

    pub async fn list(&self, target: &Target, options: &ListOptions) -> Result<Page, ApiError> {
        let ListOptions { filter, .. } = options;
        filter.check(&target.resource)?;
        let (freshness, after) = match options.continue_token.as_str() {
            "" => (options.freshness, None),
            token => read_token(target, token).map(|(revision, key)| (Freshness::Exact(revision), Some(key)))?,
        };
        let snapshot = self.snapshot(target, freshness).await?;
        let namespace = Some(&*target.namespace).filter(|name| !name.is_empty());
        let stored = || snapshot.range(namespace, after.as_ref());
        let mut page = if filter.reads_served_form(&target.resource) {
            let all = Vec::from_iter(stored().cloned());
            let all = self.present(&target.resource, all).await?;
            Page::of(all.iter(), &target.resource, options, snapshot.revision())
        } else {
            Page::of(stored(), &target.resource, options, snapshot.revision())
        };
        page.items = self.present(&target.resource, page.items).await?;
        Ok(page)
    }

    async fn snapshot(&self, target: &Target, freshness: Freshness) -> Result<Snapshot, ApiError> {
        self.reach(freshness).await?;
        let collection = &target.resource.collection;
        match freshness {
            Freshness::Exact(revision) => self.cache().snapshot_at(collection, revision).map_err(|_| too_old(revision)),
            _ => Ok(self.cache().snapshot_to_follow(collection)),
        }
    }

    pub(super) async fn reach(&self, freshness: Freshness) -> Result<(), ApiError> {
        let (Freshness::NotOlderThan(revision) | Freshness::Exact(revision)) = freshness else {
            return self.sync().await;
        };
        if self.store.cut_off().is_cancelled() {
            return Err(StoreError::Unavailable("this replica has lost etcd".into()).into());
        }
        tokio::time::timeout(CATCH_UP, self.cache().reached(revision)).await.map_err(|_| {
            let message =
                format!("Timeout: Too large resource version: {revision}, current: {}", self.cache().revision());
            let mut error = ApiError::new(504, "Timeout", message);
            error.details.set(&["retryAfterSeconds"], 1);
            error.because("ResourceVersionTooLarge", "Too large resource version", "")
        })
    }
}

impl Page {
    fn of<'a>(
        objects: impl Iterator<Item = &'a Arc<Object>>,
        resource: &Resource,
        options: &ListOptions,
        revision: Revision,
    ) -> Self {
        let mut matching = objects.filter(|object| options.filter.matches(resource, object));
        let limit = if options.limit == 0 { usize::MAX } else { options.limit };
        let items: Vec<_> = matching.by_ref().take(limit).cloned().collect();
        let more = matching.next().is_some();
        let remaining = (more && options.filter.is_empty()).then(|| 1 + matching.count());
        let continue_token = items.last().filter(|_| more).map(|last| write_token(revision, &last.key));
        Self { items, revision, continue_token, remaining }
    }
}

pub(super) fn too_old(revision: Revision) -> ApiError {
    ApiError::expired(format!("too old resource version: {revision}; list again from the start"))
}

impl Filter {
    /// Refuses fields that the kind cannot be selected by.
    pub(super) fn check(&self, resource: &Resource) -> Result<(), ApiError> {
        let known = |field: &str| {
            matches!(field, "metadata.name" | "metadata.namespace")
                || table::field(resource, &serde_json::Value::Null, field).is_some()
        };
        match self.fields.0.iter().find(|term| !known(&term.field)) {
            Some(term) => Err(ApiError::bad_request(format!("field label not supported: {}", term.field))),
            None => Ok(()),
        }
    }

    pub fn matches(&self, resource: &Resource, object: &Object) -> bool {
        let parsed = std::cell::LazyCell::new(|| object.value());
        self.labels.matches(&object.meta.labels)
            && self.fields.0.iter().all(|term| {
                let same = match term.field.as_str() {
                    "metadata.name" => *object.key.name == term.value,
                    "metadata.namespace" => *object.key.namespace == term.value,
                    field => table::field(resource, &parsed, field).is_some_and(|value| value == term.value),
                };
                same == term.equal
            })
    }

    /// A custom resource's selectable fields are those of the version asked for, so it is converted before it is matched.
    pub(super) fn reads_served_form(&self, resource: &Resource) -> bool {
        resource.custom.is_some() && self.fields.0.iter().any(|term| !term.field.starts_with("metadata."))
    }

    fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.0.is_empty()
    }
}

fn write_token(revision: Revision, last: &ObjectKey) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{revision}/{}/{}", last.namespace, last.name))
}

fn read_token(target: &Target, token: &str) -> Result<(Revision, ObjectKey), ApiError> {
    let read = || {
        let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (revision, rest) = text.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        let in_scope = target.namespace.is_empty() || target.namespace == namespace;
        in_scope.then_some((revision.parse().ok()?, target.resource.collection.key(namespace, name)))
    };
    read().ok_or_else(|| ApiError::bad_request("continue key is not valid: pass on the one from the page before"))
}
