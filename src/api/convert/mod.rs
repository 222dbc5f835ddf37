//! Conversion between the versions of a built-in kind.

use serde_json::Value;

use super::json::Json;
use super::resource::Resource;

pub fn convert(object: &mut Value, _from: &Resource, to: &Resource) {
    object.set(&["apiVersion"], &*to.api_version);
}
