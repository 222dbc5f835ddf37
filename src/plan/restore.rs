//! Makes the objects of a backup safe to start a hub on. The members have gone on since it was taken.
//!
//! Every Cluster is marked and every Work suspended, so that nothing changes until a person approves. A deletion that
//! was under way has long been carried out, and whatever has the name now was made since: its Works are dropped.

use std::collections::HashSet;
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::NAMESPACE_LABEL;
use flotilla_api::karmada::removal::{KEPT_BECAUSE, Kept, PRUNE, RESTORED, Reason};
use flotilla_api::karmada::work::{CARRIES_NAMESPACE, binding_in};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{BINDINGS, CLUSTER_BINDINGS, CLUSTERS, NAMESPACES, WORKS};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Treatment {
    Keep,
    /// With this JSON to store.
    Replace(Value),
    Drop,
}

/// What is to become of each of `objects`, from a backup that was `taken` at this time.
pub fn treat(objects: &[Arc<Object>], taken: &str) -> Vec<Treatment> {
    let living = || objects.iter().filter(|object| !object.is_deleting());
    let uids: HashSet<&str> = living().map(|object| &*object.meta.uid).collect();
    let namespaces: HashSet<&str> =
        living().filter(|it| it.key.collection == NAMESPACES).map(|it| &*it.key.name).collect();
    let is_closed = |namespace: &str| !namespace.is_empty() && !namespaces.contains(namespace);
    let protected: HashSet<&str> = living().filter(|it| it.is_protected()).map(|it| &*it.meta.uid).collect();
    let is_doomed = |binding: &Object| {
        let owners = || binding.meta.owner_references.iter().map(|owner| owner.uid.as_str());
        binding.is_deleting()
            || owners().any(|owner| !uids.contains(owner))
            || is_closed(&binding.key.namespace) && !owners().any(|owner| protected.contains(owner))
    };
    let bindings = objects.iter().filter(|object| [BINDINGS, CLUSTER_BINDINGS].contains(&object.key.collection));
    let doomed: HashSet<&ObjectKey> =
        bindings.filter(|binding| is_doomed(binding)).map(|binding| &binding.key).collect();
    let was_ending = |work: &Object| {
        let (marks, label) = (work.annotations(), |key| work.meta.labels.value_of(key));
        let kept = marks.get(KEPT_BECAUSE).and_then(|text| serde_json::from_str::<Kept>(text).ok());
        let deletions = [Reason::TemplateDeleted, Reason::NamespaceDeleted, Reason::BindingDeleted, Reason::Pruned];
        work.is_deleting()
            || marks.contains_key(PRUNE)
            || kept.is_some_and(|kept| deletions.contains(&kept.reason))
            || label(CARRIES_NAMESPACE).is_some_and(is_closed)
            || binding_in(&marks).map_or(label(NAMESPACE_LABEL).is_some_and(is_closed), |it| doomed.contains(&it))
    };
    let treatment = |object: &Object| match &object.key.collection {
        kind if *kind == WORKS && was_ending(object) => Treatment::Drop,
        kind if *kind == WORKS => edited(object, suspend),
        kind if *kind == CLUSTERS => edited(object, |it| it.set(&["metadata", "annotations", RESTORED], taken)),
        // Or it would make its Works again, and then delete them.
        _ if doomed.contains(&object.key) && !object.is_deleting() => {
            edited(object, |it| it.set(&["metadata", "deletionTimestamp"], taken))
        }
        _ => Treatment::Keep,
    };
    objects.iter().map(|object| treatment(object)).collect()
}

/// Stops a Work from reaching its member. The label says that only the restore does.
pub fn suspend(work: &mut Value) {
    if work["spec"]["suspendDispatching"] != true {
        work.set(&["spec", "suspendDispatching"], true);
        work.set(&["metadata", "labels", RESTORED], "true");
    }
}

pub fn resume(work: &mut Value) {
    if work.unset(&["metadata", "labels", RESTORED]).is_some() {
        work.unset(&["spec", "suspendDispatching"]);
    }
}

fn edited(object: &Object, change: impl FnOnce(&mut Value)) -> Treatment {
    let mut value = object.value();
    value.unset(&["metadata", "resourceVersion"]);
    change(&mut value);
    Treatment::Replace(value)
}
