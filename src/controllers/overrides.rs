//! The override policies, indexed by what they may select.
//!
//! A deleted one is remembered for a moment, and what it selected is left as it is until then. It is often deleted
//! together with its template or its propagation policy, and the copies must not change on their way out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::digest;
use flotilla_api::json::{self, Json};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::overrides::OverridePolicy;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::{MAX_BYTES, Object};
use flotilla_api::well_known::{CLUSTER_OVERRIDES, CLUSTERS, OVERRIDES};
use flotilla_interpreter::ANY_KIND;
use flotilla_plan::overrides::{self, Applied, Relabelling};
use flotilla_queue::{Aside, LARGE};
use flotilla_store::{Cache, Change, Observer};
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::reach::{Index, Reach};

const GRACE: Duration = Duration::from_secs(3);
/// Policies of so many bytes, with no `fieldOverrider`, are applied to a small template on the spot.
const FEW_RULES: usize = 16 << 10;
/// How many results are kept for other clusters.
const MOST_SHARED: usize = 32;

static APPLYING: Aside = Aside::new("applying the overrides", 4, None);

pub struct Overrides {
    state: Arc<RwLock<State>>,
    _observer: Observer,
}

#[derive(Default)]
struct State {
    index: Index<ObjectKey, Entry>,
    /// By any cluster-wide override that there has been. The index leaves these labels out for the others.
    relabelling: Relabelling,
    /// The deleted ones, oldest first.
    deleted: VecDeque<(Instant, ObjectKey)>,
}

#[derive(Clone, PartialEq)]
enum Entry {
    /// With its weight against [`FEW_RULES`].
    Live(Box<OverridePolicy>, usize),
    DeletedAt(Instant),
}

/// The policies that may select one template.
pub struct Near {
    entries: Vec<Arc<Entry>>,
    /// The results that were costly.
    shared: Mutex<HashMap<Input, Arc<OnceCell<Outcome>>>>,
}

/// The digest of a manifest, and which rules target its cluster.
type Input = (String, Vec<bool>);
type Outcome = Result<(Value, Applied), String>;

impl Overrides {
    pub fn new(cache: &Cache) -> Self {
        let state = Arc::<RwLock<State>>::default();
        let kept = state.clone();
        let observer = cache.observe_from(&[OVERRIDES, CLUSTER_OVERRIDES], move |change| {
            if is_override(change.key()) {
                kept.write().notice(change);
            }
        });
        Self { state, _observer: observer }
    }

    /// Unlike the cache, this says so only once [`Self::near`] would find it.
    pub fn exists(&self, key: &ObjectKey) -> bool {
        matches!(self.state.read().index.get(key), Some(Entry::Live(..)))
    }

    pub fn near(&self, kind: &str, template: &Object) -> Near {
        let state = self.state.read();
        let [mut near, of_any] =
            [kind, ANY_KIND].map(|kind| state.index.near(kind, &template.key, template.meta.labels.iter()));
        near.extend(of_any);
        Near::new(near.into_values().collect())
    }

    /// The templates that a change to an override policy may concern.
    pub fn reach_of(&self, change: &Change) -> Vec<Reach> {
        let states = [&change.old, &change.new].into_iter().flatten().filter(|_| is_override(change.key()));
        states.filter_map(|state| state.parse().ok()).flat_map(|policy| self.state.read().reaches(&policy)).collect()
    }
}

impl State {
    fn notice(&mut self, change: &Change) {
        let (key, now) = (change.key(), Instant::now());
        self.deleted.retain(|(_, deleted)| deleted != key);
        while let Some((_, forgotten)) = self.deleted.pop_front_if(|(at, _)| *at + GRACE <= now) {
            self.index.set(&forgotten, None);
        }
        let last = change.new.as_deref().or(change.old.as_deref());
        let Some(policy) = last.and_then(|last| last.parse::<OverridePolicy>().ok()) else { return };
        if key.namespace.is_empty() && self.relabelling.add(&policy) {
            self.widen();
        }
        let reaches = self.reaches(&policy);
        let entry = if change.new.is_some() { Entry::live(policy) } else { Entry::DeletedAt(now) };
        self.deleted.extend(change.new.is_none().then(|| (now, key.clone())));
        self.index.set(key, Some((entry, reaches)));
    }

    fn widen(&mut self) {
        let mut widened = Vec::new();
        for (key, entry, before) in self.index.entries() {
            if let Entry::Live(policy, _) = entry
                && let Some(reaches) = Some(self.reaches(policy)).filter(|reaches| reaches != before)
            {
                widened.push((key.clone(), (entry.clone(), reaches)));
            }
        }
        widened.into_iter().for_each(|(key, entry)| drop(self.index.set(&key, Some(entry))));
    }

