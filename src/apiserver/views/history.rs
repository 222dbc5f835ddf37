//! The ReplicaSets of a propagated Deployment, and the ControllerRevisions of a StatefulSet or a DaemonSet, which
//! `kubectl rollout history` and `undo` and helm 3's wait read.
//!
//! A pod template is stored as one just before a write replaces it, so no crash can make `undo` skip a revision. The
//! current one is made up from the workload. None of them travels.

use std::sync::Arc;

use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::{Object, ObjectMeta};
use flotilla_api::selector::{LabelSelector, Labels};
use flotilla_api::well_known::{DEPLOYMENTS, REPLICA_SETS, SYSTEM_LABEL};
use flotilla_store::Cache;
use flotilla_store::registry::{Admission, Attempt, Registry};
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

const HASH: &str = "pod-template-hash";
const REVISION: &str = "deployment.kubernetes.io/revision";
const CAUSE: &str = "kubernetes.io/change-cause";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// What a name has room for beside a hash.
const MAX_STEM: usize = 242;

/// Each kind of workload, its collection, and that of its history.
const KINDS: [(&str, Collection, Collection); 3] = [
    ("Deployment", DEPLOYMENTS, REPLICA_SETS),
    ("StatefulSet", Collection::built_in("statefulsets.apps"), REVISIONS),
    ("DaemonSet", Collection::built_in("daemonsets.apps"), REVISIONS),
];
const REVISIONS: Collection = Collection::built_in("controllerrevisions.apps");

pub(super) fn is_kept_in(collection: &Collection) -> bool {
    KINDS.iter().any(|(.., history)| history == collection)
}

/// The workloads whose history is in a collection.
fn owners(history: &Collection) -> impl Iterator<Item = Collection> {
    KINDS.into_iter().filter(move |(.., own)| own == history).map(|(_, owners, _)| owners)
}

/// The step of admission that stores a pod template which is about to be replaced.
pub struct Keeper;

impl Admission for Keeper {
    fn validate<'a>(&'a self, attempt: Attempt<'a>, new: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move {
            let Attempt { registry, target, request, old, .. } = attempt;
            if let Some((old, new)) = old
                .zip(new)
                .filter(|_| KINDS.iter().any(|kind| kind.1 == target.resource.collection) && !request.dry_run)
                && old["spec"]["template"] != new["spec"]["template"]
                && is_bound(registry.cache(), &target.key(), old.text(&["metadata", "uid"]))
                && let Err(error) = Box::pin(keep(registry, old, new)).await
                && !error.is_conflict()
            {
                request.warn(format!("`kubectl rollout undo` will not know the last pod template: {error}"));
            }
            Ok(())
        })
    }
}

async fn keep(registry: &Registry, old: &Value, new: &Value) -> Result<(), ApiError> {
    let limit = new["spec"]["revisionHistoryLimit"].as_u64().unwrap_or(10) as usize;
    let mut earlier = stored(registry.cache(), old);
    let (key, mut set) = record(old, &earlier);
    if key.collection == REPLICA_SETS {
        set.set(&["spec", "replicas"], 0);
        set.set(&["status"], json!({"replicas": 0, "observedGeneration": 1}));
    }
    match earlier.iter().find(|one| one.key == key) {
        _ if limit == 0 => {}
        Some(same) => {
            let renumber = |same: &mut Value| {
                for path in [&["metadata", "annotations"][..], &["revision"]] {
                    same.set(path, set.at(path).clone());
                }
            };
            registry.edit(same, renumber).await?;
        }
        None => drop(registry.insert(&key, set).await?),
    }
    // One that is about to be current again is no history.
    let next = key_of(new);
    earlier.retain(|one| one.key != key && one.key != next);
    for surplus in earlier.iter().rev().skip(limit.saturating_sub(1)) {
        registry.remove(surplus).await?;
    }
    Ok(())
}

