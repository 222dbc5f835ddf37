//! Writes a Work. Only what the hub decides is replaced: the agent's status, and other people's marks, stay.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::karmada::binding::ResourceBindingSpec;
use flotilla_api::karmada::endpoints::NAMESPACE_LABEL;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::removal::RESTORED;
use flotilla_api::karmada::work::{MAX_BYTES_WITHOUT_STATUS, WorkStatus};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTERS, WORK_FINALIZER, cluster_of_namespace};
use flotilla_plan::restore;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Context, karmada_agent, removal};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub manifest: Value,
    pub labels: BTreeMap<String, String>,
    /// `None` takes one away.
    pub annotations: BTreeMap<String, Option<String>>,
    pub terms: Terms,
    pub adopts_if_identical: bool,
}

/// What reaches a Work even while its manifest is held back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms {
    suspended: bool,
    preserved: bool,
    drift_policy: DriftPolicy,
    /// Its cluster is known only from a backup.
    fenced: bool,
}

pub async fn write(
    context: &Context,
    key: &ObjectKey,
    old: Option<&Arc<Object>>,
    mut wanted: Wanted,
) -> Result<(), ApiError> {
    let registry = &context.registry;
    wanted.terms.fenced = cluster_of_namespace(&key.namespace).is_some_and(|cluster| is_restored(context, cluster));
    if karmada_agent::serves(registry.cache(), key) {
        wanted.manifest = karmada_agent::prepared(wanted.manifest, key);
    }
    if old.is_some_and(|old| wanted.is_held_by(old)) {
        return Ok(());
    }
    let mut work = old.map_or_else(|| json!({"metadata": {"finalizers": [WORK_FINALIZER]}}), |old| old.value());
    wanted.put_around_manifest(&mut work);
    work.set(&["spec", "workload", "manifests"], vec![wanted.manifest]);
    make_room(&mut work)?;
    match old {
        Some(old) => registry.replace(old, work).await.map(drop),
        None => registry.insert(key, work).await.map(drop),
    }
}

/// A Work that left no room for its status and its last marks could neither report nor be removed.
fn make_room(work: &mut Value) -> Result<(), ApiError> {
    // An escape takes six bytes at most.
    if json::size(work) < MAX_BYTES_WITHOUT_STATUS / 6 {
        return Ok(());
    }
    let status = work.unset(&["status"]);
    let bytes = json::to_vec(work).map_err(ApiError::internal)?.len();
    if bytes > MAX_BYTES_WITHOUT_STATUS {
        let most = MAX_BYTES_WITHOUT_STATUS;
        return Err(ApiError::too_large(format!(
            "its Work would take {bytes} bytes, and may take {most}: make the template or its overrides smaller"
        )));
    }
    let mut status = status.and_then(|status| WorkStatus::deserialize(status).ok());
    status.iter_mut().for_each(|status| status.fit_beside(bytes));
    work.set(&["status"], json!(status));
    Ok(())
}

impl Wanted {
    fn put_around_manifest(&self, work: &mut Value) {
        let namespace = Some(self.manifest.namespace()).filter(|name| !name.is_empty());
        work.set(&["metadata", "labels", NAMESPACE_LABEL], namespace);
        for (label, value) in &self.labels {
            work.set(&["metadata", "labels", label], value.as_str());
        }
        for (annotation, value) in &self.annotations {
            work.set(&["metadata", "annotations", annotation], value.as_deref());
        }
        self.terms.put(work);
        removal::mark_kept(work, None);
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

impl Terms {
    pub fn of(spec: &ResourceBindingSpec, cluster: &str) -> Self {
        let preserved = spec.preserve_resources_on_deletion == Some(true);
        Self { suspended: spec.is_suspended(cluster), preserved, drift_policy: spec.drift_policy, fenced: false }
    }

    pub fn preserving(self, preserved: bool) -> Self {
        Self { preserved, ..self }
    }

    /// For a Work of `cluster` whose manifest stays as it is.
    pub fn update(self, context: &Context, cluster: &str, work: &mut Value) {
        Self { fenced: is_restored(context, cluster), ..self }.put(work);
    }

    fn put(self, work: &mut Value) {
        work.unset(&["metadata", "labels", RESTORED]);
        work.set(&["spec", "suspendDispatching"], self.suspended.then_some(true));
        work.set(&["spec", "preserveResourcesOnDeletion"], self.preserved);
        work.set(&["spec", "driftPolicy"], (self.drift_policy != DriftPolicy::Mend).then(|| json!(self.drift_policy)));
        if self.fenced {
            restore::suspend(work);
        }
    }
}

fn is_restored(context: &Context, cluster: &str) -> bool {
    context.clusters.get(&CLUSTERS.key("", cluster)).is_some_and(|it| it.metadata.annotations.contains_key(RESTORED))
}
