//! Which policy claims a template. Pure, so that `explain` and `plan` give the binder's own answer.
//!
//! A claim sticks for as long as its policy matches, unless another policy is allowed to preempt it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
pub use flotilla_api::karmada::policy::Closeness;
use flotilla_api::karmada::policy::{Preemption, PropagationPolicy, ResourceSelector, SENDABLE};
use flotilla_api::karmada::service::{MULTI_CLUSTER_SERVICE, PERMANENT_ID};
use flotilla_api::key::ObjectKey;
use flotilla_api::resource::{Catalog, Resource};
use flotilla_api::well_known::{CLUSTER_POLICIES, CLUSTER_POLICY_NAME, POLICIES, POLICY_NAME};
use serde_json::{Value, json};

use crate::scope;

const POLICY_ID: &str = "propagationpolicy.karmada.io/permanent-id";
const POLICY_NAMESPACE: &str = "propagationpolicy.karmada.io/namespace";
const CLUSTER_POLICY_ID: &str = "clusterpropagationpolicy.karmada.io/permanent-id";
const SERVICE_NAMESPACE: &str = "multiclusterservice.karmada.io/namespace";
const SERVICE_NAME: &str = "multiclusterservice.karmada.io/name";

#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub policy: &'a PropagationPolicy,
    pub closeness: Closeness,
}

/// The policies that match `template`, the best first: a MultiClusterService, then namespaced before cluster-wide, then
/// by priority, closeness and name.
pub fn candidates<'a>(
    policies: impl IntoIterator<Item = &'a PropagationPolicy>,
    catalog: &Catalog,
    resource: &Resource,
    template: &Value,
) -> Vec<Candidate<'a>> {
    let in_reach = |policy: &&PropagationPolicy| {
        policy.metadata.deletion_timestamp.is_none()
            && ["", template.namespace()].contains(&policy.metadata.namespace.as_str())
    };
    let candidate = |policy: &'a PropagationPolicy| {
        let selectors =
            policy.spec.resource_selectors.iter().filter(|it| !it.is_everything() || may_send(policy, resource));
        Some(Candidate {
            policy,
            closeness: selectors.filter_map(|one| closeness(one, catalog, resource, template)).max()?,
        })
    };
    let mut found: Vec<_> = policies.into_iter().filter(in_reach).filter_map(candidate).collect();
    found.sort_by_key(|one| (Reverse(one.rank()), Reverse(one.closeness), &one.policy.metadata.name));
    found
}

/// Whether a selector of everything in this policy takes in a kind.
pub fn may_send(policy: &PropagationPolicy, resource: &Resource) -> bool {
    let sendable = policy.metadata.annotations.get(SENDABLE);
    sendable.is_none_or(|sendable| sendable.split(' ').any(|name| name == resource.collection.as_str()))
}

/// The claimant among sorted `candidates`. `marked` is the template or its binding, and says who holds the claim now.
pub fn winner<'a>(candidates: &[Candidate<'a>], marked: &[&Value]) -> Option<Candidate<'a>> {
    let holder = marked.iter().find_map(|object| holder(object));
    let is_holder = |one: &&Candidate| Some((&*one.policy.metadata.namespace, &*one.policy.metadata.name)) == holder;
    let Some(holder) = candidates.iter().find(is_holder) else {
        return candidates.first().copied();
    };
    let preempts = |one: &&Candidate| one.policy.spec.preemption == Preemption::Always && one.rank() > holder.rank();
    Some(*candidates.iter().find(preempts).unwrap_or(holder))
}

impl Candidate<'_> {
    fn rank(&self) -> (bool, bool, i32) {
        (
            self.policy.kind == MULTI_CLUSTER_SERVICE,
            !self.policy.metadata.namespace.is_empty(),
            self.policy.spec.priority.unwrap_or(0),
        )
    }
}

/// `None` if the selector does not match. It may name any served version of the kind.
pub fn closeness(
    selector: &ResourceSelector,
    catalog: &Catalog,
    resource: &Resource,
    template: &Value,
) -> Option<Closeness> {
    if selector.is_everything() {
        let is_in_it = resource.namespaced && scope::is_for_members(resource, template);
        return selector.closeness(template).filter(|_| is_in_it).map(|_| Closeness::Everything);
    }
    let same_kind = catalog.by_kind(&selector.api_version, &selector.kind)?.collection == resource.collection;
    selector.closeness(template).filter(|_| same_kind)
}

/// The namespace and name of the policy that an object is marked with.
pub fn holder(object: &Value) -> Option<(&str, &str)> {
    let namespaced = object.annotation(POLICY_NAMESPACE).zip(object.annotation(POLICY_NAME));
    namespaced.or_else(|| Some(("", object.annotation(CLUSTER_POLICY_NAME)?)))
}

/// The key of the policy that a binding is marked with.
pub fn policy_of(binding: &ResourceBinding) -> Option<ObjectKey> {
    let marks = json!({"metadata": {"annotations": binding.metadata.annotations}});
    let (namespace, name) = holder(&marks)?;
    Some(if namespace.is_empty() { CLUSTER_POLICIES } else { POLICIES }.key(namespace, name))
}

