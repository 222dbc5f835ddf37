//! Each collection is stored in one version, and converted for clients that ask for another.
//!
//! A custom resource stays as it was written, whatever becomes of its definition. So it may be in any version, and is
//! pruned and defaulted anew when it is read.

use std::sync::Arc;

use flotilla_api::convert::convert;
use flotilla_api::error::ApiError;
use flotilla_api::extension::crd::{ConversionWebhook, Custom};
use flotilla_api::extension::endpoint::Endpoint;
use flotilla_api::json::Json;
use flotilla_api::object::Object;
use flotilla_api::resource::Resource;
use flotilla_api::schema::{normalize, normalize_stored};
use futures::future::BoxFuture;
use serde_json::Value;

use super::{Registry, Target, scale};

/// How many objects go to a conversion webhook at a time.
const BATCH: usize = 64;

/// Reaches conversion webhooks.
pub trait Converter: Send + Sync {
    /// Posts a ConversionReview, and returns the reply.
    fn ask<'a>(
        &'a self,
        registry: &'a Registry,
        endpoint: &'a Endpoint,
        review: &'a Value,
    ) -> BoxFuture<'a, Result<Value, String>>;
}

impl Registry {
    pub fn convert_with(&self, converter: Arc<dyn Converter>) {
        *self.shared.converter.write() = Some(converter);
    }

    /// Stored objects as `resource` serves them. In the stored version, that costs nothing.
    pub(super) async fn present(
        &self,
        resource: &Resource,
        mut objects: Vec<Arc<Object>>,
    ) -> Result<Vec<Arc<Object>>, ApiError> {
        if let Some(custom) = &resource.custom {
            let mut stale: Vec<_> = objects.iter_mut().filter(|object| !custom.serves_as_stored(object)).collect();
            for batch in stale.chunks_mut(BATCH) {
                let values = batch.iter().map(|object| read_custom(custom, object)).collect::<Result<_, _>>()?;
                for (object, value) in batch.iter_mut().zip(self.convert_custom(values, resource, custom).await?) {
                    **object = in_place_of(object, value)?;
                }
            }
        } else if self.stored_resource(&resource.collection)?.api_version != resource.api_version {
            for object in &mut objects {
                *object = in_place_of(object, self.value_in(resource, object).await?)?;
            }
        }
        Ok(objects)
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
        match &resource.custom {
            Some(custom) => self.convert(read_custom(custom, object)?, resource, resource).await,
            None => self.convert(object.value(), &*self.stored_resource(&resource.collection)?, resource).await,
        }
    }

    /// An object in its stored version, for a loop to read. It may lack its `managedFields`.
    pub async fn view(&self, stored: &Resource, object: &Object) -> Result<Value, ApiError> {
        if stored.custom.is_some() { self.value_in(stored, object).await } else { Ok(object.value_without_managers()) }
    }

    pub(super) async fn to_stored(&self, resource: &Resource, mut value: Value) -> Result<Value, ApiError> {
        let stored = self.stored_resource(&resource.collection)?;
        if let (Some(then), Some(now)) = (&resource.custom, &stored.custom)
            && !Arc::ptr_eq(&then.definition, &now.definition)
            && let Some(schema) = now.definition.schema_of(&value)
        {
            // The definition changed during this write, and readers will take the object to be up to date.
            normalize(schema, &mut value)?;
        }
        self.convert(value, resource, &stored).await
    }

    /// An object in another version. A custom resource's own `apiVersion` counts, whatever `from` is.
    pub async fn convert(&self, mut value: Value, from: &Resource, to: &Resource) -> Result<Value, ApiError> {
        if let Some(custom) = &to.custom {
            return Ok(self.convert_custom(vec![value], to, custom).await?.pop().unwrap_or_default());
        }
        if from.api_version != to.api_version {
            convert(&mut value, from, to);
        }
        Ok(value)
    }

    async fn convert_custom(
        &self,
        mut values: Vec<Value>,
        to: &Resource,
        custom: &Custom,
    ) -> Result<Vec<Value>, ApiError> {
        let mut others: Vec<_> = values.iter_mut().filter(|value| value["apiVersion"] != to.api_version).collect();
        if let Some(webhook) = custom.definition.conversion_webhook().filter(|_| !others.is_empty()) {
            let review = webhook.review(others.iter_mut().map(|value| value.take()).collect(), &to.api_version);
            let failed = |why| ApiError::internal(format!("the conversion webhook of {} failed: {why}", to.collection));
            let converter =
                self.shared.converter.read().clone().ok_or_else(|| failed("it cannot be reached yet".into()))?;
            let reply = converter.ask(self, &webhook.client_config, &review).await.map_err(failed)?;
            let converted = ConversionWebhook::converted(&review, reply).map_err(failed)?;
            others.iter_mut().zip(converted).for_each(|(value, converted)| **value = converted);
        }
        for value in others {
            value.set(&["apiVersion"], &*to.api_version);
            normalize(to.schema(), value)?;
        }
        Ok(values)
    }
}

/// In the version that it was stored in, under today's schema of that version.
fn read_custom(custom: &Custom, object: &Object) -> Result<Value, ApiError> {
    let mut value = object.value();
    if let Some(schema) = custom.definition.schema_of(&value) {
        normalize_stored(schema, &mut value, || object.value())?;
    }
    Ok(value)
}

fn in_place_of(object: &Object, mut value: Value) -> Result<Arc<Object>, ApiError> {
    value.unset(&["metadata", "resourceVersion"]);
    Object::new(object.key.clone(), object.revision, value.to_string().as_bytes())
        .map(Arc::new)
        .map_err(ApiError::internal)
}
