//! Why a binding's Works stay at their last good state: an override or a script failed, something that they are made
//! from is missing, or a member's agent would not keep the policy. The binding's `Rendered` condition says so
//! for as long as it lasts.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::policy::PropagationPolicy;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTER_OVERRIDES, OVERRIDES};
use flotilla_interpreter as interpreter;
use flotilla_store::Cache;
use flotilla_store::registry::Registry;
use parking_lot::Mutex;
use serde_json::json;

use super::rollout;
use crate::events::{self, Severity};
use crate::{Context, overrides};

const RENDERED: &str = "Rendered";
const OVERRIDE_MISSING: &str = "DependentOverrideMissing";
pub const DRIFT_POLICY_UNSUPPORTED: &str = "DriftPolicyUnsupported";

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

    /// Why `binding` must wait for one of its policy's `dependentOverrides`, if it must.
    pub fn missing_override(
        &self,
        context: &Context,
        policy: &Arc<Object>,
        binding: &ObjectKey,
    ) -> Result<Option<ApiError>, ApiError> {
        // Few policies have any, and this runs for every binding.
        if !str::from_utf8(policy.json()).is_ok_and(|json| json.contains("\"dependentOverrides\"")) {
            return Ok(None);
        }
        let cache = context.registry.cache();
        let names = policy.parse::<PropagationPolicy>().map_err(ApiError::internal)?.spec.dependent_overrides;
        let collection = if policy.key.namespace.is_empty() { CLUSTER_OVERRIDES } else { OVERRIDES };
        let mut keys = names.iter().map(|name| collection.key(&policy.key.namespace, name));
        let Some(missing) = keys.find(|key| !context.overrides.exists(key)) else { return Ok(None) };
        if !self.wait_for(cache, &missing, None, binding) || !self.wait_for(cache, &policy.key, Some(policy), binding) {
            return Err(ApiError::conflict(&missing, "it, or the policy that depends on it, has just changed"));
        }
        let why = format!("policy {} depends on the override {}, which does not exist", policy.key.name, missing.name);
        Ok(Some(ApiError::new(422, OVERRIDE_MISSING, why)))
    }
}

pub fn is_hold(error: &ApiError) -> bool {
    [overrides::FAILED, interpreter::FAILED, OVERRIDE_MISSING, DRIFT_POLICY_UNSUPPORTED, rollout::UNAVAILABLE]
        .contains(&error.reason.as_str())
}

/// Shows a hold on the binding, and as an event on its template. With none, the condition goes.
pub async fn report(
    registry: &Registry,
    (object, binding): (&Arc<Object>, &ResourceBinding),
    template: &Object,
    hold: Option<&ApiError>,
) -> Result<(), ApiError> {
    let mut conditions = binding.status.conditions.clone();
    let news = hold.filter(|first| {
        condition::set(&mut conditions, Condition::new(RENDERED, false, &first.reason, &first.message))
    });
    conditions.retain(|condition| condition.kind != RENDERED || hold.is_some());
    if conditions != binding.status.conditions {
        registry.edit(object, |new| new.set(&["status", "conditions"], json!(conditions))).await?;
    }
    if let Some(hold) = news {
        events::record(registry, template, Severity::Warning, &hold.reason, &hold.message).await;
    }
    Ok(())
}
