//! Keeps the [`Usage`] of each cluster from which something is being removed. It is read in when first asked for, and
//! dropped when it has not been for a while, so a settled fleet pays nothing for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::Work;
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::selector::LabelSelector;
use flotilla_api::well_known::{NAMESPACES, TEMPLATE_GENERATION, WORKS, execution_namespace};
use flotilla_plan::usage::{Cause, Lag, Profile, Usage};
use flotilla_store::{Cache, Observer};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Context;

const IDLE: Duration = Duration::from_secs(30);

/// By the namespace of the cluster's Works.
type Slots = Mutex<HashMap<Arc<str>, Arc<Slot>>>;

pub(super) struct Usages {
    slots: Arc<Slots>,
    _observer: Observer,
}

/// Two locks, so that a write to the store never waits for a graph to be built.
#[derive(Default)]
struct Slot {
    changed: Mutex<HashSet<Arc<str>>>,
    graph: Mutex<Graph>,
}

#[derive(Default)]
struct Graph {
    usage: Usage,
    revisions: HashMap<Arc<str>, Revision>,
    last_asked: Option<Instant>,
}

/// Why a copy cannot go yet.
pub struct Keepers {
    /// In words.
    pub user: String,
    /// The Works that this rests on, as they were seen.
    pub works: Vec<(ObjectKey, Revision)>,
}

impl Usages {
    pub fn new(cache: &Cache) -> Self {
        let slots = Arc::<Slots>::default();
        let observing = slots.clone();
        let observer = cache.observe_from(&[], move |change| {
            let key = change.key();
            if key.collection == WORKS
                && let Some(slot) = observing.lock().get(&key.namespace)
            {
                slot.changed.lock().insert(key.name.clone());
            }
        });
        Self { slots, _observer: observer }
    }

    /// Returns whether any is left.
    pub fn drop_idle(&self) -> bool {
        let is_idle = |graph: &Graph| graph.last_asked.is_some_and(|asked| asked.elapsed() >= IDLE);
        let mut slots = self.slots.lock();
        let idle = Vec::from_iter(slots.extract_if(|_, slot| slot.graph.try_lock().is_some_and(|it| is_idle(&it))));
        let has_any = !slots.is_empty();
        drop(slots);
        drop(idle);
        has_any
    }
}

fn with_graph<T>(context: &Context, namespace: &Arc<str>, read: impl FnOnce(&Graph) -> T) -> T {
    let (cache, door) = (context.registry.cache(), &context.door);
    let slot = door.usages.slots.lock().entry(namespace.clone()).or_default().clone();
    let mut graph = slot.graph.lock();
    let mut changed = std::mem::take(&mut *slot.changed.lock());
    if graph.last_asked.replace(Instant::now()).is_none() {
        changed.extend(cache.snapshot(&WORKS).range(Some(namespace), None).map(|work| work.key.name.clone()));
        door.stirred.notify_one();
    }
    for name in changed {
        let object = cache.get(&WORKS.key(namespace, &name));
        let work = object.as_ref().and_then(|object| object.parse::<Work>().ok());
        let vitals = |manifest: &_, status: &_| context.interpreter.vitals(manifest, status);
        graph.usage.set(&name, work.map(|work| Profile::of(&work, vitals)));
        match object {
            Some(object) => graph.revisions.insert(name, object.revision),
            None => graph.revisions.remove(&name),
        };
    }
    read(&graph)
}

pub(super) fn needed_by(context: &Context, work: &ObjectKey) -> Vec<String> {
    with_graph(context, &work.namespace, |graph| {
        graph.usage.needed_by(&work.name).into_iter().map(String::from).collect()
    })
}

/// The names of the Works whose pods in a cluster's `namespace` a selector matches.
pub fn selected(context: &Context, cluster: &str, namespace: &str, selector: &LabelSelector) -> Vec<String> {
    with_graph(context, &execution_namespace(cluster).into(), |graph| {
        graph.usage.selected(namespace, selector).map(String::from).collect()
    })
}

impl Keepers {
    pub fn of(context: &Context, work: &ObjectKey, cause: Cause) -> Option<Self> {
        let key = |name: &str| WORKS.key(&work.namespace, name);
        with_graph(context, &work.namespace, |Graph { usage, revisions, .. }| {
            let chain = usage.keepers(&work.name, cause, |user| lag(context, &key(user)).unwrap_or_default())?;
            let works = chain.iter().map(|name| (key(name), revisions.get(*name).copied().unwrap_or_default()));
            Some(Self { user: usage.title(chain[0])?.into(), works: works.collect() })
        })
    }
}

fn lag(context: &Context, work: &ObjectKey) -> Option<Lag> {
    let (cache, catalog) = (context.registry.cache(), context.registry.catalog());
    let work: Work = cache.get(work)?.parse_without_status().ok()?;
    let template = cache.get(&Identity::of_manifest(work.manifest()).key(&catalog)?)?;
    let sent = work.manifest().annotation(TEMPLATE_GENERATION).and_then(|text| text.parse().ok());
    Some(Lag {
        is_outdated: sent.is_some_and(|sent: i64| sent != template.meta.generation),
        is_cut_off: cache.get(&NAMESPACES.key("", &template.key.namespace)).is_some_and(|it| it.is_deleting()),
    })
}
