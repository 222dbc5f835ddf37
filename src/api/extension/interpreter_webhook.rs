//! The validation of a ResourceInterpreterWebhookConfiguration.

use std::collections::HashSet;

use serde_json::Value;

use super::{check_choice, endpoint};
use crate::api::error::FieldError;
use crate::api::json::Json;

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

pub(super) fn validate(configuration: &Value, errors: &mut Vec<FieldError>) {
    let mut names = HashSet::new();
    for (index, hook) in configuration.items(&["webhooks"]).iter().enumerate() {
        let at = |field: &str| format!("webhooks[{index}].{field}");
        if !names.insert(hook.text(&["name"])) {
            errors.push(FieldError::duplicate(at("name"), hook["name"].clone()));
        }
        if let Some(seconds) = hook["timeoutSeconds"].as_i64().filter(|seconds| !(1..=30).contains(seconds)) {
            errors.push(FieldError::invalid(at("timeoutSeconds"), seconds, "must be between 1 and 30 seconds"));
        }
        if !hook.items(&["interpreterContextVersions"]).iter().any(|version| version == "v1alpha1") {
            errors.push(FieldError::required(at("interpreterContextVersions"), "must include v1alpha1"));
        }
        endpoint::validate(&at("clientConfig"), &hook["clientConfig"], errors);
        for (index, rule) in hook.items(&["rules"]).iter().enumerate() {
            let at = |field: &str| at(&format!("rules[{index}].{field}"));
            let lists = ["operations", "apiGroups", "apiVersions", "kinds"].into_iter();
            errors.extend(
                lists.filter(|list| rule.items(&[list]).is_empty()).map(|list| FieldError::required(at(list), "")),
            );
            for (index, operation) in rule.items(&["operations"]).iter().enumerate() {
                check_choice(at(&format!("operations[{index}]")), operation, &OPERATIONS, errors);
            }
        }
    }
}
