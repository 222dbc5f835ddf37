//! Gives each Cluster the namespace for its Works, and holds a deleted Cluster until that namespace has emptied.
//!
//! An agent's Lease goes with its Cluster, also when a heartbeat that was under way makes it again.

use std::sync::Arc;

use serde_json::json;

use super::{Context, WORKERS};
use crate::api::error::ApiError;
use crate::api::object::Object;
use crate::api::well_known::{
    CLUSTER_NAMESPACE, CLUSTERS, LEASES, NAMESPACES, ON_UNJOIN, SYSTEM_LABEL, WORK_FINALIZER, WORKS,
    cluster_of_namespace, execution_namespace,
};
use crate::queue::Queue;

const FINALIZER: &str = "karmada.io/cluster-controller";

pub async fn run(context: Arc<Context>) {
    let queue = Queue::<Arc<str>>::new("clusters");
    let noticed = queue.clone();
    let _observer = context.registry.cache().observe(move |change| {
        let key = change.key();
        let is_new_lease = key.collection == LEASES && *key.namespace == *CLUSTER_NAMESPACE && change.old.is_none();
        if key.collection == CLUSTERS && !change.is_only_status() || is_new_lease {
            noticed.add(key.name.clone());
        } else if let Some(cluster) = cluster_of_namespace(&key.name).filter(|_| key.collection == NAMESPACES) {
            noticed.add(cluster.into());
        }
    });
    queue.run(WORKERS, |name| reconcile(&context, name)).await;
}

async fn reconcile(context: &Context, name: Arc<str>) -> Result<(), ApiError> {
    let (registry, cache) = (&context.registry, context.registry.cache());
    let (cluster, space_key) = (cache.get(&CLUSTERS.key("", &name)), NAMESPACES.key("", &execution_namespace(&name)));
    if let Some(cluster) = cluster.as_ref().filter(|cluster| !cluster.is_deleting()) {
        // The finalizer first, or a deletion could come between the two and leave the namespace for good.
        registry.set_finalizer(cluster, FINALIZER, true).await?;
        return registry.ensure(space_key, json!({"metadata": {"labels": {SYSTEM_LABEL: "true"}}})).await;
    }
    let Some(space) = cache.get(&space_key) else {
        let is_its_heartbeat =
            |lease: &Arc<Object>| cluster.is_some() || lease.value()["spec"]["holderIdentity"] == *name;
        if let Some(lease) = cache.get(&LEASES.key(CLUSTER_NAMESPACE, &name)).filter(is_its_heartbeat) {
            registry.remove(&lease).await?;
        }
        let Some(cluster) = &cluster else { return Ok(()) };
        return registry.set_finalizer(cluster, FINALIZER, false).await.map(drop);
    };
    // With no Cluster and no deletion on record, the namespace may be waiting for one that is about to be made.
    if cluster.is_none() && !space.is_deleting() {
        return Ok(());
    }
    registry.remove(&space).await?;
    // No agent will ever answer for these Works, so the member's copies stay as they are.
    if cluster.is_none_or(|cluster| cluster.annotations().get(ON_UNJOIN).is_some_and(|wish| wish == "abandon")) {
        let works = cache.snapshot(&WORKS);
        let released =
            works.range(Some(&space.key.name), None).map(|work| registry.set_finalizer(work, WORK_FINALIZER, false));
        futures::future::try_join_all(released).await?;
    }
    Ok(())
}
