//! The OpenAPI keywords that narrow a value beyond its type, and the checks among them that look at that value alone.

use std::sync::OnceLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::formats;
use super::model::{Object, Schema};
use super::path::Path;
use super::rule::Rule;
use crate::error::FieldError;
use crate::json::Json;

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    pub limits: Limits,
    /// Names that must be set, but are not declared fields.
    pub(super) required: Vec<String>,
    pub(super) all_of: Vec<Schema>,
    pub(super) any_of: Vec<Schema>,
    pub(super) one_of: Vec<Schema>,
    pub(super) not: Option<Schema>,
    pub(super) rules: Vec<Rule>,
    pattern: OnceLock<Option<Regex>>,
}

/// Spelled as in OpenAPI. What is not set is written as null.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    pub(super) r#enum: Option<Vec<Value>>,
    pub(super) format: Option<String>,
    pattern: Option<String>,
    minimum: Option<Number>,
    maximum: Option<Number>,
    exclusive_minimum: Option<bool>,
    exclusive_maximum: Option<bool>,
    multiple_of: Option<f64>,
    min_length: Option<usize>,
    pub(super) max_length: Option<usize>,
    min_items: Option<usize>,
    pub(super) max_items: Option<usize>,
    min_properties: Option<usize>,
    pub(super) max_properties: Option<usize>,
}

impl Constraints {
    /// `None` if the keywords narrow nothing. `object` is the shape that they belong to, if that is an object.
    pub(super) fn read(source: &Value, object: Option<&Object>) -> Option<Box<Self>> {
        let branches = |keyword| source.items(&[keyword]).iter().map(Schema::from_openapi_part).collect();
        let required = source.items(&["required"]).iter().filter_map(Value::as_str);
        let undeclared = required.filter(|name| object.and_then(|object| object.field(name)).is_none());
        let read = Self {
            limits: Limits::deserialize(source).unwrap_or_default(),
            required: undeclared.map(Into::into).collect(),
            all_of: branches("allOf"),
            any_of: branches("anyOf"),
            one_of: branches("oneOf"),
            not: source.get("not").map(Schema::from_openapi_part),
            rules: Deserialize::deserialize(&source["x-kubernetes-validations"]).unwrap_or_default(),
            pattern: OnceLock::new(),
        };
        let branches = read.all_of.len() + read.any_of.len() + read.one_of.len() + read.not.iter().len();
        (read.limits != Limits::default() || branches + read.required.len() + read.rules.len() > 0)
            .then(|| Box::new(read))
    }

    pub(super) fn check(&self, value: &Value, path: &Path, errors: &mut Vec<FieldError>) {
        let limits = &self.limits;
        if let Some(allowed) = limits.r#enum.as_ref().filter(|allowed| !allowed.contains(value)) {
            let allowed: Vec<_> = allowed.iter().map(|one| one.as_str().map_or(one.to_string(), Into::into)).collect();
            let allowed: Vec<_> = allowed.iter().map(String::as_str).collect();
            errors.push(FieldError::not_supported(path, value.clone(), &allowed));
        }
        match value {
            Value::Number(number) => errors.extend(limits.check_number(number).map(|why| invalid(path, value, why))),
            Value::String(text) => errors.extend(self.check_text(text, value, path)),
            Value::Array(items) => {
                errors.extend(check_count(items.len(), limits.min_items, limits.max_items, "items", path))
            }
            Value::Object(map) => {
                errors.extend(check_count(map.len(), limits.min_properties, limits.max_properties, "properties", path));
                let missing = self.required.iter().filter(|name| !map.contains_key(*name));
                errors.extend(missing.map(|name| FieldError::required(path.key(name), "")));
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn check_text(&self, text: &str, value: &Value, path: &Path) -> Option<FieldError> {
        let limits = &self.limits;
        if let Some(most) = limits.max_length.filter(|most| text.chars().count() > *most) {
            let detail = format_args!("may not be more than {most} characters");
            return Some(FieldError::new(path, "FieldValueTooLong", "Too long", detail));
        }
        if let Some(least) = limits.min_length.filter(|least| text.chars().count() < *least) {
            return Some(invalid(path, value, format!("should be at least {least} chars long")));
        }
        if let Some(pattern) = &limits.pattern
            && !self
                .pattern
                .get_or_init(|| formats::go_regex(pattern).ok())
                .as_ref()
                .is_some_and(|re| re.is_match(text))
        {
            return Some(invalid(path, value, format!("should match '{pattern}'")));
        }
        let format = limits.format.as_ref().filter(|format| !formats::matches(format, text))?;
        Some(wrong_type(path, text, format))
    }
}

impl Limits {
    fn check_number(&self, number: &Number) -> Option<String> {
        use std::cmp::Ordering::{Equal, Greater, Less};

        let bounds = [
            (&self.minimum, self.exclusive_minimum, Less, "greater"),
            (&self.maximum, self.exclusive_maximum, Greater, "less"),
        ];
        for (bound, exclusive, outside, word) in bounds {
            let Some(bound) = bound else { continue };
            let order = match (number.as_i64(), bound.as_i64()) {
                (Some(number), Some(bound)) => number.cmp(&bound),
                _ => number.as_f64()?.total_cmp(&bound.as_f64()?),
            };
            let exclusive = exclusive == Some(true);
            if order == outside || (exclusive && order == Equal) {
                return Some(format!("should be {word} than {}{bound}", if exclusive { "" } else { "or equal to " }));
            }
        }
        let (step, times) = (self.multiple_of?, number.as_f64()? / self.multiple_of?);
        // 0.3 / 0.1 is not quite 3 in binary.
        ((times - times.round()).abs() > 1e-9).then(|| format!("should be a multiple of {step}"))
    }
}

fn check_count(count: usize, least: Option<usize>, most: Option<usize>, what: &str, path: &Path) -> Option<FieldError> {
    if let Some(most) = most.filter(|most| count > *most) {
        let detail = format_args!("must have at most {most} items");
        return Some(FieldError::new(path, "FieldValueTooMany", format_args!("Too many: {count}"), detail));
    }
    let least = least.filter(|least| count < *least)?;
    Some(invalid(path, &count.into(), format!("should have at least {least} {what}")))
}

fn invalid(path: &Path, value: &Value, why: String) -> FieldError {
    FieldError::invalid(path, value.clone(), format_args!("{path} in body {why}"))
}

pub(super) fn wrong_type(path: &Path, found: &str, wanted: &str) -> FieldError {
    let detail = format_args!("{path} in body must be of type {wanted}: {found:?}");
    FieldError::new(path, "FieldValueTypeInvalid", format_args!("Invalid value: {found:?}"), detail)
}
