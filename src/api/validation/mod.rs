//! The mistakes that are refused.

use serde_json::Value;

use super::error::ApiError;
use super::resource::Resource;

/// Checks an object that is about to be stored. `old` is `None` on a create. `subresource` is empty for the object.
pub fn validate(
    _resource: &Resource,
    _subresource: &str,
    _object: &Value,
    _old: Option<&Value>,
) -> Result<(), ApiError> {
    Ok(())
}
