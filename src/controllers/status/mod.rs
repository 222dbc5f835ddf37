//! Works → binding → template: what the members report, gathered on the binding and folded on the template.

mod gathering;
mod template;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json;
use flotilla_api::karmada::binding::{AggregatedStatusItem, FULLY_APPLIED, ResourceBinding};
use flotilla_api::karmada::cluster::READY;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::work::{self, APPLIED, DRIFTED, Health, WARNED, WorkStatus, is_applied};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::{MAX_BYTES, Object};
use flotilla_api::well_known::{
    BINDINGS, CLUSTER_BINDINGS, CLUSTERS, WORKS, cluster_of_namespace, execution_namespace,
};
use parking_lot::Mutex;
use serde_json::json;

pub use self::gathering::{Gathering, report};
pub use self::template::forget;
use super::events::{self, Severity};
use super::reach::Reach;
use super::{Context, WORKERS, links, trouble};

const ABRIDGED: &str = "StatusAbridged";
const WHY_ABRIDGED: &str =
    "The copies' statuses do not fit in the binding, so aggregatedStatus has less: see the Works";
/// Half of what can be stored, so that the spec can always change.
const ROOM_FOR_ITEMS: usize = MAX_BYTES / 2;

pub async fn run(context: Arc<Context>) {
    let queue = context.pipeline.status.clone();
    let (noticed, observing, down) = (queue.clone(), context.clone(), Mutex::new(HashSet::new()));
    let _observer = context.registry.cache().observe_from(&[BINDINGS, CLUSTER_BINDINGS, CLUSTERS], move |change| {
        if change.key().collection == WORKS {
            let binding = change.old.as_deref().and_then(links::binding_of);
            let due = binding.filter(|binding| !observing.gathering.holds(&observing.works, binding, change));
            due.into_iter().for_each(|binding| noticed.add(binding));
        } else if links::is_binding(change.key()) && (!change.is_only_status() || template::is_news(change)) {
            noticed.add(change.key().clone());
        } else if change.key().collection == CLUSTERS {
            let name = &change.key().name;
            let has_turned =
                if is_down(&observing, name) { down.lock().insert(name.clone()) } else { down.lock().remove(name) };
            if has_turned {
                let works = observing.registry.cache().snapshot(&WORKS);
                let bindings =
                    works.range(Some(&execution_namespace(name)), None).filter_map(|it| links::binding_of(it));
                bindings.for_each(|binding| noticed.add(binding));
            }
        }
    });
    queue.postpone();
    let revisit = |kind: &str| Reach::whole(kind, "").bindings(&context).into_iter().for_each(|key| queue.add(key));
    tokio::join!(
        context.interpreter.on_change(revisit),
        context.gathering.run(&queue),
        trouble::run(&context.registry, &queue, WORKERS, |key| gather(&context, key, None))
    );
}

/// `draft` takes the place of the Work that it is to replace.
async fn gather(context: &Context, key: ObjectKey, draft: Option<Arc<Object>>) -> Result<(), ApiError> {
    let registry = &context.registry;
    let Some(object) = registry.cache().get(&key).filter(|binding| !binding.is_deleting()) else { return Ok(()) };
    let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
    binding.spec.resource.namespace = key.namespace.to_string();
    let identity = Identity::of(&binding.spec.resource);
    let mut works = context.works.of(&key, identity);
    let is_in_passing = draft.is_some();
    if let Some(draft) = draft
        && let Some(work) = cluster_of_namespace(&draft.key.namespace).and_then(|cluster| works.get_mut(cluster))
    {
        *work = draft;
    }
    let reports = reports(&works);
    let mut items = items(&binding, &works, &reports);
    let down = |item: &&mut AggregatedStatusItem| is_down(context, &item.cluster_name);
    items.iter_mut().filter(down).for_each(|item| item.health = Some(Health::Unknown));
    let before = &binding.status.aggregated_status;
    let template = template::of(context, &binding);
    if before.is_empty()
        && items.iter().all(|item| !item.applied && item.applied_message.is_empty() && item.status.is_none())
    {
        let is_hindered = binding.spec.is_workload() && template::is_hindered(context, &binding);
        let Some(template) = template.filter(|_| is_hindered) else { return Ok(()) };
        return template::update(context, &template, &binding, &items).await;
    }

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
    let abridged = abridged(&items);
    let shortened = abridged.as_ref().map(|_| Condition::new(ABRIDGED, true, "TooLarge", WHY_ABRIDGED));
    status.conditions.retain(|condition| condition.kind != ABRIDGED || shortened.is_some());
    let abridging_news = shortened.filter(|new| condition::set(&mut status.conditions, new.clone()));
    let (shown, whole) = match abridged {
        Some(abridged) => (abridged, Some(items)),
        None => (items, None),
    };
    status.aggregated_status = shown;
    let is_new = |item: &&AggregatedStatusItem| {
        !before.iter().any(|old| old.cluster_name == item.cluster_name && old.applied_message == item.applied_message)
    };
    let failures = status.aggregated_status.iter().filter(|item| !item.applied_message.is_empty()).filter(is_new);
    let failures = failures.map(|it| ("SyncFailed", format!("cluster {}: {}", it.cluster_name, it.applied_message)));
    let news = [(DRIFTED, drift_news), ("MemberWarning", warning_news), (ABRIDGED, abridging_news)];
    let news = news.into_iter().filter_map(|(reason, news)| Some((reason, news?.message)));
    let warnings = Vec::from_iter(news.chain(failures));
    // This may be cut off after its first write, and the loop's own turn would then find no news to tell.
    if is_in_passing && !warnings.is_empty() {
        return Ok(());
    }
    let on_binding = async {
        if status != binding.status {
            registry.set_status(&object, json!(status)).await?;
        }
        for (reason, message) in &warnings {
            events::record(registry, template.as_ref().unwrap_or(&object), Severity::Warning, reason, message).await;
        }
        Ok(())
    };
    let on_template = async {
        let Some(template) = &template else { return Ok(()) };
        template::update(context, template, &binding, whole.as_ref().unwrap_or(&status.aggregated_status)).await
    };
    // Whoever sees that a pod has run may ask for its log at once, and the binding says where that is.
    if binding.spec.resource.kind == "Pod" {
        on_binding.await?;
        return on_template.await;
    }
    let (on_template, on_binding) = futures::join!(on_template, on_binding);
    on_template.and(on_binding)
}

/// What such a cluster last reported may no longer be true.
fn is_down(context: &Context, cluster: &str) -> bool {
    let cluster = context.clusters.get(&CLUSTERS.key("", cluster));
    cluster.is_some_and(|it| condition::find(&it.status.conditions, READY).is_some_and(|ready| !ready.holds()))
}

/// `None` if they fit as they are.
fn abridged(items: &[AggregatedStatusItem]) -> Option<Vec<AggregatedStatusItem>> {
    let fits = |items: &[AggregatedStatusItem]| json::to_vec(&items).is_ok_and(|text| text.len() <= ROOM_FOR_ITEMS);
    let size =
        |item: &AggregatedStatusItem| 200 + item.applied_message.len() + item.status.as_ref().map_or(0, json::size);
    // An escape takes six bytes at most.
    if items.iter().map(size).sum::<usize>() < ROOM_FOR_ITEMS / 6 || fits(items) {
        return None;
    }
    let mut items = items.to_vec();
    for item in &mut items {
        item.status.iter_mut().for_each(work::abridge);
        item.applied_message.truncate(item.applied_message.floor_char_boundary(200));
    }
    if !fits(&items) {
        items.iter_mut().for_each(|item| item.status = None);
    }
    Some(items)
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
