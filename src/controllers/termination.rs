//! Empties a namespace that is being deleted, and then lets it go.
//!
//! The namespace stays for as long as any object in it does, and its conditions say what it waits for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, Reason, Removal};
use flotilla_api::karmada::work::is_the_hubs_own;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{NAMESPACES, WORKS, cluster_of_namespace};
use flotilla_queue::Queue;
use flotilla_store::Cache;
use futures::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Context, WORKERS, links, removal, trouble};

const FINALIZER: &str = "kubernetes";
const FINALIZERS: &[&str] = &["spec", "finalizers"];
/// Each turn reads the whole namespace, so changes to its content are gathered for this long.
const GATHER: Duration = Duration::from_millis(50);
/// As in Kubernetes: a client that deletes a namespace can still read and unprotect what is in it for this long.
const GRACE: Duration = Duration::from_secs(5);

/// When the grace of each namespace that is being deleted ends.
#[derive(Default)]
struct Graces(Mutex<HashMap<ObjectKey, Instant>>);

impl Graces {
    /// It begins at the first call. A cluster's own namespace has none, since its unjoin has waited already.
    fn left(&self, namespace: &Object) -> Option<Duration> {
        if !namespace.is_deleting() || cluster_of_namespace(&namespace.key.name).is_some() {
            return None;
        }
        let now = Instant::now();
        let end = *self.0.lock().entry(namespace.key.clone()).or_insert(now + GRACE);
        (now < end).then(|| end - now)
    }

    fn forget(&self, namespace: &ObjectKey) {
        self.0.lock().remove(namespace);
    }
}

pub async fn run(context: Arc<Context>) {
    let (registry, queue) = (&context.registry, Queue::new("termination"));
    let (cache, keys, began) = (registry.cache().clone(), queue.clone(), registry.cache().revision());
    let graces = Arc::new(Graces::default());
    let ending = graces.clone();
    let _observer = registry.cache().observe_from(&[NAMESPACES], move |change| {
        let key = change.key();
        if key.collection == NAMESPACES && change.new.as_ref().is_some_and(|new| new.is_deleting()) {
            keys.add(key.clone());
        } else if key.collection == NAMESPACES {
            ending.forget(key);
        } else if !key.namespace.is_empty() {
            match cache.get(&namespace_of(key)) {
                Some(namespace) if namespace.is_deleting() => keys.add_after(namespace.key.clone(), GATHER),
                // A creation that was admitted just before its namespace went.
                None if change.old.is_none() && change.revision > began => keys.add(key.clone()),
                _ => {}
            }
        }
    });
    let turn = async |key: ObjectKey| match registry.cache().get(&key) {
        Some(namespace) if key.collection == NAMESPACES => match graces.left(&namespace) {
            Some(left) => {
                queue.add_after(key, left);
                Ok(())
            }
            None => terminate(&context, &namespace).await,
        },
        Some(late) if registry.cache().get(&namespace_of(&key)).is_none() => delete(&context, &late).await,
        _ => Ok(()),
    };
    trouble::run(&context.registry, &queue, WORKERS, turn).await;
}

fn namespace_of(key: &ObjectKey) -> ObjectKey {
    ObjectKey { name: key.namespace.clone(), ..NAMESPACES.key("", "") }
}

async fn delete(context: &Context, object: &Arc<Object>) -> Result<(), ApiError> {
    let registry = &context.registry;
    if object.key.collection == WORKS && cluster_of_namespace(&object.key.namespace).is_some() {
        let fate = if is_the_hubs_own(&object.meta.labels) { Fate::Delete } else { Fate::Release };
        return removal::remove(context, object, Removal { reason: Reason::Unjoined, fate }).await;
    }
    // A binding goes after its template, which may be protected.
    let template =
        links::is_binding(&object.key).then(|| Identity::of(&links::reference(object)).key(&registry.catalog()));
    match template.flatten().and_then(|template| registry.cache().get(&template)) {
        Some(template) if !template.is_deleting() && !links::is_binding(&template.key) => Ok(()),
        _ => registry.remove(object).await,
    }
}

async fn terminate(context: &Context, namespace: &Arc<Object>) -> Result<(), ApiError> {
    let (registry, mut new) = (&context.registry, namespace.value());
    if !namespace.is_deleting() || new.items(FINALIZERS).is_empty() {
        return Ok(());
    }
    let name = &namespace.key.name;
    let mut failures: Vec<ApiError> = futures::stream::iter(content(registry.cache(), name))
        .map(|object| async move { if object.is_deleting() { None } else { delete(context, &object).await.err() } })
        .buffered(WORKERS)
        .filter_map(std::future::ready)
        .collect()
        .await;
    // Whatever changed an object under us has also asked for another turn.
    failures.retain(|failure| !failure.is_conflict());
    report(&mut new, &content(registry.cache(), name), &failures);
    registry.replace(namespace, new).await?;
    // So will the removal of a label that protects one.
    failures.into_iter().find(|failure| failure.code != 403).map_or(Ok(()), Err)
}

