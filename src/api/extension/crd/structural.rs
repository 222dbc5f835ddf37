//! Checks that a definition's schema is structural: every value has one declared type, so that pruning and merging
//! mean one thing. Its defaults, patterns and rules must work too, so that they cannot fail only when an object comes.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::error::FieldError;
use crate::api::extension::check_choice;
use crate::api::json::Json;
use crate::api::schema::{self, Rule, Schema, go_regex};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const UNSUPPORTED: [&str; 7] =
    ["$ref", "$schema", "additionalItems", "definitions", "dependencies", "id", "patternProperties"];
/// These describe a value, so they have no place in a branch, which may only narrow it.
const DESCRIPTIVE: [&str; 6] = ["additionalProperties", "default", "description", "nullable", "title", "type"];
const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";

pub(super) fn validate(field: &str, root: &Value, errors: &mut Vec<FieldError>) {
    if root.get("type").is_some_and(|kind| kind != "object") {
        errors.push(FieldError::invalid(format!("{field}.type"), root["type"].clone(), "must be object at the root"));
    }
    let metadata = root.at(&["properties", "metadata"]);
    let keys = |value: &'_ Value| value.as_object().into_iter().flat_map(|map| map.keys().cloned()).collect::<Vec<_>>();
    if keys(&metadata["properties"]).iter().any(|name| name != "name" && name != "generateName")
        || keys(metadata).iter().any(|keyword| !["type", "properties", "description"].contains(&keyword.as_str()))
    {
        errors.push(FieldError::forbidden(
            format!("{field}.properties[metadata]"),
            "may only narrow name and generateName",
        ));
    }
    Node { field, schema: root, errors }.validate(true);
}

struct Node<'a> {
    field: &'a str,
    schema: &'a Value,
    errors: &'a mut Vec<FieldError>,
}

