//! Why a binding's Works stay at their last good state: an override or a script failed, something that they are made
//! from is missing, or a member's agent would not keep the policy. The binding's `Rendered` condition says so
//! for as long as it lasts.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{RENDERED, ResourceBinding};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTER_OVERRIDES, OVERRIDES};
use flotilla_store::Cache;
use flotilla_store::registry::Registry;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::stop::{Hold, HoldReason, Stop};
use crate::Context;
use crate::events::{self, Severity};

/// The held bindings to look at again when an object changes.
#[derive(Default)]
pub struct Holds(Mutex<HashMap<ObjectKey, BTreeSet<ObjectKey>>>);

impl Holds {
    pub fn released_by(&self, changed: &ObjectKey) -> BTreeSet<ObjectKey> {
        self.0.lock().remove(changed).unwrap_or_default()
    }

    /// Wakes `binding` when `key` changes. Returns false if it has already, since it was `seen`.
    pub fn wait_for(&self, cache: &Cache, key: &ObjectKey, seen: Option<&Arc<Object>>, binding: &ObjectKey) -> bool {
        self.watch(key, binding);
        cache.get(key).map(|now| now.revision) == seen.map(|seen| seen.revision)
    }

    pub fn watch(&self, key: &ObjectKey, binding: &ObjectKey) {
        self.0.lock().entry(key.clone()).or_default().insert(binding.clone());
    }

    pub fn is_watched(&self, key: &ObjectKey) -> bool {
        self.0.lock().contains_key(key)
    }

    /// Holds `binding` back while one of its policy's `dependentOverrides` is missing.
    pub fn check_overrides(&self, context: &Context, policy: &Arc<Object>, binding: &ObjectKey) -> Result<(), Stop> {
        // Only this field, since it is read for every binding.
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            dependent_overrides: Vec<String>,
        }
        let cache = context.registry.cache();
        let names = policy.spec::<Spec>().map_err(ApiError::internal)?.dependent_overrides;
        let collection = if policy.key.namespace.is_empty() { CLUSTER_OVERRIDES } else { OVERRIDES };
        let mut keys = names.iter().map(|name| collection.key(&policy.key.namespace, name));
        let Some(missing) = keys.find(|key| !context.overrides.exists(key)) else { return Ok(()) };
        if !self.wait_for(cache, &missing, None, binding) || !self.wait_for(cache, &policy.key, Some(policy), binding) {
            return Err(Stop::Waiting(format!("{missing}, or the policy that depends on it, has just changed")));
        }
        let why = format!("policy {} depends on the override {}, which does not exist", policy.key.name, missing.name);
        Err(Stop::held(HoldReason::DependentOverrideMissing, why))
    }
}

/// Shows a hold on the binding, and as an event on its template. With none, the condition goes.
pub async fn report(
    registry: &Registry,
    (object, binding): (&Arc<Object>, &ResourceBinding),
    template: &Object,
    hold: Option<&Hold>,
) -> Result<(), ApiError> {
    let mut conditions = binding.status.conditions.clone();
    let news = hold.filter(|first| {
        condition::set(&mut conditions, Condition::new(RENDERED, false, &format!("{:?}", first.reason), &first.message))
    });
    conditions.retain(|condition| condition.kind != RENDERED || hold.is_some());
    if conditions != binding.status.conditions {
        registry.edit(object, |new| new.set(&["status", "conditions"], json!(conditions))).await?;
    }
    if let Some(hold) = news {
        events::record(registry, template, Severity::Warning, &format!("{:?}", hold.reason), &hold.message).await;
    }
    Ok(())
}