fn content(cache: &Cache, namespace: &str) -> Vec<Arc<Object>> {
    let mut objects = Vec::new();
    for collection in cache.collections() {
        objects.extend(cache.snapshot(&collection).range(Some(namespace), None).cloned());
    }
    objects
}

/// Sets the conditions that Kubernetes sets, and takes our finalizer away once nothing remains.
fn report(namespace: &mut Value, remaining: &[Arc<Object>], failures: &[ApiError]) {
    let resources = tally(remaining.iter().map(|object| object.key.collection.as_str()), "has");
    let finalizers = tally(remaining.iter().flat_map(|object| &object.meta.finalizers).map(|name| &**name), "in");
    let failure = failures.first().map(|first| format!("Failed to delete {} objects: {first}", failures.len()));
    let rows = [
        ("NamespaceDeletionDiscoveryFailure", ("ResourcesDiscovered", "All resources successfully discovered"), None),
        (
            "NamespaceDeletionGroupVersionParsingFailure",
            ("ParsedGroupVersions", "All legacy kube types successfully parsed"),
            None,
        ),
        (
            "NamespaceDeletionContentFailure",
            ("ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
            failure.map(|message| ("ContentDeletionFailed", message)),
        ),
        (
            "NamespaceContentRemaining",
            ("ContentRemoved", "All content successfully removed"),
            resources.map(|list| ("SomeResourcesRemain", format!("Some resources are remaining: {list}"))),
        ),
        (
            "NamespaceFinalizersRemaining",
            ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
            finalizers.map(|list| {
                ("SomeFinalizersRemain", format!("Some content in the namespace has finalizers remaining: {list}"))
            }),
        ),
    ];
    let mut conditions = Vec::deserialize(namespace.at(&["status", "conditions"])).unwrap_or_default();
    for (kind, (reason, message), problem) in rows {
        let new = match problem {
            Some((reason, message)) => Condition::new(kind, true, reason, message),
            None => Condition::new(kind, false, reason, message),
        };
        condition::set(&mut conditions, new);
    }
    namespace.set(&["status", "conditions"], json!(conditions));
    if remaining.is_empty() {
        let others: Vec<_> = namespace.items(FINALIZERS).iter().filter(|name| *name != FINALIZER).cloned().collect();
        namespace.set(FINALIZERS, others);
    }
}

/// `a has 2 resource instances, b has 1 resource instances`, for the first few names.
fn tally<'a>(names: impl Iterator<Item = &'a str>, verb: &str) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let parts: Vec<_> =
        counts.iter().take(20).map(|(name, count)| format!("{name} {verb} {count} resource instances")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

#[cfg(test)]
mod tests {
    use flotilla_api::well_known::CONFIG_MAPS;
    use flotilla_store::Write;

    use super::*;
    use crate::testing::Running;

    #[tokio::test(start_paused = true)]
    async fn a_write_that_lands_after_its_namespace_has_gone_is_removed() {
        let hub = Running::start(run).await;
        let key = CONFIG_MAPS.key("gone", "late");
        let value = Some(json!({"metadata": {"name": "late"}}).to_string().into());
        hub.store.commit(Write { key: key.clone(), expected: None, value }).await.unwrap();
        hub.settle().await;
        assert!(hub.cache().get(&key).is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_protected_object_holds_its_namespace_and_is_named() {
        let hub = Running::start(run).await;
        let namespace = hub.insert(&NAMESPACES.key("", "shop"), json!({})).await.unwrap();
        let labels = json!({"resourcetemplate.karmada.io/deletion-protected": "Always"});
        let map = hub.insert(&CONFIG_MAPS.key("shop", "keep"), json!({"metadata": {"labels": labels}})).await.unwrap();
        let other = hub.insert(&CONFIG_MAPS.key("shop", "other"), json!({})).await.unwrap();
        hub.remove(&namespace).await.unwrap();
        hub.settle().await;
        hub.edit(&other, |map| map.set(&["data", "a"], "1")).await.unwrap();
        hub.settle().await;
        assert!(hub.cache().get(&other.key).is_some(), "it was emptied during its grace");
        tokio::time::sleep(GRACE).await;
        assert!(hub.cache().get(&other.key).is_none());
        let waiting = hub.cache().get(&namespace.key).unwrap();
        assert!(waiting.value()["status"]["conditions"][2]["message"].as_str().unwrap().contains("protected"));
        hub.settle().await;
        assert_eq!(hub.cache().revision(), waiting.revision, "a converged loop wrote again");

        hub.edit(&map, |map| drop(map.unset(&["metadata", "labels"]))).await.unwrap();
        hub.settle().await;
        assert!(hub.cache().get(&map.key).is_none() && hub.cache().get(&namespace.key).is_none());
    }
}
