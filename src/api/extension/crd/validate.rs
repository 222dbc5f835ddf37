//! The mistakes in a CustomResourceDefinition that are refused, apart from those in its schemas.

use std::collections::HashSet;

use serde_json::Value;

use super::structural;
use crate::api::error::FieldError;
use crate::api::extension::{check_choice, check_label, endpoint};
use crate::api::json::Json;
use crate::api::selector::is_dns_subdomain;

const APPROVAL: &str = "api-approved.kubernetes.io";
const MAX_SELECTABLE_FIELDS: usize = 8;

pub(in crate::api::extension) fn validate(crd: &Value, old: Option<&Value>, errors: &mut Vec<FieldError>) {
    let spec = &crd["spec"];
    validate_stored_versions(crd, errors);
    if old.is_some_and(|old| old["spec"] == *spec) {
        return;
    }
    validate_names(crd, errors);
    check_choice("spec.scope", &spec["scope"], &["Cluster", "Namespaced"], errors);
    if spec["preserveUnknownFields"] == true {
        let why = "set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead";
        errors.push(FieldError::invalid("spec.preserveUnknownFields", true, why));
    }
    validate_conversion(&spec["conversion"], errors);

    let (versions, mut names) = (spec.items(&["versions"]), HashSet::new());
    if versions.iter().filter(|version| version["storage"] == true).count() != 1 {
        errors.push(FieldError::invalid(
            "spec.versions",
            versions.len(),
            "must have exactly one version marked as storage version",
        ));
    }
    for (index, version) in versions.iter().enumerate() {
        if !names.insert(version.text(&["name"])) {
            errors.push(FieldError::invalid(
                "spec.versions",
                version.text(&["name"]),
                "must contain unique version names",
            ));
        }
        validate_version(&format!("spec.versions[{index}]"), version, errors);
    }

    // Stored objects were keyed and typed by these.
    let established = |old: &&Value| !old.text(&["status", "acceptedNames", "kind"]).is_empty();
    for path in [&["spec", "scope"][..], &["spec", "names", "kind"]] {
        if old.filter(established).is_some_and(|old| old.at(path) != crd.at(path)) {
            errors.push(FieldError::invalid(path.join("."), crd.at(path).clone(), "field is immutable"));
        }
    }
}

fn validate_stored_versions(crd: &Value, errors: &mut Vec<FieldError>) {
    for (index, stored) in crd.items(&["status", "storedVersions"]).iter().enumerate() {
        if !crd.items(&["spec", "versions"]).iter().any(|version| version["name"] == *stored) {
            let why =
                "missing from spec.versions: rewrite its objects, then remove it from status.storedVersions first";
            errors.push(FieldError::invalid(format!("status.storedVersions[{index}]"), stored.clone(), why));
        }
    }
}

fn validate_names(crd: &Value, errors: &mut Vec<FieldError>) {
    let (group, names) = (crd.text(&["spec", "group"]), &crd["spec"]["names"]);
    if crd.name() != format!("{}.{group}", names.text(&["plural"])) {
        errors.push(FieldError::invalid("metadata.name", crd.name(), "must be spec.names.plural+\".\"+spec.group"));
    }
    if !is_dns_subdomain(group) || !group.contains('.') {
        errors.push(FieldError::invalid("spec.group", group, "should be a domain with at least one dot"));
    }
    let protected = [".k8s.io", ".kubernetes.io"].iter().any(|domain| format!(".{group}").ends_with(domain));
    if protected && !crd.annotation(APPROVAL).is_some_and(|text| text.starts_with("unapproved") || text.contains("://"))
    {
        let why = "a group of the Kubernetes project needs it: the URL of its review, or a reason that starts with \"unapproved\"";
        errors.push(FieldError::required(format!("metadata.annotations[{APPROVAL}]"), why));
    }
    for key in ["plural", "singular"] {
        check_label(format!("spec.names.{key}"), names.text(&[key]), errors);
    }
    for key in ["kind", "listKind"] {
        check_label(format!("spec.names.{key}"), &names.text(&[key]).to_ascii_lowercase(), errors);
    }
    for key in ["shortNames", "categories"] {
        for (index, name) in names.items(&[key]).iter().enumerate() {
            check_label(format!("spec.names.{key}[{index}]"), name.text(&[]), errors);
        }
    }
    if names["kind"] == names["listKind"] {
        errors.push(FieldError::invalid(
            "spec.names.listKind",
            names["kind"].clone(),
            "kind and listKind may not be the same",
        ));
    }
}

