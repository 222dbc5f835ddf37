//! Admission webhooks as they are configured: their validation, and which writes each one is for.

use std::collections::HashSet;
use std::sync::OnceLock;

use serde::Deserialize;
use serde_json::Value;

use super::check_choice;
use super::endpoint::{self, Endpoint};
use crate::api::cel::{self, Budget, Program};
use crate::api::error::FieldError;
use crate::api::json::Json;
use crate::api::resource::Resource;
use crate::api::selector::{LabelSelector, is_dns_subdomain, is_label_key};

const VARIABLES: [&str; 3] = ["object", "oldObject", "request"];
const MAX_CONDITIONS: usize = 64;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    pub client_config: Endpoint,
    pub namespace_selector: LabelSelector,
    pub object_selector: LabelSelector,
    pub timeout_seconds: u64,
    rules: Vec<Rule>,
    match_conditions: Vec<MatchCondition>,
    admission_review_versions: Vec<String>,
    failure_policy: String,
    match_policy: String,
    reinvocation_policy: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    scope: String,
}

#[derive(Debug, Deserialize)]
struct MatchCondition {
    name: String,
    expression: String,
    #[serde(skip)]
    program: OnceLock<Result<Program, String>>,
}

impl Webhook {
    /// The webhooks of a configuration that take effect.
    pub fn all_of(configuration: &Value) -> Vec<Self> {
        let all = configuration.items(&["webhooks"]).iter().filter_map(|hook| Self::deserialize(hook).ok());
        all.filter(|hook| !is_inert(&hook.name)).collect()
    }

    /// Whether one of its rules names this write. `operation` is `CREATE`, `UPDATE` or `DELETE`.
    pub fn is_for(&self, operation: &str, resource: &Resource, subresource: &str) -> bool {
        let fits = |pattern: &str, name: &str| pattern == "*" || pattern == name;
        let lists = |patterns: &[String], name| patterns.iter().any(|pattern| fits(pattern, name));
        self.rules.iter().any(|rule| {
            let mut resources = rule.resources.iter().map(|pattern| pattern.split_once('/').unwrap_or((pattern, "")));
            lists(&rule.operations, operation)
                && lists(&rule.api_groups, &resource.group)
                && lists(&rule.api_versions, &resource.version)
                && fits(&rule.scope, if resource.namespaced { "Namespaced" } else { "Cluster" })
                && resources.any(|(plural, sub)| fits(plural, &resource.plural) && fits(sub, subresource))
        })
    }

    /// Whether its match conditions hold for an AdmissionReview's `request`. One that is false settles it, even if
    /// another cannot be evaluated.
    pub fn conditions_hold(&self, request: &Value) -> Result<bool, String> {
        if self.match_conditions.is_empty() {
            return Ok(true);
        }
        let values = [&request["object"], &request["oldObject"], request].map(cel::from_json);
        let variables: Vec<_> = VARIABLES.into_iter().zip(values).collect();
        let (mut budget, mut outcome) = (Budget::default(), Ok(true));
        for MatchCondition { name, expression, program } in &self.match_conditions {
            let program = program.get_or_init(|| Program::compile(expression, &VARIABLES));
            match program.as_ref().map_err(Clone::clone).and_then(|program| program.holds(&variables, &mut budget)) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(why) => outcome = Err(format!("match condition {name:?}: {why}")),
            }
        }
        outcome
    }

    /// The apiVersion of the AdmissionReview that it takes.
    pub fn review_api_version(&self) -> String {
        format!("admission.k8s.io/{}", endpoint::review_version(&self.admission_review_versions))
    }

    /// Whether a write goes ahead when the webhook cannot be asked.
    pub fn fails_open(&self) -> bool {
        self.failure_policy == "Ignore"
    }

    /// Whether a rule for one version of a resource covers its other versions.
    pub fn takes_equivalents(&self) -> bool {
        self.match_policy == "Equivalent"
    }

    /// Whether it is asked once more if a later webhook changes the object.
    pub fn is_reinvoked(&self) -> bool {
        self.reinvocation_policy == "IfNeeded"
    }
}

/// Karmada's own webhooks fail closed, and the server that they name does not exist here.
pub(super) fn is_inert(name: &str) -> bool {
    name.ends_with(".karmada.io")
}

pub(super) fn validate(configuration: &Value, errors: &mut Vec<FieldError>) {
    let mut names = HashSet::new();
    for (index, hook) in configuration.items(&["webhooks"]).iter().enumerate() {
        let at = |field: &str| format!("webhooks[{index}].{field}");
        let name = hook.text(&["name"]);
        if !is_dns_subdomain(name) || name.split('.').count() < 3 {
            errors.push(FieldError::invalid(
                at("name"),
                name,
                "should be a domain with at least three segments separated by dots",
            ));
        } else if !names.insert(name) {
            errors.push(FieldError::duplicate(at("name"), name));
        }
        check_choice(at("failurePolicy"), &hook["failurePolicy"], &["Fail", "Ignore"], errors);
        check_choice(at("matchPolicy"), &hook["matchPolicy"], &["Equivalent", "Exact"], errors);
        check_choice(at("sideEffects"), &hook["sideEffects"], &["None", "NoneOnDryRun"], errors);
        if let Some(policy) = hook.get("reinvocationPolicy") {
            check_choice(at("reinvocationPolicy"), policy, &["IfNeeded", "Never"], errors);
        }
        if !hook["timeoutSeconds"].as_i64().is_some_and(|seconds| (1..=30).contains(&seconds)) {
            errors.push(FieldError::invalid(
                at("timeoutSeconds"),
                hook["timeoutSeconds"].clone(),
                "must be between 1 and 30 seconds",
            ));
        }
        endpoint::validate_review_versions(at("admissionReviewVersions"), &hook["admissionReviewVersions"], errors);
        endpoint::validate(&at("clientConfig"), &hook["clientConfig"], errors);
        for (index, rule) in hook.items(&["rules"]).iter().enumerate() {
            validate_rule(&at(&format!("rules[{index}]")), rule, errors);
        }
        validate_conditions(&at("matchConditions"), hook.items(&["matchConditions"]), errors);
    }
}

