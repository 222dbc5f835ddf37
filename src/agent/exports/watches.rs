//! Wakes the Work of an exported Service when its slices, the Service itself or the nodes change.
//!
//! However many Services a member exports, that takes two watches, and a third if one has node ports. A member that
//! exports nothing is not watched.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use flotilla_api::json::Json;
use flotilla_api::karmada::service::BACKS_LABEL;
use flotilla_client::{Client, Event, Follow};
use flotilla_queue::Queue;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::entrances::{self, Nodes};

pub struct Watches {
    member: Client,
    queue: Queue<Arc<str>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The Work of each Service, by its namespace and name.
    works: HashMap<(String, String), Arc<str>>,
    services_and_slices: Option<[AbortOnDropHandle<()>; 2]>,
    /// The Works whose Services have node ports.
    on_nodes: HashSet<Arc<str>>,
    /// `None` until they are listed.
    nodes: Option<Arc<Nodes>>,
    node_watch: Option<AbortOnDropHandle<()>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
    labels: HashMap<String, String>,
}

impl Watches {
    pub fn new(member: Client, queue: Queue<Arc<str>>) -> Self {
        Self { member, queue, state: Arc::default() }
    }

    pub fn add(&self, work: &Arc<str>, namespace: &str, name: &str) {
        let mut state = self.state.lock();
        state.works.insert((namespace.into(), name.into()), work.clone());
        let start = |path: &str, service_of: fn(Metadata) -> Option<(String, String)>| {
            let (follow, state) = (self.member.follow(path), Arc::downgrade(&self.state));
            AbortOnDropHandle::new(tokio::spawn(wake_on_changes(follow, service_of, state, self.queue.clone())))
        };
        state.services_and_slices.get_or_insert_with(|| {
            [
                start("/api/v1/services", |meta| Some((meta.namespace, meta.name))),
                start("/apis/discovery.k8s.io/v1/endpointslices", |mut meta| {
                    Some((meta.namespace, meta.labels.remove(BACKS_LABEL)?))
                }),
            ]
        });
    }

    /// Does nothing for a Work that was never added.
    pub fn forget(&self, work: &Arc<str>) {
        self.nodes(work, false);
        let mut state = self.state.lock();
        state.works.retain(|_, known| known != work);
        if state.works.is_empty() {
            state.services_and_slices = None;
        }
    }

    /// The nodes if they are `wanted`, and otherwise none. `None` means that `work` will be woken once they are listed.
    pub fn nodes(&self, work: &Arc<str>, wanted: bool) -> Option<Arc<Nodes>> {
        let mut state = self.state.lock();
        if !wanted {
            if state.on_nodes.remove(work) && state.on_nodes.is_empty() {
                (state.nodes, state.node_watch) = (None, None);
            }
            return Some(Arc::default());
        }
        state.on_nodes.insert(work.clone());
        state.node_watch.get_or_insert_with(|| {
            let (follow, state) = (self.member.follow("/api/v1/nodes"), Arc::downgrade(&self.state));
            AbortOnDropHandle::new(tokio::spawn(follow_nodes(follow, state, self.queue.clone())))
        });
        state.nodes.clone()
    }
}

async fn wake_on_changes(
    mut follow: Follow,
    service_of: fn(Metadata) -> Option<(String, String)>,
    state: Weak<Mutex<State>>,
    queue: Queue<Arc<str>>,
) {
    #[derive(Default, Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    let mut listing = false;
    loop {
        let event = follow.next().await;
        let Some(state) = state.upgrade() else { return };
        match event {
            Event::Listing => listing = true,
            // Anything may have changed while there was no watch.
            Event::Synced => {
                listing = false;
                state.lock().works.values().for_each(|work| queue.add(work.clone()));
            }
            Event::Present(json) | Event::Gone(json) if !listing => {
                let service = service_of(serde_json::from_slice::<Head>(&json).unwrap_or_default().metadata);
                let work = service.and_then(|service| state.lock().works.get(&service).cloned());
                work.into_iter().for_each(|work| queue.add(work));
            }
            Event::Present(_) | Event::Gone(_) => {}
            Event::Failed(error) => tracing::debug!(%error, "cannot watch for exported endpoints; will retry"),
        }
    }
}

async fn follow_nodes(mut follow: Follow, state: Weak<Mutex<State>>, queue: Queue<Arc<str>>) {
    let (mut nodes, mut listing) = (Nodes::new(), false);
    loop {
        let event = follow.next().await;
        let is_news = match &event {
            Event::Listing | Event::Synced => {
                listing = matches!(event, Event::Listing);
                nodes.retain(|_, _| !listing);
                true
            }
            Event::Present(json) | Event::Gone(json) => {
                let node: Value = serde_json::from_slice(json).unwrap_or_default();
                match entrances::address_of(&node).filter(|_| matches!(event, Event::Present(_))) {
                    Some(address) => nodes.insert(node.name().into(), address) != Some(address),
                    None => nodes.remove(node.name()).is_some(),
                }
            }
            Event::Failed(error) => {
                tracing::debug!(%error, "cannot watch nodes for exported node ports; will retry");
                false
            }
        };
        if is_news && !listing {
            let Some(state) = state.upgrade() else { return };
            let mut state = state.lock();
            state.nodes = Some(Arc::new(nodes.clone()));
            state.on_nodes.iter().for_each(|work| queue.add(work.clone()));
        }
    }
}
