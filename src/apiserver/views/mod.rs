//! Objects that the hub makes up when it is asked for them, so that they cost nothing until someone looks.
//!
//! No watch reports them, pods aside. So they are left out of the lists that a cache or a backup starts from: those that give a
//! `resourceVersion`, or that ask for everything.

pub mod history;
pub mod pods;
mod story;
pub mod team;
mod works;

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::Object;
use flotilla_api::well_known::EVENTS;
use flotilla_store::Cache;
use flotilla_store::registry::{Freshness, ListOptions, Page, Target};
use serde_json::Value;

use crate::ApiServer;

/// Returns warnings.
pub async fn complete(
    server: &ApiServer,
    user: &flotilla_api::user::User,
    target: &Target,
    options: &ListOptions,
    is_table: bool,
    page: &mut Page,
) -> Vec<String> {
    let (ListOptions { filter, freshness, continue_token, .. }, cache) = (options, server.registry.cache());
    let (mut made_up, mut warnings) = (Vec::new(), Vec::new());
    if *freshness != Freshness::Latest || filter.labels.is_empty() && filter.fields.0.is_empty() && !is_table {
        return warnings;
    }
    if history::is_kept_in(&target.resource.collection) {
        page.items = page.items.iter().filter_map(|stored| history::shown(cache, stored)).collect();
        if continue_token.is_empty() {
            made_up = history::all_current(cache, &target.resource.collection, &target.namespace, &filter.labels);
        }
    } else if target.resource.collection == EVENTS && target.resource.group.is_empty() && continue_token.is_empty() {
        (made_up, warnings) = Box::pin(story::events(server, user, &target.namespace, &filter.fields)).await;
    }
    made_up.retain(|object| filter.matches(&target.resource, object));
    if !made_up.is_empty() {
        page.items.extend(made_up);
        page.items.sort_by(|one, other| one.key.cmp(&other.key));
    }
    warnings
}

/// What a get answers, given what the store has.
pub fn get(cache: &Cache, target: &Target, stored: Result<Arc<Object>, ApiError>) -> Result<Arc<Object>, ApiError> {
    if !history::is_kept_in(&target.resource.collection) || !target.subresource.is_empty() {
        let is_missing = stored.as_ref().is_err_and(ApiError::is_not_found);
        return is_missing.then(|| works::as_karmada_names_it(cache, &target.key())).flatten().map_or(stored, Ok);
    }
    match stored {
        Err(error) if !error.is_not_found() => Err(error),
        stored => history::current_named(cache, &target.key()).map_or(stored, Ok),
    }
}

fn binding_of(cache: &Cache, template: Identity, uid: &str) -> Option<ResourceBinding> {
    let mut found = template.binding_keys().into_iter().filter_map(|key| cache.get(&key)?.parse().ok());
    found.find(|binding: &ResourceBinding| binding.spec.resource.uid == uid)
}

fn made_up(key: ObjectKey, revision: Revision, value: &Value) -> Option<Arc<Object>> {
    Object::new(key, revision, &json::to_vec(value).ok()?).ok().map(Arc::new)
}
