//! What the server fills in.

use serde_json::Value;

use super::resource::Resource;

/// Fills in a normalised object's defaults. It runs before field ownership is recorded, and again after admission.
pub fn apply(_resource: &Resource, _object: &mut Value) {}

/// The kind's own last step before validation. Metadata is final by then. `old` is `None` on a create.
pub fn prepare(_resource: &Resource, _object: &mut Value, _old: Option<&Value>) {}
