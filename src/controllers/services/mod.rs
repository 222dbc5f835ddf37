//! Services across clusters: asks the exporters for their endpoints, keeps the answers on the hub as EndpointSlices,
//! and sends them on to the importers.
//!
//! Who stands for a Service of the hub follows from its ServiceExport's binding or its MultiClusterService, never from a
//! member's word, which can only add to the import. All that this loop writes follows from those, so it may delete
//! whatever no longer does.

mod clusterset;
mod derived;
mod exposure;
mod notice;
mod plan;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::{CARRIES_LABEL, COLLECT_LABEL, NAMESPACE_LABEL, Report};
use flotilla_api::karmada::removal::{Fate, Reason, Removal};
use flotilla_api::karmada::work::{Work, WorkStatus};
use flotilla_api::key::ObjectKey;
use flotilla_api::mcs::IMPORT_LABEL;
use flotilla_api::object::Object;
use flotilla_api::well_known::{WORK_FINALIZER, WORKS, cluster_of_namespace};
use flotilla_queue::Queue;
use flotilla_store::registry::Registry;
use futures::future::join_all;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::clusterset::{Clusterset, Inventories};
use self::exposure::Exposure;
use self::notice::Written;
use self::plan::Plan;
use super::{Context, WORKERS, front_door, karmada_agent, removal, trouble, works};

pub async fn run(context: Arc<Context>) {
    // Both hold the keys of Services, whether or not the hub has them.
    let (services, imports) = (Queue::new("services"), Queue::new("imports"));
    context.front_doors.withdrawals.tell(&services);
    let written = Arc::new(Written::default());
    let inventories = Arc::new(Inventories::default());
    let _observer =
        notice::observe(&context, (written.clone(), inventories.clone()), services.clone(), imports.clone());
    let turn = |service| reconcile(&context, (&written, &inventories), &services, service);
    tokio::join!(
        clusterset::ask_for_inventories(&context),
        trouble::run(&context.registry, &services, WORKERS, turn),
        trouble::run(&context.registry, &imports, WORKERS, |service| derived::reconcile(&context.registry, service)),
    );
}

/// What a cluster itself says of a Service.
pub fn reported(context: &Context, service: &ObjectKey, cluster: &str) -> Option<Report> {
    Report::read(&context.registry.cache().get(&plan::question(service, cluster))?.parse::<Work>().ok()?.status)
}

async fn reconcile(
    context: &Context,
    (written, inventories): (&Written, &Inventories),
    queue: &Queue<ObjectKey>,
    service: ObjectKey,
) -> Result<(), ApiError> {
    let (registry, cache) = (&context.registry, context.registry.cache());
    let announcers = inventories.announcers(&service);
    let mut exposure = Exposure::read(context, &service, !announcers.is_empty());
    let existing: BTreeMap<_, _> =
        written.of(&service).into_iter().filter_map(|key| Some((key.clone(), cache.get(&key)?))).collect();
    let answer = |cluster: &String| {
        let work = existing.get(&plan::question(&service, cluster)).filter(|work| !work.is_deleting())?;
        Some((cluster.clone(), work.parse::<Work>().ok()?.status))
    };
    let asked: BTreeSet<_> = exposure.sources().chain(&announcers).collect();
    let mut answers: BTreeMap<String, WorkStatus> = asked.into_iter().filter_map(answer).collect();
    let watch = |work: &ObjectKey| written.await_end(work, &service);
    let clusterset = Clusterset::read(context, &service, &exposure, (&announcers, &answers), &existing, watch);
    clusterset.widen(&mut exposure);
    if let Some(pause) = clusterset.pause {
        queue.add_after(service.clone(), pause);
    }
    let live: BTreeSet<_> = exposure.live_sources().collect();
    answers.retain(|cluster, _| live.contains(cluster));
    let mut reports =
        answers.iter().filter_map(|(cluster, status)| Some((cluster.clone(), Report::read(status)?))).collect();
    front_door::withdraw(context, &service, &mut reports, &(&exposure.volunteers - &exposure.providers));
    let mut plan = Plan::new(&service, &exposure, &reports);
    plan.questions.extend(clusterset.verdicts.keys().map(|cluster| plan::question(&service, cluster)));
    let imports = &clusterset.imports.works;

    // What is new comes before what is old goes, so that a Service is never without endpoints in between.
    let asked = plan.questions.iter().map(|key| ask(registry, key, existing.get(key), clusterset.query(key), &service));
    let kept = plan.slices.iter().map(|(key, slice)| keep(registry, key, existing.get(key), slice));
    let sent = plan.deliveries.iter().chain(imports);
    let sent = sent.map(|(key, manifest)| send(context, key, existing.get(key), manifest, &service));
    let (asked, kept, sent) = futures::join!(join_all(asked), join_all(kept), join_all(sent));
    // Also after a failure: one cluster's trouble must not keep a dead one's endpoints in use.
    let unwanted =
        existing.values().filter(|old| !old.is_deleting() && !plan.wants(&old.key) && !imports.contains_key(&old.key));
    let removed = join_all(unwanted.map(|old| withdraw(context, old))).await;

    let deliveries = existing.values().filter(|work| plan.deliveries.contains_key(&work.key));
    let deliveries = deliveries.filter_map(|work| Some((cluster_of_namespace(&work.key.namespace)?, &**work)));
    let reported = status::report(registry, &exposure, (&answers, &reports), deliveries.collect()).await;
    let published = clusterset.publish(registry).await;
    [asked, kept, sent, removed].into_iter().flatten().chain([reported, published]).collect()
}

