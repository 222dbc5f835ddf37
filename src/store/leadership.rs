//! One term as the leader. Once a term has ended, no write made through its store succeeds.

use std::sync::{Arc, LazyLock};

use flotilla_metrics::{self as metrics, Counted};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Store;

pub(super) static LEADING: LazyLock<Gauge> =
    LazyLock::new(|| metrics::register("flotilla_leader", "1 while this replica runs the controllers"));

/// The right to run the controllers. Dropping it ends the term.
pub struct Leadership {
    store: Store,
    fence: Fence,
    /// On etcd, the task that renews the lease, and revokes it when the term ends.
    keeper: Option<JoinHandle<()>>,
    _counted: Counted,
}

/// What a leader's write is checked against.
#[derive(Clone, Default)]
pub(super) struct Fence {
    /// The etcd revision at which this term's leader key was written.
    pub term: u64,
    pub ended: CancellationToken,
    /// On etcd, the earliest time at which the lease can run out.
    pub expires: Arc<Mutex<Option<Instant>>>,
}

impl Leadership {
    pub(super) fn new(store: &Store, fence: Fence, keeper: Option<JoinHandle<()>>) -> Self {
        let store = Store { fence: Some(fence.clone()), ..store.clone() };
        Self { store, fence, keeper, _counted: Counted::new(&LEADING) }
    }

    /// A handle whose writes fail with `NotLeader` after this term.
    pub fn store(&self) -> Store {
        self.store.clone()
    }

    /// Resolves when the term has ended.
    pub async fn lost(&self) {
        self.fence.ended.cancelled().await;
    }

    /// Ends the term, so that another replica can lead without waiting for the lease to run out.
    pub async fn resign(mut self) {
        self.fence.ended.cancel();
        if let Some(keeper) = self.keeper.take() {
            // The keeper fails only with the runtime, and then the lease expires by itself.
            keeper.await.ok();
        }
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.fence.ended.cancel();
    }
}

impl Fence {
    pub fn is_lost(&self) -> bool {
        // After a pause, the task that keeps the lease need not be the first to run.
        if self.expires.lock().is_some_and(|expires| expires <= Instant::now()) {
            self.ended.cancel();
        }
        self.ended.is_cancelled()
    }
}
