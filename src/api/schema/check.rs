//! Checks a custom resource's values against its schema.
//!
//! An update may keep an invalid value that it does not touch, so that a stricter schema strands no object.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::constraints::{Constraints, wrong_type};
use super::model::{List, ListKind, Object, Scalar, Schema, Shape};
use super::path::Path;
use super::rule::{Rule, to_cel};
use super::scalar::type_of;
use crate::cel::Budget;
use crate::effort;
use crate::error::FieldError;

/// Enough to act on. A huge list of wrong items must not make a huger reply.
const MAX_ERRORS: usize = 100;

/// What is wrong with a normalized object. For a kind that behaves as a Go struct, nothing is.
pub fn check(schema: &Schema, object: &Value, old: Option<&Value>) -> Vec<FieldError> {
    let mut walk = Walk::default();
    if schema.custom {
        walk.value(schema, object, old, &Path::Root);
    }
    walk.errors.append(&mut walk.transition_errors);
    walk.errors
}

#[derive(Default)]
struct Walk {
    errors: Vec<FieldError>,
    /// From rules about a change, which leaving the value alone does not excuse.
    transition_errors: Vec<FieldError>,
    budget: Budget,
    /// A branch of `anyOf` and its kin only adds to the checks of the schema that it is in.
    in_branch: bool,
}

impl Walk {
    fn value(&mut self, schema: &Schema, value: &Value, old: Option<&Value>, path: &Path) {
        let before = self.errors.len();
        if before + self.transition_errors.len() >= MAX_ERRORS
            || (value.is_null() && schema.nullable)
            || effort::is_over()
        {
            return;
        }
        let wanted = match (&schema.shape, value) {
            (Shape::Object(object), Value::Object(map)) => {
                self.object(object, map, old, path);
                None
            }
            (Shape::List(list), Value::Array(items)) => {
                self.list(list, items, old, path);
                None
            }
            (Shape::Object(_), _) if !self.in_branch => Some("object"),
            (Shape::List(_), _) if !self.in_branch => Some("array"),
            (Shape::Scalar(scalar), _) if !scalar.accepts(value) => Some(type_name(*scalar, value)),
            _ => None,
        };
        match (wanted, &schema.constraints) {
            (Some(wanted), _) => self.errors.push(wrong_type(path, type_of(value), wanted)),
            (None, Some(constraints)) => {
                self.constraints(constraints, value, path);
                // A rule may count on the types, sizes and required fields that the schema promises.
                let broken = ["FieldValueTypeInvalid", "FieldValueRequired", "FieldValueTooLong", "FieldValueTooMany"];
                if !self.errors[before..].iter().any(|error| broken.contains(&error.reason)) {
                    self.rules(schema, &constraints.rules, value, old, path);
                }
            }
            (None, None) => {}
        }
        if self.errors.len() > before && old == Some(value) {
            self.errors.truncate(before);
        }
    }

    fn object(&mut self, object: &Object, map: &Map<String, Value>, old: Option<&Value>, path: &Path) {
        for (key, value) in map {
            let (old, path) = (old.and_then(|old| old.get(key)), path.key(key));
            match object.child(key) {
                Some(schema) if object.resource && key == "metadata" => self.names(schema, value, old, &path),
                Some(schema) => self.value(schema, value, old, &path),
                None => {}
            }
        }
        let embedded = object.resource && !matches!(path, Path::Root);
        let required = object
            .fields
            .iter()
            .filter(|field| field.required || (embedded && matches!(field.name.as_str(), "apiVersion" | "kind")));
        let missing = required.filter(|field| !map.contains_key(&field.name));
        self.errors.extend(missing.map(|field| FieldError::required(path.key(&field.name), "")));
    }

    /// All that a definition may say about metadata.
    fn names(&mut self, schema: &Schema, metadata: &Value, old: Option<&Value>, path: &Path) {
        for key in ["name", "generateName"] {
            if let (Some(schema), Some(value)) = (schema.child(key), metadata.get(key)) {
                self.value(schema, value, old.and_then(|old| old.get(key)), &path.key(key));
            }
        }
    }

