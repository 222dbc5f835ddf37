//! What an agent does with the copy of a Work that has been deleted. It decides last, beside the member's own objects.

use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, Reason, Unjoin};
use flotilla_api::karmada::work::{Work, binding_in};
use flotilla_api::references::ALWAYS_THERE;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// It stays as it is, with its marks, so that another Work of this name finds it.
    Leave,
    Release,
    Delete {
        /// Whether the Work stays until the pods have gone.
        awaits: bool,
        /// Whether the claims that it owns must first be set free, or they would go with it.
        spares_claims: bool,
    },
    /// It is a namespace or a CRD. It is deleted if it holds nothing [of worth](is_of_worth).
    DeleteIfEmpty {
        otherwise: Otherwise,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Otherwise {
    Leave,
    Release,
}

/// `unjoin` is what has been asked of the cluster. `was_found` says that a namespace or a CRD was there before the hub
/// came, or holds what the hub has let go of.
pub fn decide(work: &Work, copy: Identity, unjoin: Option<Unjoin>, was_found: bool) -> Step {
    let (fate, reason) = (work.fate(), work.removal_reason());
    let is_deletion = matches!(reason, Some(Reason::TemplateDeleted | Reason::NamespaceDeleted | Reason::Pruned));
    // A person who deletes a binding's Work gets another, and so has not asked to be rid of any data.
    let is_wish = is_deletion || reason.is_none() && binding_in(&work.metadata.annotations).is_none();
    // `prune` has listed the copy, and not its claims.
    let spares_claims = !is_wish || reason == Some(Reason::Pruned) && !copy.is_volume();
    let otherwise = if is_wish || unjoin.is_some() { Otherwise::Release } else { Otherwise::Leave };
    match (fate, unjoin) {
        // Its successor starts on the word that it has gone.
        (Fate::DeleteAndAwait, _) if unjoin != Some(Unjoin::Abandon) && !copy.is_volume() && !copy.is_container() => {
            Step::Delete { awaits: true, spares_claims }
        }
        (Fate::Release, _) | (_, Some(Unjoin::KeepWorkloads | Unjoin::Abandon)) => Step::Release,
        _ if copy.is_container() && (was_found || unjoin.is_some()) => Step::Release,
        _ if copy.is_container() => Step::DeleteIfEmpty { otherwise },
        _ if copy.is_volume() && !is_wish && otherwise == Otherwise::Leave => Step::Leave,
        _ if copy.is_volume() && !is_wish => Step::Release,
        _ => Step::Delete { awaits: fate == Fate::DeleteAndAwait, spares_claims },
    }
}

/// Whether a kind's objects only record what other objects did.
pub fn is_a_record(group: &str, kind: &str) -> bool {
    matches!((group, kind), ("" | "events.k8s.io", "Event"))
}

/// Whether a group's server keeps nothing, so that its silence hides nothing.
pub fn holds_only_records(group: &str) -> bool {
    group == "metrics.k8s.io" || group.ends_with(".metrics.k8s.io")
}

/// Whether an object would be missed if its namespace or CRD took it along. `follows` says of an owner reference
/// whether that owner is in the same container, and so is judged by itself.
pub fn is_of_worth(kind: &str, object: &Value, follows: impl Fn(&Value) -> bool) -> bool {
    let meta = &object["metadata"];
    let is_plumbing = ALWAYS_THERE.contains(&(kind, object.name()))
        || kind == "Secret" && object.annotation("kubernetes.io/service-account.name") == Some("default")
        || kind == "Endpoints" && object.label("endpoints.kubernetes.io/managed-by").is_some()
        || kind == "Endpoints" && object.annotation("endpoints.kubernetes.io/last-change-trigger-time").is_some();
    !is_plumbing && meta["deletionTimestamp"].is_null() && !meta.items(&["ownerReferences"]).iter().any(follows)
}

#[cfg(test)]
mod tests {
    use flotilla_api::karmada::removal::REASON;
    use flotilla_api::karmada::work::binding_marks;
    use flotilla_api::well_known::{AWAIT_REMOVAL, BINDINGS};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_wish_for_that_very_object_deletes_data() {
        let delete = |awaits, spares_claims| Step::Delete { awaits, spares_claims };
        let if_empty = |otherwise| Step::DeleteIfEmpty { otherwise };
        let (claim, moving, keeping) = ("PersistentVolumeClaim", Some(Unjoin::Move), Some(Unjoin::KeepWorkloads));
        for (kind, reason, fate, unjoin, step) in [
            ("Pod", "TemplateDeleted", Fate::Delete, None, delete(false, false)),
            ("Pod", "Moved", Fate::Delete, None, delete(false, true)),
            ("Pod", "Pruned", Fate::Delete, None, delete(false, true)),
            ("Pod", "", Fate::Delete, None, delete(false, true)),
            ("Pod", "Moved", Fate::Release, None, Step::Release),
            ("Pod", "Moved", Fate::Delete, keeping, Step::Release),
            ("Pod", "Moved", Fate::DeleteAndAwait, keeping, delete(true, true)),
            ("Pod", "Moved", Fate::DeleteAndAwait, Some(Unjoin::Abandon), Step::Release),
            (claim, "TemplateDeleted", Fate::Delete, None, delete(false, false)),
            (claim, "TemplateDeleted", Fate::DeleteAndAwait, None, delete(true, false)),
            (claim, "Pruned", Fate::Delete, None, delete(false, false)),
            (claim, "", Fate::Delete, None, Step::Leave),
            (claim, "Drained", Fate::DeleteAndAwait, None, Step::Leave),
            ("PersistentVolume", "Unjoined", Fate::Delete, moving, Step::Release),
            ("Namespace", "NamespaceDeleted", Fate::Delete, None, if_empty(Otherwise::Release)),
            ("Namespace", "Drained", Fate::Delete, None, if_empty(Otherwise::Leave)),
            ("Namespace", "Unjoined", Fate::Delete, moving, Step::Release),
        ] {
            let mut work = Work::default();
            work.metadata.annotations = binding_marks(&BINDINGS.key("shop", "it"));
            work.metadata.annotations.insert(REASON.into(), reason.into());
            work.metadata
                .annotations
                .extend((fate == Fate::DeleteAndAwait).then(|| (AWAIT_REMOVAL.into(), "true".into())));
            work.spec.preserve_resources_on_deletion = Some(fate == Fate::Release);
            let copy = Identity { group: "", kind, namespace: "", name: "it" };
            assert_eq!(decide(&work, copy, unjoin, false), step, "{kind} {reason} {fate} {unjoin:?}");
        }
    }

    #[test]
    fn what_every_namespace_has_and_what_is_going_anyway_is_not_missed() {
        let owner = |kind| json!({"name": "x", "ownerReferences": [{"kind": kind}]});
        for (kind, metadata, is_missed) in [
            ("ServiceAccount", json!({"name": "default"}), false),
            ("ServiceAccount", json!({"name": "deployer"}), true),
            ("ConfigMap", json!({"name": "kube-root-ca.crt"}), false),
            ("Secret", json!({"name": "kube-root-ca.crt"}), true),
            ("Pod", json!({"name": "x", "deletionTimestamp": "now"}), false),
            ("Pod", owner("ReplicaSet"), false),
            ("Pod", owner("Node"), true),
        ] {
            let object = json!({"metadata": metadata});
            assert_eq!(is_of_worth(kind, &object, |owner| owner["kind"] != "Node"), is_missed, "{kind} {object}");
        }
    }
}