fn validate_conversion(conversion: &Value, errors: &mut Vec<FieldError>) {
    const FIELD: &str = "spec.conversion.webhook";
    check_choice("spec.conversion.strategy", &conversion["strategy"], &["None", "Webhook"], errors);
    let webhook = &conversion["webhook"];
    if conversion["strategy"] == "Webhook" {
        endpoint::validate(&format!("{FIELD}.clientConfig"), &webhook["clientConfig"], errors);
        endpoint::validate_review_versions(
            format!("{FIELD}.conversionReviewVersions"),
            &webhook["conversionReviewVersions"],
            errors,
        );
    } else if !webhook.is_null() {
        errors.push(FieldError::forbidden(FIELD, "should not be set when strategy is not set to Webhook"));
    }
}

fn validate_version(field: &str, version: &Value, errors: &mut Vec<FieldError>) {
    check_label(format!("{field}.name"), version.text(&["name"]), errors);
    if let Some(warning) = version.get("deprecationWarning").filter(|_| version["deprecated"] != true) {
        errors.push(FieldError::invalid(
            format!("{field}.deprecationWarning"),
            warning.clone(),
            "can only be set for deprecated versions",
        ));
    }
    let (schema, schema_field) =
        (version.at(&["schema", "openAPIV3Schema"]), format!("{field}.schema.openAPIV3Schema"));
    match schema {
        Value::Null => errors.push(FieldError::required(schema_field, "schemas are required")),
        _ => structural::validate(&schema_field, schema, errors),
    }
    if let Some(scale) = version["subresources"].get("scale") {
        validate_scale(&format!("{field}.subresources.scale"), scale, errors);
    }
    for (index, column) in version.items(&["additionalPrinterColumns"]).iter().enumerate() {
        let at = |key| format!("{field}.additionalPrinterColumns[{index}].{key}");
        errors.extend(column.text(&["name"]).is_empty().then(|| FieldError::required(at("name"), "")));
        check_choice(at("type"), &column["type"], &["boolean", "date", "integer", "number", "string"], errors);
        if !column.text(&["jsonPath"]).starts_with('.') {
            errors.push(FieldError::invalid(
                at("jsonPath"),
                column["jsonPath"].clone(),
                "must be a JSON path starting with .",
            ));
        }
    }
    validate_selectable(&format!("{field}.selectableFields"), version.items(&["selectableFields"]), schema, errors);
}

fn validate_scale(field: &str, scale: &Value, errors: &mut Vec<FieldError>) {
    let paths: [(_, &[&str]); 3] = [
        ("specReplicasPath", &[".spec."]),
        ("statusReplicasPath", &[".status."]),
        ("labelSelectorPath", &[".spec.", ".status."]),
    ];
    for (key, roots) in paths {
        let Some(path) = scale[key].as_str() else { continue };
        if !roots.iter().any(|root| path.starts_with(root)) || path.contains('[') {
            errors.push(FieldError::invalid(
                format!("{field}.{key}"),
                path,
                format!("should be a simple path under {}", roots.join(" or ")),
            ));
        }
    }
}

fn validate_selectable(field: &str, selectable: &[Value], schema: &Value, errors: &mut Vec<FieldError>) {
    if selectable.len() > MAX_SELECTABLE_FIELDS {
        errors.push(FieldError::invalid(
            field,
            selectable.len(),
            format!("must have at most {MAX_SELECTABLE_FIELDS} items"),
        ));
    }
    for (index, one) in selectable.iter().enumerate() {
        let path = one.text(&["jsonPath"]);
        let target = path
            .split('.')
            .skip(1)
            .fold(schema, |at, key| at["properties"].get(key).unwrap_or(&at["additionalProperties"]));
        let is_simple = matches!(target.text(&["type"]), "string" | "boolean" | "integer");
        if !is_simple || !path.starts_with('.') || path.starts_with(".metadata.") {
            let why = "must point to a declared string, boolean or integer outside metadata";
            errors.push(FieldError::invalid(format!("{field}[{index}].jsonPath"), path, why));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{defaults, resource::Catalog, well_known::CRDS};
    use serde_json::json;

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
        let mut errors = Vec::new();
        validate(crd, old, &mut errors);
        errors.into_iter().map(|error| error.field).collect()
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
