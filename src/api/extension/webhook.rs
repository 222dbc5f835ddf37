//! Admission webhooks as they are configured, and which writes each one is for.

use serde::Deserialize;
use serde_json::Value;

use super::endpoint::{self, Endpoint};
use super::matching::{self, Authorize, Matching, Named};
use crate::json::Json;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    pub client_config: Endpoint,
    #[serde(flatten)]
    pub matching: Matching,
    pub timeout_seconds: u64,
    match_conditions: Vec<Named>,
    admission_review_versions: Vec<String>,
    failure_policy: String,
    reinvocation_policy: String,
}

impl Webhook {
    /// The webhooks of a configuration that take effect.
    pub fn all_of(configuration: &Value) -> Vec<Self> {
        let all = configuration.items(&["webhooks"]).iter().filter_map(|hook| Self::deserialize(hook).ok());
        all.filter(|hook| !is_inert(&hook.name)).collect()
    }

    pub fn has_conditions(&self) -> bool {
        !self.match_conditions.is_empty()
    }

    /// Whether its match conditions hold for an AdmissionReview's `request`.
    pub fn conditions_hold(&self, request: &Value, authorize: &Authorize) -> Result<bool, String> {
        matching::all_hold(&self.match_conditions, &matching::scope(request, authorize))
    }

    /// The apiVersion of the AdmissionReview that it takes.
    pub fn review_api_version(&self) -> String {
        format!("admission.k8s.io/{}", endpoint::review_version(&self.admission_review_versions))
    }

    /// Whether a write goes ahead when the webhook cannot be asked.
    pub fn fails_open(&self) -> bool {
        self.failure_policy == "Ignore"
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
            let is_for = |operation, subresource| {
                hook.matching.includes(matching::Asked { operation, subresource, name: "web" }, deployment)
            };
            assert_eq!(["", "scale"].map(|sub| is_for("UPDATE", sub)), expected, "{pattern}");
            assert!(!is_for("CREATE", ""));
        }
    }

    #[test]
    fn a_false_condition_outweighs_a_broken_one() {
        let outcome = |second: &str| {
            let conditions =
                json!([{"name": "a", "expression": "object.missing == 1"}, {"name": "b", "expression": second}]);
            Webhook::all_of(&configuration(json!({"matchConditions": conditions})))[0].conditions_hold(
                &json!({"object": {}, "name": "web"}),
                &(std::sync::Arc::new(|_: &_, _: &_| false) as Authorize),
            )
        };
        assert_eq!(outcome("request.name == 'other'"), Ok(false));
        assert!(outcome("oldObject == null").is_err());
    }
}
