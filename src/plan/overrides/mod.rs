//! Applies override policies to one cluster's copy of a template. Pure.
//!
//! Cluster-wide policies go first, then those of the template's namespace. Within each, a policy that names the
//! template more closely goes later, and so wins; then names decide. An override never makes it another object.

mod image;
mod overriders;
mod relabelling;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;

use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::overrides::{OverridePolicy, Overriders};
use flotilla_api::karmada::policy::{Closeness, ResourceSelector};
use flotilla_api::karmada::variables;
use flotilla_api::object::ObjectMeta;
use flotilla_api::resource::group_and_version;
use serde_json::{Value, json};

use self::overriders::Budget;
pub use self::relabelling::Relabelling;

const APPLIED: &str = "policy.karmada.io/applied-overrides";
const APPLIED_CLUSTER: &str = "policy.karmada.io/applied-cluster-overrides";
/// A longer record lists only names, so that a Work's annotations stay within their limit.
const MAX_RECORD: usize = 64 << 10;

/// The annotations that record on a Work which rules were applied. `None` where there were none.
pub type Applied = [(String, Option<String>); 2];

#[derive(Debug, thiserror::Error)]
#[error("{policy}, rule {rule}: {cause}")]
pub struct OverrideError {
    policy: String,
    rule: usize,
    cause: String,
}

/// Of `policies`, applies those that select `manifest`. After an error the manifest is only partly changed.
pub fn apply(policies: &[&OverridePolicy], cluster: &Cluster, manifest: &mut Value) -> Result<Applied, OverrideError> {
    let (namespace, mut budget) = (manifest.namespace().to_owned(), Budget::default());
    let mut apply = |namespace| apply_from(namespace, policies, cluster, manifest, &mut budget);
    let cluster_wide = apply("")?;
    let namespaced = if namespace.is_empty() { None } else { apply(&namespace)? };
    Ok([(APPLIED_CLUSTER.into(), cluster_wide), (APPLIED.into(), namespaced)])
}

/// The policies that a Work's annotations say were applied to it, in order.
pub fn names_in(annotations: &BTreeMap<String, String>) -> Vec<String> {
    let records = [APPLIED_CLUSTER, APPLIED].into_iter().filter_map(|key| annotations.get(key));
    let mut names = Vec::new();
    for record in records.filter_map(|text| serde_json::from_str::<Value>(text).ok()) {
        names.extend(record.items(&["appliedItems"]).iter().map(|item| item.text(&["policyName"]).to_owned()));
    }
    names.dedup();
    names
}

/// Clusters for which this is equal get the same result. `None` if a policy reads variables, which may tell any two apart.
pub fn rules_for(policies: &[&OverridePolicy], cluster: &Cluster) -> Option<Vec<bool>> {
    let rules = policies.iter().flat_map(|policy| policy.spec.rules());
    let hits = rules.map(|rule| rule.target_cluster.as_ref().is_none_or(|target| target.matches(cluster)));
    (!policies.iter().any(|policy| has_variables(policy))).then(|| hits.collect())
}

/// Those of `policies` that may come to apply to `manifest`, without the metadata that has no effect.
pub fn relevant(policies: &[&OverridePolicy], manifest: &Value) -> Vec<OverridePolicy> {
    let selects = |policy: &OverridePolicy| closeness(policy, manifest).is_some();
    let is_cluster_wide = |policy: &OverridePolicy| policy.metadata.namespace.is_empty();
    // The namespace's policies select by the labels that the cluster-wide ones have left.
    let mut relabelling = Relabelling::default();
    policies
        .iter()
        .filter(|policy| is_cluster_wide(policy) && selects(policy))
        .for_each(|policy| _ = relabelling.add(policy));
    let may_come_to_select = |policy: &OverridePolicy| {
        let mut selectors = policy.spec.resource_selectors.iter().filter(|selector| is_of_its_kind(selector, manifest));
        !is_cluster_wide(policy)
            && selectors.any(|selector| relabelling.widened(selector).closeness(manifest).is_some())
    };
    let trimmed = |policy: &&OverridePolicy| {
        let ObjectMeta { name, namespace, mut annotations, .. } = policy.metadata.clone();
        annotations.retain(|key, _| key == variables::OPT_IN);
        OverridePolicy {
            metadata: ObjectMeta { name, namespace, annotations, ..ObjectMeta::default() },
            ..(*policy).clone()
        }
    };
    policies.iter().filter(|policy| selects(policy) || may_come_to_select(policy)).map(trimmed).collect()
}

