//! JSON patch (RFC 6902). Each operation is charged for before it runs, so that a small patch cannot build a huge or
//! deep object, or shuffle a long list for minutes.

use json_patch::jsonptr::Pointer;
use json_patch::{AddOperation, PatchOperation};
use serde::Deserialize;
use serde_json::Value;

use super::too_deep;
use crate::error::ApiError;
use crate::json::{MAX_DEPTH, deeper_than};

const MAX_OPERATIONS: usize = 10_000;
const MAX_COPIED_BYTES: usize = 3 << 20;
/// The list items that all of a patch's inserts and removals may shift.
const MAX_SHIFTED_ITEMS: usize = 100_000_000;

pub fn run(object: &mut Value, patch: &Value) -> Result<(), ApiError> {
    let operations =
        patch.as_array().filter(|operations| operations.iter().all(Value::is_object)).ok_or_else(|| {
            ApiError::bad_request("a JSON patch must be a list of operations; for a partial object use --type=merge")
        })?;
    if operations.len() > MAX_OPERATIONS {
        let count = operations.len();
        return Err(ApiError::too_large(format!("a JSON patch may have {MAX_OPERATIONS} operations, not {count}")));
    }
    let mut spent = Spent::default();
    for (index, operation) in operations.iter().enumerate() {
        let failed = |why: String| ApiError::new(422, "Invalid", format!("operation {index} of the JSON patch: {why}"));
        let operation = PatchOperation::deserialize(operation).map_err(|error| failed(error.to_string()))?;
        spent.charge(object, &operation)?;
        if let Some(operation) = as_kubernetes_reads(object, operation) {
            json_patch::patch_unsafe(object, &[operation])
                .map_err(|error| failed(format!("{}: {}", error.path, error.kind)))?;
        }
    }
    Ok(())
}

/// Kubernetes reads an object's missing key as null, and scripts rely on it: it can be replaced, and tested for.
fn as_kubernetes_reads(object: &Value, operation: PatchOperation) -> Option<PatchOperation> {
    let path = operation.path();
    let missing = object.pointer(path.as_str()).is_none() && parent(object, path).is_some_and(Value::is_object);
    match operation {
        PatchOperation::Replace(it) if missing => {
            Some(PatchOperation::Add(AddOperation { path: it.path, value: it.value }))
        }
        PatchOperation::Test(it) if missing && it.value.is_null() => None,
        other => Some(other),
    }
}

fn parent<'a>(object: &'a Value, path: &Pointer) -> Option<&'a Value> {
    object.pointer(path.parent()?.as_str())
}

#[derive(Default)]
struct Spent {
    copied_bytes: usize,
    shifted_items: usize,
}

impl Spent {
    fn charge(&mut self, object: &Value, operation: &PatchOperation) -> Result<(), ApiError> {
        let path = operation.path();
        let placed = match operation {
            PatchOperation::Add(it) => Some(&it.value),
            PatchOperation::Replace(it) => Some(&it.value),
            PatchOperation::Copy(it) => self.copy(object, &it.from),
            PatchOperation::Move(it) => {
                self.shift(object, &it.from);
                // Only a move downwards needs its depth measured, which costs as much as a copy.
                if path.count() > it.from.count() { self.copy(object, &it.from) } else { None }
            }
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        self.shift(object, path);
        if self.copied_bytes > MAX_COPIED_BYTES || self.shifted_items > MAX_SHIFTED_ITEMS {
            let why =
                "a JSON patch may copy 3 MiB and shift 100 million list items in all: send the whole object instead";
            return Err(ApiError::new(422, "Invalid", why));
        }
        if placed.is_some_and(|value| deeper_than(value, MAX_DEPTH.saturating_sub(path.count()))) {
            return Err(too_deep());
        }
        Ok(())
    }

    fn copy<'a>(&mut self, object: &'a Value, from: &Pointer) -> Option<&'a Value> {
        object.pointer(from.as_str()).inspect(|value| self.copied_bytes += value.to_string().len())
    }

    fn shift(&mut self, object: &Value, path: &Pointer) {
        self.shifted_items += parent(object, path).and_then(Value::as_array).map_or(0, Vec::len);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outcome(patch: Value) -> Result<Value, u16> {
        let mut object = json!({"a": {"b": [1]}});
        run(&mut object, &patch).map(|()| object).map_err(|error| error.code)
    }

    #[test]
    fn a_missing_key_can_be_replaced_and_tested_for_but_not_removed() {
        let patch = json!([{"op": "test", "path": "/c", "value": null}, {"op": "replace", "path": "/c", "value": 2}]);
        assert_eq!(outcome(patch), Ok(json!({"a": {"b": [1]}, "c": 2})));
        assert_eq!(outcome(json!([{"op": "remove", "path": "/c"}])), Err(422));
        assert_eq!(outcome(json!([{"op": "replace", "path": "/c/d", "value": 2}])), Err(422));
    }

    #[test]
    fn a_patch_over_a_limit_is_refused() {
        let repeat = |operation: Value, times| vec![operation; times];
        let mut shuffle = vec![json!({"op": "add", "path": "/l", "value": vec![0; 100_000]})];
        shuffle.extend(repeat(json!({"op": "test", "path": "/l/0", "value": 0}), 2000));
        for (what, patch, code) in [
            ("too long", repeat(json!({"op": "test", "path": "/a/b/0", "value": 1}), 10_001), 413),
            ("doubles in size", repeat(json!({"op": "copy", "from": "/a/b", "path": "/a/b/-"}), 60), 422),
            ("grows in depth", repeat(json!({"op": "copy", "from": "/a", "path": "/a/b"}), 200), 400),
            ("works on a long list", shuffle, 422),
        ] {
            assert_eq!(outcome(patch.into()), Err(code), "{what}");
        }
    }
}