    fn list(&mut self, list: &List, items: &[Value], old: Option<&Value>, path: &Path) {
        let old_items = old.and_then(Value::as_array).into_iter().flatten();
        let old_items: HashMap<_, _> = old_items.map_while(|item| Some((identity(list, item)?, item))).collect();
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            let (identity, path) = (identity(list, item), path.index(index));
            self.value(
                &list.item,
                item,
                identity.as_ref().and_then(|identity| old_items.get(identity).copied()),
                &path,
            );
            if let Some(twin) = identity.and_then(|identity| seen.replace(identity))
                && self.errors.len() < MAX_ERRORS
            {
                self.errors.push(FieldError::duplicate(path, twin));
            }
        }
    }

    fn rules(&mut self, schema: &Schema, rules: &[Rule], value: &Value, old: Option<&Value>, path: &Path) {
        if rules.is_empty() {
            return;
        }
        let (typed, old) = (to_cel(schema, value), old.filter(|old| !old.is_null()).map(|old| to_cel(schema, old)));
        for rule in rules.iter().take_while(|_| !effort::is_over()) {
            let errors = if rule.is_transition() == Ok(true) { &mut self.transition_errors } else { &mut self.errors };
            if errors.len() >= MAX_ERRORS {
                return;
            }
            errors.extend(rule.check((value, &typed), old.as_ref(), path, &mut self.budget));
        }
    }

    fn constraints(&mut self, constraints: &Constraints, value: &Value, path: &Path) {
        constraints.check(value, path, &mut self.errors);
        let faults = |branch: &Schema| {
            let mut walk = Walk { in_branch: true, ..Walk::default() };
            walk.value(branch, value, None, path);
            walk.errors
        };
        let passing = |branches: &[Schema]| branches.iter().filter(|branch| faults(branch).is_empty()).count();
        self.errors.extend(constraints.all_of.iter().flat_map(faults).take(MAX_ERRORS));
        let Constraints { any_of, one_of, not, .. } = constraints;
        for (failed, detail) in [
            (!any_of.is_empty() && passing(any_of) == 0, "must validate at least one schema (anyOf)"),
            (!one_of.is_empty() && passing(one_of) != 1, "must validate one and only one schema (oneOf)"),
            (passing(not.as_slice()) == 1, "must not validate the schema (not)"),
        ] {
            self.errors.extend(failed.then(|| FieldError::invalid(path, type_of(value), detail)));
        }
    }
}

/// What tells an item from the others, and pairs it with its earlier self. An atomic list's items have no such thing.
fn identity(list: &List, item: &Value) -> Option<Value> {
    match &list.kind {
        ListKind::Atomic => None,
        ListKind::Set => Some(item.clone()),
        ListKind::Map(keys) => Some(keys.iter().map(|key| (key.as_str(), item[key].clone())).collect()),
    }
}

