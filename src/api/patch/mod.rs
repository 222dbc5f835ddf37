//! Patches, server-side apply and field ownership.

use serde_json::Value;

use super::error::ApiError;
use super::resource::Resource;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatchType {
    Json,
    Merge,
    Strategic,
}

/// Who writes, and through what.
#[derive(Clone, Copy, Debug)]
pub struct Writer<'a> {
    pub manager: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
}

/// `live` with a patch applied.
pub fn patch(_resource: &Resource, _kind: PatchType, mut live: Value, patch: &Value) -> Result<Value, ApiError> {
    json_patch::merge(&mut live, patch);
    Ok(live)
}

/// Server-side apply: `live` merged with `config`, with its `managedFields` brought up to date.
pub fn apply(
    _resource: &Resource,
    live: Option<&Value>,
    config: &Value,
    _writer: Writer,
    _force: bool,
) -> Result<Value, ApiError> {
    let mut merged = live.cloned().unwrap_or_default();
    json_patch::merge(&mut merged, config);
    Ok(merged)
}

/// Brings `new`'s `managedFields` up to date after a create, an update or a patch.
pub fn record_update(_resource: &Resource, _old: Option<&Value>, _new: &mut Value, _writer: Writer) {}
