//! Gives each Cluster the namespace for its Works, and holds a deleted Cluster until that namespace has emptied.
//!
//! The namespace is deleted only once each binding has moved its copy or let go of it. An agent's Lease goes with its
//! Cluster, also when a heartbeat that was under way makes it again.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::removal::{Fate, KEPT, Reason, Removal, Unjoin};
use flotilla_api::karmada::work::{CARRIES_NAMESPACE, is_the_hubs_own};
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{
    CLUSTER_NAMESPACE, CLUSTERS, LEASES, NAMESPACES, SYSTEM_LABEL, WORK_FINALIZER, WORKS, cluster_of_namespace,
    execution_namespace,
};
use flotilla_queue::Queue;
use futures::future::try_join_all;
use serde_json::json;

use super::{Context, WORKERS, links, removal, trouble};

const FINALIZER: &str = "karmada.io/cluster-controller";
/// Each turn reads all of a cluster's Works, so their changes are gathered for this long.
const GATHER: Duration = Duration::from_millis(50);

pub async fn run(context: Arc<Context>) {
    let queue = Queue::<Arc<str>>::new("clusters");
    let (noticed, cache) = (queue.clone(), context.registry.cache().clone());
    let _observer = context.registry.cache().observe_from(&[CLUSTERS, LEASES, NAMESPACES], move |change| {
        let key = change.key();
        let is_new_lease = key.collection == LEASES && *key.namespace == *CLUSTER_NAMESPACE && change.old.is_none();
        if key.collection == CLUSTERS && !change.is_only_status() || is_new_lease {
            noticed.add(key.name.clone());
        } else if let Some(cluster) = cluster_of_namespace(&key.name).filter(|_| key.collection == NAMESPACES) {
            noticed.add(cluster.into());
        } else if key.collection == WORKS
            && change.new.as_ref().is_none_or(|work| work.is_deleting())
            && let Some(cluster) = cluster_of_namespace(&key.namespace)
            && cache.get(&CLUSTERS.key("", cluster)).is_none_or(|cluster| cluster.is_deleting())
        {
            noticed.add_after(cluster.into(), GATHER);
        }
    });
    trouble::run(&context.registry, &queue, WORKERS, |name| reconcile(&context, name)).await;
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
        if cluster.has_finalizer(FINALIZER) {
            crate::account::close(context, cluster).await;
        }
        return registry.set_finalizer(cluster, FINALIZER, false).await.map(drop);
    };
    // With no Cluster and no deletion on record, the namespace may be waiting for one that is about to be made.
    if cluster.is_none() && !space.is_deleting() {
        return Ok(());
    }
    if space.is_deleting() || empty(context, &space).await? {
        registry.remove(&space).await?;
    }
    // No agent will ever answer for these Works, so the member's copies stay as they are.
    if context.standing(&name).is_none_or(|standing| standing.unjoin == Some(Unjoin::Abandon)) {
        let works = cache.snapshot(&WORKS);
        let deleted = works.range(Some(&space.key.name), None).filter(|work| work.is_deleting());
        try_join_all(deleted.map(|work| registry.set_finalizer(work, WORK_FINALIZER, false))).await?;
    }
    Ok(())
}

/// Lets go of the copies that no binding can move. Returns whether the bindings are done with theirs.
async fn empty(context: &Context, space: &Object) -> Result<bool, ApiError> {
    let cache = context.registry.cache();
    let (works, mut is_done) = (cache.snapshot(&WORKS), true);
    for work in works.range(Some(&space.key.name), None) {
        let is_planned = |binding| cache.get(&binding).is_some() || work.meta.labels.value_of(KEPT).is_some();
        if work.is_deleting() {
            continue;
        } else if links::binding_of(work).is_some_and(is_planned) {
            is_done = false;
        } else if !is_the_hubs_own(&work.meta.labels) && work.meta.labels.value_of(CARRIES_NAMESPACE).is_none() {
            removal::remove(context, work, Removal { reason: Reason::Unjoined, fate: Fate::Release }).await?;
        }
    }
    Ok(is_done)
}
