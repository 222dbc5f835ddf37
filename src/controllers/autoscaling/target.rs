//! A template that can be scaled: its count, by its kind's `scale` subresource, and its binding.

use std::sync::Arc;

use flotilla_api::condition;
use flotilla_api::defaults::written;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{AggregatedStatusItem, ObjectReference, ResourceBinding};
use flotilla_api::karmada::cluster::READY;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::placement::Strategy;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::resource::Resource;
use flotilla_api::well_known::CLUSTERS;
use flotilla_store::registry::{Registry, scale};
use serde_json::{Value, json};

use crate::{Context, links};

pub struct Target {
    pub object: Arc<Object>,
    pub resource: Arc<Resource>,
    pub count: i32,
}

impl Target {
    /// The error is for the autoscaler's status.
    pub fn named(registry: &Registry, namespace: &str, reference: &ObjectReference) -> Result<Self, String> {
        let ObjectReference { api_version, kind, .. } = reference;
        let key = Identity { namespace, ..Identity::of(reference) }.key(&registry.catalog());
        Self::at(registry, &key.ok_or_else(|| format!("the hub serves no {kind} in {api_version}"))?)
    }

    pub fn at(registry: &Registry, key: &ObjectKey) -> Result<Self, String> {
        let catalog = registry.catalog();
        let unscalable = || format!("{} is not a namespaced kind with a scale subresource", key.collection);
        let stored = catalog.stored(&key.collection).filter(|it| it.namespaced).ok_or_else(unscalable)?;
        let object = registry.cache().get(key).filter(|object| !object.is_deleting());
        let object = object.ok_or_else(|| ApiError::not_found(key).message)?;
        let value = object.value_without_managers();
        // A custom resource may be stored in an earlier version, which has its count elsewhere.
        let resource = catalog.by_kind(value.text(&["apiVersion"]), &stored.kind).unwrap_or(stored).clone();
        let scale = scale::view(&resource, &value).map_err(|_| unscalable())?;
        let count = scale["spec"]["replicas"].as_i64().unwrap_or(0).clamp(0, i32::MAX.into()) as i32;
        Ok(Self { object, resource, count })
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity::new(&self.resource, &self.object.key)
    }

    pub fn binding(&self, registry: &Registry) -> Option<ResourceBinding> {
        let binding: ResourceBinding = links::binding(registry.cache(), self.identity()).ok()?.parse().ok()?;
        (binding.spec.resource.uid == *self.object.meta.uid).then_some(binding)
    }

    pub async fn scale(&self, registry: &Registry, count: i32) -> Result<(), ApiError> {
        let change = flotilla_store::registry::Change::Update(json!({"spec": {"replicas": count}}));
        let mut new = scale::change(&self.resource, &self.object.value(), &change)?;
        written::note_count(&mut new);
        registry.replace(&self.object, new).await.map(drop)
    }

    /// The count in a copy's reported status, for a kind that reports no other.
    pub fn running(&self, status: &Value) -> Option<i64> {
        status.pointer(self.resource.scale.as_ref()?.status_replicas.strip_prefix("/status")?)?.as_i64()
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.object.key.name)
    }
}

pub fn strategy(binding: &ResourceBinding) -> Strategy {
    binding.spec.placement.as_ref().map_or(Strategy::Duplicated, |placement| placement.strategy())
}

/// What a member that is ready last said of its copy.
pub fn report<'a>(context: &Context, binding: &'a ResourceBinding, cluster: &str) -> Option<&'a AggregatedStatusItem> {
    let member = context.clusters.get(&CLUSTERS.key("", cluster))?;
    let item = binding.status.aggregated_status.iter().find(|item| item.cluster_name == cluster);
    item.filter(|_| condition::holds(&member.status.conditions, READY))
}
