//! The two back ends behind one set of calls. The embedded one has a single replica, which is never behind and always leads.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::data_dir::DataDir;
use super::embedded::Embedded;
use super::encryption::Keyring;
use super::etcd::Etcd;
use super::leadership::Fence;
use super::{Cache, Change, Checked, EtcdMember, Options, StoreError, Write};

pub(super) enum Backend {
    Embedded(Embedded),
    Etcd(Etcd),
}

/// What opening a back end gives.
pub(super) struct Opened {
    pub backend: Backend,
    pub keyring: Arc<Keyring>,
    /// The writes that bring every value under the current encryption key.
    pub stale: Vec<Write>,
}

impl Backend {
    /// Fills the cache.
    pub async fn open(options: &Options, data_dir: &DataDir, cache: &Cache) -> anyhow::Result<Opened> {
        let config = options.encryption_config.as_deref();
        match &options.etcd {
            None => Embedded::open(data_dir, config, cache),
            Some(etcd) => Etcd::open(etcd, data_dir, config, cache).await,
        }
    }

    /// Returns an outcome for each write. All but the first follow it.
    pub async fn commit(&self, writes: Vec<Checked>, fence: Option<&Fence>) -> Vec<Result<Change, StoreError>> {
        let etcd = match self {
            Self::Embedded(embedded) => return embedded.commit(writes).await,
            Self::Etcd(etcd) => etcd,
        };
        // A transaction has one revision, so here the followers take a commit more.
        let [lead, followers @ ..] = &writes[..] else { return Vec::new() };
        match etcd.commit(lead, fence).await {
            Ok(change) => {
                let rest = join_all(followers.iter().map(|write| etcd.commit(write, fence))).await;
                std::iter::once(Ok(change)).chain(rest).collect()
            }
            Err(error) => vec![Err(error); writes.len()],
        }
    }

    pub async fn sync(&self) -> Result<(), StoreError> {
        match self {
            Self::Embedded(_) => Ok(()),
            Self::Etcd(etcd) => etcd.sync().await,
        }
    }

    pub async fn is_full(&self) -> bool {
        match self {
            Self::Embedded(embedded) => embedded.is_full(),
            Self::Etcd(etcd) => etcd.is_full().await,
        }
    }

    /// Waits for a term as the leader; returns its fence and any task that keeps it.
    pub async fn campaign(&self) -> (Fence, Option<JoinHandle<()>>) {
        match self {
            Self::Embedded(_) => (Fence::default(), None),
            Self::Etcd(etcd) => {
                let (fence, keeper) = etcd.campaign().await;
                (fence, Some(keeper))
            }
        }
    }

    pub fn cut_off(&self) -> CancellationToken {
        match self {
            Self::Embedded(_) => CancellationToken::new(),
            Self::Etcd(etcd) => etcd.cut_off(),
        }
    }

    pub async fn etcd_members(&self) -> BTreeMap<String, Result<EtcdMember, String>> {
        match self {
            Self::Embedded(_) => BTreeMap::new(),
            Self::Etcd(etcd) => etcd.members().await,
        }
    }

    pub async fn close(&self) {
        match self {
            Self::Embedded(embedded) => embedded.close().await,
            Self::Etcd(etcd) => etcd.close(),
        }
    }
}
