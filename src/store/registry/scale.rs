//! The `scale` subresource: a small view of a workload, through which only its replica count changes.

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::json::Json;
use flotilla_api::patch::{self, PatchType};
use flotilla_api::resource::{Resource, ScalePaths};
use flotilla_api::selector;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Change;

/// The Scale of `parent`.
pub fn view(resource: &Resource, parent: &Value) -> Result<Value, ApiError> {
    let paths = paths(resource)?;
    let count = |pointer| parent.pointer(pointer).and_then(Value::as_i64).unwrap_or(0);
    let mut scale = json!({
        "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {}, "status": {"replicas": count(&paths.status_replicas)},
    });
    scale.set(&["spec", "replicas"], Some(count(&paths.spec_replicas)).filter(|count| *count != 0));
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale.set(&["metadata", field], parent.at(&["metadata", field]).clone());
    }
    let selector = paths.selector.as_ref().and_then(|pointer| parent.pointer(pointer)).map(selector::to_text);
    scale.set(&["status", "selector"], selector.filter(|text| !text.is_empty()));
    Ok(scale)
}

/// `parent` after an update or a patch of its Scale.
pub fn change(resource: &Resource, parent: &Value, change: &Change) -> Result<Value, ApiError> {
    let scale = match change {
        Change::Patch(PatchType::Json, patch) => {
            patch::patch(resource, PatchType::Json, view(resource, parent)?, patch)?
        }
        // A Scale has no lists, so a strategic patch of one is a merge patch.
        Change::Patch(_, patch) => patch::patch(resource, PatchType::Merge, view(resource, parent)?, patch)?,
        Change::Create(scale) | Change::Update(scale) | Change::Apply { config: scale, .. } => scale.clone(),
    };
    let mut new = parent.clone();
    transfer(resource, &scale, &mut new, Some(0))?;
    Ok(new)
}

/// An applied Scale, as the same apply to its parent.
pub fn as_config(resource: &Resource, scale: &Value) -> Result<Value, ApiError> {
    let mut config = json!({"apiVersion": resource.api_version, "kind": resource.kind});
    transfer(resource, scale, &mut config, None)?;
    Ok(config)
}

/// Copies the count, or `absent` if there is none, and the preconditions.
fn transfer(resource: &Resource, scale: &Value, parent: &mut Value, absent: Option<i32>) -> Result<(), ApiError> {
    let replicas = Option::<i32>::deserialize(scale.at(&["spec", "replicas"]))
        .map_err(|error| ApiError::bad_request(format!("spec.replicas of a Scale: {error}")))?;
    if let Some(replicas @ ..0) = replicas {
        let error = FieldError::invalid("spec.replicas", replicas, "must be greater than or equal to 0");
        return Err(ApiError::invalid("autoscaling", "Scale", scale.name(), &[error]));
    }
    let path: Vec<_> = paths(resource)?.spec_replicas.split('/').skip(1).collect();
    parent.set(&path, replicas.or(absent));
    for field in ["name", "uid", "resourceVersion"] {
        if let Some(given) = scale.at(&["metadata", field]).as_str() {
            parent.set(&["metadata", field], given);
        }
    }
    Ok(())
}

fn paths(resource: &Resource) -> Result<&ScalePaths, ApiError> {
    resource
        .scale
        .as_ref()
        .ok_or_else(|| ApiError::new(404, "NotFound", format!("{} cannot be scaled", resource.collection)))
}