/// Marks an object as claimed by `policy`, or by none.
pub fn mark(object: &mut Value, policy: Option<&PropagationPolicy>) {
    let mut marks = BTreeMap::new();
    match policy.map(|policy| &policy.metadata) {
        Some(meta) if policy.is_some_and(|policy| policy.kind == MULTI_CLUSTER_SERVICE) => {
            let id = meta.labels.get(PERMANENT_ID).unwrap_or(&meta.uid);
            marks.extend([(PERMANENT_ID, id), (SERVICE_NAMESPACE, &meta.namespace), (SERVICE_NAME, &meta.name)]);
        }
        Some(meta) if meta.namespace.is_empty() => {
            marks.extend([
                (CLUSTER_POLICY_ID, meta.labels.get(CLUSTER_POLICY_ID).unwrap_or(&meta.uid)),
                (CLUSTER_POLICY_NAME, &meta.name),
            ]);
        }
        Some(meta) => {
            let id = meta.labels.get(POLICY_ID).unwrap_or(&meta.uid);
            marks.extend([(POLICY_ID, id), (POLICY_NAMESPACE, &meta.namespace), (POLICY_NAME, &meta.name)]);
        }
        None => {}
    }
    let labels = ("labels", &[POLICY_ID, CLUSTER_POLICY_ID, PERMANENT_ID][..]);
    let annotations = [POLICY_NAMESPACE, POLICY_NAME, CLUSTER_POLICY_NAME, SERVICE_NAMESPACE, SERVICE_NAME];
    for (section, keys) in [labels, ("annotations", &annotations)] {
        keys.iter().for_each(|key| object.set(&["metadata", section, key], marks.get(key).map(|value| value.as_str())));
        object.unset_if_empty(&["metadata", section]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(namespace: &str, name: &str, selector: Value, terms: Value) -> PropagationPolicy {
        let mut spec = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "placement": {}});
        json_patch::merge(&mut spec["resourceSelectors"][0], &selector);
        json_patch::merge(&mut spec, &terms);
        serde_json::from_value(
            json!({"apiVersion": "", "kind": "", "metadata": {"namespace": namespace, "name": name}, "spec": spec}),
        )
        .unwrap()
    }

    fn claimant(policies: &[&PropagationPolicy], holder: Option<&PropagationPolicy>) -> Option<String> {
        let catalog = Catalog::built_in();
        let mut template = json!({"metadata": {"namespace": "shop", "name": "conf", "labels": {"app": "web"}}});
        mark(&mut template, holder);
        let found =
            candidates(policies.iter().copied(), &catalog, catalog.by_kind("v1", "ConfigMap").unwrap(), &template);
        winner(&found, &[&template]).map(|one| one.policy.metadata.name.clone())
    }

    #[test]
    fn scope_beats_priority_beats_closeness_beats_name() {
        let ladder = [
            policy("shop", "z-priority", json!({}), json!({"priority": 1})),
            policy("shop", "y-name", json!({"name": "conf"}), json!({})),
            policy("shop", "x-labels", json!({"labelSelector": {"matchLabels": {"app": "web"}}}), json!({})),
            policy("shop", "b", json!({}), json!({})),
            policy("shop", "c", json!({}), json!({})),
            policy("", "a-cluster", json!({"name": "conf"}), json!({"priority": 9})),
        ];
        for best in 0..ladder.len() {
            let rest: Vec<_> = ladder[best..].iter().rev().collect();
            assert_eq!(claimant(&rest, None).as_ref(), Some(&ladder[best].metadata.name));
        }
    }

    #[test]
    fn a_claim_sticks_unless_it_is_preempted_or_stops_matching() {
        let holder = policy("shop", "holder", json!({}), json!({}));
        let higher = policy("shop", "higher", json!({"name": "conf"}), json!({"priority": 1}));
        let level = policy("shop", "level", json!({"name": "conf"}), json!({"preemption": "Always"}));
        let preemptor =
            policy("shop", "preemptor", json!({"name": "conf"}), json!({"priority": 1, "preemption": "Always"}));
        assert_eq!(claimant(&[&holder, &higher, &level], Some(&holder)).unwrap(), "holder");
        assert_eq!(claimant(&[&holder, &higher, &preemptor], Some(&holder)).unwrap(), "preemptor");
        assert_eq!(claimant(&[&higher], Some(&holder)).unwrap(), "higher");
    }

    #[test]
    fn a_selector_of_everything_comes_last_and_takes_only_what_its_author_could_send() {
        let mut all = policy("shop", "a", json!({"apiVersion": "*", "kind": "*"}), json!({}));
        assert_eq!(claimant(&[&all, &policy("shop", "z", json!({}), json!({}))], None).unwrap(), "z");
        for (sendable, claims) in [("secrets configmaps", true), ("secrets", false), ("", false)] {
            all.metadata.annotations.insert(SENDABLE.into(), sendable.into());
            assert_eq!(claimant(&[&all], None).is_some(), claims, "{sendable}");
        }
    }

    #[test]
    fn other_namespaces_and_unserved_apis_match_nothing() {
        let elsewhere = policy("other", "p", json!({"namespace": "shop"}), json!({}));
        let unserved = policy("shop", "p", json!({"apiVersion": "v2"}), json!({}));
        assert_eq!(claimant(&[&elsewhere, &unserved], None), None);
    }
}
