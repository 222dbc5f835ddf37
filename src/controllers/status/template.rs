//! A template's status: from the copies that count, and from what the hub knows to be in their way.

use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::{AggregatedStatusItem, RENDERED, ResourceBinding, SCHEDULED};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::rollout::RolloutStatus;
use flotilla_api::object::Object;
use flotilla_interpreter::Obstacle;
use flotilla_plan::bind;
use flotilla_store::Change;
use serde::Deserialize;
use serde_json::Value;

use super::is_down;
use crate::Context;
use crate::events::{self, Severity};

pub(super) fn of(context: &Context, binding: &ResourceBinding) -> Option<Arc<Object>> {
    let (registry, resource) = (&context.registry, &binding.spec.resource);
    let template = Identity::of(resource).key(&registry.catalog()).and_then(|key| registry.cache().get(&key));
    template.filter(|template| *template.meta.uid == resource.uid)
}

pub(super) async fn update(
    context: &Context,
    template: &Arc<Object>,
    binding: &ResourceBinding,
    items: &[AggregatedStatusItem],
) -> Result<(), ApiError> {
    let value = template.value_without_managers();
    let (items, obstacle) = (counted(context, binding, &value, items), obstacle(binding, &value));
    let folded = context.interpreter.aggregate(&value, &items, obstacle.as_ref()).await;
    if let Err(error) = &folded {
        events::record(&context.registry, template, Severity::Warning, "AggregateStatusFailed", &error.message).await;
    }
    let Some(folded) = folded?.filter(|folded| *folded != value["status"]) else { return Ok(()) };
    drop(value);
    context.registry.set_status(template, folded).await.map(drop)
}

/// For a binding that is going: a template that outlives it has no copy. A failing script does not hold that up.
pub async fn forget(context: &Context, binding: &ResourceBinding) -> Result<(), ApiError> {
    let has_shown = |template: &Arc<Object>| !template.is_deleting() && !binding.status.aggregated_status.is_empty();
    let Some(template) = of(context, binding).filter(has_shown) else { return Ok(()) };
    let outcome = update(context, &template, &ResourceBinding::default(), &[]).await;
    outcome.or_else(|error| if error.is_conflict() { Err(error) } else { Ok(()) })
}

/// Leaves out a workload's copies that are on their way out, and what a cluster that is down said of one that ran on.
fn counted(
    context: &Context,
    binding: &ResourceBinding,
    template: &Value,
    items: &[AggregatedStatusItem],
) -> Vec<AggregatedStatusItem> {
    let targets = binding.spec.targets();
    let counted = |item: &AggregatedStatusItem| {
        let is_down = is_down(context, &item.cluster_name);
        let is_leaving = !targets.is_empty() && !targets.contains(&*item.cluster_name);
        if is_leaving && (is_down || binding.spec.is_workload()) {
            None
        } else if is_down && !context.interpreter.vitals(template, item.status.as_ref().unwrap_or_default()).is_finished
        {
            let applied_message = "it does not answer".into();
            Some(AggregatedStatusItem { status: None, applied: false, applied_message, ..item.clone() })
        } else {
            Some(item.clone())
        }
    };
    items.iter().filter_map(counted).collect()
}

/// Whether there is something to say before any member has.
pub(super) fn is_hindered(context: &Context, binding: &ResourceBinding) -> bool {
    let status = &binding.status;
    hindrance(&status.conditions, status.rollout.as_ref()).is_some()
        || binding.spec.clusters.iter().any(|target| is_down(context, &target.name))
}

/// Whether a change of a binding's status bears on its template's.
pub(super) fn is_news(change: &Change) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Gist {
        conditions: Vec<Condition>,
        rollout: Option<RolloutStatus>,
    }
    let [old, new] = [&change.old, &change.new].map(|binding| {
        let Gist { conditions, rollout } = binding.as_ref()?.status().ok()?;
        Some((hindrance(&conditions, rollout.as_ref())?, rollout.map(|rollout| rollout.template_digest)))
    });
    old != new
}

fn obstacle(binding: &ResourceBinding, template: &Value) -> Option<Obstacle> {
    // The failure of the last revision must not end the wait for the one that mends it.
    let is_about_it = |rollout: &&RolloutStatus| {
        binding.spec.rollout.is_some()
            && !rollout.is_complete()
            && rollout.template_digest == bind::content_digest(template)
    };
    let rollout = binding.status.rollout.as_ref().filter(is_about_it);
    hindrance(&binding.status.conditions, rollout).filter(|_| !binding.is_orphan())
}

fn hindrance(conditions: &[Condition], rollout: Option<&RolloutStatus>) -> Option<Obstacle> {
    let obstacle =
        |is_final, reason: &str, message: &str| Obstacle { is_final, reason: reason.into(), message: message.into() };
    let failing =
        [SCHEDULED, RENDERED].into_iter().find_map(|kind| condition::find(conditions, kind).filter(|it| !it.holds()));
    match (rollout.filter(|rollout| !rollout.is_complete()), failing) {
        (Some(rollout), _) if !rollout.failure.is_empty() => Some(obstacle(true, "RolloutFailed", &rollout.failure)),
        (Some(rollout), _) if rollout.undone => Some(obstacle(true, "RolloutUndone", "its staged rollout was undone")),
        (_, Some(failing)) => Some(obstacle(false, &failing.reason, &failing.message)),
        (Some(rollout), None) => Some(obstacle(false, &format!("Rollout{:?}", rollout.phase), &rollout.message)),
        (None, None) => None,
    }
}
