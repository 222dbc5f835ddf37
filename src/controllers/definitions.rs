//! Establishes each CustomResourceDefinition whose names are free, and deletes the objects of one that is going.

use std::collections::HashSet;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::extension::crd::{self, CLEANUP_FINALIZER, Names, Status};
use flotilla_api::karmada::binding::BINDING_FINALIZER;
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::{Object, OwnerReference};
use flotilla_api::resource::group_and_version;
use flotilla_api::well_known::{BINDINGS, CLUSTER_BINDINGS, CRDS};
use flotilla_queue::{Next, Queue};
use flotilla_store::registry::Registry;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::{Context, WORKERS, trouble};

/// The definitions that want a name which another one has.
type Waiting = Mutex<HashSet<ObjectKey>>;

#[derive(Deserialize)]
struct Head {
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: Names,
}

pub async fn run(context: Arc<Context>) {
    let (registry, queue) = (&context.registry, Queue::new("definitions"));
    let waiting = Arc::new(Waiting::default());
    let (cache, changed, wake) = (registry.cache().clone(), queue.clone(), waiting.clone());
    let _observer = registry.cache().observe_from(&[CRDS], move |change| {
        let key = change.key();
        if key.collection == CRDS {
            // It may have given up a name.
            wake.lock().iter().chain([key]).for_each(|key| changed.add(key.clone()));
        } else if change.new.is_none() {
            let crd = cache.get(&CRDS.key("", key.collection.as_str())).filter(|crd| crd.is_deleting());
            crd.into_iter().for_each(|crd| changed.add(crd.key.clone()));
        }
    });
    // One at a time, so that two definitions never both find a name free.
    trouble::run(registry, &queue, 1, |key| turn(registry, &waiting, key)).await;
}

async fn turn(registry: &Registry, waiting: &Waiting, key: ObjectKey) -> Result<Next, ApiError> {
    waiting.lock().remove(&key);
    let Some(mut stored) = registry.cache().get(&key) else { return Ok(Next::Done) };
    let Head { spec, status } = stored.parse().map_err(ApiError::internal)?;
    // Listed before the catalog is read, so that a name that is freed meanwhile is not missed.
    waiting.lock().insert(key.clone());
    let catalog = registry.catalog();
    let next = crd::next_status(&catalog, &spec.group, &spec.names, stored.is_deleting(), status.clone());
    if !next.waits_for_a_name() {
        waiting.lock().remove(&key);
    }
    if next != status {
        stored = registry.edit(&stored, |crd| crd["status"] = json!(next)).await?;
    }
    if stored.is_deleting() && stored.has_finalizer(CLEANUP_FINALIZER) {
        // The objects under an inert definition's name are built-in ones, and not its to delete.
        if crd::is_inert(&catalog, &spec.group, &spec.names.plural) || sweep(registry, &stored).await? {
            if is_still_bound(registry, &spec) && !crd::is_inert(&catalog, &spec.group, &spec.names.plural) {
                return Ok(Next::Wait("the bindings of its objects have yet to go".into()));
            }
            registry.set_finalizer(&stored, CLEANUP_FINALIZER, false).await?;
        }
    }
    Ok(Next::Done)
}

/// Once the kind is no longer served, nothing could prove that these bindings have lost their templates.
fn is_still_bound(registry: &Registry, spec: &Spec) -> bool {
    let is_ours =
        |owner: &OwnerReference| owner.kind == spec.names.kind && group_and_version(&owner.api_version).0 == spec.group;
    [BINDINGS, CLUSTER_BINDINGS].iter().any(|collection| {
        let bindings = registry.cache().snapshot(collection);
        bindings
            .range(None, None)
            .any(|one| one.has_finalizer(BINDING_FINALIZER) && one.meta.owner_references.iter().any(is_ours))
    })
}

/// Returns whether no object is left. One that finalizers hold brings the definition back when it goes.
async fn sweep(registry: &Registry, crd: &Object) -> Result<bool, ApiError> {
    let collection = Collection::new(&crd.key.name);
    let snapshot = registry.cache().snapshot(&collection);
    let removals: Vec<_> = snapshot
        .range(None, None)
        .filter(|object| !object.is_deleting())
        .map(|object| registry.remove(object))
        .collect();
    let outcomes: Vec<_> = stream::iter(removals).buffer_unordered(WORKERS).collect().await;
    outcomes.into_iter().collect::<Result<(), _>>()?;
    registry.sync().await?;
    Ok(registry.cache().snapshot(&collection).is_empty())
}
