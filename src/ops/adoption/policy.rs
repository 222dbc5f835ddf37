//! The policy of a move. It names each object and each cluster, so it never reaches what was not checked.

use std::collections::HashSet;

use anyhow::Result;
use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{CLUSTER_POLICIES, POLICIES};
use serde_json::{Value, json};

use super::Adoption;
use super::skip::{identity, kind};

pub const CLUSTER_NAMES: [&str; 4] = ["spec", "placement", "clusterAffinity", "clusterNames"];
const SELECTORS: [&str; 2] = ["spec", "resourceSelectors"];

impl Adoption {
    pub(super) fn policy_key(&self) -> ObjectKey {
        if self.namespace.is_empty() { CLUSTER_POLICIES } else { POLICIES }.key(&self.namespace, &self.policy_name)
    }

    pub(super) async fn held_policy(&self) -> Result<Option<Value>> {
        self.hub.find(&self.policy_key()).await
    }

    /// `held`, or a new policy, with all the clusters and with these templates too.
    pub(super) fn policy<'a>(&self, held: Option<&Value>, templates: impl IntoIterator<Item = &'a Value>) -> Value {
        // With the copies preserved, deleting the templates undoes the move.
        let new = json!({
            "apiVersion": "policy.karmada.io/v1alpha1",
            "kind": if self.namespace.is_empty() { "ClusterPropagationPolicy" } else { "PropagationPolicy" },
            "metadata": {"name": self.policy_name},
            "spec": {"conflictResolution": "Overwrite", "preserveResourcesOnDeletion": true},
        });
        let mut policy = held.cloned().unwrap_or(new);
        policy.set(&["metadata", "namespace"], Some(&*self.namespace).filter(|name| !name.is_empty()));
        if self.propagate_deps {
            policy.set(&["spec", "propagateDeps"], true);
        }
        let mut clusters: Vec<_> = self.members().map(|member| member.name()).collect();
        clusters.sort_unstable();
        policy.set(&CLUSTER_NAMES, clusters);
        let named = named(&policy);
        let added = templates.into_iter().filter(|template| !named.contains(&identity(template)));
        let added = added.map(|one| json!({"apiVersion": one["apiVersion"], "kind": one["kind"], "name": one.name()}));
        let selectors: Value = policy.items(&SELECTORS).iter().cloned().chain(added).collect();
        policy.set(&SELECTORS, selectors);
        policy
    }
}

/// The head of each object that a policy names.
pub fn selected(policy: &Value) -> impl Iterator<Item = Value> {
    policy.items(&SELECTORS).iter().map(|one| {
        let namespace = policy.namespace();
        json!({"apiVersion": one["apiVersion"], "kind": one["kind"], "metadata": {"name": one["name"], "namespace": namespace}})
    })
}

/// The [`identity`] of each object that a policy names.
pub fn named(policy: &Value) -> HashSet<((&str, &str), &str)> {
    policy.items(&SELECTORS).iter().map(|one| (kind(one), one.text(&["name"]))).collect()
}

/// Whether a policy does no more than to adopt the objects that it names, in the clusters that it names.
pub fn only_names(policy: &Value) -> bool {
    let (spec, mut placement) = (&policy["spec"], policy["spec"]["placement"].clone());
    placement.unset(&["clusterTolerations"]);
    placement == json!({"clusterAffinity": {"clusterNames": policy.at(&CLUSTER_NAMES)}})
        && policy.items(&SELECTORS).iter().all(|one| !one.text(&["name"]).is_empty())
        && spec["conflictResolution"] == "Overwrite"
        && ["suspension", "activationPreference", "rollout"].iter().all(|term| spec[term].is_null())
}