/// Changes whenever what `policies` do to a template may have. Empty if none of them bears on it.
pub fn digest<'a>(policies: impl IntoIterator<Item = &'a OverridePolicy>, template: &Value) -> String {
    let mut relevant = relevant(&Vec::from_iter(policies), template);
    relevant.sort_by_cached_key(|policy| (policy.metadata.namespace.clone(), policy.metadata.name.clone()));
    let parts = Vec::from_iter(relevant.iter().map(|policy| (&policy.metadata, &policy.spec)));
    if parts.is_empty() { String::new() } else { flotilla_api::digest::of(&parts) }
}

fn apply_from(
    namespace: &str,
    policies: &[&OverridePolicy],
    cluster: &Cluster,
    manifest: &mut Value,
    budget: &mut Budget,
) -> Result<Option<String>, OverrideError> {
    let in_scope = policies.iter().filter(|policy| policy.metadata.namespace == namespace);
    let mut selecting: Vec<_> = in_scope.filter_map(|policy| Some((closeness(policy, manifest)?, *policy))).collect();
    selecting.sort_by_key(|(closeness, policy)| (*closeness, &policy.metadata.name));
    let mut applied = Vec::new();
    for (_, policy) in selecting {
        for (index, rule) in policy.spec.rules().iter().enumerate() {
            if rule.target_cluster.as_ref().is_none_or(|target| target.matches(cluster)) {
                let overriders = apply_rule(policy, &rule.overriders, cluster, manifest, budget).map_err(|cause| {
                    OverrideError { policy: format!("{} {}", policy.kind, policy.metadata.name), rule: index, cause }
                })?;
                applied.push((policy.metadata.name.as_str(), overriders));
            }
        }
    }
    Ok(record(applied))
}

fn closeness(policy: &OverridePolicy, manifest: &Value) -> Option<Closeness> {
    match &*policy.spec.resource_selectors {
        [] => Some(Closeness::Kind),
        selectors => selectors
            .iter()
            .filter(|one| is_of_its_kind(one, manifest))
            .filter_map(|selector| selector.closeness(manifest))
            .max(),
    }
}

/// Any version will do, since a template travels in the one that it is stored in.
fn is_of_its_kind(selector: &ResourceSelector, manifest: &Value) -> bool {
    manifest["kind"] == selector.kind
        && group_and_version(&selector.api_version).0 == group_and_version(manifest.text(&["apiVersion"])).0
}

fn has_variables(policy: &OverridePolicy) -> bool {
    policy.metadata.annotations.get(variables::OPT_IN).is_some_and(|value| value == "true")
}

/// Returns the overriders as they were applied, with their variables replaced.
fn apply_rule<'a>(
    policy: &OverridePolicy,
    written: &'a Overriders,
    cluster: &Cluster,
    manifest: &mut Value,
    budget: &mut Budget,
) -> Result<Cow<'a, Overriders>, String> {
    let mut overriders = Cow::Borrowed(written);
    if has_variables(policy) {
        let mut value = json!(written);
        variables::expand(&mut value, Some(cluster))?;
        overriders = Cow::Owned(serde_json::from_value(value).map_err(|error| error.to_string())?);
    }
    let before = identity(manifest);
    overriders::apply(&overriders, manifest, budget)?;
    // Its author's rights were checked for what it selects, and a renamed copy would leave the old one behind.
    if identity(manifest) != before {
        return Err("an override may not change the API group, kind, name or namespace".into());
    }
    Ok(overriders)
}

fn identity(manifest: &Value) -> [String; 4] {
    let group = group_and_version(manifest.text(&["apiVersion"])).0;
    [group, manifest.text(&["kind"]), manifest.namespace(), manifest.name()].map(str::to_owned)
}

fn record(mut applied: Vec<(&str, Cow<Overriders>)>) -> Option<String> {
    applied.sort_by_key(|(name, _)| *name);
    let written = |in_full: bool| {
        let item = |(name, overriders): &(&str, Cow<Overriders>)| json!({"policyName": name, "overriders": if in_full { json!(overriders) } else { json!({}) }});
        json!({"appliedItems": applied.iter().map(item).collect::<Value>()}).to_string()
    };
    let full = (!applied.is_empty()).then(|| written(true))?;
    Some(if full.len() <= MAX_RECORD { full } else { written(false) })
}
