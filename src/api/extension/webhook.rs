//! Admission webhooks as they are configured, and which writes each one is for.

use std::sync::OnceLock;

use serde::Deserialize;
use serde_json::Value;

use super::endpoint::{self, Endpoint};
use crate::cel::{self, Budget, Program};
use crate::json::Json;
use crate::resource::Resource;
use crate::selector::LabelSelector;

/// What a match condition can refer to.
pub(crate) const VARIABLES: [&str; 3] = ["object", "oldObject", "request"];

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

    pub fn has_conditions(&self) -> bool {
        !self.match_conditions.is_empty()
    }

    /// Whether its match conditions hold for an AdmissionReview's `request`. One that is false settles it, even if
    /// another cannot be evaluated.
    pub fn conditions_hold(&self, request: &Value) -> Result<bool, String> {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::defaults;
    use crate::resource::Catalog;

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
}
