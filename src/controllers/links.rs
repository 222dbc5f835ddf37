//! How a template, its binding and its Works find each other: by names that are computed, and by marks.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{KEPT, State, named};
use flotilla_api::karmada::work::{SHARE, binding_in};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::{Labels, is_dns_subdomain};
use flotilla_api::well_known::{BINDINGS, CLUSTER_BINDINGS, WORKS, cluster_of_namespace};
use flotilla_metrics as metrics;
use flotilla_plan::brake::{Count, Sizes};
use flotilla_store::{Cache, Change, Observer};
use parking_lot::RwLock;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde::Deserialize;

static KEPT_COPIES: LazyLock<Family<[(&str, String); 1], Gauge>> =
    LazyLock::new(|| metrics::register("flotilla_kept_copies", "Copies that are to leave a cluster and have not"));

/// A template's binding, or else the key that a new one gets: Karmada's `NAME-kind`, with a hash if that is taken or
/// invalid.
pub fn binding(cache: &Cache, template: Identity) -> Result<Arc<Object>, ObjectKey> {
    let [plain, hashed] = template.binding_keys();
    let is_its_own = |binding: &Object| Identity::of(&reference(binding)) == template;
    match (cache.get(&plain), cache.get(&hashed)) {
        (_, Some(binding)) if is_its_own(&binding) => Ok(binding),
        (Some(binding), _) if is_its_own(&binding) => Ok(binding),
        (None, _) if is_dns_subdomain(&plain.name) => Err(plain),
        _ => Err(hashed),
    }
}

pub fn is_binding(key: &ObjectKey) -> bool {
    key.collection == BINDINGS || key.collection == CLUSTER_BINDINGS
}

/// The template that a binding names. It is always in the binding's own namespace, whatever the binding says.
pub fn reference(binding: &Object) -> ObjectReference {
    #[derive(Default, Deserialize)]
    struct Spec {
        resource: ObjectReference,
    }
    let named = binding.spec::<Spec>().unwrap_or_default().resource;
    ObjectReference { namespace: binding.key.namespace.to_string(), ..named }
}

pub fn binding_of(work: &Object) -> Option<ObjectKey> {
    binding_in(&work.annotations())
}

/// Finds the Works of one name in all clusters, and counts them.
pub struct Works {
    cache: Cache,
    index: Arc<RwLock<Index>>,
    _observer: Observer,
}

#[derive(Default)]
struct Index {
    /// Then by namespace. One that a binding made says whether it is a workload.
    by_name: HashMap<Arc<str>, BTreeMap<Arc<str>, Option<bool>>>,
    /// Of those that bindings made, by cluster.
    counts: HashMap<Box<str>, Count>,
    total: Count,
    /// The Works that are kept, by their binding, which may have gone: their name, and how many there are.
    kept: HashMap<ObjectKey, (Arc<str>, usize)>,
}

impl Works {
    pub fn new(cache: &Cache) -> Self {
        // What an earlier term of leading counted is counted again below.
        KEPT_COPIES.clear();
        for state in [State::Held, State::Waiting, State::LeftBehind] {
            gauge(state).set(0);
        }
        let index = Arc::<RwLock<Index>>::default();
        let observing = index.clone();
        let observer = cache.observe_from(&[WORKS], move |change| {
            if change.key().collection == WORKS {
                let [old, new] = [&change.old, &change.new].map(|work| work.as_ref()?.meta.labels.value_of(KEPT));
                if change.old.is_some() != change.new.is_some() || old != new {
                    observing.write().notice(change);
                }
            }
        });
        Self { cache: cache.clone(), index, _observer: observer }
    }

    /// By cluster.
    pub fn named(&self, name: &str) -> BTreeMap<String, Arc<Object>> {
        let namespaces = self.index.read().by_name.get(name).cloned().unwrap_or_default();
        let work = |namespace: Arc<str>| {
            Some((cluster_of_namespace(&namespace)?.into(), self.cache.get(&WORKS.key(&namespace, name))?))
        };
        namespaces.into_keys().filter_map(work).collect()
    }

    /// The Works that a binding made, by cluster.
    pub fn of(&self, binding: &ObjectKey, template: Identity) -> BTreeMap<String, Arc<Object>> {
        self.made_by(binding, &template.work_name())
    }

    /// The same, if any of them is kept. It needs no template, and so works when the binding has gone.
    pub fn of_keeper(&self, binding: &ObjectKey) -> BTreeMap<String, Arc<Object>> {
        let name = self.index.read().kept.get(binding).map(|(name, _)| name.clone());
        name.map(|name| self.made_by(binding, &name)).unwrap_or_default()
    }

    /// The bindings that have a Work which is kept.
    pub fn keepers(&self) -> Vec<ObjectKey> {
        self.index.read().kept.keys().cloned().collect()
    }

    /// The binding of `work`, if it is one of those.
    pub fn keeper_of(&self, work: &Object) -> Option<ObjectKey> {
        let index = self.index.read();
        (!index.kept.is_empty()).then(|| binding_of(work))?.filter(|binding| index.kept.contains_key(binding))
    }

    pub fn sizes(&self, cluster: &str) -> Sizes {
        let index = self.index.read();
        Sizes { cluster: index.counts.get(cluster).copied().unwrap_or_default(), fleet: index.total }
    }

    fn made_by(&self, binding: &ObjectKey, name: &str) -> BTreeMap<String, Arc<Object>> {
        let mut works = self.named(name);
        works.retain(|_, work| binding_of(work).as_ref() == Some(binding));
        works
    }
}

impl Index {
    fn notice(&mut self, change: &Change) {
        let ObjectKey { namespace, name, .. } = change.key();
        match (&change.old, &change.new) {
            (None, Some(new)) => {
                let marks = new.annotations();
                let is_workload = binding_in(&marks).map(|_| marks.contains_key(SHARE));
                self.by_name.entry(name.clone()).or_default().insert(namespace.clone(), is_workload);
                self.count(namespace, is_workload, 1);
            }
            (Some(_), None) => {
                let is_workload = self.by_name.get_mut(name).and_then(|namespaces| namespaces.remove(namespace));
                if self.by_name.get(name).is_some_and(BTreeMap::is_empty) {
                    self.by_name.remove(name);
                }
                self.count(namespace, is_workload.flatten(), -1);
            }
            _ => {}
        }
        for (work, change) in [(&change.old, -1), (&change.new, 1)] {
            work.iter().for_each(|work| self.count_kept(work, change));
        }
    }

    fn count(&mut self, namespace: &str, is_workload: Option<bool>, change: isize) {
        let Some((cluster, is_workload)) = cluster_of_namespace(namespace).zip(is_workload) else { return };
        self.total.add(is_workload, change);
        let count = self.counts.entry(cluster.into()).or_default();
        count.add(is_workload, change);
        if count.objects == 0 {
            self.counts.remove(cluster);
        }
    }

    fn count_kept(&mut self, work: &Object, change: isize) {
        let Some(state) = work.meta.labels.value_of(KEPT).and_then(named) else { return };
        gauge(state).inc_by(change as i64);
        let Some(binding) = binding_of(work) else { return };
        let (_, count) = self.kept.entry(binding.clone()).or_insert((work.key.name.clone(), 0));
        *count = count.saturating_add_signed(change);
        if *count == 0 {
            self.kept.remove(&binding);
        }
    }
}

fn gauge(state: State) -> Gauge {
    KEPT_COPIES.get_or_create_owned(&[("state", state.to_string())])
}
