//! The ReplicaSets of a propagated Deployment, which `kubectl rollout history` and `undo` and helm 3's wait read.
//!
//! A pod template is stored as one just before a write replaces it, so no crash can make `undo` skip a revision. The
//! current one is made up from the Deployment. None of them travels.

use std::sync::Arc;

use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::key::ObjectKey;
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

/// The step of admission that stores a pod template which is about to be replaced.
pub struct Keeper;

impl Admission for Keeper {
    fn validate<'a>(&'a self, attempt: Attempt<'a>, new: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move {
            let Attempt { registry, target, request, old, .. } = attempt;
            if let Some((old, new)) =
                old.zip(new).filter(|_| target.resource.collection == DEPLOYMENTS && !request.dry_run)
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
    let (key, mut set) = replica_set(old, &earlier);
    set.set(&["spec", "replicas"], 0);
    set.set(&["status"], json!({"replicas": 0, "observedGeneration": 1}));
    match earlier.iter().find(|one| one.key == key) {
        _ if limit == 0 => {}
        Some(same) => {
            let notes = set["metadata"]["annotations"].take();
            registry.edit(same, |same| same.set(&["metadata", "annotations"], notes)).await?;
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

/// A stored ReplicaSet as a list shows it. `None` if the current one stands in its place.
pub(super) fn shown(cache: &Cache, set: &Arc<Object>) -> Option<Arc<Object>> {
    let owner = set.meta.owner_references.first().filter(|_| is_history(set));
    let deployment = owner.and_then(|owner| cache.get(&DEPLOYMENTS.key(&set.key.namespace, &owner.name)));
    let Some(deployment) = deployment.map(|it| it.value_without_managers()) else { return Some(set.clone()) };
    if key_of(&deployment) == set.key {
        return None;
    }
    let mut value = set.value();
    value.unset(&["metadata", "resourceVersion"]);
    lend_annotations(&mut value, &deployment);
    super::made_up(set.key.clone(), set.revision, &value)
}

/// `namespace` is empty for all.
pub(super) fn all_current(cache: &Cache, namespace: &str, selector: &LabelSelector) -> Vec<Arc<Object>> {
    // Only the pods' labels, since helm asks once for each of a chart's Deployments.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Outline {
        spec: Option<Box<Self>>,
        template: Option<Box<Self>>,
        metadata: ObjectMeta,
    }
    let may_match = |deployment: &&Arc<Object>| {
        let pods = deployment.parse_without_status::<Outline>().ok().and_then(|it| it.spec?.template);
        let labels = pods.map(|pods| pods.metadata.labels).unwrap_or_default();
        let mut terms = selector.match_expressions.iter().filter(|term| ![HASH, SYSTEM_LABEL].contains(&&*term.key));
        terms.all(|term| term.accepts(labels.get(&term.key).map(String::as_str)))
    };
    let (all, namespace) = (cache.snapshot(&DEPLOYMENTS), Some(namespace).filter(|name| !name.is_empty()));
    all.range(namespace, None).filter(may_match).filter_map(|deployment| current(cache, deployment)).collect()
}

pub(super) fn current_named(cache: &Cache, key: &ObjectKey) -> Option<Arc<Object>> {
    let deployment = cache.get(&DEPLOYMENTS.key(&key.namespace, key.name.rsplit_once('-')?.0))?;
    current(cache, &deployment).filter(|set| set.key == *key)
}

fn current(cache: &Cache, object: &Object) -> Option<Arc<Object>> {
    let deployment = is_bound(cache, &object.key, &object.meta.uid).then(|| object.value_without_managers())?;
    let earlier = stored(cache, &deployment);
    let (key, mut set) = replica_set(&deployment, &earlier);
    lend_annotations(&mut set, &deployment);
    let born = earlier.last().map_or_else(|| deployment["metadata"].clone(), |last| last.value()["metadata"].take());
    set.set(&["metadata", "creationTimestamp"], born["creationTimestamp"].clone());
    set.set(&["metadata", "uid"], digest::of(&key.name));
    set.set(&["metadata", "generation"], object.meta.generation);

    // Helm 3 is content with most of the pods, which could all be in the same clusters. So none is ready until all are.
    let (wanted, status) = (&deployment["spec"]["replicas"], &deployment["status"]);
    let is_flagged = |condition: &Value| ["Reconciling", "Stalled"].contains(&condition.text(&["type"]));
    set.set(&["status", "replicas"], status["updatedReplicas"].as_i64().unwrap_or(0));
    if status["observedGeneration"] == object.meta.generation && !status.items(&["conditions"]).iter().any(is_flagged) {
        set.set(&["status", "observedGeneration"], object.meta.generation);
        ["readyReplicas", "availableReplicas"].iter().for_each(|field| set.set(&["status", field], wanted.clone()));
    }
    super::made_up(key, object.revision, &set)
}

/// That of a Deployment's present pod template. `earlier` is its history.
fn replica_set(deployment: &Value, earlier: &[Arc<Object>]) -> (ObjectKey, Value) {
    let (key, hash, spec) = (key_of(deployment), hash(deployment), &deployment["spec"]);
    let revision = earlier.last().map_or(1, |last| revision(last).saturating_add((last.key != key).into()));
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name(), "uid": deployment["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    let mut set = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet",
        "metadata": {
            "name": key.name, "namespace": key.namespace, "ownerReferences": [owner],
            "labels": spec["template"]["metadata"]["labels"], "annotations": {REVISION: revision.to_string()},
        },
        "spec": {"replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"]},
    });
    set.set(&["metadata", "annotations", CAUSE], deployment.annotation(CAUSE));
    set.set(&["metadata", "labels", SYSTEM_LABEL], "true");
    for labels in
        [&["metadata", "labels"][..], &["spec", "selector", "matchLabels"], &["spec", "template", "metadata", "labels"]]
    {
        set.map_mut(labels).insert(HASH.into(), hash.clone().into());
    }
    (key, set)
}

/// `undo` replaces a Deployment's annotations with its ReplicaSet's. Older ones could hand it to another policy.
fn lend_annotations(set: &mut Value, deployment: &Value) {
    let present = deployment["metadata"]["annotations"].as_object().into_iter().flatten();
    let lent = present.filter(|(key, _)| ![REVISION, CAUSE, LAST_APPLIED].contains(&key.as_str()));
    set.map_mut(&["metadata", "annotations"]).extend(lent.map(|(key, value)| (key.clone(), value.clone())));
}

/// The oldest first.
fn stored(cache: &Cache, deployment: &Value) -> Vec<Arc<Object>> {
    let (all, start) = (cache.snapshot(&REPLICA_SETS), REPLICA_SETS.key(deployment.namespace(), &stem(deployment)));
    let is_its_own = |set: &&Arc<Object>| {
        is_history(set) && set.meta.owner_references.iter().any(|owner| deployment["metadata"]["uid"] == owner.uid)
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
    let identity = Identity { group: "apps", kind: "Deployment", namespace: &key.namespace, name: &key.name };
    super::binding_of(cache, identity, uid).is_some()
}

fn revision(set: &Object) -> i64 {
    set.annotation(REVISION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn key_of(deployment: &Value) -> ObjectKey {
    REPLICA_SETS.key(deployment.namespace(), &(stem(deployment) + &hash(deployment)))
}

fn stem(deployment: &Value) -> String {
    deployment.name().chars().take(MAX_STEM).chain(['-']).collect()
}

fn hash(deployment: &Value) -> String {
    digest::of(&(&deployment["metadata"]["uid"], &deployment["spec"]["template"]))[..10].into()
}
