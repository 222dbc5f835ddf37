//! What Go accepts for each scalar type, and how it writes it back.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use jiff::Timestamp;
use serde_json::Value;

use super::model::Scalar;
use crate::quantity::Quantity;

/// Go's zero time, the first instant of the year 1, which it writes as null.
const ZERO_TIME: i64 = -62_135_596_800;

impl Scalar {
    /// Rewrites a value in its canonical form, or says that it is not of this type.
    pub(super) fn canonicalize(self, value: &mut Value) -> bool {
        let canonical = match (self, &*value) {
            (Self::Quantity, Value::String(text)) => text.trim().parse::<Quantity>().ok().map(|q| q.to_string().into()),
            (Self::Quantity, Value::Number(number)) => {
                number.to_string().parse::<Quantity>().ok().map(|q| q.to_string().into())
            }
            (Self::Time | Self::MicroTime, Value::String(text)) => parse_time(text).map(|time| self.write_time(time)),
            (Self::Bytes, Value::String(text)) if STANDARD.decode(text).is_ok() => return true,
            (Self::Bytes, Value::String(text)) => {
                let lenient =
                    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
                lenient.decode(text.replace(['\r', '\n'], "")).ok().map(|bytes| STANDARD.encode(bytes).into())
            }
            (Self::IntOrString, Value::Number(_)) => return Self::Int32.accepts(value),
            _ => return self.accepts(value),
        };
        canonical.map(|canonical| *value = canonical).is_some()
    }

    pub(super) fn accepts(self, value: &Value) -> bool {
        match (self, value) {
            (Self::String | Self::IntOrString, Value::String(_)) | (Self::Bool, Value::Bool(_)) => true,
            (Self::Float, Value::Number(_)) => true,
            (Self::Int32, Value::Number(number)) => number.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
            (Self::Int64 | Self::IntOrString | Self::Quantity, Value::Number(number)) => number.is_i64(),
            (Self::Bytes, Value::String(text)) => STANDARD.decode(text).is_ok(),
            (Self::Quantity, Value::String(text)) => text.parse::<Quantity>().is_ok(),
            (Self::Time | Self::MicroTime, Value::String(text)) => parse_time(text).is_some(),
            _ => false,
        }
    }

    pub(crate) fn write_time(self, time: Timestamp) -> Value {
        match self {
            _ if time.as_second() == ZERO_TIME => Value::Null,
            Self::MicroTime => format!("{time:.6}").into(),
            _ => format!("{time:.0}").into(),
        }
    }

    /// What Go writes for a value that was never set.
    pub(crate) fn zero(self) -> Value {
        match self {
            Self::String => "".into(),
            Self::Bool => false.into(),
            Self::Int32 | Self::Int64 | Self::Float | Self::IntOrString => 0.into(),
            Self::Quantity => "0".into(),
            Self::Bytes | Self::Time | Self::MicroTime => Value::Null,
        }
    }

    /// Whether Go holds it in a struct, which `omitempty` never omits.
    pub(super) fn is_struct(self) -> bool {
        matches!(self, Self::Quantity | Self::IntOrString | Self::Time | Self::MicroTime)
    }

    /// As an error names it, after "must be".
    pub(super) fn wanted(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Bool => "true or false",
            Self::Int32 => "a 32-bit integer",
            Self::Int64 => "a 64-bit integer",
            Self::Float => "a number",
            Self::Bytes => "base64 text",
            Self::Quantity => "a quantity, such as 250m, 2 or 1.5Gi",
            Self::IntOrString => "a 32-bit integer or a string",
            Self::Time | Self::MicroTime => "a time, such as 2025-01-31T12:00:00Z",
        }
    }

    /// Its OpenAPI type and format.
    pub(crate) fn openapi(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::String | Self::Quantity => ("string", None),
            Self::Bool => ("boolean", None),
            Self::Int32 => ("integer", Some("int32")),
            Self::Int64 => ("integer", Some("int64")),
            Self::Float => ("number", Some("double")),
            Self::Bytes => ("string", Some("byte")),
            Self::IntOrString => ("string", Some("int-or-string")),
            Self::Time | Self::MicroTime => ("string", Some("date-time")),
        }
    }
}

/// RFC 3339 only: jiff alone would take other forms of ISO 8601, which no Go client could read back.
pub(super) fn parse_time(text: &str) -> Option<Timestamp> {
    let bytes = text.as_bytes();
    let punctuated = [(4, b'-'), (10, b'T'), (13, b':'), (16, b':')].iter().all(|(at, c)| bytes.get(*at) == Some(c));
    let zoned =
        punctuated && (text.ends_with('Z') || matches!(bytes[bytes.len() - 6..], [b'+' | b'-', _, _, b':', _, _]));
    text.parse().ok().filter(|time: &Timestamp| zoned && time.as_second() >= ZERO_TIME)
}

/// The OpenAPI name of a value's type.
pub(super) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
