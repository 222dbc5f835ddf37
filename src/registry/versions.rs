//! Each collection is stored in one version, and converted for clients that ask for another.

use std::sync::Arc;

use serde_json::Value;

use super::{Registry, Target, scale};
use crate::api::convert::convert;
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::object::Object;
use crate::api::resource::Resource;

impl Registry {
    /// Stored objects as `resource` serves them. In the stored version, that costs nothing.
    pub(super) async fn present(
        &self,
        resource: &Resource,
        objects: Vec<Arc<Object>>,
    ) -> Result<Vec<Arc<Object>>, ApiError> {
        if self.stored_resource(&resource.collection)?.api_version == resource.api_version {
            return Ok(objects);
        }
        let mut presented = Vec::with_capacity(objects.len());
        for object in objects {
            presented.push(in_place_of(&object, self.value_in(resource, &object).await?)?);
        }
        Ok(presented)
    }

    /// A stored object as `target` serves it.
    pub(super) async fn present_one(&self, target: &Target, object: Arc<Object>) -> Result<Arc<Object>, ApiError> {
        if target.subresource == "scale" {
            let parent = self.value_in(&target.resource, &object).await?;
            return in_place_of(&object, scale::view(&target.resource, &parent)?);
        }
        self.present(&target.resource, vec![object]).await?.pop().ok_or_else(|| ApiError::not_found(&target.key()))
    }

    /// A stored object in the version of `resource`.
    pub async fn value_in(&self, resource: &Resource, object: &Object) -> Result<Value, ApiError> {
        let (stored, mut value) = (self.stored_resource(&resource.collection)?, object.value());
        if stored.api_version != resource.api_version {
            convert(&mut value, &stored, resource);
        }
        Ok(value)
    }

    pub(super) async fn to_stored(&self, resource: &Resource, mut value: Value) -> Result<Value, ApiError> {
        let stored = self.stored_resource(&resource.collection)?;
        if stored.api_version != resource.api_version {
            convert(&mut value, resource, &stored);
        }
        Ok(value)
    }
}

fn in_place_of(object: &Object, mut value: Value) -> Result<Arc<Object>, ApiError> {
    value.unset(&["metadata", "resourceVersion"]);
    Object::new(object.key.clone(), object.revision, value.to_string().as_bytes())
        .map(Arc::new)
        .map_err(ApiError::internal)
}
