//! Failures as clients see them: a Kubernetes `Status`, with a code, a reason and the fields at fault.

use std::fmt;

use serde_json::{Value, json};

use super::json::Json;
use super::key::{Collection, ObjectKey};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: u16,
    /// `NotFound`, `Conflict` and so on. Clients branch on it.
    pub reason: String,
    pub message: String,
    /// The `details` of the Status, or null.
    pub details: Box<Value>,
}

impl ApiError {
    pub fn new(code: u16, reason: &str, message: impl fmt::Display) -> Self {
        Self { code, reason: reason.into(), message: message.to_string(), details: Box::default() }
    }

    pub fn bad_request(message: impl fmt::Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn forbidden(message: impl fmt::Display) -> Self {
        Self::new(403, "Forbidden", message)
    }

    pub fn too_large(message: impl fmt::Display) -> Self {
        Self::new(413, "RequestEntityTooLarge", message)
    }

    pub fn expired(message: impl fmt::Display) -> Self {
        Self::new(410, "Expired", message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(500, "InternalError", format!("Internal error occurred: {message}"))
    }

    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(503, "ServiceUnavailable", message)
    }

    pub fn not_found(key: &ObjectKey) -> Self {
        Self::new(404, "NotFound", format!("{} {:?} not found", key.collection, key.name)).about(key)
    }

    pub fn already_exists(key: &ObjectKey) -> Self {
        Self::new(409, "AlreadyExists", format!("{} {:?} already exists", key.collection, key.name)).about(key)
    }

    pub fn conflict(key: &ObjectKey, why: impl fmt::Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {} {:?}: {why}", key.collection, key.name);
        Self::new(409, "Conflict", message).about(key)
    }

    /// A 403 about one object.
    pub fn refused(key: &ObjectKey, why: impl fmt::Display) -> Self {
        Self::forbidden(format!("{} {:?} is forbidden: {why}", key.collection, key.name)).about(key)
    }

    /// A 422 that lists each field at fault. `group` is empty for the core group.
    pub fn invalid(group: &str, kind: &str, name: &str, errors: &[FieldError]) -> Self {
        let all = errors.iter().map(FieldError::to_string).collect::<Vec<_>>().join(", ");
        let all = if errors.len() > 1 { format!("[{all}]") } else { all };
        let dot = if group.is_empty() { "" } else { "." };
        let mut error = Self::new(422, "Invalid", format!("{kind}{dot}{group} {name:?} is invalid: {all}"));
        error.describe(group, kind, name);
        errors.iter().fold(error, |error, cause| error.because(cause.reason, &cause.message, &cause.field))
    }

    /// Adds a cause to the details.
    pub fn because(mut self, reason: &str, message: &str, field: &str) -> Self {
        let mut cause = json!({"reason": reason, "message": message});
        cause.set(&["field"], Some(field).filter(|field| !field.is_empty()));
        if let Value::Array(causes) = self.details.map_mut(&[]).entry("causes").or_insert(json!([])) {
            causes.push(cause);
        }
        self
    }

    /// Names the object in the details.
    pub fn about(mut self, key: &ObjectKey) -> Self {
        let (plural, group) = plural_and_group(&key.collection);
        self.describe(group, plural, &key.name);
        self
    }

    fn describe(&mut self, group: &str, kind: &str, name: &str) {
        for (field, text) in [("group", group), ("kind", kind), ("name", name)] {
            self.details.set(&[field], Some(text).filter(|text| !text.is_empty()));
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    /// Whether another writer came first, so that reading again and retrying can help.
    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    pub fn to_status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code,
        });
        status.set(&["reason"], Some(&*self.reason).filter(|reason| !reason.is_empty()));
        status.set(&["details"], (*self.details).clone());
        status
    }

    /// Reads another server's `Status`.
    pub fn from_status(code: u16, status: &Value) -> Self {
        let details = Box::new(status["details"].clone());
        Self { details, ..Self::new(code, status.text(&["reason"]), status.text(&["message"])) }
    }
}

fn plural_and_group(collection: &Collection) -> (&str, &str) {
    collection.as_str().split_once('.').unwrap_or((collection.as_str(), ""))
}

/// What is wrong with one field, such as `spec.ports[0].name`.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldError {
    pub field: String,
    /// `FieldValueInvalid`, `FieldValueRequired` and so on.
    pub reason: &'static str,
    pub message: String,
}

/// Each part may repeat a user's input.
const MAX_FAULT_PART: usize = 8 << 10;

impl FieldError {
    pub fn invalid(field: impl fmt::Display, value: impl Into<Value>, detail: impl fmt::Display) -> Self {
        Self::new(field, "FieldValueInvalid", format_args!("Invalid value: {}", value.into()), detail)
    }

    pub fn required(field: impl fmt::Display, detail: impl fmt::Display) -> Self {
        Self::new(field, "FieldValueRequired", "Required value", detail)
    }

    pub fn forbidden(field: impl fmt::Display, detail: impl fmt::Display) -> Self {
        Self::new(field, "FieldValueForbidden", "Forbidden", detail)
    }

    pub fn duplicate(field: impl fmt::Display, value: impl Into<Value>) -> Self {
        Self::new(field, "FieldValueDuplicate", "Duplicate value", value.into())
    }

    pub fn not_supported(field: impl fmt::Display, value: impl Into<Value>, supported: &[&str]) -> Self {
        let supported = supported.iter().map(|one| format!("{one:?}")).collect::<Vec<_>>().join(", ");
        let head = format!("Unsupported value: {}", value.into());
        Self::new(field, "FieldValueNotSupported", head, format_args!("supported values: {supported}"))
    }

    /// `head` names the kind of fault, and `detail`, which may be empty, explains it.
    pub fn new(
        field: impl fmt::Display,
        reason: &'static str,
        head: impl fmt::Display,
        detail: impl fmt::Display,
    ) -> Self {
        let [field, head, detail] = [field.to_string(), head.to_string(), detail.to_string()].map(|mut text| {
            text.truncate(text.floor_char_boundary(MAX_FAULT_PART));
            text.shrink_to_fit();
            text
        });
        Self { field, reason, message: if detail.is_empty() { head } else { format!("{head}: {detail}") } }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_object_lists_its_fields() {
        let errors = [FieldError::required("spec.selector", ""), FieldError::invalid("spec.replicas", -1, "too low")];
        let status = ApiError::invalid("apps", "Deployment", "web", &errors).to_status();
        assert_eq!(
            status["message"],
            r#"Deployment.apps "web" is invalid: [spec.selector: Required value, spec.replicas: Invalid value: -1: too low]"#
        );
        assert_eq!(status["details"]["causes"][1]["field"], "spec.replicas");
    }
}
