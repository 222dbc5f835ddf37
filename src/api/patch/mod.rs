//! Patches, server-side apply and field ownership. Whatever a patch holds, it takes bounded time and memory, and its
//! result is never nested deeper than the store can read.

mod operations;
mod ownership;
mod strategic;

use serde_json::Value;

pub use self::operations::run as run_operations;
pub use self::ownership::{Writer, apply, keep_times_if_unchanged, record_update};
use super::error::ApiError;
use super::json::{MAX_DEPTH, deeper_than};
use super::resource::Resource;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatchType {
    Json,
    Merge,
    Strategic,
}

/// `live` with a patch applied.
pub fn patch(resource: &Resource, kind: PatchType, mut live: Value, patch: &Value) -> Result<Value, ApiError> {
    match (kind, patch) {
        (PatchType::Json, _) => operations::run(&mut live, patch)?,
        (PatchType::Strategic, _) if resource.schema().is_custom() => {
            let why = format!("a {} takes no strategic merge patch: use --type=merge or --type=json", resource.kind);
            return Err(ApiError::new(415, "UnsupportedMediaType", why));
        }
        (PatchType::Strategic, Value::Object(patch)) => strategic::merge(resource.schema(), &mut live, patch)?,
        (PatchType::Merge, Value::Object(_)) => json_patch::merge(&mut live, patch),
        _ => {
            return Err(ApiError::bad_request(
                "a merge patch must be an object; for a list of operations use --type=json",
            ));
        }
    }
    if deeper_than(&live, MAX_DEPTH) { Err(too_deep()) } else { Ok(live) }
}

fn too_deep() -> ApiError {
    ApiError::bad_request(format!("the patched object would be nested more than {MAX_DEPTH} levels deep"))
}
