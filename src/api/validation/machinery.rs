//! Admission policies, flow control, devices and runtimes: what must be there, and what cannot change.

use std::collections::HashSet;

use serde_json::Value;

use super::field::Field;
use super::syntax::{DNS_LABEL, QUALIFIED_NAME, SUBDOMAIN};
use super::webhooks::{self, compiles};
use super::{metadata, unchanged};
use crate::extension::matching;

pub(super) fn admission_policy(spec: Field) {
    spec.get("failurePolicy").one_of(&["Fail", "Ignore"]);
    if spec.get("matchConstraints").require() {
        spec.get("matchConstraints").get("resourceRules").require();
        matched_resources(spec.get("matchConstraints"));
    }
    if spec.get("auditAnnotations").is_empty() {
        spec.get("validations").require();
    }
    let mut names = [&matching::VARIABLES[..], &["namespaceObject"]].concat();
    if let Some(kind) = spec.get("paramKind").present() {
        kind.get("apiVersion").require();
        kind.get("kind").require();
        names.push("params");
    }
    webhooks::conditions(spec.get("matchConditions"), &names);
    names.push("variables");
    for variable in spec.get("variables").items() {
        variable.get("name").require();
        compiles(variable.get("expression"), &names);
    }
    let mut keys = HashSet::new();
    for annotation in spec.get("auditAnnotations").items() {
        annotation.get("key").required(QUALIFIED_NAME);
        annotation.get("key").unique(&mut keys, annotation.get("key").text());
        compiles(annotation.get("valueExpression"), &names);
    }
    let for_messages = Vec::from_iter(names.iter().copied().filter(|name| *name != "authorizer"));
    for validation in spec.get("validations").items() {
        compiles(validation.get("expression"), &names);
        validation.get("reason").one_of(&["Forbidden", "Invalid", "RequestEntityTooLarge", "Unauthorized"]);
        if !validation.get("messageExpression").is_empty() {
            compiles(validation.get("messageExpression"), &for_messages);
        }
    }
}

pub(super) fn admission_binding(spec: Field) {
    spec.get("policyName").required(SUBDOMAIN);
    let actions = spec.get("validationActions");
    actions.require();
    actions.items().for_each(|action| action.among(&["Audit", "Deny", "Warn"]));
    if ["Deny", "Warn"].iter().all(|name| actions.items().any(|action| action.is(name))) {
        actions.invalid("must not contain both Deny and Warn");
    }
    matched_resources(spec.get("matchResources"));
    if let Some(params) = spec.get("paramRef").present() {
        params.get("parameterNotFoundAction").required_one_of(&["Allow", "Deny"]);
        metadata::selector(params.get("selector"));
        if params.get("name").is_empty() != params.get("selector").is_set() {
            params.forbidden("it takes either a name or a selector");
        }
    }
}

fn matched_resources(matched: Field) {
    matched.get("matchPolicy").one_of(&["Equivalent", "Exact"]);
    metadata::selector(matched.get("namespaceSelector"));
    metadata::selector(matched.get("objectSelector"));
    matched.get("resourceRules").items().chain(matched.get("excludeResourceRules").items()).for_each(webhooks::rule);
}

pub(super) fn flow_schema(spec: Field) {
    spec.get("matchingPrecedence").between(1, 10_000);
    spec.get("priorityLevelConfiguration").get("name").required(SUBDOMAIN);
}

pub(super) fn priority_level(spec: Field) {
    spec.get("type").among(&["Exempt", "Limited"]);
    if spec.get("type").is("Limited") {
        spec.get("limited").require();
    }
}

pub(super) fn device_claim(object: Field, old: Option<&Value>) {
    unchanged(object, old, &["spec"]);
}

pub(super) fn runtime_class(class: Field, old: Option<&Value>) {
    class.get("handler").required(DNS_LABEL);
    unchanged(class, old, &["handler"]);
}
