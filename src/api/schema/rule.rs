//! One of a custom resource's `x-kubernetes-validations`.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use ::cel::objects::OptionalValue;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, TimeDelta};
use serde::Deserialize;
use serde_json::Value;

use super::formats::parse_duration;
use super::model::{Scalar, Schema, Shape};
use super::path::Path;
use super::scalar::type_of;
use crate::cel::{self, Budget, Program};
use crate::error::FieldError;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    rule: String,
    message: String,
    message_expression: String,
    reason: String,
    field_path: String,
    optional_old_self: bool,
    #[serde(skip)]
    compiled: OnceLock<Result<Compiled, String>>,
}

#[derive(Clone, Debug)]
struct Compiled {
    rule: Program,
    message: Option<Program>,
    is_transition: bool,
}

impl Rule {
    /// Whether it compares a value with its earlier self. An error says why it does not compile.
    pub fn is_transition(&self) -> Result<bool, &str> {
        self.compiled().map(|compiled| compiled.is_transition)
    }

    /// `value` and `old` come from [`to_cel`]. `json` is the former as it was.
    pub(super) fn check(
        &self,
        (json, value): (&Value, &cel::Value),
        old: Option<&cel::Value>,
        path: &Path,
        budget: &mut Budget,
    ) -> Option<FieldError> {
        let compiled = match self.compiled() {
            Ok(compiled) => compiled,
            Err(why) => return Some(FieldError::invalid(path, type_of(json), format!("rule compile error: {why}"))),
        };
        let mut variables = vec![("self", value.clone())];
        if self.optional_old_self {
            let old = old.cloned().map_or_else(OptionalValue::none, OptionalValue::of);
            variables.push(("oldSelf", cel::Value::Opaque(Arc::new(old))));
        } else if compiled.is_transition {
            variables.push(("oldSelf", old?.clone()));
        }
        match compiled.rule.holds(&variables, budget) {
            Ok(true) => None,
            Ok(false) => {
                let made = compiled.message.as_ref().and_then(|message| message.evaluate(&variables, budget).ok());
                Some(self.failure(json, made, path))
            }
            Err(why) => Some(FieldError::invalid(path, type_of(json), format!("{why} evaluating rule: {}", self.rule))),
        }
    }

    fn failure(&self, value: &Value, made_message: Option<cel::Value>, path: &Path) -> FieldError {
        let message = match made_message {
            Some(cel::Value::String(made)) if !made.trim().is_empty() && !made.contains('\n') => {
                format!("{made:.5000}")
            }
            _ if self.message.is_empty() => format!("failed rule: {}", self.rule.trim()),
            _ => self.message.trim().to_owned(),
        };
        let field = format!("{path}{}", self.field_path);
        let field = field.trim_start_matches('.');
        let shown = if value.is_object() || value.is_array() { type_of(value).into() } else { value.clone() };
        match self.reason.as_str() {
            "FieldValueForbidden" => FieldError::forbidden(field, message),
            "FieldValueRequired" => FieldError::required(field, message),
            "FieldValueDuplicate" => FieldError::duplicate(field, shown),
            _ => FieldError::invalid(field, shown, message),
        }
    }

    fn compiled(&self) -> Result<&Compiled, &str> {
        let compile = |source: &str| Program::compile(source, &["self", "oldSelf"]);
        let compiled = self.compiled.get_or_init(|| {
            let rule = compile(&self.rule)?;
            let message = (!self.message_expression.is_empty()).then(|| compile(&self.message_expression));
            let message = message.transpose().map_err(|why| format!("messageExpression: {why}"))?;
            Ok(Compiled { is_transition: rule.uses("oldSelf"), rule, message })
        });
        compiled.as_ref().map_err(String::as_str)
    }
}

/// A value with the types that its schema gives it: timestamps, durations, bytes and doubles.
pub(super) fn to_cel(schema: &Schema, value: &Value) -> cel::Value {
    let format = schema.constraints.as_ref().and_then(|constraints| constraints.limits.format.as_deref());
    let timestamp = |text: &str| DateTime::parse_from_rfc3339(text).ok().map(cel::Value::Timestamp);
    let typed = match (&schema.shape, value, format) {
        (Shape::Object(object), Value::Object(map), _) => {
            let entry =
                |(key, value): (&String, _)| (key.clone(), to_cel(object.child(key).unwrap_or(Schema::any()), value));
            Some(map.iter().map(entry).collect::<HashMap<_, _>>().into())
        }
        (Shape::List(list), Value::Array(items), _) => {
            Some(items.iter().map(|item| to_cel(&list.item, item)).collect::<Vec<_>>().into())
        }
        (Shape::Scalar(Scalar::Float), _, _) => value.as_f64().map(cel::Value::Float),
        (_, Value::String(text), Some("date-time")) => timestamp(text),
        (_, Value::String(text), Some("date")) => timestamp(&format!("{text}T00:00:00Z")),
        (_, Value::String(text), Some("duration")) => parse_duration(text)
            .map(|seconds| cel::Value::Duration(TimeDelta::nanoseconds((seconds * 1e9).round() as i64))),
        (_, Value::String(text), Some("byte")) => BASE64_STANDARD.decode(text).ok().map(Into::into),
        _ => None,
    };
    typed.unwrap_or_else(|| cel::from_json(value))
}
