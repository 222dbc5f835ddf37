//! The end of a binding: tells its Works to go, and whether their copies stay.
//!
//! A wish to preserve them counts from when it is stored in the policy. The binder may not have had its turn since, as
//! when nobody led, and takes none for a template that has gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::all;
use super::rollout::revisions::Revisions;
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::binding::ResourceBinding;
use crate::api::object::Object;
use crate::controllers::binder::claim;
use crate::controllers::dependencies::{self, DEPENDENCIES, Need, ROLLOUT_DEPENDENCIES};
use crate::controllers::links::BINDING_FINALIZER;
use crate::controllers::works;
use crate::registry::Registry;

const PRESERVE: &[&str] = &["spec", "preserveResourcesOnDeletion"];

/// Does not wait for the members, so that one that is away holds up nobody.
pub async fn finish(
    registry: &Registry,
    (object, binding): (&Arc<Object>, &ResourceBinding),
    works: &BTreeMap<String, Arc<Object>>,
) -> Result<(), ApiError> {
    let policy = || registry.cache().get(&claim::policy_of(binding)?);
    let preserved = binding.spec.preserve_resources_on_deletion == Some(true)
        || policy().is_some_and(|policy| policy.value().at(PRESERVE) == true);
    if preserved {
        preserve_dependencies(registry, binding).await?;
    }
    let living = works.values().filter(|work| !work.is_deleting());
    all(living.map(|work| works::withdraw(registry, work, preserved, false))).await?;
    Revisions::of(registry, &object.key).keep_only(&[]).await?;
    registry.set_finalizer(object, BINDING_FINALIZER, false).await.map(drop)
}

/// Those that have no policy of their own take the wish from this binding, so they must have it before that goes.
async fn preserve_dependencies(registry: &Registry, binding: &ResourceBinding) -> Result<(), ApiError> {
    let (name, namespace) = (&binding.metadata.name, &binding.metadata.namespace);
    let needs = [DEPENDENCIES, ROLLOUT_DEPENDENCIES].map(|key| binding.metadata.annotations.get(key));
    let needs = needs.map(dependencies::recorded).concat();
    let keys = Vec::from_iter(needs.iter().map(Need::reach).flat_map(|reach| reach.bindings(registry)));
    for dependency in keys.iter().filter_map(|key| registry.cache().get(key)) {
        let spec = dependency.parse::<ResourceBinding>().map_err(ApiError::internal)?.spec;
        if spec.placement.is_none() && spec.required_by.iter().any(|by| by.name == *name && by.namespace == *namespace)
        {
            registry.edit(&dependency, |new: &mut Value| new.set(PRESERVE, true)).await?;
        }
    }
    Ok(())
}
