//! A template's status: from the copies that count, and from what the hub knows to be in their way.

use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::{AggregatedStatusItem, RENDERED, ResourceBinding, SCHEDULED};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::placement::ReplicaSchedulingType;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::rollout::RolloutStatus;
use flotilla_api::object::Object;
use flotilla_api::traffic::gateway;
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
    let folded = folded?.and_then(|folded| beside_the_ingress(context, template, &value, folded));
    let Some(folded) = folded.filter(|folded| *folded != value["status"]) else { return Ok(()) };
    drop(value);
    context.registry.set_status(template, folded).await.map(drop)
}

/// `flotilla ingress` writes the whole status of its GatewayClasses and Gateways, and its own entries in a route's.
fn beside_the_ingress(context: &Context, template: &Object, value: &Value, mut folded: Value) -> Option<Value> {
    let collection = &template.key.collection;
    let class = match collection {
        _ if *collection == gateway::CLASSES => Some(&*template.key.name),
        _ if *collection == gateway::GATEWAYS => Some(gateway::class_of(value)),
        _ => None,
    };
    let class = class.and_then(|name| context.registry.cache().get(&gateway::CLASSES.key("", name)));
    if class.is_some_and(|class| gateway::is_our_class(&class.value())) {
        return None;
    }
    if collection.as_str().ends_with(gateway::GROUP) {
        gateway::keep_our_entries(&mut folded, &value["status"]);
    }
    Some(folded)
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
    let (spec, targets) = (&binding.spec, binding.spec.targets());
    // A hub that hears from nobody may itself be cut off, and must not take away the addresses that DNS is made from.
    let trusts_the_past = !spec.is_workload() && items.iter().all(|item| is_down(context, &item.cluster_name));
    let counted = |item: &AggregatedStatusItem| {
        let (mut item, is_down) = (item.clone(), !trusts_the_past && is_down(context, &item.cluster_name));
        if !targets.is_empty() && !targets.contains(&*item.cluster_name) && (is_down || spec.is_workload()) {
            return None;
        }
        // A suspension is itself a change of the Work, which the member does not take.
        item.applied |= spec.is_suspended(&item.cluster_name);
        if is_down && !context.interpreter.vitals(template, item.status.as_ref().unwrap_or_default()).is_finished {
            (item.status, item.applied, item.applied_message) = (None, false, "it does not answer".into());
        }
        // Such a copy is meant to stay as it was made.
        if spec.drift_policy == DriftPolicy::CreateOnly
            && let Some(made_from) = item.status.as_mut().and_then(|it| it.get_mut("resourceTemplateGeneration"))
        {
            made_from.clone_from(&template["metadata"]["generation"]);
        }
        Some(item)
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
    hindrance(&binding.status.conditions, rollout).or_else(|| shortfall(binding)).filter(|_| !binding.is_orphan())
}

/// While scheduling is suspended or left to another scheduler, a new count goes out with the old shares.
fn shortfall(binding: &ResourceBinding) -> Option<Obstacle> {
    let ResourceBinding { spec, status, metadata, .. } = binding;
    let scheduling = spec.placement.as_ref()?.replica_scheduling.as_ref();
    let shares = spec.clusters.iter().map(|target| i64::from(target.replicas));
    let placed = match scheduling.map(|scheduling| scheduling.replica_scheduling_type) {
        Some(ReplicaSchedulingType::Divided) => shares.sum(),
        _ => shares.min()?,
    };
    let is_skipped = binding.is_scheduled() && status.scheduler_observed_generation < metadata.generation;
    (is_skipped && placed < spec.replicas.into()).then(|| {
        let message = format!("{placed} of its {} replicas are scheduled", spec.replicas);
        Obstacle { is_final: false, reason: "NotScheduled".into(), message }
    })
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