fn validate_rule(field: &str, rule: &Value, errors: &mut Vec<FieldError>) {
    for key in ["operations", "apiGroups", "apiVersions", "resources"] {
        let (patterns, everything) = (rule.items(&[key]), if key == "resources" { "*/*" } else { "*" });
        if patterns.is_empty() {
            errors.push(FieldError::required(format!("{field}.{key}"), ""));
        } else if patterns.len() > 1 && patterns.iter().any(|pattern| pattern == everything) {
            errors.push(FieldError::invalid(
                format!("{field}.{key}"),
                patterns,
                format!("'{everything}' must stand alone"),
            ));
        }
    }
    for (index, operation) in rule.items(&["operations"]).iter().enumerate() {
        check_choice(
            format!("{field}.operations[{index}]"),
            operation,
            &["*", "CONNECT", "CREATE", "DELETE", "UPDATE"],
            errors,
        );
    }
    check_choice(format!("{field}.scope"), &rule["scope"], &["*", "Cluster", "Namespaced"], errors);
}

fn validate_conditions(field: &str, conditions: &[Value], errors: &mut Vec<FieldError>) {
    if conditions.len() > MAX_CONDITIONS {
        return errors.push(FieldError::invalid(
            field,
            conditions.len(),
            format!("must have at most {MAX_CONDITIONS} items"),
        ));
    }
    let mut names = HashSet::new();
    for (index, condition) in conditions.iter().enumerate() {
        let (name, expression) = (condition.text(&["name"]), condition.text(&["expression"]));
        if !is_label_key(name) || !names.insert(name) {
            errors.push(FieldError::invalid(
                format!("{field}[{index}].name"),
                name,
                "must be a qualified name, and unique",
            ));
        }
        if let Err(why) = Program::compile(expression, &VARIABLES) {
            errors.push(FieldError::invalid(
                format!("{field}[{index}].expression"),
                expression,
                format!("compilation failed: {why}"),
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::defaults;
    use crate::api::resource::Catalog;
    use serde_json::json;

    fn configuration(change: Value) -> Value {
        let mut hook = json!({
            "name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": "https://127.0.0.1/a"},
            "rules": [{"operations": ["UPDATE"], "apiGroups": ["apps"], "apiVersions": ["*"], "resources": ["*"]}],
        });
        json_patch::merge(&mut hook, &change);
        let mut configuration = json!({"webhooks": [hook]});
        defaults::apply(Catalog::built_in().stored(&super::super::MUTATING_WEBHOOKS).unwrap(), &mut configuration);
        configuration
    }

    #[test]
    fn a_rule_covers_subresources_only_if_it_names_them() {
        let catalog = Catalog::built_in();
        let deployment = catalog.by_kind("apps/v1", "Deployment").unwrap();
        for (pattern, expected) in [
            ("*", [true, false]),
            ("deployments", [true, false]),
            ("*/scale", [false, true]),
            ("deployments/*", [true, true]),
            ("pods/*", [false, false]),
        ] {
            let mut configuration = configuration(json!({}));
            configuration["webhooks"][0]["rules"][0]["resources"] = json!([pattern]);
            let hook = &Webhook::all_of(&configuration)[0];
            assert_eq!(["", "scale"].map(|sub| hook.is_for("UPDATE", deployment, sub)), expected, "{pattern}");
            assert!(!hook.is_for("CREATE", deployment, ""));
        }
    }

    #[test]
    fn a_false_condition_outweighs_a_broken_one() {
        let outcome = |second: &str| {
            let conditions =
                json!([{"name": "a", "expression": "object.missing == 1"}, {"name": "b", "expression": second}]);
            Webhook::all_of(&configuration(json!({"matchConditions": conditions})))[0]
                .conditions_hold(&json!({"object": {}, "name": "web"}))
        };
        assert_eq!(outcome("request.name == 'other'"), Ok(false));
        assert!(outcome("oldObject == null").is_err());
    }

    #[test]
    fn each_mistake_is_refused_at_its_field() {
        for (change, field) in [
            (json!({}), None),
            (json!({"name": "short.com"}), Some("name")),
            (json!({"sideEffects": "Some"}), Some("sideEffects")),
            (json!({"timeoutSeconds": 31}), Some("timeoutSeconds")),
            (json!({"admissionReviewVersions": ["v2"]}), Some("admissionReviewVersions")),
            (json!({"clientConfig": {"url": "http://127.0.0.1"}}), Some("clientConfig.url")),
            (json!({"clientConfig": {"url": "https://user:pass@127.0.0.1"}}), Some("clientConfig.url")),
            (json!({"clientConfig": {"service": {"name": "a", "namespace": "b"}}}), Some("clientConfig")),
            (
                json!({"matchConditions": [{"name": "a", "expression": "authorizer.x"}]}),
                Some("matchConditions[0].expression"),
            ),
        ] {
            let mut errors = Vec::new();
            validate(&configuration(change), &mut errors);
            let fields: Vec<_> = errors.iter().map(|error| error.field.trim_start_matches("webhooks[0].")).collect();
            assert_eq!(fields, field.as_slice());
        }
    }
}
