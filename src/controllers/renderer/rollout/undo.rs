//! Refuses an undo that would take back another revision than the one meant, or lead to one that cannot run.
//!
//! The hub judges this in the write itself, since whoever may undo need not be able to read revisions or Secrets.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::overrides::OverridePolicy;
use flotilla_api::karmada::rollout::{NOT_TAKEN_IN, RolloutStatus};
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{CLUSTER_OVERRIDES, OVERRIDES};
use flotilla_plan::bind::content_digest;
use flotilla_plan::overrides;
use flotilla_store::registry::{Admission, Attempt, Registry};
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::revisions::Revisions;
use crate::links;

pub struct UndoChecks;

impl Admission for UndoChecks {
    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move {
            let (registry, key) = (attempt.registry, attempt.target.key());
            let Some((old, new)) = attempt.old.zip(object).filter(|_| links::is_binding(&key)) else { return Ok(()) };
            let rollout = |binding: &Value| RolloutStatus::deserialize(binding.at(&["status", "rollout"])).ok();
            let undo = rollout(old).zip(rollout(new)).filter(|(before, after)| after.undone && !before.undone);
            let Some((before, after)) = undo else { return Ok(()) };
            let binding = ResourceBinding::deserialize(old).map_err(ApiError::internal)?;
            // The user means the edit that is still to come, and every cluster would lose the good revision before it.
            let obstacle = match before.is_complete() && is_behind(registry, &key, &binding, &before).await? {
                true => Some(NOT_TAKEN_IN.into()),
                false => why_unfit(registry, &key, after.stable_revision),
            };
            obstacle.map_or(Ok(()), |why| Err(ApiError::new(422, "UndoRefused", why)))
        })
    }
}

/// Whether the template or its overrides have changed since the status was written.
async fn is_behind(
    registry: &Registry,
    key: &ObjectKey,
    binding: &ResourceBinding,
    status: &RolloutStatus,
) -> Result<bool, ApiError> {
    let (cache, catalog) = (registry.cache(), registry.catalog());
    let template = Identity { namespace: &key.namespace, ..Identity::of(&binding.spec.resource) };
    if let Some(template) = template.key(&catalog).and_then(|key| cache.get(&key))
        && let Some(resource) = catalog.stored(&template.key.collection)
        && content_digest(&registry.view(resource, &template).await?) != status.template_digest
    {
        return Ok(true);
    }
    let Some(revision) = Revisions::of(registry, key).read(status.revision) else { return Ok(true) };
    let mut policies: Vec<OverridePolicy> = Vec::new();
    for (collection, namespace) in [(CLUSTER_OVERRIDES, ""), (OVERRIDES, &*key.namespace)] {
        policies.extend(cache.snapshot(&collection).range(Some(namespace), None).filter_map(|it| it.parse().ok()));
    }
    Ok(overrides::digest(&policies, &revision.source.content) != status.overrides_digest)
}

/// Why no cluster should be sent back to a revision.
pub(super) fn why_unfit(registry: &Registry, key: &ObjectKey, number: i64) -> Option<String> {
    let Some(revision) = Revisions::of(registry, key).read(number) else {
        return Some(format!("the hub no longer has revision {number}: apply the manifest that you want"));
    };
    if revision.setting.is_reinterpreted {
        return Some(format!(
            "the interpreter of its kind has changed, so revision {number} cannot be made again: change that back"
        ));
    }
    let lost =
        revision.setting.uses.iter().filter(|config| {
            registry.cache().get(&config.key(&key.namespace)).is_none_or(|object| object.is_deleting())
        });
    let lost = Vec::from_iter(lost.map(ToString::to_string)).join(" and ");
    (!lost.is_empty())
        .then(|| format!("revision {number} uses {lost}, which the hub no longer has: bring that back, and undo again"))
}