/// A stored one as a list shows it. `None` if the current one stands in its place.
pub(super) fn shown(cache: &Cache, set: &Arc<Object>) -> Option<Arc<Object>> {
    let owner = set.meta.owner_references.first().filter(|_| is_history(set));
    let workload = owner.and_then(|owner| {
        let (_, workloads, _) = KINDS.into_iter().find(|(kind, ..)| *kind == owner.kind)?;
        cache.get(&workloads.key(&set.key.namespace, &owner.name))
    });
    let Some(workload) = workload.map(|it| it.value_without_managers()) else { return Some(set.clone()) };
    if key_of(&workload) == set.key {
        return None;
    }
    let mut value = set.value();
    value.unset(&["metadata", "resourceVersion"]);
    lend_annotations(&mut value, &workload);
    super::made_up(set.key.clone(), set.revision, &value)
}

/// `namespace` is empty for all.
pub(super) fn all_current(
    cache: &Cache,
    history: &Collection,
    namespace: &str,
    selector: &LabelSelector,
) -> Vec<Arc<Object>> {
    // Only the pods' labels, since helm asks once for each of a chart's Deployments.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Outline {
        spec: Option<Box<Self>>,
        template: Option<Box<Self>>,
        metadata: ObjectMeta,
    }
    let may_match = |workload: &&Arc<Object>| {
        let pods = workload.parse_without_status::<Outline>().ok().and_then(|it| it.spec?.template);
        let labels = pods.map(|pods| pods.metadata.labels).unwrap_or_default();
        let mut terms = selector.match_expressions.iter().filter(|term| ![HASH, SYSTEM_LABEL].contains(&&*term.key));
        terms.all(|term| term.accepts(labels.get(&term.key).map(String::as_str)))
    };
    let all = Vec::from_iter(owners(history).map(|workloads| cache.snapshot(&workloads)));
    let workloads = all.iter().flat_map(|all| all.range(Some(namespace).filter(|name| !name.is_empty()), None));
    workloads.filter(may_match).filter_map(|workload| current(cache, workload)).collect()
}

pub(super) fn current_named(cache: &Cache, key: &ObjectKey) -> Option<Arc<Object>> {
    let name = key.name.rsplit_once('-')?.0;
    let workloads = owners(&key.collection).filter_map(|workloads| cache.get(&workloads.key(&key.namespace, name)));
    workloads.filter_map(|workload| current(cache, &workload)).find(|set| set.key == *key)
}

fn current(cache: &Cache, object: &Object) -> Option<Arc<Object>> {
    let workload = is_bound(cache, &object.key, &object.meta.uid).then(|| object.value_without_managers())?;
    let earlier = stored(cache, &workload);
    let (key, mut set) = record(&workload, &earlier);
    lend_annotations(&mut set, &workload);
    let born = earlier.last().map_or_else(|| workload["metadata"].clone(), |last| last.value()["metadata"].take());
    set.set(&["metadata", "creationTimestamp"], born["creationTimestamp"].clone());
    set.set(&["metadata", "uid"], digest::of(&key.name));
    set.set(&["metadata", "generation"], object.meta.generation);
    if key.collection == REVISIONS {
        return super::made_up(key, object.revision, &set);
    }

    // Helm 3 is content with most of the pods, which could all be in the same clusters. So none is ready until all are.
    let (wanted, status) = (&workload["spec"]["replicas"], &workload["status"]);
    let is_flagged = |condition: &Value| ["Reconciling", "Stalled"].contains(&condition.text(&["type"]));
    set.set(&["status", "replicas"], status["updatedReplicas"].as_i64().unwrap_or(0));
    if status["observedGeneration"] == object.meta.generation && !status.items(&["conditions"]).iter().any(is_flagged) {
        set.set(&["status", "observedGeneration"], object.meta.generation);
        ["readyReplicas", "availableReplicas"].iter().for_each(|field| set.set(&["status", field], wanted.clone()));
    }
    super::made_up(key, object.revision, &set)
}

