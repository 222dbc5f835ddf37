//! A local copy of a collection that the hub may not have, or may not show to this credential.
//!
//! It keeps each object's spec apart from its status, so that writing a status never costs a new table.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_client::{Client, Event, collection_path, is_throttled, is_unreachable, object_path};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::compact::shared;

pub struct Kind {
    pub group: &'static str,
    pub plural: &'static str,
    /// Releases of the standard serve different ones. The first that the hub has is followed.
    pub versions: &'static [&'static str],
}

/// Who hears of a change.
#[derive(Clone)]
pub struct Signals {
    pub spec: Arc<Notify>,
    pub status: Arc<Notify>,
}

pub struct Followed<Spec, Shown = ()> {
    state: Arc<Mutex<State<Spec, Shown>>>,
    _task: AbortOnDropHandle<()>,
}

pub struct State<Spec, Shown> {
    pub objects: BTreeMap<Name, (Arc<Spec>, Shown)>,
    pub access: Access,
    /// Goes up with each change of a spec.
    version: u64,
    collection: Collection,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Unknown,
    /// Nothing is known of what it holds.
    Refused,
    /// The hub has no such kind.
    Absent,
    Listed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

#[derive(Clone, Copy)]
struct Collection {
    kind: &'static Kind,
    version: &'static str,
}

struct Keeper<Spec, Shown> {
    state: Arc<Mutex<State<Spec, Shown>>>,
    signals: Signals,
    read: fn(&Value) -> (Spec, Shown),
}

impl<Spec: PartialEq + Send + Sync + 'static, Shown: PartialEq + Send + 'static> Followed<Spec, Shown> {
    pub fn start(hub: &Client, kind: &'static Kind, signals: &Signals, read: fn(&Value) -> (Spec, Shown)) -> Self {
        let collection = Collection { kind, version: kind.versions[0] };
        let state =
            Arc::new(Mutex::new(State { objects: BTreeMap::new(), access: Access::Unknown, version: 0, collection }));
        let keeper = Keeper { state: state.clone(), signals: signals.clone(), read };
        Self { state, _task: AbortOnDropHandle::new(tokio::spawn(keeper.run(hub.clone(), kind))) }
    }
}

impl<Spec, Shown> Followed<Spec, Shown> {
    pub fn lock(&self) -> MutexGuard<'_, State<Spec, Shown>> {
        self.state.lock()
    }

    pub fn state(&self) -> (Access, u64) {
        let state = self.lock();
        (state.access, state.version)
    }

    pub fn specs(&self) -> Vec<Arc<Spec>> {
        self.versioned().0
    }

    pub fn versioned(&self) -> (Vec<Arc<Spec>>, u64) {
        let state = self.lock();
        (state.objects.values().map(|(spec, _)| spec.clone()).collect(), state.version)
    }
}

impl<Spec, Shown> State<Spec, Shown> {
    pub fn path_of(&self, name: &Name) -> String {
        object_path(&self.collection.api_version(), self.collection.kind.plural, &name.namespace, &name.name)
    }
}

impl Collection {
    fn api_version(self) -> String {
        if self.kind.group.is_empty() { self.version.into() } else { format!("{}/{}", self.kind.group, self.version) }
    }
}

impl<Spec: PartialEq, Shown: PartialEq> Keeper<Spec, Shown> {
    async fn run(self, hub: Client, kind: &'static Kind) {
        let collections = Vec::from_iter(kind.versions.iter().map(|version| Collection { kind, version }));
        // Each keeps its own pause between tries.
        let mut follows = Vec::from_iter(
            collections.iter().map(|it| hub.follow(&collection_path(&it.api_version(), kind.plural, ""))),
        );
        let (mut current, mut misses, mut listed) = (0, 0, None);
        loop {
            match follows[current].next().await {
                Event::Listing => listed = Some(BTreeMap::new()),
                Event::Present(json) => self.put(&json, listed.as_mut()),
                Event::Gone(json) => {
                    self.change(|state| drop(state.objects.remove(&Name::of(&parse(&json)))));
                }
                Event::Synced => {
                    self.change(|state| {
                        state.objects = listed.take().unwrap_or_default();
                        (state.access, state.collection) = (Access::Listed, collections[current]);
                    });
                    misses = 0;
                }
                Event::Failed(error) if error.code == 404 => {
                    current = (current + 1) % follows.len();
                    misses = follows.len().min(misses + 1);
                    if misses == follows.len() && self.state.lock().access != Access::Absent {
                        self.change(|state| (state.objects, state.access) = (BTreeMap::new(), Access::Absent));
                    }
                }
                Event::Failed(error) => self.note_failure(kind, &error),
            }
        }
    }

    fn put(&self, json: &[u8], listed: Option<&mut BTreeMap<Name, (Arc<Spec>, Shown)>>) {
        let object = parse(json);
        let (name, (spec, shown)) = (Name::of(&object), (self.read)(&object));
        let known = self.state.lock().objects.get(&name).map(|(known, _)| known.clone());
        match (listed, known.filter(|known| **known == spec)) {
            (Some(listed), same) => drop(listed.insert(name, (same.unwrap_or_else(|| spec.into()), shown))),
            (None, None) => self.change(|state| drop(state.objects.insert(name, (spec.into(), shown)))),
            (None, Some(same)) => {
                self.state.lock().objects.insert(name, (same, shown));
                self.signals.status.notify_one();
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut State<Spec, Shown>)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.version += 1;
        self.signals.spec.notify_one();
    }

    /// What was last seen stays in use.
    fn note_failure(&self, kind: &Kind, error: &ApiError) {
        if self.state.lock().access == Access::Unknown && !is_unreachable(error) && !is_throttled(error) {
            let plural = kind.plural;
            tracing::warn!(%error, "no Gateway is served until {plural} can be listed: apply deploy/ingress/hub.yaml");
            self.change(|state| state.access = Access::Refused);
        }
    }
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: shared(namespace), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.namespace(), object.name())
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}