    fn reaches(&self, policy: &OverridePolicy) -> Vec<Reach> {
        let (namespace, selectors) = (&policy.metadata.namespace, &policy.spec.resource_selectors);
        match (selectors.is_empty(), namespace.is_empty()) {
            (true, _) => vec![Reach::whole(ANY_KIND, namespace)],
            (false, true) => selectors.iter().flat_map(|one| Reach::of(one, namespace)).collect(),
            (false, false) => {
                selectors.iter().flat_map(|one| Reach::of(&self.relabelling.widened(one), namespace)).collect()
            }
        }
    }
}

impl Entry {
    fn live(policy: OverridePolicy) -> Self {
        let reads_documents = policy.spec.rules().iter().any(|rule| !rule.overriders.field_overrider.is_empty());
        let weight =
            json::to_vec(&policy.spec).map_or(0, |text| text.len()) + if reads_documents { FEW_RULES } else { 0 };
        Self::Live(policy.into(), weight)
    }
}

impl Near {
    fn new(entries: Vec<Arc<Entry>>) -> Self {
        Self { entries, shared: Mutex::default() }
    }

    pub fn only(policies: Vec<OverridePolicy>) -> Self {
        Self::new(policies.into_iter().map(|policy| Entry::live(policy).into()).collect())
    }

    /// Returns a test of whether another has the same versions of the same policies.
    pub fn is_same(&self) -> impl Fn(&Self) -> bool + use<> {
        let own = self.entries.clone();
        move |other| own.iter().map(Arc::as_ptr).eq(other.entries.iter().map(Arc::as_ptr))
    }

    /// The part that a revision must record. It changes only with what could change a copy.
    pub fn relevant_to(&self, manifest: &Value) -> Self {
        Self::only(overrides::relevant(&self.policies(), manifest))
    }

    pub fn policies(&self) -> Vec<&OverridePolicy> {
        live(&self.entries).map(|(policy, _)| policy).collect()
    }

    /// How much longer the template's copies must stay as they are, because one of these was just deleted.
    pub fn pause(&self) -> Option<Duration> {
        let left = |entry: &Arc<Entry>| match **entry {
            Entry::DeletedAt(at) => GRACE.checked_sub(at.elapsed()),
            Entry::Live(..) => None,
        };
        self.entries.iter().filter_map(left).max()
    }

    /// About the most that they can add to a manifest.
    pub fn weight(&self) -> usize {
        live(&self.entries).map(|(_, weight)| weight).sum()
    }

    /// What is costly runs on other threads than the loops', once for all the clusters that it treats alike.
    pub async fn apply(&self, cluster: &Cluster, manifest: &mut Value) -> Result<Applied, String> {
        let (policies, weight) = (self.policies(), self.weight());
        if weight == 0 || weight <= FEW_RULES && json::size(manifest) <= LARGE {
            return overrides::apply(&policies, cluster, manifest).map_err(|error| error.to_string());
        }
        let alike = overrides::rules_for(&policies, cluster).map(|rules| (digest::of(manifest), rules));
        let shared = alike.and_then(|alike| {
            let mut shared = self.shared.lock();
            (shared.len() < MOST_SHARED || shared.contains_key(&alike))
                .then(|| shared.entry(alike).or_default().clone())
        });
        let shared = shared.unwrap_or_default();
        let outcome = Box::pin(shared.get_or_init(|| self.apply_aside(cluster.clone(), manifest.take()))).await;
        let applied;
        (*manifest, applied) = outcome.clone()?;
        Ok(applied)
    }

    async fn apply_aside(&self, cluster: Cluster, mut manifest: Value) -> Outcome {
        let (entries, namespace) = (self.entries.clone(), manifest.namespace().to_owned());
        let apply = move || {
            let policies = Vec::from_iter(live(&entries).map(|(policy, _)| policy));
            let applied = overrides::apply(&policies, &cluster, &mut manifest).map_err(|error| error.to_string())?;
            match json::size(&manifest) {
                ..=MAX_BYTES => Ok((manifest, applied)),
                bytes => Err(format!("they make a copy of {bytes} bytes, and it may have {MAX_BYTES}")),
            }
        };
        APPLYING.run(&namespace, apply).await.map_err(|error| error.message)?
    }
}

fn live(entries: &[Arc<Entry>]) -> impl Iterator<Item = (&OverridePolicy, usize)> {
    entries
        .iter()
        .filter_map(|entry| if let Entry::Live(policy, weight) = &**entry { Some((&**policy, *weight)) } else { None })
}

fn is_override(key: &ObjectKey) -> bool {
    key.collection == OVERRIDES || key.collection == CLUSTER_OVERRIDES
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