fn type_name(scalar: Scalar, found: &Value) -> &'static str {
    match (scalar, scalar.openapi()) {
        (Scalar::IntOrString, _) => "integer,string",
        (Scalar::Quantity, _) => "quantity",
        (_, (name, Some(format))) if name == type_of(found) => format,
        (_, (name, _)) => name,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faults(property: &Value, value: Value, old: Option<Value>) -> Vec<String> {
        let schema = Schema::from_openapi(&json!({"type": "object", "properties": {"x": property}}));
        let old = old.map(|old| json!({"x": old}));
        let errors = check(&schema, &json!({"x": value}), old.as_ref());
        errors
            .iter()
            .map(|error| format!("{} {}", error.field, error.reason.trim_start_matches("FieldValue")))
            .collect()
    }

    #[test]
    fn each_keyword_tells_a_good_value_from_a_bad_one() {
        let texts = json!({"type": "string"});
        let either = json!([{"required": ["a"]}, {"required": ["b"]}]);
        for (property, good, bad, fault) in [
            (json!({"type": "integer"}), json!(1), json!(1.5), "x TypeInvalid"),
            (json!({"type": "integer", "format": "int32"}), json!(1), json!(1i64 << 40), "x TypeInvalid"),
            (json!({"x-kubernetes-int-or-string": true}), json!("5%"), json!(true), "x TypeInvalid"),
            (json!({"type": "string", "enum": ["a"]}), json!("a"), json!("b"), "x NotSupported"),
            (json!({"type": "string", "maxLength": 2}), json!("éé"), json!("abc"), "x TooLong"),
            (json!({"type": "string", "pattern": "^a"}), json!("ab"), json!("ba"), "x Invalid"),
            (json!({"type": "number", "minimum": 1, "exclusiveMinimum": true}), json!(1.5), json!(1), "x Invalid"),
            (json!({"type": "number", "multipleOf": 0.1}), json!(0.3), json!(0.35), "x Invalid"),
            (json!({"type": "array", "items": texts, "maxItems": 1}), json!(["a"]), json!(["a", "b"]), "x TooMany"),
            (json!({"type": "array", "items": texts}), json!([]), json!([null]), "x[0] TypeInvalid"),
            (
                json!({"type": "array", "items": texts, "x-kubernetes-list-type": "set"}),
                json!(["a"]),
                json!(["a", "a"]),
                "x[1] Duplicate",
            ),
            (
                json!({"type": "object", "required": ["a"], "properties": {"a": texts}}),
                json!({"a": ""}),
                json!({}),
                "x.a Required",
            ),
            (
                json!({"type": "object", "additionalProperties": texts}),
                json!({"a": ""}),
                json!({"a": 1}),
                "x.a TypeInvalid",
            ),
            (json!({"type": "object", "oneOf": either}), json!({"a": 1}), json!({"a": 1, "b": 1}), "x Invalid"),
            (json!({"type": "object", "not": {"anyOf": either}}), json!({}), json!({"b": 1}), "x Invalid"),
        ] {
            assert_eq!(faults(&property, good, None), [""; 0], "{property}");
            assert_eq!(faults(&property, bad, None), [fault], "{property}");
        }
    }

    #[test]
    fn rules_see_typed_values_and_name_their_field_and_reason() {
        let range = json!({
            "type": "object",
            "properties": {"ratio": {"type": "number"}, "wait": {"type": "string", "format": "duration"}},
            "x-kubernetes-validations": [
                {"rule": "self.ratio * 0.5 < 1.0", "fieldPath": ".ratio", "reason": "FieldValueForbidden"},
                {"rule": "self.wait < duration('1h')"},
            ],
        });
        assert_eq!(faults(&range, json!({"ratio": 1, "wait": "1.5s"}), None), [""; 0]);
        assert_eq!(faults(&range, json!({"ratio": 2, "wait": "1d"}), None), ["x.ratio Forbidden", "x Invalid"]);
    }

    #[test]
    fn a_transition_rule_needs_an_old_value_unless_that_is_optional() {
        let rising = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self > oldSelf"}]});
        assert_eq!(faults(&rising, json!(1), None), [""; 0]);
        assert_eq!(faults(&rising, json!(1), Some(json!(1))), ["x Invalid"]);
        let rule = json!({"rule": "self > oldSelf.orValue(5)", "optionalOldSelf": true});
        let optional = json!({"type": "integer", "x-kubernetes-validations": [rule]});
        assert_eq!(faults(&optional, json!(1), None), ["x Invalid"]);
        assert_eq!(faults(&optional, json!(1), Some(json!(0))), [""; 0]);
    }

    #[test]
    fn an_update_may_keep_an_invalid_item_even_if_it_moves() {
        let list = json!({
            "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
            "items": {"type": "object", "properties": {"name": {"type": "string"}, "n": {"type": "integer", "maximum": 1}}},
        });
        let (old, new) = (json!([{"name": "a", "n": 5}]), json!([{"name": "b", "n": 5}, {"name": "a", "n": 5}]));
        assert_eq!(faults(&list, new, Some(old)), ["x[0].n Invalid"]);
    }
}
