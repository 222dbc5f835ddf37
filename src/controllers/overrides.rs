//! The override policies, indexed by what they may select.
//!
//! A deleted one is remembered for a moment, and what it selected is left as it is until then. It is often deleted
//! together with its template or its propagation policy, and the copies must not change on their way out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::overrides::OverridePolicy;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTER_OVERRIDES, CLUSTERS, OVERRIDES};
use flotilla_interpreter::ANY_KIND;
use flotilla_plan::overrides::{self, Applied};
use flotilla_store::{Cache, Change, Observer};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::time::Instant;

use super::binder::index::{Index, Reach};

const GRACE: Duration = Duration::from_secs(3);

pub struct Overrides {
    state: Arc<RwLock<State>>,
    _observer: Observer,
}

#[derive(Default)]
struct State {
    index: Index<Entry>,
    /// The deleted ones, oldest first.
    deleted: VecDeque<(Instant, ObjectKey)>,
}

#[derive(PartialEq)]
enum Entry {
    Live(Box<OverridePolicy>),
    DeletedAt(Instant),
}

/// The policies that may select one template.
pub struct Near(Vec<Arc<Entry>>);

impl Overrides {
    pub fn new(cache: &Cache) -> Self {
        let state = Arc::<RwLock<State>>::default();
        let kept = state.clone();
        let observer = cache.observe(move |change| {
            if is_override(change.key()) {
                kept.write().notice(change);
            }
        });
        Self { state, _observer: observer }
    }

    /// Unlike the cache, this says so only once [`Self::near`] would find it.
    pub fn exists(&self, key: &ObjectKey) -> bool {
        matches!(self.state.read().index.get(key), Some(Entry::Live(_)))
    }

    pub fn near(&self, kind: &str, template: &ObjectKey) -> Near {
        let state = self.state.read();
        let mut near = state.index.near(kind, template);
        near.extend(state.index.near(ANY_KIND, template));
        Near(near.into_values().collect())
    }
}

impl State {
    fn notice(&mut self, change: &Change) {
        let (key, now) = (change.key(), Instant::now());
        self.deleted.retain(|(_, deleted)| deleted != key);
        while let Some((_, forgotten)) = self.deleted.pop_front_if(|(at, _)| *at + GRACE <= now) {
            self.index.set(&forgotten, None);
        }
        let Some((policy, reaches)) = change.new.as_deref().or(change.old.as_deref()).and_then(read) else { return };
        let entry = if change.new.is_some() { Entry::Live(policy.into()) } else { Entry::DeletedAt(now) };
        self.deleted.extend(change.new.is_none().then(|| (now, key.clone())));
        self.index.set(key, Some((entry, reaches)));
    }
}

impl Near {
    pub fn only(policies: Vec<OverridePolicy>) -> Self {
        Self(policies.into_iter().map(|policy| Arc::new(Entry::Live(policy.into()))).collect())
    }

    /// The part that a revision must record. It changes only with what could change a copy.
    pub fn relevant_to(&self, manifest: &Value) -> Self {
        Self::only(overrides::relevant(&self.policies(), manifest))
    }

    pub fn policies(&self) -> Vec<&OverridePolicy> {
        self.0
            .iter()
            .filter_map(|entry| if let Entry::Live(policy) = &**entry { Some(&**policy) } else { None })
            .collect()
    }

    /// How much longer the template's copies must stay as they are, because one of these was just deleted.
    pub fn pause(&self) -> Option<Duration> {
        let left = |entry: &Arc<Entry>| match **entry {
            Entry::DeletedAt(at) => GRACE.checked_sub(at.elapsed()),
            Entry::Live(_) => None,
        };
        self.0.iter().filter_map(left).max()
    }

    pub fn apply(&self, cluster: &Cluster, manifest: &mut Value) -> Result<Applied, String> {
        overrides::apply(&self.policies(), cluster, manifest).map_err(|error| error.to_string())
    }
}

fn is_override(key: &ObjectKey) -> bool {
    key.collection == OVERRIDES || key.collection == CLUSTER_OVERRIDES
}

/// The templates that a change to an override policy may concern.
pub fn reach_of(change: &Change) -> Vec<Reach> {
    let states = [&change.old, &change.new].into_iter().flatten().filter(|_| is_override(change.key()));
    states.filter_map(|state| read(state)).flat_map(|(_, reaches)| reaches).collect()
}

/// Whether a Cluster has changed in what a rule can select it by, or a variable can read.
pub fn cluster_looks_different(change: &Change) -> bool {
    let (Some(old), Some(new), true) = (&change.old, &change.new, change.key().collection == CLUSTERS) else {
        return false;
    };
    let place = |cluster: &Object| {
        let mut cluster = cluster.value();
        ["provider", "region", "zone", "zones"].map(|field| cluster.unset(&["spec", field]))
    };
    old.meta.labels != new.meta.labels || old.meta.generation != new.meta.generation && place(old) != place(new)
}

fn read(object: &Object) -> Option<(OverridePolicy, Vec<Reach>)> {
    let policy: OverridePolicy = object.parse().ok()?;
    let reaches = match policy.spec.resource_selectors.as_slice() {
        [] => vec![Reach::whole(ANY_KIND, &object.key.namespace)],
        selectors => selectors.iter().map(|selector| Reach::of(selector, &object.key.namespace)).collect(),
    };
    Some((policy, reaches))
}
