//! Services across clusters: asks the exporters for their endpoints, keeps the answers on the hub as EndpointSlices,
//! and sends them on to the importers.
//!
//! Who exports a Service follows from its ServiceExport's binding or its MultiClusterService, never from a member's
//! word. All that this loop writes follows from those, so it may delete whatever no longer does.

mod derived;
mod exposure;
mod notice;
mod plan;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::{CARRIES_LABEL, COLLECT_LABEL, NAMESPACE_LABEL, Report};
use flotilla_api::karmada::removal::{Fate, Reason, Removal};
use flotilla_api::karmada::work::{Work, WorkStatus};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{WORK_FINALIZER, WORKS, cluster_of_namespace};
use flotilla_queue::Queue;
use flotilla_store::registry::Registry;
use futures::future::join_all;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::exposure::Exposure;
use self::notice::Written;
use self::plan::Plan;
use super::{Context, WORKERS, front_door, removal, trouble, works};

pub async fn run(context: Arc<Context>) {
    // Both hold the keys of Services, whether or not the hub has them.
    let (services, imports) = (Queue::new("services"), Queue::new("imports"));
    context.front_doors.withdrawals.tell(&services);
    let written = Arc::new(Written::default());
    let _observer = notice::observe(&context, written.clone(), services.clone(), imports.clone());
    tokio::join!(
        trouble::run(&context.registry, &services, WORKERS, |service| reconcile(&context, &written, service)),
        trouble::run(&context.registry, &imports, WORKERS, |service| derived::reconcile(&context.registry, service)),
    );
}

async fn reconcile(context: &Context, written: &Written, service: ObjectKey) -> Result<(), ApiError> {
    let (registry, cache) = (&context.registry, context.registry.cache());
    let exposure = Exposure::read(context, &service);
    let existing: BTreeMap<_, _> =
        written.of(&service).into_iter().filter_map(|key| Some((key.clone(), cache.get(&key)?))).collect();
    let answer = |cluster: &String| {
        let work = existing.get(&plan::question(&service, cluster)).filter(|work| !work.is_deleting())?;
        Some((cluster.clone(), work.parse::<Work>().ok()?.status))
    };
    let answers: BTreeMap<String, WorkStatus> = exposure.live_sources().filter_map(answer).collect();
    let mut reports =
        answers.iter().filter_map(|(cluster, status)| Some((cluster.clone(), Report::read(status)?))).collect();
    front_door::withdraw(context, &service, &mut reports);
    let plan = Plan::new(&service, &exposure, &reports);

    // What is new comes before what is old goes, so that a Service is never without endpoints in between.
    let asked = plan.questions.iter().filter(|key| !existing.contains_key(key)).map(|key| ask(registry, key, &service));
    let kept = plan.slices.iter().map(|(key, slice)| keep(registry, key, existing.get(key), slice));
    let sent = plan.deliveries.iter().map(|(key, slice)| send(context, key, existing.get(key), slice, &service));
    let (asked, kept, sent) = futures::join!(join_all(asked), join_all(kept), join_all(sent));
    // Also after a failure: one cluster's trouble must not keep a dead one's endpoints in use.
    let unwanted = existing.values().filter(|old| !old.is_deleting() && !plan.wants(&old.key));
    let removed = join_all(unwanted.map(|old| withdraw(context, old))).await;

    let deliveries = existing.values().filter(|work| plan.deliveries.contains_key(&work.key));
    let deliveries = deliveries.filter_map(|work| Some((cluster_of_namespace(&work.key.namespace)?, &**work)));
    let reported = status::report(registry, &exposure, (&answers, &reports), deliveries.collect()).await;
    [asked, kept, sent, removed].into_iter().flatten().chain([reported]).collect()
}

async fn withdraw(context: &Context, old: &Arc<Object>) -> Result<(), ApiError> {
    if old.key.collection == WORKS {
        removal::remove(context, old, Removal { reason: Reason::EndpointsWithdrawn, fate: Fate::Delete }).await
    } else {
        context.registry.remove(old).await
    }
}

async fn ask(registry: &Registry, key: &ObjectKey, service: &ObjectKey) -> Result<(), ApiError> {
    let labels = json!({NAMESPACE_LABEL: service.namespace, COLLECT_LABEL: service.name});
    // The finalizer tells the agent when to stop watching.
    let work = json!({"metadata": {"labels": labels, "finalizers": [WORK_FINALIZER]}, "spec": {"workload": {}}});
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
    let labels = [(CARRIES_LABEL.into(), service.name.to_string())].into();
    works::write(context, key, old, works::Wanted { manifest: slice.value.clone(), labels, ..Default::default() }).await
}
