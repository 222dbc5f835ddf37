//! Keeps an inventory up to date by list and watch. It answers only once it has seen all nodes, pods and quotas.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use flotilla_api::karmada::cluster::{NodeSummary, ResourceSummary};
use flotilla_api::karmada::demand::{Assumed, Demand, Question, Workload};
use flotilla_client::{Client, Event};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Inventory, Part};

/// The inventories that this process keeps, by cluster.
#[derive(Default)]
pub struct Estimators(Mutex<HashMap<String, Weak<View>>>);

impl Estimators {
    /// Follows a member until the result is dropped.
    pub fn follow(&self, cluster: &str, client: Client) -> Follower {
        let follower = Follower::start(cluster, client);
        let mut views = self.0.lock();
        views.retain(|_, view| view.strong_count() > 0);
        views.insert(cluster.into(), Arc::downgrade(&follower.view));
        follower
    }

    pub fn view(&self, cluster: &str) -> Option<Arc<View>> {
        self.0.lock().get(cluster)?.upgrade()
    }
}

pub struct Follower {
    view: Arc<View>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    pub fn start(cluster: &str, client: Client) -> Self {
        let view =
            Arc::new(View { cluster: cluster.into(), inventory: RwLock::default(), listed: watch::Sender::default() });
        let fed = view.clone();
        let task = tokio::spawn(async move {
            tokio::join!(
                fed.feed(&client, Part::Nodes, "/api/v1/nodes"),
                fed.feed(&client, Part::Pods, "/api/v1/pods"),
                fed.feed(&client, Part::Quotas, "/api/v1/resourcequotas"),
            );
        });
        Self { view, _task: AbortOnDropHandle::new(task) }
    }
}

impl std::ops::Deref for Follower {
    type Target = Arc<View>;

    fn deref(&self) -> &Arc<View> {
        &self.view
    }
}

/// One member's inventory, as its follower has it now.
pub struct View {
    cluster: String,
    inventory: RwLock<Inventory>,
    /// For each part, whether a list of it has ended.
    listed: watch::Sender<[bool; 3]>,
}

impl View {
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// Waits until it can answer.
    pub async fn synced(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        self.listed.subscribe().wait_for(|listed| *listed == [true; 3]).await.ok();
    }

    pub fn summary(&self) -> Option<(NodeSummary, ResourceSummary)> {
        self.read(Inventory::summary)
    }

    pub fn room(&self, demand: &Demand, assumed: &[Assumed]) -> Option<u32> {
        self.read(|inventory| inventory.room(demand, assumed))
    }

    /// How many of a workload's pods have found no node for at least `threshold`.
    pub fn unschedulable(&self, workload: &Workload, threshold: Duration) -> Option<u32> {
        let before = Timestamp::now().checked_sub(threshold).unwrap_or(Timestamp::MIN);
        self.read(|inventory| inventory.unschedulable(workload, before))
    }

    pub fn answer(&self, question: &Question) -> Option<u32> {
        match question {
            Question::Room { demand, assumed, without: None } => self.room(demand, assumed),
            Question::Room { demand, assumed, without: Some(gone) } => {
                self.read(|inventory| inventory.room_without(demand, assumed, gone))
            }
            Question::Unschedulable { workload, threshold } => self.unschedulable(workload, *threshold),
        }
    }

    fn read<T>(&self, ask: impl FnOnce(&Inventory) -> T) -> Option<T> {
        let is_synced = *self.listed.borrow() == [true; 3];
        is_synced.then(|| ask(&self.inventory.read()))
    }

    async fn feed(&self, client: &Client, part: Part, path: &str) {
        let (mut events, mut has_warned) = (client.follow(path), false);
        loop {
            match events.next().await {
                Event::Listing => self.inventory.write().begin_list(part),
                Event::Present(json) => self.update(part, &json, true),
                Event::Gone(json) => self.update(part, &json, false),
                Event::Synced => {
                    self.inventory.write().end_list(part);
                    self.listed.send_modify(|listed| listed[part as usize] = true);
                    has_warned = false;
                }
                Event::Failed(error) => {
                    // Karmada's role for an estimator may not cover quotas. Nodes and pods still give a good answer.
                    if matches!((part, error.code), (Part::Quotas, 403 | 404)) {
                        self.listed.send_modify(|listed| listed[part as usize] = true);
                    }
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(cluster = self.cluster, path, %error, "the estimator cannot follow; will retry");
                    }
                }
            }
        }
    }

    fn update(&self, part: Part, json: &[u8], exists: bool) {
        if let Err(error) = self.inventory.write().update(part, json, exists) {
            tracing::debug!(cluster = self.cluster, ?part, column = error.column(), "an object is unreadable");
        }
    }
}
