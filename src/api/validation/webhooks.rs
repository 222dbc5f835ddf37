//! Admission webhooks and APIServices, and the addresses of the servers that they name.

use std::collections::HashSet;

use serde_json::Value;

use super::field::Field;
use super::metadata;
use super::syntax::{QUALIFIED_NAME, SERVICE_NAME, SUBDOMAIN};
use crate::cel::Program;
use crate::extension::endpoint::REVIEW_VERSIONS;
use crate::extension::{api_service, matching};

const MAX_CONDITIONS: usize = 64;

pub(super) fn configuration(configuration: Field) {
    let mut seen = HashSet::new();
    for hook in configuration.get("webhooks").items() {
        let name = hook.get("name");
        if name.passes(|name| name.required(SUBDOMAIN)) && name.text().split('.').count() < 3 {
            name.invalid("should be a domain with at least three segments separated by dots");
        }
        name.unique(&mut seen, name.text());
        hook.get("failurePolicy").one_of(&["Fail", "Ignore"]);
        hook.get("matchPolicy").one_of(&["Equivalent", "Exact"]);
        hook.get("reinvocationPolicy").one_of(&["IfNeeded", "Never"]);
        hook.get("sideEffects").required_one_of(&["None", "NoneOnDryRun"]);
        hook.get("timeoutSeconds").between(1, 30);
        metadata::selector(hook.get("namespaceSelector"));
        metadata::selector(hook.get("objectSelector"));
        review_versions(hook.get("admissionReviewVersions"));
        client_config(hook.get("clientConfig"));
        hook.get("rules").items().for_each(rule);
        conditions(hook.get("matchConditions"), &matching::VARIABLES);
    }
}

pub(super) fn rule(rule: Field) {
    for (key, everything) in [("operations", "*"), ("apiGroups", "*"), ("apiVersions", "*"), ("resources", "*/*")] {
        let patterns = rule.get(key);
        if patterns.require() && patterns.items().count() > 1 && patterns.items().any(|pattern| pattern.is(everything))
        {
            patterns.invalid(format_args!("'{everything}' must stand alone"));
        }
    }
    rule.get("operations").items().for_each(|one| one.among(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]));
    rule.get("scope").one_of(&["*", "Cluster", "Namespaced"]);
}

pub(super) fn conditions(conditions: Field, variables: &[&str]) {
    conditions.at_most_items(MAX_CONDITIONS);
    let mut seen = HashSet::new();
    for condition in conditions.items().take(MAX_CONDITIONS) {
        let (name, expression) = (condition.get("name"), condition.get("expression"));
        name.required(QUALIFIED_NAME);
        name.unique(&mut seen, name.text());
        compiles(expression, variables);
    }
}

pub(super) fn compiles(expression: Field, variables: &[&str]) {
    if expression.require()
        && let Err(why) = Program::compile(expression.text(), variables)
    {
        expression.invalid(format_args!("compilation failed: {why}"));
    }
}

pub(super) fn api_service(object: Field) {
    let (name, spec) = (object.get("metadata").get("name"), object.get("spec"));
    let (group, version, insecure) = (spec.get("group"), spec.get("version"), spec.get("insecureSkipTLSVerify"));
    let wanted = api_service::name(group.text(), version.text());
    if !name.is(&wanted) {
        name.invalid(format_args!("must be `spec.version+\".\"+spec.group`: {wanted:?}"));
    }
    if version.is("v1") {
        group.optional(SUBDOMAIN)
    } else {
        group.required(SUBDOMAIN)
    }
    version.required(SERVICE_NAME);
    spec.get("groupPriorityMinimum").between(1, 20_000);
    spec.get("versionPriority").between(1, 1000);
    match spec.get("service").present() {
        Some(reference) => service(reference),
        None if spec.get("caBundle").is_set() || insecure.is_true() => {
            spec.get("service").missing("TLS settings need a server")
        }
        None => {}
    }
    if spec.get("caBundle").is_set() && insecure.is_true() {
        insecure.invalid("may not be true if caBundle is present");
    }
}

pub(super) fn review_versions(offered: Field) {
    if !offered.items().any(|version| REVIEW_VERSIONS.contains(&version.text())) {
        offered.missing("must include at least one of v1, v1beta1");
    }
}

pub(super) fn client_config(config: Field) {
    match (config.get("url").present(), config.get("service").present()) {
        (Some(url), None) => {
            let parsed = url.text().parse::<http::Uri>().ok().filter(|uri| uri.scheme_str() == Some("https"));
            let host = parsed.as_ref().and_then(http::Uri::authority);
            if host.is_none_or(|host| host.as_str().contains('@')) || url.text().contains(['?', '#']) {
                // The URL is not quoted, as it may hold a password.
                url.showing(&Value::from(""))
                    .invalid("must be https://host[:port][/path], with no user, query or fragment");
            }
        }
        (None, Some(reference)) => service(reference),
        _ => config.missing("exactly one of url or service is required"),
    }
}

fn service(service: Field) {
    service.get("name").require();
    service.get("namespace").require();
    service.get("port").between(1, 65535);
    let (path, text) = (service.get("path"), service.get("path").text());
    let is_plain =
        text.starts_with('/') && !text.contains(['?', '#']) && text.parse::<http::uri::PathAndQuery>().is_ok();
    if !path.is_empty() && !is_plain {
        path.invalid("must be a plain path that starts with '/'");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::field::Report;
    use super::*;

    #[test]
    fn each_mistake_is_refused_at_its_field() {
        for (change, field) in [
            (json!({}), None),
            (json!({"name": "short.com"}), Some("name")),
            (
                json!({"objectSelector": {"matchExpressions": [{"key": "a", "operator": "in"}]}}),
                Some("objectSelector.matchExpressions[0].operator"),
            ),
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
            let mut hook = json!({
                "name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
                "clientConfig": {"url": "https://127.0.0.1/a"},
            });
            json_patch::merge(&mut hook, &change);
            let object = json!({"webhooks": [hook]});
            let report = Report::new(&object);
            configuration(report.root());
            let errors = report.take();
            let fields: Vec<_> = errors.iter().map(|error| error.field.trim_start_matches("webhooks[0].")).collect();
            assert_eq!(fields, field.as_slice());
        }
    }
}
