//! Applies override policies to one cluster's copy of a template. Pure.
//!
//! Cluster-wide policies go first, then those of the template's namespace. Within each, a policy that names the
//! template more closely goes later, and so wins; then names decide. An override never makes it another object.

mod image;
mod overriders;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::overrides::{OverridePolicy, Overriders};
use flotilla_api::karmada::policy::{Closeness, ResourceSelector};
use flotilla_api::karmada::variables;
use flotilla_api::object::ObjectMeta;
use flotilla_api::resource::group_and_version;
use serde_json::{Value, json};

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
    let namespace = manifest.namespace().to_owned();
    let cluster_wide = apply_from("", policies, cluster, manifest)?;
    let namespaced = if namespace.is_empty() { None } else { apply_from(&namespace, policies, cluster, manifest)? };
    Ok([(APPLIED_CLUSTER.into(), cluster_wide), (APPLIED.into(), namespaced)])
}

/// Those of `policies` that may come to apply to `manifest`, without the metadata that has no effect.
pub fn relevant(policies: &[&OverridePolicy], manifest: &Value) -> Vec<OverridePolicy> {
    let selects = |policy: &OverridePolicy| closeness(policy, manifest).is_some();
    let is_cluster_wide = |policy: &OverridePolicy| policy.metadata.namespace.is_empty();
    // The namespace's policies select by the labels that the cluster-wide ones have left.
    let first = policies.iter().filter(|policy| is_cluster_wide(policy) && selects(policy));
    let may_relabel = first.flat_map(|policy| policy.spec.rules()).any(|rule| {
        let on_labels = |path: &str| path == "/metadata" || path.starts_with("/metadata/labels");
        !rule.overriders.labels_overrider.is_empty() || rule.overriders.plaintext.iter().any(|one| on_labels(&one.path))
    });
    let trimmed = |policy: &&OverridePolicy| {
        let ObjectMeta { name, namespace, mut annotations, .. } = policy.metadata.clone();
        annotations.retain(|key, _| key == variables::OPT_IN);
        OverridePolicy {
            metadata: ObjectMeta { name, namespace, annotations, ..ObjectMeta::default() },
            ..(*policy).clone()
        }
    };
    policies.iter().filter(|policy| selects(policy) || may_relabel && !is_cluster_wide(policy)).map(trimmed).collect()
}

/// Changes whenever what `policies` do to a template may have. Empty if none of them bears on it.
pub fn digest<'a>(policies: impl IntoIterator<Item = &'a OverridePolicy>, template: &Value) -> String {
    let near = Vec::from_iter(policies.into_iter().filter(|policy| may_select(policy, template)));
    let mut relevant = relevant(&near, template);
    relevant.sort_by_cached_key(|policy| (policy.metadata.namespace.clone(), policy.metadata.name.clone()));
    let parts = Vec::from_iter(relevant.iter().map(|policy| (&policy.metadata, &policy.spec)));
    if parts.is_empty() { String::new() } else { flotilla_api::digest::of(&parts) }
}

/// As the renderer's index of overrides narrows them down, before any label is looked at.
fn may_select(policy: &OverridePolicy, template: &Value) -> bool {
    let selectors = &policy.spec.resource_selectors;
    selectors.is_empty()
        || selectors.iter().any(|it| template["kind"] == it.kind && ["", template.name()].contains(&&*it.name))
}

fn apply_from(
    namespace: &str,
    policies: &[&OverridePolicy],
    cluster: &Cluster,
    manifest: &mut Value,
) -> Result<Option<String>, OverrideError> {
    let in_scope = policies.iter().filter(|policy| policy.metadata.namespace == namespace);
    let mut selecting: Vec<_> = in_scope.filter_map(|policy| Some((closeness(policy, manifest)?, *policy))).collect();
    selecting.sort_by_key(|(closeness, policy)| (*closeness, &policy.metadata.name));
    let mut applied = Vec::new();
    for (_, policy) in selecting {
        for (index, rule) in policy.spec.rules().iter().enumerate() {
            if rule.target_cluster.as_ref().is_none_or(|target| target.matches(cluster)) {
                let overriders = apply_rule(policy, &rule.overriders, cluster, manifest).map_err(|cause| {
                    OverrideError { policy: format!("{} {}", policy.kind, policy.metadata.name), rule: index, cause }
                })?;
                applied.push((policy.metadata.name.as_str(), overriders));
            }
        }
    }
    Ok(record(applied))
}

fn closeness(policy: &OverridePolicy, manifest: &Value) -> Option<Closeness> {
    let group = group_and_version(manifest.text(&["apiVersion"])).0;
    // Any version will do, since a template travels in the one that it is stored in.
    let is_its_kind = |selector: &&ResourceSelector| {
        manifest["kind"] == selector.kind && group_and_version(&selector.api_version).0 == group
    };
    match &*policy.spec.resource_selectors {
        [] => Some(Closeness::Kind),
        selectors => selectors.iter().filter(is_its_kind).filter_map(|selector| selector.closeness(manifest)).max(),
    }
}

/// Returns the overriders as they were applied, with their variables replaced.
fn apply_rule<'a>(
    policy: &OverridePolicy,
    written: &'a Overriders,
    cluster: &Cluster,
    manifest: &mut Value,
) -> Result<Cow<'a, Overriders>, String> {
    let mut overriders = Cow::Borrowed(written);
    if policy.metadata.annotations.get(variables::OPT_IN).is_some_and(|value| value == "true") {
        let mut value = json!(written);
        variables::expand(&mut value, Some(cluster))?;
        overriders = Cow::Owned(serde_json::from_value(value).map_err(|error| error.to_string())?);
    }
    let before = identity(manifest);
    overriders::apply(&overriders, manifest)?;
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
