//! Writes a Work. Only what the hub decides is replaced: the agent's status, and other people's marks, stay.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::karmada_agent;
use super::links::TEMPLATE_NAMESPACE;
use crate::api::condition::{self, Condition};
use crate::api::error::ApiError;
use crate::api::json::{self, Json};
use crate::api::karmada::policy::DriftPolicy;
use crate::api::karmada::work::APPLIED;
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
    if old.is_some_and(|old| wanted.is_held_by(old)) {
        return Ok(());
    }
    let mut work = old.map_or_else(|| json!({"metadata": {"finalizers": [WORK_FINALIZER]}}), |old| old.value());
    wanted.put_around_manifest(&mut work);
    work.set(&["spec", "workload", "manifests"], vec![wanted.manifest]);
    match old {
        Some(old) => registry.replace(old, work).await.map(drop),
        None => registry.insert(key, work).await.map(drop),
    }
}

impl Wanted {
    fn put_around_manifest(&self, work: &mut Value) {
        let namespace = Some(self.manifest.namespace()).filter(|name| !name.is_empty());
        work.set(&["metadata", "labels", TEMPLATE_NAMESPACE], namespace);
        for (label, value) in &self.labels {
            work.set(&["metadata", "labels", label], value.as_str());
        }
        for (annotation, value) in &self.annotations {
            work.set(&["metadata", "annotations", annotation], value.as_deref());
        }
        set_terms(work, self.suspended, self.preserved);
        set_drift_policy(work, self.drift_policy);
        work.set(&["spec", "adoptIfIdentical"], self.adopts_if_identical.then_some(true));
    }

    /// The usual answer after a restart, for every Work, so the manifest is compared as text.
    fn is_held_by(&self, work: &Object) -> bool {
        #[derive(Deserialize)]
        struct Parts {
            metadata: Value,
            spec: BTreeMap<String, Box<RawValue>>,
        }
        let Ok(Parts { metadata, mut spec }) = work.parse_without_status() else { return false };
        let wanted = json::to_vec(&BTreeMap::from([("manifests", [&self.manifest])])).ok();
        if spec.remove("workload").as_ref().map(|held| held.get().as_bytes()) != wanted.as_deref() {
            return false;
        }
        let mut before = json!({"spec": spec});
        before["metadata"] = metadata;
        let mut after = before.clone();
        self.put_around_manifest(&mut after);
        after == before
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

/// Whether a Work's `conditions` say that its member has taken it as it is now. karmada-agent does not say which version.
pub fn is_applied(work: &Object, conditions: &[Condition]) -> bool {
    let applied = condition::find(conditions, APPLIED).filter(|applied| applied.holds());
    applied.is_some_and(|applied| applied.observed_generation.is_none_or(|seen| seen >= work.meta.generation))
}

pub fn set_drift_policy(work: &mut Value, policy: DriftPolicy) {
    work.set(&["spec", "driftPolicy"], (policy != DriftPolicy::Mend).then(|| json!(policy)));
}

/// These reach a Work even while its manifest is held back.
pub fn set_terms(work: &mut Value, suspended: bool, preserved: bool) {
    work.set(&["spec", "suspendDispatching"], suspended.then_some(true));
    work.set(&["spec", "preserveResourcesOnDeletion"], preserved);
}
