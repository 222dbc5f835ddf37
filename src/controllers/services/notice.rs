//! Which Services a change bears on, and what has been written for each.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_api::karmada::endpoints::{COLLECT_LABEL, NAMESPACE_LABEL};
use flotilla_api::karmada::service::{COLLECTOR, DERIVED_PREFIX, MANAGER_LABEL, SERVICE_LABEL, VIA_LABEL};
use flotilla_api::key::ObjectKey;
use flotilla_api::mcs;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{
    BINDINGS, CLUSTERS, ENDPOINT_SLICES, MULTI_CLUSTER_SERVICES, NAMESPACES, SERVICE_EXPORTS, SERVICE_IMPORTS,
    SERVICES, WORKS, cluster_of_namespace,
};
use flotilla_queue::Queue;
use flotilla_store::{Change, Observer};
use parking_lot::Mutex;

use super::CARRIES_LABEL;
use super::clusterset::{self, Inventories};
use super::exposure::{is_joined, is_live};
use crate::Context;

/// The keys of the Works and EndpointSlices of each Service.
#[derive(Default)]
pub struct Written {
    by_service: Mutex<HashMap<ObjectKey, BTreeSet<ObjectKey>>>,
    /// By a workload's Work, the Services whose import its cluster keeps only for that.
    kept_for: Mutex<HashMap<ObjectKey, BTreeSet<ObjectKey>>>,
}

struct Noticer {
    context: Arc<Context>,
    written: Arc<Written>,
    inventories: Arc<Inventories>,
    services: Queue<ObjectKey>,
    imports: Queue<ObjectKey>,
    /// Each Cluster as it was last seen.
    clusters: Mutex<HashMap<Arc<str>, Seen>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Seen {
    is_live: bool,
    takes_part: bool,
    imports_in: Option<&'static str>,
}

pub fn observe(
    context: &Arc<Context>,
    (written, inventories): (Arc<Written>, Arc<Inventories>),
    services: Queue<ObjectKey>,
    imports: Queue<ObjectKey>,
) -> Observer {
    let noticer =
        Noticer { context: context.clone(), written, inventories, services, imports, clusters: Mutex::default() };
    context.registry.cache().observe(move |change| noticer.notice(change))
}

impl Noticer {
    fn notice(&self, change: &Change) {
        let ObjectKey { collection, namespace, name } = change.key();
        let service = |name: &str| SERVICES.key(namespace, name);
        let is_relabelled =
            || crate::overrides::cluster_looks_different(change) && !self.context.tenants.now().is_empty();
        if self.context.tenants.concerned(change).is_some() || is_relabelled() {
            self.revisit(None);
        }
        if *collection == WORKS && **name == *mcs::INVENTORY {
            self.inventories.notice(change).into_iter().for_each(|service| self.services.add(service));
        } else if *collection == WORKS || *collection == ENDPOINT_SLICES {
            self.notice_written(change);
            if let Some(namespace) = clusterset::namespace_moved_by(change) {
                self.revisit(Some(&namespace));
            }
        } else if *collection == CLUSTERS {
            self.notice_cluster(name);
        } else if let Some(cluster) = cluster_of_namespace(name).filter(|_| *collection == NAMESPACES) {
            self.notice_cluster(&cluster.into());
        } else if *collection == NAMESPACES {
            self.revisit(Some(name));
        } else if *collection == BINDINGS {
            self.notice_binding(change);
        } else if *collection == SERVICES {
            if let Some(import) = name.strip_prefix(DERIVED_PREFIX) {
                self.imports.add(service(import));
                self.services.add(service(import));
            }
            if self.is_multi_cluster(namespace, name) {
                self.services.add(service(name));
            }
        } else if *collection == SERVICE_IMPORTS {
            self.imports.add(service(name));
            self.services.add(service(name));
        } else if *collection == SERVICE_EXPORTS || *collection == MULTI_CLUSTER_SERVICES {
            self.services.add(service(name));
        }
    }

