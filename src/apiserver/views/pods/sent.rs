//! Which templates that can own pods each member holds, by the bindings at one revision.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::Health;
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::Object;
use flotilla_api::resource::{Catalog, group_and_version};
use flotilla_api::well_known::CLUSTERS;
use flotilla_store::registry::Registry;
use flotilla_store::{Change, Snapshot};
use serde::Deserialize;
use serde::de::IgnoredAny;

const BUILT_IN: [(&str, &str); 8] = [
    ("", "Pod"),
    ("", "ReplicationController"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("batch", "CronJob"),
    ("batch", "Job"),
];

pub(super) struct Sent {
    bindings: Snapshot,
    registry: Registry,
    catalog: Arc<Catalog>,
    /// Bindings that have been read.
    read: HashMap<ObjectKey, Option<Arc<Held>>>,
    /// By namespace.
    has_custom: HashMap<String, bool>,
}

/// A template, and the clusters in which the object of its name is the hub's copy.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Held {
    pub template: Arc<ObjectReference>,
    pub clusters: BTreeSet<String>,
}

impl Sent {
    pub fn new(registry: &Registry, bindings: Snapshot) -> Self {
        let (read, has_custom) = Default::default();
        Self { bindings, registry: registry.clone(), catalog: registry.catalog(), read, has_custom }
    }

    pub fn revision(&self) -> Revision {
        self.bindings.revision()
    }

    pub fn in_cluster(&mut self, cluster: &str, identity: Identity) -> Option<Arc<ObjectReference>> {
        let mut all = identity.binding_keys().into_iter().filter_map(|key| self.held(&key));
        let held = all.find(|held| Identity::of(&held.template) == identity)?;
        held.clusters.contains(cluster).then(|| held.template.clone())
    }

    /// `namespace` is empty for all.
    pub fn workloads(&self, namespace: &str) -> impl Iterator<Item = Held> {
        let all = self.bindings.range(Some(namespace).filter(|name| !name.is_empty()), None);
        all.filter_map(|binding| self.workload(binding)).filter(|held| !held.clusters.is_empty())
    }

    /// Those to ask for a namespace's pods. For all namespaces it is cheaper to ask every cluster than to find out.
    pub fn clusters(&self, namespace: &str) -> BTreeSet<String> {
        if namespace.is_empty() && self.workloads("").next().is_some() {
            let all = self.registry.cache().snapshot(&CLUSTERS);
            return all.range(None, None).map(|cluster| cluster.key.name.to_string()).collect();
        }
        self.workloads(namespace).flat_map(|held| held.clusters).collect()
    }

    /// Whether a kind whose pods cannot be told by their owners' names is propagated from a namespace.
    pub fn has_custom(&mut self, namespace: &str) -> bool {
        if !self.has_custom.contains_key(namespace) {
            let has = self.workloads(namespace).any(|held| is_custom(&held.template));
            self.has_custom.insert(namespace.into(), has);
        }
        self.has_custom[namespace]
    }

    /// Takes in a change. Returns its template, with the clusters in which that has come or gone.
    pub fn apply(&mut self, change: &Change) -> Option<Held> {
        self.bindings.apply(change);
        self.catalog = self.registry.catalog();
        self.read.remove(change.key());
        let [old, new] = [&change.old, &change.new].map(|binding| self.workload(binding.as_ref()?));
        let template = new.as_ref().or(old.as_ref())?.template.clone();
        if is_custom(&template) {
            self.has_custom.remove(&template.namespace);
        }
        let [old, new] = [old, new].map(Option::unwrap_or_default);
        let is_same = old.template == new.template;
        let clusters = if is_same { &old.clusters ^ &new.clusters } else { &old.clusters | &new.clusters };
        (!clusters.is_empty()).then_some(Held { template, clusters })
    }

    fn held(&mut self, key: &ObjectKey) -> Option<Arc<Held>> {
        let binding = self.bindings.get(key)?;
        if !self.read.contains_key(key) {
            self.read.insert(key.clone(), self.workload(binding).map(Arc::new));
        }
        self.read[key].clone()
    }

    fn workload(&self, binding: &Object) -> Option<Held> {
        let can_own_pods = |api_version: &str, kind: &str| {
            is_built_in(api_version, kind)
                || self.catalog.by_kind(api_version, kind).is_some_and(|resource| resource.custom.is_some())
        };
        // A binding's owner is its template, so most are passed over unread.
        if binding.meta.owner_references.first().is_some_and(|owner| !can_own_pods(&owner.api_version, &owner.kind)) {
            return None;
        }
        Held::of(binding).filter(|held| can_own_pods(&held.template.api_version, &held.template.kind))
    }
}

impl Held {
    pub fn of(binding: &Object) -> Option<Self> {
        #[derive(Deserialize)]
        struct Outline {
            spec: Spec,
            status: Option<Status>,
        }
        #[derive(Deserialize)]
        struct Spec {
            resource: ObjectReference,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Status {
            aggregated_status: Vec<Item>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Item {
            cluster_name: String,
            applied: bool,
            status: Option<IgnoredAny>,
            health: Option<Health>,
        }
        let Outline { spec, status } = binding.parse().ok()?;
        // A copy that has not taken the latest version is still the hub's. Nothing is reported of a stranger.
        let is_ours =
            |item: &Item| item.applied || item.status.is_some() || item.health.unwrap_or_default() != Health::Unknown;
        let items = status.unwrap_or_default().aggregated_status.into_iter().filter(is_ours);
        let namespace = binding.key.namespace.to_string();
        let template = Arc::new(ObjectReference { namespace, resource_version: String::new(), ..spec.resource });
        Some(Self { template, clusters: items.map(|item| item.cluster_name).collect() })
    }
}

pub(super) fn is_custom(template: &ObjectReference) -> bool {
    !is_built_in(&template.api_version, &template.kind)
}

fn is_built_in(api_version: &str, kind: &str) -> bool {
    BUILT_IN.contains(&(group_and_version(api_version).0, kind))
}
