//! Works → binding → template: what the members report, gathered on the binding and summed on the template.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::{AggregatedStatusItem, FULLY_APPLIED, ResourceBinding};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::work::{APPLIED, DRIFTED, Health, WorkStatus, is_applied};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::WORKS;
use flotilla_queue::Queue;
use serde_json::json;

use super::binder::index::Reach;
use super::events::{self, Severity};
use super::{Context, WORKERS, links};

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
    let works = context.works.of(&key, identity);
    let items = items(&binding, &works);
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
    let drifted = (binding.spec.drift_policy != DriftPolicy::Mend).then(|| drifted(&works));
    status.conditions.retain(|condition| condition.kind != DRIFTED || drifted.is_some());
    let drift_news = drifted.filter(|new| condition::set(&mut status.conditions, new.clone()) && new.holds());
    status.aggregated_status = items;
    let on_binding = async {
        if status != binding.status {
            registry.set_status(&object, json!(status)).await?;
        }
        if let Some(drift) = &drift_news {
            let about = template.as_ref().unwrap_or(&object);
            events::record(registry, about, Severity::Warning, DRIFTED, &drift.message).await;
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
        let value = template.value_without_managers();
        let summed = context.interpreter.aggregate(&value, &status.aggregated_status).await;
        if let Err(error) = &summed {
            events::record(registry, template, Severity::Warning, "AggregateStatusFailed", &error.message).await;
        }
        let Some(summed) = summed?.filter(|summed| *summed != value["status"]) else { return Ok(()) };
        drop(value);
        registry.set_status(template, summed).await.map(drop)
    };
    let (on_template, on_binding) = futures::join!(on_template, on_binding);
    on_template.and(on_binding)
}

/// One item for each cluster that has a copy or is about to.
fn items(binding: &ResourceBinding, works: &BTreeMap<String, Arc<Object>>) -> Vec<AggregatedStatusItem> {
    let mut clusters = binding.spec.targets();
    clusters.retain(|_| !binding.is_orphan());
    let living = |cluster: &str| works.get(cluster).filter(|work| !work.is_deleting());
    clusters.extend(works.keys().map(String::as_str).filter(|cluster| living(cluster).is_some()));
    clusters.into_iter().map(|cluster| item(cluster, living(cluster))).collect()
}

fn drifted(works: &BTreeMap<String, Arc<Object>>) -> Condition {
    const SHOWN: usize = 10;
    let drift = |(cluster, work): (&String, &Arc<Object>)| {
        let conditions = reported(work).conditions;
        let drifted = condition::find(&conditions, DRIFTED).filter(|drifted| drifted.holds() && !work.is_deleting())?;
        Some(format!("cluster {cluster}: {}", drifted.message))
    };
    let mut all = Vec::from_iter(works.iter().filter_map(drift));
    if all.len() > SHOWN {
        let more = all.split_off(SHOWN).len();
        all.push(format!("and {more} more clusters"));
    }
    let reason = if all.is_empty() { "CopiesMatch" } else { "CopiesDiffer" };
    Condition::new(DRIFTED, !all.is_empty(), reason, all.join("; "))
}

fn reported(work: &Object) -> WorkStatus {
    work.status().unwrap_or_default()
}

fn item(cluster: &str, work: Option<&Arc<Object>>) -> AggregatedStatusItem {
    let WorkStatus { conditions, manifest_statuses } = work.map(|work| reported(work)).unwrap_or_default();
    let applied = condition::find(&conditions, APPLIED);
    let (status, health) = manifest_statuses
        .into_iter()
        .next()
        .map_or((None, Some(Health::Unknown)), |first| (first.status, first.health));
    AggregatedStatusItem {
        cluster_name: cluster.into(),
        applied: work.is_some_and(|work| is_applied(&conditions, work.meta.generation)),
        applied_message: applied
            .filter(|applied| !applied.holds())
            .map(|applied| applied.message.clone())
            .unwrap_or_default(),
        status,
        health,
    }
}
