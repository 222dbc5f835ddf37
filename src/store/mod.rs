//! The revisioned log of objects, on the embedded store or on etcd, and the cache that follows it.
//!
//! Each revision changes exactly one object. A commit returns only once it is durable, visible in
//! the cache and seen by every observer. All reads come from the cache.

mod backup;
mod cache;
mod data_dir;
mod embedded;
mod encryption;
mod etcd;
mod leadership;
mod mirror;
mod record;
mod status;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio_util::sync::CancellationToken;

pub use self::backup::{Backup, Restore, Restored};
pub use self::cache::{Cache, Change, Compacted, Observer, Snapshot, Watch};
use self::data_dir::DataDir;
use self::embedded::Embedded;
use self::encryption::Keyring;
pub use self::encryption::{FILE_NAME as ENCRYPTION_FILE, generate as new_encryption_config};
use self::etcd::Etcd;
pub use self::etcd::EtcdOptions;
use self::leadership::Fence;
pub use self::leadership::Leadership;
pub use self::mirror::Mirror;
pub use self::status::{EtcdMember, Status};
use crate::api::key::{ObjectKey, Revision};
use crate::metrics::{self, Label};

/// The largest value on either back end: etcd's default request limit of 1.5 MiB, less room for
/// the keys and the encryption envelope.
pub const MAX_VALUE_BYTES: usize = 1536 * 1024 - 4096;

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

/// A compare-and-swap on one object.
#[derive(Clone)]
pub struct Write {
    pub key: ObjectKey,
    /// The revision that the object must have; `None` if it must not exist.
    pub expected: Option<Revision>,
    /// Compact JSON without a `resourceVersion`; `None` deletes the object.
    pub value: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The cache already shows the write that won.
    #[error("the object has been modified")]
    Conflict,
    #[error("the object is larger than the store's limit of {MAX_VALUE_BYTES} bytes")]
    TooLarge,
    /// The value could not be read back, so it was not stored.
    #[error("the object cannot be stored: {0}")]
    Malformed(String),
    /// The write may or may not have happened.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("this replica is no longer the leader")]
    NotLeader,
    #[error("the store is out of space: free disk space, or raise etcd's quota and disarm its alarm")]
    Full,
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

enum Backend {
    Embedded(Embedded),
    Etcd(Etcd),
}

/// What opening a back end gives.
struct Opened {
    backend: Backend,
    keyring: Arc<Keyring>,
    /// The writes that bring every value under the current encryption key.
    stale: Vec<Write>,
}

impl Store {
    /// Locks the data directory and loads every object. If the stored data cannot be read in
    /// full, this fails and leaves it as it was.
    pub async fn open(options: &Options) -> anyhow::Result<Self> {
        let data_dir = DataDir::lock(&options.data_dir)?;
        let config = options.encryption_config.as_deref();
        let cache = Cache::new();
        let Opened { backend, keyring, stale } = match &options.etcd {
            None => Embedded::open(&data_dir, config, &cache)?,
            Some(etcd) => Etcd::open(etcd, &data_dir, config, &cache).await?,
        };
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
        match &write.value {
            Some(value) if value.len() > MAX_VALUE_BYTES => return Err(StoreError::TooLarge),
            None if write.expected.is_none() => {
                return Err(StoreError::Malformed("a deletion needs a revision".into()));
            }
            _ => {}
        }
        if self.fence.as_ref().is_some_and(Fence::is_lost) {
            return Err(StoreError::NotLeader);
        }
        let began = Instant::now();
        let outcome = match &self.shared.backend {
            Backend::Embedded(embedded) => embedded.commit(write).await,
            Backend::Etcd(etcd) => etcd.commit(write, self.fence.as_ref()).await,
        };
        let label = match &outcome {
            Ok(_) => "stored",
            Err(StoreError::Conflict) => "conflict",
            Err(StoreError::Full) => "full",
            Err(_) => "failed",
        };
        COMMITS.get_or_create(&[("outcome", label)]).observe(began.elapsed().as_secs_f64());
        outcome
    }

    /// Waits until the cache shows every write that any replica acknowledged before this call.
    pub async fn sync(&self) -> Result<(), StoreError> {
        match &self.shared.backend {
            Backend::Embedded(_) => Ok(()),
            Backend::Etcd(etcd) => etcd.sync().await,
        }
    }

    /// Waits until this replica leads, with a cache that shows all that earlier leaders wrote.
    pub async fn lead(&self) -> Leadership {
        LazyLock::force(&leadership::LEADING);
        let (fence, keeper) = match &self.shared.backend {
            Backend::Embedded(_) => (Fence::default(), None),
            Backend::Etcd(etcd) => {
                let (fence, keeper) = etcd.campaign().await;
                (fence, Some(keeper))
            }
        };
        *self.shared.fence.lock() = Some(fence.clone());
        Leadership::new(self, fence, keeper)
    }

    /// Is cancelled once the cache can no longer follow the log. When it can again, this gives a new token.
    pub fn cut_off(&self) -> CancellationToken {
        match &self.shared.backend {
            Backend::Embedded(_) => CancellationToken::new(),
            Backend::Etcd(etcd) => etcd.cut_off(),
        }
    }

    pub async fn status(&self) -> Status {
        let etcd = match &self.shared.backend {
            Backend::Embedded(_) => Default::default(),
            Backend::Etcd(etcd) => etcd.members().await,
        };
        Status { leads: self.shared.fence.lock().as_ref().is_some_and(|fence| !fence.is_lost()), etcd }
    }

    /// Closes the back end and frees the data directory. Later commits fail.
    pub async fn close(&self) {
        match &self.shared.backend {
            Backend::Embedded(embedded) => embedded.close().await,
            Backend::Etcd(etcd) => etcd.close(),
        }
        if let Some(data_dir) = &self.shared.data_dir {
            data_dir.unlock();
        }
    }
}

impl StoreError {
    fn closed() -> Self {
        Self::Unavailable("it is closed".into())
    }
}
