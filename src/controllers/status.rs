//! Works → binding → template: what the members report, gathered on the binding and summed on the template.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::{AggregatedStatusItem, FULLY_APPLIED, ResourceBinding};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::work::{APPLIED, DRIFTED, Health, WARNED, WorkStatus, is_applied};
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
    let reports = reports(&works);
    let items = items(&binding, &works, &reports);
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
    let drifted = (binding.spec.drift_policy != DriftPolicy::Mend).then(|| drifted(&reports));
    status.conditions.retain(|condition| condition.kind != DRIFTED || drifted.is_some());
    let drift_news = drifted.filter(|new| condition::set(&mut status.conditions, new.clone()) && new.holds());
    let warned = by_cluster(&reports, WARNED).map(|text| Condition::new(WARNED, true, "MemberWarning", text));
    status.conditions.retain(|condition| condition.kind != WARNED || warned.is_some());
    let warning_news = warned.filter(|new| condition::set(&mut status.conditions, new.clone()));
    status.aggregated_status = items;
    let on_binding = async {
        if status != binding.status {
            registry.set_status(&object, json!(status)).await?;
        }
        for (reason, news) in [(DRIFTED, &drift_news), ("MemberWarning", &warning_news)] {
            let Some(news) = news else { continue };
            events::record(registry, template.as_ref().unwrap_or(&object), Severity::Warning, reason, &news.message)
                .await;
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

/// By cluster, of the Works that are not being deleted.
type Reports<'a> = BTreeMap<&'a str, WorkStatus>;

fn reports(works: &BTreeMap<String, Arc<Object>>) -> Reports<'_> {
    let living = works.iter().filter(|(_, work)| !work.is_deleting());
    living.map(|(cluster, work)| (cluster.as_str(), work.status().unwrap_or_default())).collect()
}

/// One item for each cluster that has a copy or is about to.
fn items(
    binding: &ResourceBinding,
    works: &BTreeMap<String, Arc<Object>>,
    reports: &Reports,
) -> Vec<AggregatedStatusItem> {
    let mut clusters = binding.spec.targets();
    clusters.retain(|_| !binding.is_orphan());
    clusters.extend(reports.keys());
    clusters.into_iter().map(|cluster| item(cluster, works.get(cluster), reports.get(cluster))).collect()
}

fn drifted(reports: &Reports) -> Condition {
    let message = by_cluster(reports, DRIFTED);
    let reason = if message.is_some() { "CopiesDiffer" } else { "CopiesMatch" };
    Condition::new(DRIFTED, message.is_some(), reason, message.unwrap_or_default())
}

/// The messages of the clusters in which a condition holds, if it does in any.
fn by_cluster(reports: &Reports, kind: &str) -> Option<String> {
    const SHOWN: usize = 10;
    let mut all = Vec::from_iter(reports.iter().filter_map(|(cluster, report)| {
        let found = condition::find(&report.conditions, kind).filter(|found| found.holds())?;
        Some(format!("cluster {cluster}: {}", found.message))
    }));
    if all.len() > SHOWN {
        let more = all.split_off(SHOWN).len();
        all.push(format!("and {more} more clusters"));
    }
    (!all.is_empty()).then(|| all.join("; "))
}

fn item(cluster: &str, work: Option<&Arc<Object>>, report: Option<&WorkStatus>) -> AggregatedStatusItem {
    let conditions = report.map_or(&[][..], |report| &report.conditions);
    let applied = condition::find(conditions, APPLIED);
    let first = report.and_then(|report| report.manifest_statuses.first());
    let (status, health) = first.map_or((None, Some(Health::Unknown)), |first| (first.status.clone(), first.health));
    AggregatedStatusItem {
        cluster_name: cluster.into(),
        applied: work.is_some_and(|work| is_applied(conditions, work.meta.generation)),
        applied_message: applied
            .filter(|applied| !applied.holds())
            .map(|applied| applied.message.clone())
            .unwrap_or_default(),
        status,
        health,
    }
}
