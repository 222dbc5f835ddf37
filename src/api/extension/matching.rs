//! Which requests a webhook or an admission policy is for: by rules, by labels, and by conditions in CEL.

use std::sync::OnceLock;

use serde::Deserialize;
use serde_json::Value;

pub use crate::cel::Authorize;
use crate::cel::{self, Budget, Program};
use crate::resource::Resource;
use crate::selector::LabelSelector;

/// What a match condition can refer to.
pub(crate) const VARIABLES: [&str; 4] = ["object", "oldObject", "request", "authorizer"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Matching {
    pub namespace_selector: LabelSelector,
    pub object_selector: LabelSelector,
    #[serde(alias = "resourceRules")]
    rules: Vec<Rule>,
    exclude_resource_rules: Vec<Rule>,
    match_policy: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    scope: String,
}

/// What rules look at, besides the resource.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    /// Such as `CREATE`.
    pub operation: &'a str,
    pub subresource: &'a str,
    pub name: &'a str,
}

#[derive(Debug, Default, Deserialize)]
#[serde(from = "String")]
pub(super) struct Expression {
    pub source: String,
    program: OnceLock<Result<Program, String>>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Named {
    pub name: String,
    pub expression: Expression,
}

/// The variables of one evaluation, by name.
pub(super) type Scope = Vec<(&'static str, cel::Value)>;

impl Matching {
    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    pub fn includes(&self, asked: Asked, resource: &Resource) -> bool {
        self.rules.iter().any(|rule| rule.names(asked, resource))
    }

    pub fn excludes(&self, asked: Asked, resource: &Resource) -> bool {
        self.exclude_resource_rules.iter().any(|rule| rule.names(asked, resource))
    }

    /// Whether a rule for one version of a resource covers its other versions.
    pub fn takes_equivalents(&self) -> bool {
        self.match_policy == "Equivalent"
    }
}

impl Rule {
    fn names(&self, Asked { operation, subresource, name }: Asked, resource: &Resource) -> bool {
        let fits = |pattern: &str, name: &str| pattern == "*" || pattern == name;
        let lists = |patterns: &[String], name| patterns.iter().any(|pattern| fits(pattern, name));
        let mut resources = self.resources.iter().map(|pattern| pattern.split_once('/').unwrap_or((pattern, "")));
        lists(&self.operations, operation)
            && lists(&self.api_groups, &resource.group)
            && lists(&self.api_versions, &resource.version)
            && fits(&self.scope, if resource.namespaced { "Namespaced" } else { "Cluster" })
            && resources.any(|(plural, sub)| fits(plural, &resource.plural) && fits(sub, subresource))
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|one| one == name))
    }
}

impl From<String> for Expression {
    fn from(source: String) -> Self {
        Self { source, program: OnceLock::new() }
    }
}

impl Expression {
    /// `scope` must have the same names each time.
    pub fn evaluate(&self, scope: &Scope, budget: &mut Budget) -> Result<cel::Value, String> {
        let compile = || Program::compile(&self.source, &Vec::from_iter(scope.iter().map(|(name, _)| *name)));
        let program = self.program.get_or_init(compile).as_ref().map_err(Clone::clone)?;
        program.evaluate(&Vec::from_iter(scope.iter().filter(|(name, _)| program.uses(name)).cloned()), budget)
    }

    pub fn holds(&self, scope: &Scope, budget: &mut Budget) -> Result<bool, String> {
        match self.evaluate(scope, budget)? {
            cel::Value::Bool(holds) => Ok(holds),
            _ => Err("it does not give a bool".into()),
        }
    }
}

/// For an AdmissionReview's `request`.
pub(super) fn scope(request: &Value, authorize: &Authorize) -> Scope {
    let [object, old, whole] = [&request["object"], &request["oldObject"], request].map(cel::from_json);
    VARIABLES.into_iter().zip([object, old, whole, cel::authorizer(authorize, request)]).collect()
}

/// One that is false settles it, even if another cannot be evaluated.
pub(super) fn all_hold(conditions: &[Named], scope: &Scope) -> Result<bool, String> {
    let (mut budget, mut outcome) = (Budget::default(), Ok(true));
    for Named { name, expression } in conditions {
        match expression.holds(scope, &mut budget) {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            Err(why) => outcome = Err(format!("match condition {name:?}: {why}")),
        }
    }
    outcome
}
