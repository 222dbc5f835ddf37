//! Finds the autoscalers of a template, of either kind, without a scan.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_api::karmada::autoscaling::FEDERATED_HPAS;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;
use flotilla_store::{Cache, Change};
use parking_lot::RwLock;
use serde::Deserialize;

use crate::links;

pub const HPAS: Collection = Collection::built_in("horizontalpodautoscalers.autoscaling");

/// By the name of the target's Work, which needs no catalog and is the same in every version.
#[derive(Clone, Default)]
pub struct Aims(Arc<RwLock<HashMap<String, BTreeSet<ObjectKey>>>>);

impl Aims {
    /// Returns the targets that may have gained or lost an autoscaler.
    pub fn notice(&self, change: &Change) -> Vec<ObjectReference> {
        let key = change.key();
        if ![HPAS, FEDERATED_HPAS].contains(&key.collection) || change.is_only_status() {
            return Vec::new();
        }
        let [old, new] = [&change.old, &change.new].map(|autoscaler| aim(autoscaler.as_ref()?));
        let mut all = self.0.write();
        if let Some(name) = old.as_ref().map(|old| Identity::of(old).work_name())
            && let Some(keys) = all.get_mut(&name)
            && keys.remove(key)
            && keys.is_empty()
        {
            all.remove(&name);
        }
        if let Some(new) = &new {
            all.entry(Identity::of(new).work_name()).or_default().insert(key.clone());
        }
        old.into_iter().chain(new).collect()
    }

    pub fn has_any(&self, target: Identity) -> bool {
        let all = self.0.read();
        !all.is_empty() && all.contains_key(&target.work_name())
    }

    pub fn federated(&self, target: Identity) -> Vec<ObjectKey> {
        self.at(target).into_iter().filter(|key| key.collection == FEDERATED_HPAS).collect()
    }

    /// A HorizontalPodAutoscaler of `target` that is propagated. One that stays on the hub does nothing.
    pub fn travelling(&self, cache: &Cache, target: Identity) -> Option<ObjectKey> {
        self.at(target).into_iter().filter(|key| key.collection == HPAS).find(|key| {
            let (namespace, name) = (&*key.namespace, &*key.name);
            links::binding(cache, Identity { group: "autoscaling", kind: "HorizontalPodAutoscaler", namespace, name })
                .is_ok()
        })
    }

    fn at(&self, target: Identity) -> BTreeSet<ObjectKey> {
        self.0.read().get(&target.work_name()).cloned().unwrap_or_default()
    }
}

/// An autoscaler's target, which is always in its own namespace.
pub fn aim(autoscaler: &Object) -> Option<ObjectReference> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        scale_target_ref: ObjectReference,
    }
    #[derive(Deserialize)]
    struct Autoscaler {
        spec: Spec,
    }
    let named = autoscaler.parse_without_status::<Autoscaler>().ok()?.spec.scale_target_ref;
    Some(ObjectReference { namespace: autoscaler.key.namespace.to_string(), ..named })
}
