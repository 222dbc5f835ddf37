//! Writes a Work. Only what the hub decides is replaced: the agent's status, and other people's marks, stay.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::karmada_agent;
use super::links::TEMPLATE_NAMESPACE;
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::policy::DriftPolicy;
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::well_known::{AWAIT_REMOVAL, WORK_FINALIZER};
use crate::registry::Registry;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub manifest: Value,
    pub labels: BTreeMap<String, String>,
    /// `None` takes one away.
    pub annotations: BTreeMap<String, Option<String>>,
    pub suspended: bool,
    pub preserved: bool,
    pub drift_policy: DriftPolicy,
    pub adopts_if_identical: bool,
}

pub async fn write(
    registry: &Registry,
    key: &ObjectKey,
    old: Option<&Arc<Object>>,
    mut wanted: Wanted,
) -> Result<(), ApiError> {
    if karmada_agent::serves(registry.cache(), key) {
        wanted.manifest = karmada_agent::prepared(wanted.manifest, key);
    }
    let mut work = old.map_or_else(|| json!({"metadata": {"finalizers": [WORK_FINALIZER]}}), |old| old.value());
    let namespace = Some(wanted.manifest.namespace()).filter(|name| !name.is_empty());
    work.set(&["metadata", "labels", TEMPLATE_NAMESPACE], namespace);
    for (label, value) in wanted.labels {
        work.set(&["metadata", "labels", &label], value);
    }
    for (annotation, value) in wanted.annotations {
        work.set(&["metadata", "annotations", &annotation], value);
    }
    work.set(&["spec", "workload", "manifests"], vec![wanted.manifest]);
    set_terms(&mut work, wanted.suspended, wanted.preserved);
    set_drift_policy(&mut work, wanted.drift_policy);
    work.set(&["spec", "adoptIfIdentical"], wanted.adopts_if_identical.then_some(true));
    match old {
        Some(old) => registry.replace(old, work).await.map(drop),
        None => registry.insert(key, work).await.map(drop),
    }
}

/// Deletes a Work, on its binding's latest word about preserving the copy. With `await_removal`, its end is proof that
/// nothing of its copy still runs.
pub async fn withdraw(
    registry: &Registry,
    work: &Arc<Object>,
    preserved: bool,
    await_removal: bool,
) -> Result<(), ApiError> {
    let last_word = |new: &mut Value| {
        new.set(&["spec", "preserveResourcesOnDeletion"], preserved);
        if await_removal {
            new.set(&["metadata", "annotations", AWAIT_REMOVAL], "true");
        }
    };
    registry.remove(&registry.edit(work, last_word).await?).await
}

pub fn set_drift_policy(work: &mut Value, policy: DriftPolicy) {
    work.set(&["spec", "driftPolicy"], (policy != DriftPolicy::Mend).then(|| json!(policy)));
}

/// These reach a Work even while its manifest is held back.
pub fn set_terms(work: &mut Value, suspended: bool, preserved: bool) {
    work.set(&["spec", "suspendDispatching"], suspended.then_some(true));
    work.set(&["spec", "preserveResourcesOnDeletion"], preserved);
}