async fn withdraw(context: &Context, old: &Arc<Object>) -> Result<(), ApiError> {
    if old.key.collection == WORKS {
        removal::remove(context, old, Removal { reason: Reason::EndpointsWithdrawn, fate: Fate::Delete }).await
    } else {
        context.registry.remove(old).await
    }
}

async fn ask(
    registry: &Registry,
    key: &ObjectKey,
    old: Option<&Arc<Object>>,
    query: Arc<plan::Manifest>,
    service: &ObjectKey,
) -> Result<(), ApiError> {
    if old.is_some_and(|old| old.is_deleting() || carries(old, &query)) {
        return Ok(());
    }
    let workload = match karmada_agent::serves(registry.cache(), key) {
        // It would try to apply the question, and later to delete it, and never let the Work go.
        true => json!({}),
        false => json!({"manifests": [query.value]}),
    };
    if let Some(old) = old {
        return registry.edit(old, |work| work.set(&["spec", "workload"], workload)).await.map(drop);
    }
    let labels = json!({NAMESPACE_LABEL: service.namespace, COLLECT_LABEL: service.name});
    // The finalizer tells the agent when to stop watching.
    let work = json!({"metadata": {"labels": labels, "finalizers": [WORK_FINALIZER]}, "spec": {"workload": workload}});
    registry.insert(key, work).await.map(drop)
}

async fn keep(registry: &Registry, key: &ObjectKey, old: Option<&Arc<Object>>, slice: &Value) -> Result<(), ApiError> {
    let Some(old) = old else { return registry.insert(key, slice.clone()).await.map(drop) };
    let update = |new: &mut Value| {
        [&["metadata", "labels"][..], &["ports"], &["endpoints"]]
            .iter()
            .for_each(|path| new.set(path, slice.at(path).clone()))
    };
    registry.edit(old, update).await.map(drop)
}

/// Most Works are as they should be, which their manifest's text shows without building its tree.
fn carries(work: &Object, slice: &plan::Manifest) -> bool {
    #[derive(Deserialize)]
    struct Work {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        workload: Workload,
    }
    #[derive(Deserialize)]
    struct Workload {
        manifests: [Box<RawValue>; 1],
    }
    work.parse_without_status::<Work>().is_ok_and(|work| work.spec.workload.manifests[0].get() == slice.text)
}

async fn send(
    context: &Context,
    key: &ObjectKey,
    old: Option<&Arc<Object>>,
    slice: &plan::Manifest,
    service: &ObjectKey,
) -> Result<(), ApiError> {
    // One that is on its way out must finish first, and its end brings us back.
    if old.is_some_and(|old| old.is_deleting() || carries(old, slice)) {
        return Ok(());
    }
    let mut labels = BTreeMap::from([(CARRIES_LABEL.into(), service.name.to_string())]);
    labels.extend((slice.value["kind"] != "EndpointSlice").then(|| (IMPORT_LABEL.into(), "true".into())));
    works::write(context, key, old, works::Wanted { manifest: slice.value.clone(), labels, ..Default::default() }).await
}
