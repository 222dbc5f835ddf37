//! What karmada-agent expects of a hub: marks in each manifest, which it sends as it is, and the release of the Works
//! that it makes for itself. Our own agent needs neither.

use std::sync::Arc;

use flotilla_api::enrolment::REGISTRATION;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{Cluster, SyncMode};
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{CLUSTERS, MANAGED_LABEL, WORK_NAME, WORK_NAMESPACE, WORKS, cluster_of_namespace};
use flotilla_queue::Queue;
use flotilla_store::Cache;
use serde::Deserialize;
use serde_json::Value;

use super::{Context, WORKERS, trouble};

/// The keys that the hub has set, by which the agent tells one that was removed from one that the member added.
const MANAGED_LABELS: &str = "resourcetemplate.karmada.io/managed-labels";
const MANAGED_ANNOTATIONS: &str = "resourcetemplate.karmada.io/managed-annotations";

/// On the Works in which it reports EndpointSlices. They wait for controllers that this hub does not have.
const REPORT_FINALIZERS: [&str; 2] =
    ["karmada.io/endpointslice-controller", "karmada.io/mcs-endpointslice-dispatch-controller"];

/// Lets its reports go once they are deleted. They would otherwise pile up, and hold an unjoin for good.
pub async fn run(context: Arc<Context>) {
    let (registry, queue) = (&context.registry, Queue::<ObjectKey>::new("karmada-agent"));
    let noticed = queue.clone();
    let _observer = registry.cache().observe_from(&[WORKS], move |change| {
        let deleted = change.new.as_ref().filter(|new| new.is_deleting() && new.key.collection == WORKS);
        if deleted.is_some_and(|work| REPORT_FINALIZERS.iter().any(|finalizer| work.has_finalizer(finalizer))) {
            noticed.add(change.key().clone());
        }
    });
    let release = |key: ObjectKey| async move {
        let Some(mut work) = registry.cache().get(&key).filter(|work| work.is_deleting()) else { return Ok(()) };
        for finalizer in REPORT_FINALIZERS {
            work = registry.set_finalizer(&work, finalizer, false).await?;
        }
        Ok::<_, flotilla_api::error::ApiError>(())
    };
    trouble::run(&context.registry, &queue, WORKERS, release).await;
}

/// Whether a Work is for a pull-mode cluster that `flotilla register` did not enter.
pub fn serves(cache: &Cache, work: &ObjectKey) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        sync_mode: SyncMode,
    }
    #[derive(Deserialize)]
    struct Head {
        spec: Spec,
    }
    let cluster = cluster_of_namespace(&work.namespace).and_then(|name| cache.get(&CLUSTERS.key("", name)));
    cluster.is_some_and(|cluster| {
        cluster.parse_without_status::<Head>().is_ok_and(|head| head.spec.sync_mode == SyncMode::Pull)
            && !cluster.annotations().contains_key(REGISTRATION)
    })
}

/// As [`serves`], for a Cluster that is at hand.
pub fn runs_in(cluster: &Cluster) -> bool {
    cluster.spec.sync_mode == SyncMode::Pull && !cluster.metadata.annotations.contains_key(REGISTRATION)
}

pub fn prepared(mut manifest: Value, work: &ObjectKey) -> Value {
    if manifest["apiVersion"] == "batch/v1" && manifest["kind"] == "Job" {
        // It would run the Job again after the member had cleared it away.
        manifest.unset(&["spec", "ttlSecondsAfterFinished"]);
    }
    manifest.set(&["metadata", "labels", MANAGED_LABEL], "true");
    let marks =
        [(WORK_NAME, &*work.name), (WORK_NAMESPACE, &*work.namespace), (MANAGED_LABELS, ""), (MANAGED_ANNOTATIONS, "")];
    marks.into_iter().for_each(|(key, text)| manifest.set(&["metadata", "annotations", key], text));
    for (section, record) in [("labels", MANAGED_LABELS), ("annotations", MANAGED_ANNOTATIONS)] {
        let keys = Vec::from_iter(manifest.map_mut(&["metadata", section]).keys().map(String::as_str)).join(",");
        manifest.set(&["metadata", "annotations", record], keys);
    }
    manifest
}
