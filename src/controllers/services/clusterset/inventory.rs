//! Asks each member that has exports of its own for their names, and keeps the answers by Service.
//!
//! The answers are stored in the Works, so they outlast a restart of the hub and an outage of the member.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::removal::{Fate, Reason, Removal};
use flotilla_api::karmada::work::WorkStatus;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{
    CLUSTERS, NAMESPACES, SERVICES, SYSTEM_LABEL, WORKS, cluster_of_namespace, execution_namespace,
};
use flotilla_api::{condition, mcs};
use flotilla_queue::Queue;
use flotilla_store::Change;
use parking_lot::Mutex;
use serde_json::json;

use super::takes_part;
use crate::{Context, WORKERS, removal, trouble};

/// The clusters that have an export of their own, by namespace and then by name.
#[derive(Default)]
pub struct Inventories(Mutex<BTreeMap<String, BTreeMap<String, BTreeSet<String>>>>);

impl Inventories {
    pub fn announcers(&self, service: &ObjectKey) -> BTreeSet<String> {
        let all = self.0.lock();
        all.get(&*service.namespace).and_then(|names| names.get(&*service.name)).cloned().unwrap_or_default()
    }

    /// Of one namespace, or of all.
    pub fn services(&self, namespace: Option<&str>) -> Vec<ObjectKey> {
        let all = self.0.lock();
        let chosen = match namespace {
            Some(namespace) => Vec::from_iter(all.get_key_value(namespace)),
            None => Vec::from_iter(all.iter()),
        };
        let keys = chosen.into_iter().flat_map(|(space, names)| names.keys().map(|name| SERVICES.key(space, name)));
        keys.collect()
    }

    /// Takes in a change of an inventory. Returns the Services that it bears on.
    pub fn notice(&self, change: &Change) -> Vec<ObjectKey> {
        let Some(cluster) = cluster_of_namespace(&change.key().namespace) else { return Vec::new() };
        let status = |work: &Option<Arc<Object>>| work.as_ref().and_then(|it| it.status::<WorkStatus>().ok());
        let statuses = [&change.old, &change.new].map(|work| status(work).unwrap_or_default());
        let [old, new] = statuses.each_ref().map(mcs::read_inventory);
        let mut all = self.0.lock();
        for (namespace, name) in old.symmetric_difference(&new).copied() {
            let names = all.entry(namespace.into()).or_default();
            let clusters = names.entry(name.into()).or_default();
            if new.contains(&(namespace, name)) {
                clusters.insert(cluster.into());
            } else if clusters.remove(cluster) && clusters.is_empty() {
                names.remove(name);
            }
            if names.is_empty() {
                all.remove(namespace);
            }
        }
        old.symmetric_difference(&new).map(|(namespace, name)| SERVICES.key(namespace, name)).collect()
    }
}

pub async fn ask_for_inventories(context: &Context) {
    let queue = Queue::<Arc<str>>::new("inventories");
    let noticed = queue.clone();
    let _observer = context.registry.cache().observe_from(&[CLUSTERS, NAMESPACES], move |change| {
        let ObjectKey { collection, namespace, name } = change.key();
        let cluster = match collection {
            _ if *collection == CLUSTERS => Some(&**name),
            _ if *collection == NAMESPACES => cluster_of_namespace(name),
            _ if *collection == WORKS && **name == *mcs::INVENTORY => cluster_of_namespace(namespace),
            _ => None,
        };
        if let Some(cluster) = cluster {
            noticed.add(cluster.into());
        }
    });
    trouble::run(&context.registry, &queue, WORKERS, |cluster| ask(context, cluster)).await;
}

async fn ask(context: &Context, cluster: Arc<str>) -> Result<(), ApiError> {
    let (cache, key) = (context.registry.cache(), WORKS.key(&execution_namespace(&cluster), mcs::INVENTORY));
    let is_open = cache.get(&NAMESPACES.key("", &key.namespace)).is_some_and(|space| !space.is_deleting());
    let cluster = context.clusters.get(&CLUSTERS.key("", &cluster)).filter(|cluster| is_open && takes_part(cluster));
    let is_wanted = cluster.is_some_and(|cluster| condition::holds(&cluster.status.conditions, mcs::EXPORTING));
    match cache.get(&key) {
        None if is_wanted => {
            let spec = json!({"workload": {"manifests": [mcs::inventory_query()]}});
            context.registry.ensure(key, json!({"metadata": {"labels": {SYSTEM_LABEL: "true"}}, "spec": spec})).await
        }
        Some(work) if !is_wanted && !work.is_deleting() => {
            removal::remove(context, &work, Removal { reason: Reason::EndpointsWithdrawn, fate: Fate::Delete }).await
        }
        _ => Ok(()),
    }
}
