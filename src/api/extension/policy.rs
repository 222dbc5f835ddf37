//! A ValidatingAdmissionPolicy and its bindings, and what the policy finds in one request.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::matching::{self, Authorize, Expression, Matching, Named, Scope};
use crate::cel::{self, Budget};
use crate::key::Collection;
use crate::selector::LabelSelector;

pub const POLICIES: Collection = Collection::built_in("validatingadmissionpolicies.admissionregistration.k8s.io");
pub const BINDINGS: Collection = Collection::built_in("validatingadmissionpolicybindings.admissionregistration.k8s.io");
const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub match_constraints: Matching,
    pub param_kind: Option<ParamKind>,
    failure_policy: String,
    match_conditions: Vec<Named>,
    variables: Vec<Named>,
    validations: Vec<Validation>,
    audit_annotations: Vec<Annotation>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParamKind {
    pub api_version: String,
    pub kind: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Validation {
    expression: Expression,
    message: String,
    message_expression: Option<Expression>,
    reason: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Annotation {
    key: String,
    value_expression: Expression,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Binding {
    pub policy_name: String,
    pub param_ref: Option<ParamRef>,
    pub match_resources: Matching,
    pub validation_actions: Vec<Action>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParamRef {
    pub name: String,
    pub namespace: String,
    pub selector: Option<LabelSelector>,
    pub parameter_not_found_action: String,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, serde::Serialize)]
pub enum Action {
    Audit,
    Deny,
    Warn,
}

#[derive(Debug, Default)]
pub struct Findings {
    /// What becomes of these is for the binding's actions to say.
    pub failures: Vec<Failure>,
    /// This refuses the request, whatever they say.
    pub fault: Option<String>,
    pub annotations: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Failure {
    /// Of the validation.
    pub index: usize,
    pub message: String,
    pub reason: Option<String>,
}

impl Policy {
    pub fn fails_open(&self) -> bool {
        self.failure_policy == "Ignore"
    }

    /// `request` is an AdmissionReview's. The other two may be null.
    pub fn judge(&self, request: &Value, params: &Value, namespace: &Value, authorize: &Authorize) -> Findings {
        let (mut scope, mut findings) = (matching::scope(request, authorize), Findings::default());
        scope.extend([("params", cel::from_json(params)), ("namespaceObject", cel::from_json(namespace))]);
        let broken = |index, message| (!self.fails_open()).then_some(Failure { index, message, reason: None });
        match matching::all_hold(&self.match_conditions, &scope) {
            Ok(true) => {}
            Ok(false) => return findings,
            Err(why) => return Findings { failures: Vec::from_iter(broken(0, why)), ..findings },
        }
        let budget = &mut Budget::default();
        self.add_variables(&mut scope, budget);
        for (index, validation) in self.validations.iter().enumerate() {
            findings.failures.extend(match validation.expression.holds(&scope, budget) {
                Ok(true) => None,
                Ok(false) => Some(Failure {
                    index,
                    message: validation.message(&scope, budget),
                    reason: validation.reason.clone(),
                }),
                Err(why) => broken(index, validation.expression.failure(&why)),
            });
        }
        for Annotation { key, value_expression } in &self.audit_annotations {
            match value_expression.evaluate(&scope, budget) {
                Ok(cel::Value::String(text)) if !text.trim().is_empty() => {
                    let text = text.trim();
                    findings
                        .annotations
                        .push((key.clone(), text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)].into()));
                }
                Ok(cel::Value::String(_) | cel::Value::Null) => {}
                _ if self.fails_open() => {}
                other => {
                    let why = other.err().unwrap_or_else(|| "it gives neither a string nor null".into());
                    findings.fault.get_or_insert(value_expression.failure(&why));
                }
            }
        }
        findings
    }

    /// One that fails is left out, so that it fails only what uses it. Kubernetes evaluates them lazily, to that effect.
    fn add_variables(&self, scope: &mut Scope, budget: &mut Budget) {
        let mut known = HashMap::<String, cel::Value>::new();
        scope.push(("variables", known.clone().into()));
        for Named { name, expression } in &self.variables {
            known.extend(expression.evaluate(scope, budget).map(|value| (name.clone(), value)));
            scope.pop();
            scope.push(("variables", known.clone().into()));
        }
    }
}

impl Validation {
    fn message(&self, scope: &Scope, budget: &mut Budget) -> String {
        let made = match self.message_expression.as_ref().map(|expression| expression.evaluate(scope, budget)) {
            Some(Ok(cel::Value::String(text)))
                if text.trim().len() <= MAX_MESSAGE_BYTES && !text.trim().contains('\n') =>
            {
                text
            }
            _ => Default::default(),
        };
        let given = [made.trim(), self.message.trim()].into_iter().find(|text| !text.is_empty());
        given.map_or_else(|| format!("failed expression: {}", self.expression.source.trim()), String::from)
    }
}

impl Expression {
    fn failure(&self, why: &str) -> String {
        format!("expression '{}' resulted in error: {why}", self.source)
    }
}
