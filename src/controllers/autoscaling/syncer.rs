//! Lets a template follow the members' own autoscalers, if it or the hub asks for that.
//!
//! It first labels the template so that its count no longer reaches the copies. Only then does it write their total
//! there, so the total cannot come back to them.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::autoscaling::SYNC_REPLICAS;
use flotilla_api::karmada::binding::{AggregatedStatusItem, ResourceBinding};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::Health;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{BINDINGS, RETAIN_REPLICAS};
use flotilla_plan::autoscale::sync::{self, Part};
use flotilla_plan::scope;
use flotilla_queue::Queue;
use flotilla_store::Change;
use flotilla_store::registry::Registry;
use serde_json::Value;

use super::aims::{self, Aims};
use super::target::{self, Target};
use crate::events::{self, Severity};
use crate::{Context, WORKERS, trouble};

/// A label beside [`RETAIN_REPLICAS`], when that is the hub's to take away again.
const MARKED: &str = "flotilla.io/retained-for-autoscaler";

pub async fn run(context: Arc<Context>) {
    let (queue, aims) = (Queue::new("replicas-syncer"), Aims::default());
    let (adding, noticing, registry) = (queue.clone(), aims.clone(), context.registry.clone());
    let _observer = context.registry.cache().observe(move |change| {
        for key in concerned(&registry, &noticing, change) {
            adding.add(key);
        }
    });
    trouble::run(&context.registry, &queue, WORKERS, |key| turn(&context, &queue, &aims, key)).await;
}

/// The templates that a change may bear on. Most changes are passed over by their labels alone.
fn concerned(registry: &Registry, aims: &Aims, change: &Change) -> Vec<ObjectKey> {
    let (key, cache, catalog) = (change.key(), registry.cache(), registry.catalog());
    let is_retained = |template: &Object| template.meta.labels.value_of(RETAIN_REPLICAS).is_some();
    let mut keys = Vec::from_iter(aims.notice(change).iter().filter_map(|aim| Identity::of(aim).key(&catalog)));
    if key.collection == BINDINGS {
        // A binding's owner is its template.
        let owner = change.new.iter().chain(&change.old).find_map(|binding| binding.meta.owner_references.first());
        let Some(resource) = owner.and_then(|it| catalog.by_kind(&it.api_version, &it.kind)) else { return keys };
        let template = owner.and_then(|it| cache.get(&resource.collection.key(&key.namespace, &it.name)));
        if resource.kind == "HorizontalPodAutoscaler" && change.old.is_some() != change.new.is_some() {
            keys.extend(template.and_then(|it| Identity::of(&aims::aim(&it)?).key(&catalog)));
        } else {
            keys.extend(template.filter(|it| is_retained(it)).map(|it| it.key.clone()));
        }
    } else if let Some(new) = change.new.as_ref().filter(|_| scope::is_template(key))
        && let Some(resource) = catalog.stored(&key.collection).filter(|it| it.scale.is_some())
        && !change.is_only_status()
        && (is_retained(new) || aims.has_any(Identity::new(resource, key)))
    {
        keys.push(key.clone());
    }
    keys
}

async fn turn(context: &Context, queue: &Queue<ObjectKey>, aims: &Aims, key: ObjectKey) -> Result<(), ApiError> {
    let registry = &context.registry;
    let Ok(target) = Target::at(registry, &key) else { return Ok(()) };
    let chosen = target.object.annotation(SYNC_REPLICAS).map(|value| value == "true");
    let is_wanted = chosen.unwrap_or(context.config.autoscaling.syncs_replicas);
    let needs_label = is_wanted && aims.travelling(registry.cache(), target.identity()).is_some();
    let labels = &target.object.meta.labels;
    let (retains, is_marked) = (labels.value_of(RETAIN_REPLICAS), labels.value_of(MARKED).is_some());
    if needs_label && retains.is_none() || !needs_label && is_marked {
        let mark = |new: &mut Value| {
            new.set(&["metadata", "labels", MARKED], needs_label.then_some("true"));
            // Someone who has changed it to `false` since means it.
            if retains != Some("false") {
                new.set(&["metadata", "labels", RETAIN_REPLICAS], needs_label.then_some("true"));
            }
            if new.at(&["metadata", "labels"]).as_object().is_some_and(|labels| labels.is_empty()) {
                new.unset(&["metadata", "labels"]);
            }
        };
        return registry.edit(&target.object, mark).await.map(drop);
    }
    let binding = target.binding(registry).filter(|_| is_wanted && retains == Some("true"));
    let Some(binding) = binding else { return Ok(()) };
    // A member can come back with no news of its copy.
    if binding.spec.clusters.iter().any(|cluster| target::report(context, &binding, &cluster.name).is_none()) {
        queue.add_after(key, context.config.autoscaling.period);
    }
    let Some(total) = total(context, &target, &binding) else { return Ok(()) };
    target.scale(registry, total).await?;
    let message = format!("the members' autoscalers have taken it from {} to {total} replicas", target.count);
    events::record(registry, &target.object, Severity::Normal, "ReplicasSynced", &message).await;
    Ok(())
}

fn total(context: &Context, target: &Target, binding: &ResourceBinding) -> Option<i32> {
    let ResourceBinding { spec, status, .. } = binding;
    let parts = spec.clusters.iter().map(|cluster| {
        let reported = target::report(context, binding, &cluster.name).and_then(|item| reported(target, item));
        Part { share: cluster.replicas, reported }
    });
    let is_placed = |item: &AggregatedStatusItem| spec.clusters.iter().any(|it| it.name == item.cluster_name);
    let has_leavers = !spec.graceful_eviction_tasks.is_empty() || !status.aggregated_status.iter().all(is_placed);
    sync::total(target.count, target::strategy(binding), &Vec::from_iter(parts), has_leavers)
}

/// What a copy is set to run. Its pods can be more, during an update, or fewer.
fn reported(target: &Target, item: &AggregatedStatusItem) -> Option<i32> {
    let status = item.status.as_ref().filter(|_| item.applied)?;
    if status["resourceTemplateGeneration"].as_i64().is_some_and(|made_from| made_from < target.object.meta.generation)
    {
        return None;
    }
    // A custom kind and karmada-agent report only pods, which tell the same once the copy is at rest.
    let is_at_rest = |pods: &i64| {
        item.health == Some(Health::Healthy) && status["updatedReplicas"].as_i64().is_none_or(|new| new == *pods)
    };
    let count = status["specReplicas"].as_i64().or_else(|| target.running(status).filter(is_at_rest))?;
    i32::try_from(count).ok().filter(|count| *count >= 0)
}