impl Node<'_> {
    /// `paired` says whether a value here can be paired with its earlier self.
    fn validate(mut self, paired: bool) {
        let (schema, before) = (self.schema, self.errors.len());
        self.check_type();
        self.check_keywords();
        self.check_list();
        self.check_rules(paired);
        self.each_branch(|branch| branch.validate_branch(schema[INT_OR_STRING] == true));
        self.each_child(|child, is_item| child.validate(paired && (!is_item || schema[LIST_TYPE] == "map")));
        if self.errors.len() == before {
            self.check_default();
        }
    }

    fn validate_branch(mut self, int_or_string: bool) {
        self.check_keywords();
        for keyword in self.schema.as_object().into_iter().flat_map(|map| map.keys()) {
            let describes = DESCRIPTIVE.contains(&keyword.as_str()) || keyword.starts_with("x-kubernetes-");
            if describes && !(int_or_string && keyword == "type") {
                self.forbid(keyword, "must be empty to be structural");
            }
        }
        self.each_branch(|branch| branch.validate_branch(int_or_string));
        self.each_child(|child, _| child.validate_branch(false));
    }

    fn check_type(&mut self) {
        let schema = self.schema;
        match schema.get("type") {
            Some(kind) => check_choice(self.at("type"), kind, &TYPES, self.errors),
            None if schema[INT_OR_STRING] == true || schema[PRESERVE] == true => {}
            None => self.errors.push(FieldError::required(self.at("type"), "must not be empty")),
        }
        if schema["type"] == "array" && !schema["items"].is_object() {
            self.errors.push(FieldError::required(self.at("items"), "must be one schema"));
        }
        if schema["properties"].is_object() && schema.get("additionalProperties").is_some_and(|others| others != true) {
            self.forbid("additionalProperties", "additionalProperties and properties are mutually exclusive");
        }
        if schema[PRESERVE] == false {
            self.errors.push(FieldError::invalid(self.at(PRESERVE), false, "must be true or undefined"));
        }
        for (keyword, needed) in
            [("x-kubernetes-embedded-resource", "object"), ("x-kubernetes-map-type", "object"), (LIST_TYPE, "array")]
        {
            if schema.get(keyword).is_some() && schema["type"] != needed {
                self.errors.push(FieldError::invalid(
                    self.at("type"),
                    schema["type"].clone(),
                    format!("must be {needed} if {keyword} is set"),
                ));
            }
        }
        for (keyword, choices) in
            [("x-kubernetes-map-type", &["atomic", "granular"][..]), (LIST_TYPE, &["atomic", "map", "set"])]
        {
            if let Some(choice) = schema.get(keyword) {
                check_choice(self.at(keyword), choice, choices, self.errors);
            }
        }
    }

    fn check_keywords(&mut self) {
        let schema = self.schema;
        for keyword in UNSUPPORTED.into_iter().filter(|keyword| schema.get(keyword).is_some()) {
            self.forbid(keyword, "is not supported");
        }
        if schema["uniqueItems"] == true {
            self.forbid("uniqueItems", "use x-kubernetes-list-type: set instead");
        }
        for keyword in
            ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "multipleOf"]
        {
            if schema[keyword].as_f64().is_some_and(|limit| limit < 0.0) {
                self.errors.push(FieldError::invalid(
                    self.at(keyword),
                    schema[keyword].clone(),
                    "must not be negative",
                ));
            }
        }
        if let Some(Err(error)) = schema["pattern"].as_str().map(go_regex) {
            let why = format!("must be a valid regular expression, but isn't: {error}");
            self.errors.push(FieldError::invalid(self.at("pattern"), schema["pattern"].clone(), why));
        }
    }

    fn check_list(&mut self) {
        let (schema, item) = (self.schema, &self.schema["items"]);
        let keys = schema.items(&[LIST_KEYS]);
        if keys.is_empty() == (schema[LIST_TYPE] == "map") {
            self.errors.push(FieldError::required(
                self.at(LIST_KEYS),
                format!("must be set if, and only if, {LIST_TYPE} is map"),
            ));
        }
        for key in keys {
            let property = item.at(&["properties", key.text(&[])]);
            let is_scalar = property.is_object() && !matches!(property.text(&["type"]), "object" | "array");
            if !is_scalar || !(item.items(&["required"]).contains(key) || property.get("default").is_some()) {
                let why = "must name a scalar property of the items that is required or has a default";
                self.errors.push(FieldError::invalid(self.at(LIST_KEYS), key.clone(), why));
            }
        }
        if schema[LIST_TYPE] == "set" && item["type"] == "object" && item["x-kubernetes-map-type"] != "atomic" {
            self.errors.push(FieldError::required(self.at("items.x-kubernetes-map-type"), "must be atomic in a set"));
        }
    }

    fn check_rules(&mut self, paired: bool) {
        for (index, source) in self.schema.items(&["x-kubernetes-validations"]).iter().enumerate() {
            let field = self.at(&format!("x-kubernetes-validations[{index}]"));
            let why = match Rule::deserialize(source).unwrap_or_default().is_transition() {
                Err(why) => Some(format!("compilation failed: {why}")),
                Ok(true) if !paired => Some("oldSelf cannot be used inside a list that is not of type map".to_owned()),
                Ok(false) if source["optionalOldSelf"] == true => {
                    Some("optionalOldSelf is set, but oldSelf is not used".to_owned())
                }
                Ok(_) => None,
            };
            self.errors
                .extend(why.map(|why| FieldError::invalid(format!("{field}.rule"), source["rule"].clone(), why)));
            if let Some(reason) = source.get("reason") {
                check_choice(format!("{field}.reason"), reason, &REASONS, self.errors);
            }
        }
    }

    /// Tries the default as the one field of an otherwise empty object.
    fn check_default(&mut self) {
        let Some(default) = self.schema.get("default") else { return };
        let holder = Schema::from_openapi(&json!({"properties": {"default": self.schema}}));
        let mut object = json!({});
        match schema::normalize(&holder, &mut object) {
            Ok(unknown) if unknown.is_empty() => {
                let faults = schema::check(&holder, &object, None).into_iter();
                self.errors.extend(
                    faults.map(|fault| FieldError { field: format!("{}.{}", self.field, fault.field), ..fault }),
                );
            }
            _ => self.errors.push(FieldError::invalid(
                self.at("default"),
                default.clone(),
                "must not have unknown fields",
            )),
        }
    }

    /// `visit` also learns whether the child describes a list's items.
    fn each_child(&mut self, visit: impl Fn(Node, bool)) {
        let properties = self.schema["properties"].as_object().into_iter().flatten();
        let properties = properties.map(|(name, schema)| (format!("properties[{name}]"), schema));
        let others = ["items", "additionalProperties"].map(|keyword| (keyword.to_owned(), &self.schema[keyword]));
        for (step, schema) in properties.chain(others).filter(|(_, schema)| schema.is_object()) {
            visit(Node { field: &self.at(&step), schema, errors: self.errors }, step == "items");
        }
    }

    fn each_branch(&mut self, visit: impl Fn(Node)) {
        let schema = self.schema;
        let listed = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|keyword| {
            schema
                .items(&[keyword])
                .iter()
                .enumerate()
                .map(move |(index, branch)| (format!("{keyword}[{index}]"), branch))
        });
        for (step, schema) in listed.chain(schema.get("not").map(|branch| ("not".to_owned(), branch))) {
            visit(Node { field: &self.at(&step), schema, errors: self.errors });
        }
    }

    fn forbid(&mut self, keyword: &str, why: &str) {
        self.errors.push(FieldError::forbidden(self.at(keyword), why));
    }

    fn at(&self, keyword: &str) -> String {
        format!("{}.{keyword}", self.field)
    }
}

#[cfg(test)]
mod tests {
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
            let mut errors = Vec::new();
            validate("", &json!({"type": "object", "properties": {"x": property}}), &mut errors);
            let fields: Vec<_> = errors.iter().map(|error| error.field.trim_start_matches(".properties[x].")).collect();
            assert_eq!(fields, fault.as_slice(), "{property}");
        }
    }
}
