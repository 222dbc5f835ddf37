//! The revisioned log of objects, on the embedded store or on etcd, and the cache that follows it.
//!
//! Each revision changes exactly one object. A commit returns only once it is durable, visible in
//! the cache and seen by every observer. All reads come from the cache.

mod backend;
mod backup;
mod cache;
mod convoy;
mod data_dir;
mod embedded;
mod encryption;
mod etcd;
mod leadership;
mod mirror;
mod record;
pub mod registry;
mod tenancy;
mod write;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use flotilla_api::replica::{EtcdMember, StoreStatus};
use flotilla_metrics::{self as metrics, Label};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio_util::sync::CancellationToken;

use self::backend::{Backend, Opened};
pub use self::backup::{Backup, Restore, Restored};
pub use self::cache::{Cache, Change, Compacted, Observer, Snapshot, Watch};
use self::data_dir::DataDir;
use self::embedded::Embedded;
use self::encryption::Keyring;
pub use self::encryption::{FILE_NAME as ENCRYPTION_FILE, generate as new_encryption_config};
pub use self::etcd::{EtcdOptions, upkeep as etcd_upkeep};
use self::leadership::Fence;
pub use self::leadership::Leadership;
pub use self::mirror::Mirror;
pub use self::tenancy::Tenants;
use self::write::Checked;
pub use self::write::{MAX_VALUE_BYTES, StoreError, Write};

static COMMITS: LazyLock<Family<Label, Histogram>> = LazyLock::new(|| {
    metrics::durations("flotilla_store_commit_duration_seconds", "Time until a write was durable and visible")
});

/// Where the store keeps its data.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub data_dir: PathBuf,
    /// The embedded store is used when this is `None`.
    pub etcd: Option<EtcdOptions>,
    /// A Kubernetes `EncryptionConfiguration`, in place of the one made at first start.
    pub encryption_config: Option<PathBuf>,
}

/// A handle on the log. Clones share everything.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    fence: Option<Fence>,
}

struct Shared {
    cache: Cache,
    backend: Backend,
    keyring: Arc<Keyring>,
    data_dir: Option<DataDir>,
    /// Of the latest term as the leader.
    fence: Mutex<Option<Fence>>,
}

impl Store {
    /// Locks the data directory and loads every object. If the stored data cannot be read in
    /// full, this fails and leaves it as it was.
    pub async fn open(options: &Options) -> anyhow::Result<Self> {
        let data_dir = DataDir::lock(&options.data_dir)?;
        let cache = Cache::new();
        let Opened { backend, keyring, stale } = Backend::open(options, &data_dir, &cache).await?;
        let store = Self::new(Shared { cache, backend, keyring, data_dir: Some(data_dir), fence: Mutex::default() });
        store.rewrite(stale).await;
        Ok(store)
    }

    /// An empty store in memory, for tests. It starts no thread, so it suits a paused clock.
    pub fn temporary() -> Self {
        let cache = Cache::new();
        let backend = Backend::Embedded(Embedded::in_memory(&cache));
        Self::new(Shared { cache, backend, keyring: Arc::default(), data_dir: None, fence: Mutex::default() })
    }

    fn new(shared: Shared) -> Self {
        Self { shared: Arc::new(shared), fence: None }
    }

    /// Brings values that an older encryption key protects, or none, under the current one.
    async fn rewrite(&self, stale: Vec<Write>) {
        let count = stale.len();
        let rewritten = futures::stream::iter(stale).map(Ok).try_for_each_concurrent(64, |write| async {
            match self.commit(write).await {
                Ok(_) | Err(StoreError::Conflict) => Ok(()),
                Err(error) => Err(error),
            }
        });
        match rewritten.await {
            Ok(()) if count == 0 => {}
            Ok(()) => tracing::info!(count, "rewrote objects under the current encryption key"),
            Err(error) => {
                tracing::warn!(%error, "some objects still need an old encryption key: keep it, and restart to try again");
            }
        }
    }

    pub fn cache(&self) -> &Cache {
        &self.shared.cache
    }

    /// Applies one write. Dropping the future does not take the write back.
    pub async fn commit(&self, write: Write) -> Result<Change, StoreError> {
        self.commit_checked(Checked::of(write)?).await
    }

    /// Returns an outcome for each write. All but the first follow it.
    async fn commit_all(&self, writes: Vec<Checked>) -> Vec<Result<Change, StoreError>> {
        if self.is_deposed() {
            return vec![Err(StoreError::NotLeader); writes.len()];
        }
        let began = Instant::now();
        let outcomes = self.shared.backend.commit(writes, self.fence.as_ref()).await;
        for outcome in &outcomes {
            let label = match outcome {
                Ok(_) => "stored",
                Err(StoreError::Conflict) => "conflict",
                Err(StoreError::Full) => "full",
                Err(_) => "failed",
            };
            COMMITS.get_or_create(&[("outcome", label)]).observe(began.elapsed().as_secs_f64());
        }
        outcomes
    }

    /// Waits until the cache shows every write that any replica acknowledged before this call.
    pub async fn sync(&self) -> Result<(), StoreError> {
        self.shared.backend.sync().await
    }

    /// Fails while the store takes little but deletions.
    pub async fn check_space(&self) -> Result<(), StoreError> {
        if self.shared.backend.is_full().await { Err(StoreError::Full) } else { Ok(()) }
    }

    /// Waits until this replica leads, with a cache that shows all that earlier leaders wrote.
    pub async fn lead(&self) -> Leadership {
        LazyLock::force(&leadership::LEADING);
        let (fence, keeper) = self.shared.backend.campaign().await;
        *self.shared.fence.lock() = Some(fence.clone());
        Leadership::new(self, fence, keeper)
    }

    /// Whether this is a leader's handle whose term is over. After a pause it knows that before any task has run.
    pub fn is_deposed(&self) -> bool {
        self.fence.as_ref().is_some_and(Fence::is_lost)
    }

    /// Is cancelled once the cache can no longer follow the log. When it can again, this gives a new token.
    pub fn cut_off(&self) -> CancellationToken {
        self.shared.backend.cut_off()
    }

    pub async fn status(&self) -> StoreStatus {
        let etcd = self.shared.backend.etcd_members().await;
        StoreStatus { leads: self.shared.fence.lock().as_ref().is_some_and(|fence| !fence.is_lost()), etcd }
    }

    /// Closes the back end and frees the data directory. Later commits fail.
    pub async fn close(&self) {
        self.shared.backend.close().await;
        if let Some(data_dir) = &self.shared.data_dir {
            data_dir.unlock();
        }
    }
}
