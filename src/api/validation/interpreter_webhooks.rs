//! The validation of a ResourceInterpreterWebhookConfiguration.

use std::collections::HashSet;

use super::field::Field;
use super::webhooks;

/// Karmada takes `Prune` too, and like flotilla never asks it.
const OPERATIONS: [&str; 10] = [
    "*",
    "AggregateStatus",
    "InterpretComponent",
    "InterpretDependency",
    "InterpretHealth",
    "InterpretReplica",
    "InterpretStatus",
    "Prune",
    "Retain",
    "ReviseReplica",
];

pub(super) fn configuration(configuration: Field) {
    let mut seen = HashSet::new();
    for hook in configuration.get("webhooks").items() {
        hook.get("name").unique(&mut seen, hook.get("name").text());
        hook.get("timeoutSeconds").between(1, 30);
        if !hook.get("interpreterContextVersions").items().any(|version| version.is("v1alpha1")) {
            hook.get("interpreterContextVersions").missing("must include v1alpha1");
        }
        webhooks::client_config(hook.get("clientConfig"));
        for rule in hook.get("rules").items() {
            for list in ["operations", "apiGroups", "apiVersions", "kinds"] {
                rule.get(list).require();
            }
            rule.get("operations").items().for_each(|operation| operation.among(&OPERATIONS));
        }
    }
}
