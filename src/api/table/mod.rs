//! What kubectl prints, and the fields that a list can select by.

use serde_json::Value;

use super::resource::Resource;

/// The value of a selectable field of a stored object, or `None` if the kind cannot be selected by it.
pub fn field(_resource: &Resource, _object: &Value, _field: &str) -> Option<String> {
    None
}
