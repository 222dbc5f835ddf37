//! Which workloads need which templates, kept as a tally for each need.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::karmada::dependencies::{self, DEPENDENCIES, Need, ROLLOUT_DEPENDENCIES};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::resource::Resource;
use flotilla_api::well_known::{BINDINGS, CLUSTER_BINDINGS, SERVICES};
use flotilla_plan::bind::{Demand, Dependent, Tally};
use flotilla_store::{Cache, Change, Observer};
use parking_lot::RwLock;
use serde_json::{Value, json};

use super::reach::{Index, Reach};
use super::{Context, links};

/// The kind under which a need for the Services that select some pods is indexed, once for each of their labels.
const PODS: &str = "pods";

pub struct Dependents {
    state: Arc<RwLock<State>>,
    _observer: Observer,
}

/// A need goes by its JSON.
#[derive(Default)]
struct State {
    users: HashMap<ObjectKey, Arc<Dependent>>,
    tallies: HashMap<Arc<str>, Tally>,
    needs: Index<Arc<str>, Need>,
    /// By the pods that they select.
    services: Index<ObjectKey, ()>,
}

impl Dependents {
    pub fn new(cache: &Cache) -> Self {
        let state = Arc::<RwLock<State>>::default();
        let kept = state.clone();
        let _observer = cache.observe_from(&[BINDINGS, CLUSTER_BINDINGS, SERVICES], move |change| {
            let (key, new) = (change.key(), change.new.as_deref());
            if links::is_binding(key) && !change.is_only_status() {
                let user = new.and_then(dependent);
                kept.write().set(key, user);
            } else if key.collection == SERVICES && !change.is_only_status() {
                let selected = new.map(|new| ((), vec![pods(&key.namespace, pairs(&new.value()["spec"]["selector"]))]));
                kept.write().services.set(key, selected.filter(|(_, reaches)| !reaches[0].terms.is_empty()));
            }
        });
        Self { state, _observer }
    }

    /// The templates whose demand a change to a binding may have changed.
    pub fn concerned(&self, context: &Context, change: &Change) -> Vec<ObjectKey> {
        let versions = [&change.old, &change.new].into_iter().flatten().filter(|_| !change.is_only_status());
        let mut all = Vec::new();
        for need in versions.flat_map(|binding| needs_of(binding)) {
            if need.pod_labels.is_null() {
                all.extend(reaches(&need).iter().flat_map(|reach| reach.templates(context)));
            } else {
                let near =
                    self.state.read().services.near(PODS, &SERVICES.key(&need.namespace, ""), pairs(&need.pod_labels));
                all.extend(near.into_keys());
            }
        }
        all
    }

    /// It reads less than [`Self::demand`], and may be wrong only by saying yes.
    pub fn may_be_needed(&self, resource: &Resource, template: &Object) -> bool {
        let state = self.state.read();
        template.key.collection == SERVICES && !state.users.is_empty()
            || !state.needs.near(&resource.kind, &template.key, template.meta.labels.iter()).is_empty()
    }

    pub fn demand(&self, resource: &Resource, template: &Value) -> Demand {
        Demand::of(&self.state.read().met_by(resource, template))
    }

    /// The workloads that need a template.
    pub fn users(&self, resource: &Resource, template: &Value) -> Vec<Arc<Dependent>> {
        self.state
            .read()
            .met_by(resource, template)
            .into_iter()
            .flat_map(|tally| tally.users().values().cloned())
            .collect()
    }
}

impl State {
    fn set(&mut self, key: &ObjectKey, user: Option<Dependent>) {
        if self.users.get(key).map(|old| &**old) == user.as_ref() {
            return;
        }
        let (old, new) = (self.users.remove(key), user.map(Arc::new));
        self.users.extend(new.clone().map(|new| (key.clone(), new)));
        for (version, kept) in [(&old, None), (&new, new.as_ref())] {
            for need in version.iter().flat_map(|user| &user.needs) {
                let id = Arc::from(json!(need).to_string());
                let tally = self.tallies.entry(Arc::clone(&id)).or_default();
                tally.set(key, kept.cloned());
                let is_needed = !tally.users().is_empty();
                self.needs.set(&id, is_needed.then(|| (need.clone(), reaches(need))));
                if !is_needed {
                    self.tallies.remove(&id);
                }
            }
        }
    }

    fn met_by(&self, resource: &Resource, template: &Value) -> Vec<&Tally> {
        let key = resource.collection.key(template.namespace(), template.name());
        let near = self.needs.near(&resource.kind, &key, pairs(&template["metadata"]["labels"]));
        let selector = pairs(&template["spec"]["selector"]).filter(|_| key.collection == SERVICES);
        let having = selector.map(|label| self.needs.at(&pods(&key.namespace, [label].into_iter())));
        let fewest = having.min_by_key(|needs| needs.map_or(0, BTreeMap::len)).flatten();
        let met =
            near.iter().chain(fewest.into_iter().flatten()).filter(|(_, need)| need.is_met_by(resource, template));
        met.filter_map(|(id, _)| self.tallies.get(id)).collect()
    }
}

fn needs_of(binding: &Object) -> Vec<Need> {
    let lists =
        [DEPENDENCIES, ROLLOUT_DEPENDENCIES].map(|key| dependencies::recorded(binding.annotation(key).as_ref()));
    let is_allowed = |need: &Need| binding.key.namespace.is_empty() || *need.namespace == *binding.key.namespace;
    lists.into_iter().flatten().filter(is_allowed).collect()
}

fn dependent(binding: &Object) -> Option<Dependent> {
    let needs = Some(needs_of(binding)).filter(|needs| !needs.is_empty())?;
    Some(Dependent::new(binding.parse_without_status().ok()?, needs))
}

fn reaches(need: &Need) -> Vec<Reach> {
    if need.pod_labels.is_null() {
        return Reach::whole(&need.kind, &need.namespace).narrowed(&need.name, need.label_selector.as_ref());
    }
    pairs(&need.pod_labels).map(|label| pods(&need.namespace, [label].into_iter())).collect()
}

fn pods<'a>(namespace: &str, labels: impl Iterator<Item = (&'a str, &'a str)>) -> Reach {
    let mut terms = Vec::from_iter(labels.map(|(key, value)| (key.into(), Some(value.into()))));
    terms.sort();
    terms.truncate(super::reach::MOST_TERMS);
    Reach { terms, ..Reach::whole(PODS, namespace) }
}

fn pairs(map: &Value) -> impl Iterator<Item = (&str, &str)> {
    map.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}