/// That of a workload's present pod template. `earlier` is its history.
fn record(workload: &Value, earlier: &[Arc<Object>]) -> (ObjectKey, Value) {
    let (key, spec) = (key_of(workload), &workload["spec"]);
    let revision = earlier.last().map_or(1, |last| revision(last).saturating_add((last.key != key).into()));
    let owner = json!({
        "apiVersion": "apps/v1", "kind": workload["kind"], "name": workload.name(), "uid": workload["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    let mut set = json!({
        "apiVersion": "apps/v1",
        "metadata": {
            "name": key.name, "namespace": key.namespace, "ownerReferences": [owner],
            "labels": spec["template"]["metadata"]["labels"], "annotations": {REVISION: revision.to_string()},
        },
    });
    set.set(&["metadata", "annotations", CAUSE], workload.annotation(CAUSE));
    set.set(&["metadata", "labels", SYSTEM_LABEL], "true");
    if key.collection == REVISIONS {
        set["kind"] = "ControllerRevision".into();
        set["revision"] = revision.into();
        set["data"] = json!({"spec": {"template": spec["template"]}});
        set.set(&["data", "spec", "template", "$patch"], "replace");
        return (key, set);
    }
    set["kind"] = "ReplicaSet".into();
    set["spec"] = json!({"replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"]});
    for labels in
        [&["metadata", "labels"][..], &["spec", "selector", "matchLabels"], &["spec", "template", "metadata", "labels"]]
    {
        set.map_mut(labels).insert(HASH.into(), hash(workload).into());
    }
    (key, set)
}

/// `undo` replaces a Deployment's annotations with its ReplicaSet's. Older ones could hand it to another policy.
fn lend_annotations(set: &mut Value, workload: &Value) {
    let present = workload["metadata"]["annotations"].as_object().into_iter().flatten();
    let lent = present.filter(|(key, _)| ![REVISION, CAUSE, LAST_APPLIED].contains(&key.as_str()));
    set.map_mut(&["metadata", "annotations"]).extend(lent.map(|(key, value)| (key.clone(), value.clone())));
}

/// The oldest first.
fn stored(cache: &Cache, workload: &Value) -> Vec<Arc<Object>> {
    let start = collection_for(workload).key(workload.namespace(), &stem(workload));
    let all = cache.snapshot(&start.collection);
    let is_its_own = |set: &&Arc<Object>| {
        is_history(set) && set.meta.owner_references.iter().any(|owner| workload["metadata"]["uid"] == owner.uid)
    };
    let near = all.range(Some(&start.namespace), Some(&start)).take_while(|set| set.key.name.starts_with(&*start.name));
    let mut found = Vec::from_iter(near.filter(is_its_own).cloned());
    found.sort_by_cached_key(|set| revision(set));
    found
}

fn is_history(set: &Object) -> bool {
    set.meta.labels.value_of(SYSTEM_LABEL).is_some()
}

fn is_bound(cache: &Cache, key: &ObjectKey, uid: &str) -> bool {
    let Some((kind, ..)) = KINDS.into_iter().find(|(_, workloads, _)| *workloads == key.collection) else {
        return false;
    };
    let identity = Identity { group: "apps", kind, namespace: &key.namespace, name: &key.name };
    super::binding_of(cache, identity, uid).is_some()
}

fn revision(set: &Object) -> i64 {
    set.annotation(REVISION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn collection_for(workload: &Value) -> Collection {
    if workload["kind"] == "Deployment" { REPLICA_SETS } else { REVISIONS }
}

fn key_of(workload: &Value) -> ObjectKey {
    collection_for(workload).key(workload.namespace(), &(stem(workload) + &hash(workload)))
}

fn stem(workload: &Value) -> String {
    workload.name().chars().take(MAX_STEM).chain(['-']).collect()
}

fn hash(workload: &Value) -> String {
    digest::of(&(&workload["metadata"]["uid"], &workload["spec"]["template"]))[..10].into()
}
