//! CustomResourceDefinitions, apart from their schemas.

use std::collections::HashSet;

use serde_json::Value;

use super::field::Field;
use super::syntax::{SERVICE_NAME, SUBDOMAIN};
use super::{rule_costs, structural, webhooks};
use crate::json::Json;

const APPROVAL: &str = "api-approved.kubernetes.io";
const MAX_SELECTABLE_FIELDS: usize = 8;

pub(super) fn definition(crd: Field, old: Option<&Value>) {
    let (spec, versions) = (crd.get("spec"), crd.get("spec").get("versions"));
    stored_versions(crd);
    if old.is_some_and(|old| old["spec"] == *spec.value) {
        return;
    }
    names(crd);
    spec.get("scope").required_one_of(&["Cluster", "Namespaced"]);
    if spec.get("preserveUnknownFields").is_true() {
        spec.get("preserveUnknownFields")
            .invalid("set x-kubernetes-preserve-unknown-fields in each version's schema instead");
    }
    conversion(spec.get("conversion"));
    if versions.items().filter(|version| version.get("storage").is_true()).count() != 1 {
        versions.invalid("must have exactly one version marked as storage version");
    }
    let mut seen = HashSet::new();
    for one in versions.items() {
        one.get("name").unique(&mut seen, one.get("name").text());
        version(one, old);
    }
    // Once it has been established, objects may be stored under these.
    if let Some(old) = old.filter(|old| !old.text(&["status", "acceptedNames", "kind"]).is_empty()) {
        spec.get("scope").immutable(&old["spec"]["scope"]);
        spec.get("names").get("kind").immutable(&old["spec"]["names"]["kind"]);
    }
}

fn stored_versions(crd: Field) {
    for stored in crd.get("status").get("storedVersions").items() {
        if !crd.get("spec").get("versions").items().any(|version| version.get("name").is(stored.text())) {
            stored.invalid(
                "missing from spec.versions: rewrite its objects, then remove it from status.storedVersions first",
            );
        }
    }
}

fn names(crd: Field) {
    let (metadata, group, names) = (crd.get("metadata"), crd.get("spec").get("group"), crd.get("spec").get("names"));
    if !metadata.get("name").is(&format!("{}.{}", names.get("plural").text(), group.text())) {
        metadata.get("name").invalid("must be spec.names.plural+\".\"+spec.group");
    }
    if group.passes(|group| group.required(SUBDOMAIN)) && !group.text().contains('.') {
        group.invalid("should be a domain with at least one dot");
    }
    let protected = [".k8s.io", ".kubernetes.io"].iter().any(|domain| format!(".{}", group.text()).ends_with(domain));
    let approval = metadata.get("annotations").key(APPROVAL);
    if protected && !approval.text().starts_with("unapproved") && !approval.text().contains("://") {
        approval.missing("in a Kubernetes group: the URL of its review, or a reason that starts with \"unapproved\"");
    }
    for name in ["plural", "singular"].map(|key| names.get(key)) {
        name.required(SERVICE_NAME);
    }
    for kind in ["kind", "listKind"].map(|key| names.get(key)).into_iter().filter(|kind| kind.require()) {
        kind.text_matches(&kind.text().to_ascii_lowercase(), SERVICE_NAME);
    }
    names.get("shortNames").items().chain(names.get("categories").items()).for_each(|name| name.matches(SERVICE_NAME));
    if names.get("listKind").is(names.get("kind").text()) {
        names.get("listKind").invalid("kind and listKind may not be the same");
    }
}

fn conversion(conversion: Field) {
    let (strategy, webhook) = (conversion.get("strategy"), conversion.get("webhook"));
    strategy.required_one_of(&["None", "Webhook"]);
    if strategy.is("Webhook") {
        webhooks::client_config(webhook.get("clientConfig"));
        webhooks::review_versions(webhook.get("conversionReviewVersions"));
    } else {
        webhook.forbid_if_set("should not be set when strategy is not set to Webhook");
    }
}

