//! The shape of each kind.

use serde_json::Value;

use super::error::ApiError;

#[derive(Debug)]
pub struct Schema;

/// Brings a whole object into the form in which it is stored. Returns the paths of the unknown fields that it dropped.
pub fn normalize(_schema: &Schema, _object: &mut Value) -> Result<Vec<String>, ApiError> {
    Ok(Vec::new())
}