    fn notice_written(&self, change: &Change) {
        if change.new.as_ref().is_none_or(|new| new.is_deleting()) {
            let waiting = self.written.kept_for.lock().remove(change.key());
            waiting.into_iter().flatten().for_each(|service| self.services.add(service));
        }
        let [old, new] = [&change.old, &change.new].map(|one| one.as_deref().and_then(service_of));
        if old != new {
            self.written.note(change.key(), old.as_ref(), new.as_ref());
        }
        let has = |label| change.new.as_ref().is_some_and(|new| new.meta.labels.value_of(label).is_some());
        let is_delivery = has(CARRIES_LABEL) && !has(mcs::IMPORT_LABEL);
        for service in old.into_iter().chain(new) {
            // How the delivery of a slice went shows only in a MultiClusterService's status.
            if !is_delivery || self.is_multi_cluster(&service.namespace, &service.name) || !change.is_only_status() {
                self.services.add(service);
            }
        }
    }

    fn notice_cluster(&self, name: &Arc<str>) {
        let is_unchanged = match self.context.clusters.get(&CLUSTERS.key("", name)) {
            Some(cluster) if is_joined(self.context.registry.cache(), &cluster) => {
                let now = Seen {
                    is_live: is_live(&cluster),
                    takes_part: clusterset::takes_part(&cluster),
                    imports_in: clusterset::import_version(&cluster),
                };
                self.clusters.lock().insert(name.clone(), now).is_some_and(|before| before == now)
            }
            _ => self.clusters.lock().remove(name).is_none(),
        };
        if !is_unchanged {
            self.revisit(None);
        }
    }

    /// The Services of one namespace, or of all.
    fn revisit(&self, namespace: Option<&str>) {
        self.inventories.services(namespace).into_iter().for_each(|service| self.services.add(service));
        for collection in [SERVICE_EXPORTS, MULTI_CLUSTER_SERVICES] {
            let all = self.context.registry.cache().snapshot(&collection);
            all.range(namespace, None)
                .for_each(|one| self.services.add(SERVICES.key(&one.key.namespace, &one.key.name)));
        }
    }

    fn notice_binding(&self, change: &Change) {
        let namespace = &change.key().namespace;
        let binding = change.new.as_ref().or(change.old.as_ref());
        for template in binding.iter().flat_map(|binding| &binding.meta.owner_references) {
            let name = match (&*template.kind, template.name.strip_prefix(DERIVED_PREFIX)) {
                ("ServiceExport", _) => &template.name,
                ("Service", _) if self.is_multi_cluster(namespace, &template.name) => &template.name,
                ("Service", Some(import)) => import,
                _ => continue,
            };
            self.services.add(SERVICES.key(namespace, name));
        }
    }

    fn is_multi_cluster(&self, namespace: &str, name: &str) -> bool {
        self.context.registry.cache().get(&MULTI_CLUSTER_SERVICES.key(namespace, name)).is_some()
    }
}

/// The Service for which this loop wrote a Work or an EndpointSlice.
fn service_of(object: &Object) -> Option<ObjectKey> {
    let label = |key: &str| object.meta.labels.value_of(key);
    if object.key.collection == WORKS {
        let name = label(COLLECT_LABEL).or(label(CARRIES_LABEL))?;
        return Some(SERVICES.key(label(NAMESPACE_LABEL)?, name));
    }
    let is_ours = label(VIA_LABEL).is_some() && label(MANAGER_LABEL) == Some(COLLECTOR);
    Some(SERVICES.key(&object.key.namespace, label(SERVICE_LABEL).filter(|_| is_ours)?))
}

impl Written {
    pub fn of(&self, service: &ObjectKey) -> BTreeSet<ObjectKey> {
        self.by_service.lock().get(service).cloned().unwrap_or_default()
    }

    /// Gives `service` another turn when `work` is deleted.
    pub fn await_end(&self, work: &ObjectKey, service: &ObjectKey) {
        self.kept_for.lock().entry(work.clone()).or_default().insert(service.clone());
    }

    fn note(&self, key: &ObjectKey, old: Option<&ObjectKey>, new: Option<&ObjectKey>) {
        let mut all = self.by_service.lock();
        if let Some(old) = old
            && all.get_mut(old).is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            all.remove(old);
        }
        if let Some(new) = new {
            all.entry(new.clone()).or_default().insert(key.clone());
        }
    }
}
