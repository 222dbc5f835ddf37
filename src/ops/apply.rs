//! How the commands write a user's objects to the hub.

/// kubectl's own, so that `kubectl apply --server-side` carries on from here without conflicts.
pub(crate) const FIELD_MANAGER: &str = "kubectl";

pub fn apply_query(dry_run: bool) -> String {
    format!(
        "fieldManager={FIELD_MANAGER}&force=true&fieldValidation=Strict{}",
        if dry_run { "&dryRun=All" } else { "" }
    )
}

/// Other objects need these to be there, or would travel on other terms without them.
const FIRST: [&str; 8] = [
    "Namespace",
    "CustomResourceDefinition",
    "ResourceInterpreterCustomization",
    "ResourceInterpreterWebhookConfiguration",
    "ClusterOverridePolicy",
    "OverridePolicy",
    "PropagationPolicy",
    "ClusterPropagationPolicy",
];

/// Objects are written in this order.
pub fn rank(kind: &str) -> usize {
    FIRST.iter().position(|first| kind == *first).unwrap_or(FIRST.len())
}
