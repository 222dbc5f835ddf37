//! Works → binding → template: what the members report, gathered on the binding and summed on the template.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::binder::index::Reach;
use super::events::{self, Severity};
use super::links::{self, Identity, ORPHANED};
use super::{Context, WORKERS, renderer};
use crate::api::condition::{self, Condition};
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::binding::{AggregatedStatusItem, FULLY_APPLIED, ResourceBinding};
use crate::api::karmada::work::{APPLIED, WorkStatus};
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::well_known::WORKS;
use crate::queue::Queue;

pub async fn run(context: Arc<Context>) {
    let queue = Queue::new("status");
    let noticed = queue.clone();
    let _observer = context.registry.cache().observe(move |change| {
        if change.key().collection == WORKS {
            change.old.as_deref().and_then(links::binding_of).into_iter().for_each(|binding| noticed.add(binding));
        } else if links::is_binding(change.key()) && !change.is_only_status() {
            noticed.add(change.key().clone());
        }
    });
    let revisit =
        |kind: &str| Reach::whole(kind, "").bindings(&context.registry).into_iter().for_each(|key| queue.add(key));
    tokio::join!(context.interpreter.on_change(revisit), queue.run(WORKERS, |key| gather(&context, key)));
}

async fn gather(context: &Context, key: ObjectKey) -> Result<(), ApiError> {
    let registry = &context.registry;
    let Some(object) = registry.cache().get(&key).filter(|binding| !binding.is_deleting()) else { return Ok(()) };
    let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
    binding.spec.resource.namespace = key.namespace.to_string();
    let identity = Identity::of(&binding.spec.resource);
    let items = items(&binding, &context.works.of(&key, identity));
    let before = &binding.status.aggregated_status;
    if before.is_empty()
        && items.iter().all(|item| !item.applied && item.applied_message.is_empty() && item.status.is_none())
    {
        return Ok(());
    }
    let template = identity.key(&registry.catalog()).and_then(|key| registry.cache().get(&key));
    let template = template.filter(|template| *template.meta.uid == binding.spec.resource.uid);

    let mut status = binding.status.clone();
    let fully_applied = if !items.is_empty() && items.iter().all(|item| item.applied) {
        Condition::new(FULLY_APPLIED, true, "FullyAppliedSuccess", "All works have been successfully applied")
    } else {
        Condition::new(FULLY_APPLIED, false, "FullyAppliedFailed", "Not every work is applied: see aggregatedStatus")
    };
    condition::set(&mut status.conditions, fully_applied);
    status.aggregated_status = items;
    let on_binding = async {
        if status != binding.status {
            registry.edit(&object, |new| new.set(&["status"], json!(status))).await?;
        }
        let is_new = |item: &&AggregatedStatusItem| {
            !before
                .iter()
                .any(|old| old.cluster_name == item.cluster_name && old.applied_message == item.applied_message)
        };
        for item in status.aggregated_status.iter().filter(|item| !item.applied_message.is_empty()).filter(is_new) {
            let message = format!("cluster {}: {}", item.cluster_name, item.applied_message);
            events::record(registry, template.as_ref().unwrap_or(&object), Severity::Warning, "SyncFailed", &message)
                .await;
        }
        Ok(())
    };
    let on_template = async {
        let Some(template) = &template else { return Ok(()) };
        let mut value = template.value();
        let summed = context.interpreter.aggregate(&value, &status.aggregated_status).await;
        if let Err(error) = &summed {
            events::record(registry, template, Severity::Warning, "AggregateStatusFailed", &error.message).await;
        }
        let Some(summed) = summed?.filter(|summed| *summed != value["status"]) else { return Ok(()) };
        value.set(&["status"], summed);
        registry.replace(template, value).await.map(drop)
    };
    let (on_template, on_binding) = futures::join!(on_template, on_binding);
    on_template.and(on_binding)
}

/// One item for each cluster that has a copy or is about to.
fn items(binding: &ResourceBinding, works: &BTreeMap<String, Arc<Object>>) -> Vec<AggregatedStatusItem> {
    let mut clusters = renderer::targets(&binding.spec);
    clusters.retain(|_| !binding.metadata.labels.contains_key(ORPHANED));
    let living = |cluster: &str| works.get(cluster).filter(|work| !work.is_deleting());
    clusters.extend(works.keys().map(String::as_str).filter(|cluster| living(cluster).is_some()));
    clusters.into_iter().map(|cluster| item(cluster, living(cluster))).collect()
}

fn item(cluster: &str, work: Option<&Arc<Object>>) -> AggregatedStatusItem {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Reported {
        status: WorkStatus,
    }
    let WorkStatus { conditions, manifest_statuses } =
        work.and_then(|work| work.parse::<Reported>().ok()).unwrap_or_default().status;
    let applied = condition::find(&conditions, APPLIED);
    let (status, health) =
        manifest_statuses.into_iter().next().map_or((None, "Unknown".into()), |first| (first.status, first.health));
    // What was applied before the Work last changed says nothing about what it holds now.
    let current = |applied: &Condition| {
        applied.observed_generation.is_none_or(|seen| work.is_some_and(|work| seen >= work.meta.generation))
    };
    AggregatedStatusItem {
        cluster_name: cluster.into(),
        applied: applied.is_some_and(|applied| applied.holds() && current(applied)),
        applied_message: applied
            .filter(|applied| !applied.holds())
            .map(|applied| applied.message.clone())
            .unwrap_or_default(),
        status,
        health,
    }
}
