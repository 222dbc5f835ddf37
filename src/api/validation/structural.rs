//! Checks that a definition's schema is structural: every value has one declared type, so that pruning and merging
//! mean one thing. Its defaults, patterns and rules must work too, so that they cannot fail only when an object comes.

use serde::Deserialize;
use serde_json::json;

use super::field::Field;
use crate::effort;
use crate::json::Json;
use crate::schema::{self, Rule, Schema, go_regex};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const UNSUPPORTED: [&str; 7] =
    ["$ref", "$schema", "additionalItems", "definitions", "dependencies", "id", "patternProperties"];
/// These describe a value, so they have no place in a branch, which may only narrow it.
const DESCRIPTIVE: [&str; 6] = ["additionalProperties", "default", "description", "nullable", "title", "type"];
const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const MAP_TYPE: &str = "x-kubernetes-map-type";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";

pub(super) fn root(schema: Field) {
    schema.get("type").one_of(&["object"]);
    let metadata = schema.get("properties").get("metadata");
    if metadata.get("properties").entries().any(|(name, _)| !matches!(name, "name" | "generateName"))
        || metadata.entries().any(|(keyword, _)| !matches!(keyword, "type" | "properties" | "description"))
    {
        metadata.forbidden("may only narrow name and generateName");
    }
    node(schema, true);
}

/// `paired` says whether a value here can be paired with its earlier self.
fn node(schema: Field, paired: bool) {
    if effort::is_over() {
        return;
    }
    let is_sound = schema.passes(|schema| {
        shape(schema);
        keywords(schema);
        list(schema);
        schema.get("x-kubernetes-validations").items().filter(|_| !effort::is_over()).for_each(|one| rule(one, paired));
        branches(schema).for_each(|one| branch(one, schema.get(INT_OR_STRING).is_true()));
        values(schema).for_each(|child| node(child, paired));
        items(schema).for_each(|item| node(item, paired && schema.get(LIST_TYPE).is("map")));
    });
    if is_sound && schema.get("default").is_set() {
        default(schema);
    }
}

fn branch(schema: Field, int_or_string: bool) {
    if effort::is_over() {
        return;
    }
    keywords(schema);
    for (keyword, _) in schema.entries().filter(|(keyword, _)| !(int_or_string && *keyword == "type")) {
        if DESCRIPTIVE.contains(&keyword) || keyword.starts_with("x-kubernetes-") {
            schema.get(keyword).forbidden("must be empty to be structural");
        }
    }
    branches(schema).for_each(|inner| branch(inner, int_or_string));
    values(schema).chain(items(schema)).for_each(|child| branch(child, false));
}

fn shape(schema: Field) {
    let (kind, others) = (schema.get("type"), schema.get("additionalProperties"));
    if kind.is_set() || !(schema.get(INT_OR_STRING).is_true() || schema.get(PRESERVE).is_true()) {
        kind.required_one_of(&TYPES);
    }
    if kind.is("array") && items(schema).next().is_none() {
        schema.get("items").missing("must be one schema");
    }
    if schema.get("properties").is_set() && !others.is_true() {
        others.forbid_if_set("additionalProperties and properties are mutually exclusive");
    }
    if schema.get(PRESERVE).value == false {
        schema.get(PRESERVE).invalid("must be true or undefined");
    }
    for (keyword, needed) in [("x-kubernetes-embedded-resource", "object"), (MAP_TYPE, "object"), (LIST_TYPE, "array")]
    {
        if schema.get(keyword).is_set() && !kind.is(needed) {
            kind.invalid(format_args!("must be {needed} if {keyword} is set"));
        }
    }
    schema.get(MAP_TYPE).one_of(&["atomic", "granular"]);
}

fn keywords(schema: Field) {
    for keyword in UNSUPPORTED {
        schema.get(keyword).forbid_if_set("is not supported");
    }
    schema.get("uniqueItems").forbid_if_set("use x-kubernetes-list-type: set instead");
    for keyword in ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "multipleOf"] {
        schema.get(keyword).at_least(0);
    }
    if let Some(Err(error)) = schema.get("pattern").value.as_str().map(go_regex) {
        schema.get("pattern").invalid(format_args!("must be a valid regular expression, but isn't: {error}"));
    }
}

