//! Admission policies, flow control, devices and runtimes: what must be there, and what cannot change.

use serde_json::Value;

use super::field::Field;
use super::syntax::{DNS_LABEL, SUBDOMAIN};
use super::unchanged;

/// Its expressions are left to the members, which alone run them.
pub(super) fn admission_policy(spec: Field) {
    spec.get("failurePolicy").one_of(&["Fail", "Ignore"]);
    if spec.get("matchConstraints").require() {
        spec.get("matchConstraints").get("resourceRules").require();
    }
    if spec.get("auditAnnotations").is_empty() {
        spec.get("validations").require();
    }
    for validation in spec.get("validations").items() {
        validation.get("expression").require();
    }
}

pub(super) fn admission_binding(spec: Field) {
    spec.get("policyName").required(SUBDOMAIN);
    spec.get("validationActions").require();
    spec.get("validationActions").items().for_each(|action| action.among(&["Audit", "Deny", "Warn"]));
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