fn version(version: Field, old: Option<&Value>) {
    version.get("name").required(SERVICE_NAME);
    if !version.get("deprecated").is_true() {
        version.get("deprecationWarning").forbid_if_set("can only be set for deprecated versions");
    }
    let schema = version.get("schema").get("openAPIV3Schema");
    if schema.require() && schema.passes(structural::root) {
        rule_costs::check(schema, old);
    }
    let paths: [(_, &[&str]); 3] = [
        ("specReplicasPath", &[".spec."]),
        ("statusReplicasPath", &[".status."]),
        ("labelSelectorPath", &[".spec.", ".status."]),
    ];
    for (key, roots) in paths {
        let path = version.get("subresources").get("scale").get(key);
        if path.is_set() && (!roots.iter().any(|root| path.text().starts_with(root)) || path.text().contains('[')) {
            path.invalid(format_args!("should be a simple path under {}", roots.join(" or ")));
        }
    }
    for column in version.get("additionalPrinterColumns").items() {
        column.get("name").require();
        column.get("type").required_one_of(&["boolean", "date", "integer", "number", "string"]);
        if !column.get("jsonPath").text().starts_with('.') {
            column.get("jsonPath").invalid("must be a JSON path starting with .");
        }
    }
    version.get("selectableFields").at_most_items(MAX_SELECTABLE_FIELDS);
    version.get("selectableFields").items().for_each(|field| selectable(field.get("jsonPath"), schema.value));
}

fn selectable(path: Field, schema: &Value) {
    let steps = path.text().split('.').skip(1);
    let target = steps.fold(schema, |at, key| at["properties"].get(key).unwrap_or(&at["additionalProperties"]));
    let is_simple = matches!(target.text(&["type"]), "string" | "boolean" | "integer");
    if !is_simple || !path.text().starts_with('.') || path.text().starts_with(".metadata.") {
        path.invalid("must point to a declared string, boolean or integer outside metadata");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::field::Report;
    use super::*;
    use crate::defaults;
    use crate::resource::Catalog;
    use crate::well_known::CRDS;

    fn crd(pointer: &str, value: Value) -> Value {
        let mut crd = json!({"metadata": {"name": "widgets.example.com"}, "status": {"storedVersions": ["v1"]}, "spec": {
            "group": "example.com", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [{"name": "v1", "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        }});
        defaults::apply(Catalog::built_in().stored(&CRDS).unwrap(), &mut crd);
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        crd.pointer_mut(parent).unwrap()[key] = value;
        crd
    }

    fn fields(crd: &Value, old: Option<&Value>) -> Vec<String> {
        let report = Report::new(crd);
        definition(report.root(), old);
        report.take().into_iter().map(|error| error.field).collect()
    }

    #[test]
    fn each_mistake_is_refused_at_its_field() {
        let scale = json!({"scale": {"specReplicasPath": ".status.n", "statusReplicasPath": ".status.n"}});
        for (pointer, value, field) in [
            ("/metadata/name", json!("gadgets.example.com"), "metadata.name"),
            ("/spec/scope", json!("Global"), "spec.scope"),
            ("/spec/names/shortNames", json!(["W"]), "spec.names.shortNames[0]"),
            ("/spec/versions/0/storage", json!(false), "spec.versions"),
            ("/spec/versions/0/name", json!("v2"), "status.storedVersions[0]"),
            ("/spec/versions/0/schema", json!({}), "spec.versions[0].schema.openAPIV3Schema"),
            ("/spec/versions/0/subresources", scale, "spec.versions[0].subresources.scale.specReplicasPath"),
            (
                "/spec/versions/0/selectableFields",
                json!([{"jsonPath": ".a"}]),
                "spec.versions[0].selectableFields[0].jsonPath",
            ),
            ("/spec/conversion/webhook", json!({}), "spec.conversion.webhook"),
        ] {
            assert_eq!(fields(&crd(pointer, value), None), [field]);
        }
    }

    #[test]
    fn the_scope_is_fixed_once_it_is_established() {
        let (moved, established) =
            (crd("/spec/scope", json!("Cluster")), crd("/status/acceptedNames", json!({"kind": "Widget"})));
        assert_eq!(fields(&moved, Some(&crd("/status/acceptedNames", json!({})))), [""; 0]);
        assert_eq!(fields(&moved, Some(&established)), ["spec.scope"]);
    }
}