fn list(schema: Field) {
    let (kind, keys, item) = (schema.get(LIST_TYPE), schema.get(LIST_KEYS), schema.get("items"));
    kind.one_of(&["atomic", "map", "set"]);
    if keys.is_empty() == kind.is("map") {
        keys.invalid(format_args!("must be set if, and only if, {LIST_TYPE} is map"));
    }
    for key in keys.items() {
        let property = item.get("properties").get(key.text());
        let is_scalar = property.is_set() && !matches!(property.get("type").text(), "object" | "array");
        if !is_scalar || !(item.value.items(&["required"]).contains(key.value) || property.get("default").is_set()) {
            keys.showing(key.value)
                .invalid("must name a scalar property of the items that is required or has a default");
        }
    }
    if kind.is("set") && item.get("type").is("object") {
        item.get(MAP_TYPE).required_one_of(&["atomic"]);
    }
}

fn rule(rule: Field, paired: bool) {
    let (text, optional) = (rule.get("rule"), rule.get("optionalOldSelf"));
    match Rule::deserialize(rule.value).unwrap_or_default().is_transition() {
        Err(why) => text.invalid(format_args!("compilation failed: {why}")),
        Ok(true) if !paired => text.invalid("oldSelf cannot be used inside a list that is not of type map"),
        Ok(false) if optional.is_true() => optional.invalid("may not be set if oldSelf is not used in rule"),
        Ok(_) => {}
    }
    rule.get("reason").one_of(&REASONS);
}

/// Tries the default as the one field of an otherwise empty object.
fn default(schema: Field) {
    let holder = Schema::from_openapi(&json!({"properties": {"default": schema.value}}));
    let mut object = json!({});
    match schema::normalize(&holder, &mut object) {
        Ok(unknown) if unknown.is_empty() => {
            schema::check(&holder, &object, None).into_iter().for_each(|fault| schema.get("default").invalid(fault));
        }
        Ok(_) => schema.get("default").invalid("must not have unknown fields"),
        Err(error) => schema.get("default").invalid(error),
    }
}

/// The schemas of an object's fields and entries.
fn values(schema: Field<'_>) -> impl Iterator<Item = Field<'_>> {
    let properties = schema.get("properties");
    let declared = properties.entries().map(move |(name, _)| properties.get(name));
    declared.chain([schema.get("additionalProperties")]).filter(|child| child.value.is_object())
}

fn items(schema: Field<'_>) -> impl Iterator<Item = Field<'_>> {
    std::iter::once(schema.get("items")).filter(|item| item.value.is_object())
}

fn branches(schema: Field<'_>) -> impl Iterator<Item = Field<'_>> {
    ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .flat_map(move |keyword| schema.get(keyword).items())
        .chain(schema.get("not").present())
}

#[cfg(test)]
mod tests {
    use super::super::field::Report;
    use super::*;

    #[test]
    fn each_mistake_is_refused_at_its_keyword() {
        let text = json!({"type": "string"});
        let immutable = json!({"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]});
        let named = json!({"type": "object", "properties": {"name": text}});
        for (property, fault) in [
            (immutable.clone(), None),
            (json!({INT_OR_STRING: true, "anyOf": [{"type": "integer"}, text]}), None),
            (json!({PRESERVE: true}), None),
            (json!({}), Some("type")),
            (json!({"type": "array"}), Some("items")),
            (json!({"type": "string", "$ref": "#/a"}), Some("$ref")),
            (json!({"type": "string", "pattern": "("}), Some("pattern")),
            (json!({"type": "string", "anyOf": [text]}), Some("anyOf[0].type")),
            (json!({"type": "integer", "minimum": 1, "default": 0}), Some("default")),
            (json!({"type": "object", "default": {"stray": 1}}), Some("default")),
            (
                json!({"type": "object", "properties": {"a": text}, "additionalProperties": text}),
                Some("additionalProperties"),
            ),
            (json!({"type": "array", "items": named, LIST_TYPE: "map", LIST_KEYS: ["name"]}), Some(LIST_KEYS)),
            (json!({"type": "array", "items": immutable}), Some("items.x-kubernetes-validations[0].rule")),
            (
                json!({"type": "string", "x-kubernetes-validations": [{"rule": "self =="}]}),
                Some("x-kubernetes-validations[0].rule"),
            ),
        ] {
            let schema = json!({"type": "object", "properties": {"x": property}});
            let report = Report::new(&schema);
            root(report.root());
            let errors = report.take();
            let fields: Vec<_> = errors.iter().map(|error| error.field.trim_start_matches("properties.x.")).collect();
            assert_eq!(fields, fault.as_slice(), "{property}");
        }
    }
}
