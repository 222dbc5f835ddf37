//! The etcd back end, which several replicas can share.
//!
//! Each commit is one transaction, and many are in flight. Only the tailer fills the cache, so
//! every replica sees the same changes in the same order, its own among them.

mod attach;
mod chores;
mod client;
mod election;
mod endpoints;
mod failure;
mod layout;
mod link;
mod restore;
mod stamp;
mod tailer;
pub mod upkeep;
mod wire;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Context;
use flotilla_api::key::Revision;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::client::Client;
use self::layout::Layout;
use self::link::Link;
pub(super) use self::restore::Target;
use self::tailer::Tailer;
use super::data_dir::{DataDir, Identity};
use super::leadership::Fence;
use super::{Backend, Cache, Change, Checked, EtcdMember, Opened, StoreError, record};

const RECHECK_ALARM: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct EtcdOptions {
    pub servers: Vec<String>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub prefix: String,
    /// Zero leaves compaction to someone else.
    pub compaction_interval: Duration,
    /// Zero leaves that to someone else too.
    pub defragment_interval: Duration,
}

impl Default for EtcdOptions {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            ca_file: None,
            cert_file: None,
            key_file: None,
            prefix: "/flotilla".into(),
            compaction_interval: Duration::from_secs(300),
            defragment_interval: Duration::ZERO,
        }
    }
}

/// Dropping it stops its tasks.
pub(super) struct Etcd {
    link: Arc<Link>,
    heads_begun: AtomicU64,
    /// The number and the result of the last finished read of the head key.
    last_head: tokio::sync::Mutex<(u64, Result<Revision, StoreError>)>,
    /// When etcd was last asked whether it is full, and the answer.
    last_alarm: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

impl Etcd {
    /// Fills the cache.
    pub async fn open(
        options: &EtcdOptions,
        data_dir: &DataDir,
        encryption_config: Option<&Path>,
        cache: &Cache,
    ) -> anyhow::Result<Opened> {
        let (client, layout) = (Client::new(options)?, Layout::new(&options.prefix)?);
        client.await_start(&layout.fixed).await;
        let (stamp, keyring) = layout.attach(&client, data_dir, encryption_config).await?;
        let link = Arc::new(Link::new(client, layout, stamp, Arc::new(keyring), cache.clone()));
        let mut tailer = Tailer::new(link.clone());
        let stale = tailer.load().await.context("cannot load the data in etcd")?;
        if data_dir.identity()?.is_none() {
            data_dir.record(&Identity::Etcd(link.stamp.id.clone()))?;
        }
        let (shared, interval) = (link.clone(), options.compaction_interval);
        tokio::spawn(link.closed.clone().run_until_cancelled_owned(async move {
            tokio::join!(tailer.run(), chores::compact(&shared, interval), chores::sweep(&shared))
        }));
        let last_head = tokio::sync::Mutex::new((0, Ok(cache.revision())));
        let keyring = link.keyring.clone();
        Ok(Opened {
            backend: Backend::Etcd(Self { link, heads_begun: AtomicU64::new(0), last_head, last_alarm: None.into() }),
            keyring,
            stale,
        })
    }

    pub async fn commit(&self, write: &Checked, fence: Option<&Fence>) -> Result<Change, StoreError> {
        self.link.ensure_usable()?;
        let Link { client, layout, stamp, cache, .. } = &*self.link;
        if write.expected.is_some_and(|expected| expected > cache.revision()) {
            self.sync().await?;
        }
        // Revisions only grow, so a cache that is past `expected` and disagrees with it is right.
        let old = write.expected.and_then(|_| cache.get(&write.key));
        if old.as_ref().map(|old| old.revision) != write.expected {
            self.link.catch_up(cache.revision()).await?;
            return Err(StoreError::Conflict);
        }
        let before = cache.revision();
        let reply = match client.write(self.link.transaction(write, fence)).await {
            Err(StoreError::Full) if write.new.is_none() => {
                match client.write(self.link.deletion_without_puts(write, fence)).await {
                    Err(StoreError::Full) if fence.is_none() => return self.delete_plainly(write).await,
                    reply => reply?,
                }
            }
            reply => reply?,
        };
        if !reply.succeeded {
            let state = layout.state_in(&reply);
            self.link.ensure_ours(&state)?;
            self.link.ensure_not_behind(state.revision, before)?;
            if let Some(fence) = fence.filter(|fence| fence.term != state.term) {
                fence.ended.cancel();
                return Err(StoreError::NotLeader);
            }
            self.link.catch_up(self.link.head(&state).await?).await?;
            return Err(StoreError::Conflict);
        }
        self.link.ensure_not_behind(reply.revision(), Revision(before.0 + 1))?;
        let revision = stamp.ours(reply.revision());
        self.link.catch_up(revision).await?;
        let new = match cache.get(&write.key) {
            Some(cached) if cached.revision == revision => Some(cached),
            _ => write.new.as_ref().map(|new| Arc::new(new.at(revision))),
        };
        Ok(Change { revision, old, new })
    }

    /// A full etcd 3.4 refuses every transaction, so the condition is checked first. Nobody can put anything until its
    /// alarm is disarmed.
    async fn delete_plainly(&self, write: &Checked) -> Result<Change, StoreError> {
        let Link { client, layout, stamp, cache, .. } = &*self.link;
        self.sync().await?;
        let old =
            cache.get(&write.key).filter(|old| Some(old.revision) == write.expected).ok_or(StoreError::Conflict)?;
        client.delete(&layout.head).await?;
        let revision = client.delete(&layout.object(&record::path(&write.key))).await?;
        let Some(revision) = revision.map(|revision| stamp.ours(revision)) else {
            return self.sync().await.and(Err(StoreError::Conflict));
        };
        self.link.catch_up(revision).await?;
        Ok(Change { revision, old: Some(old), new: None })
    }

    /// Concurrent callers share a read of the head key, provided that it began after their calls.
    pub async fn sync(&self) -> Result<(), StoreError> {
        let link = &*self.link;
        link.ensure_usable()?;
        let begun_before = self.heads_begun.load(SeqCst);
        let mut last = self.last_head.lock().await;
        if last.0 <= begun_before {
            let number = self.heads_begun.fetch_add(1, SeqCst) + 1;
            *last = (number, async { link.head(&link.state().await?).await }.await);
        }
        let head = last.1.clone();
        drop(last);
        link.catch_up(head?).await
    }

    /// Waits for a term as the leader; returns its fence and the task that keeps it.
    pub async fn campaign(&self) -> (Fence, JoinHandle<()>) {
        election::campaign(&self.link).await
    }

    pub fn cut_off(&self) -> CancellationToken {
        self.link.cut_off.lock().child_token()
    }

    /// Probes need no credentials, so an answer serves for a moment.
    pub async fn is_full(&self) -> bool {
        let mut last = self.last_alarm.lock().await;
        if last.is_none_or(|(asked, _)| asked.elapsed() >= RECHECK_ALARM) {
            *last = Some((Instant::now(), self.link.client.is_full().await));
        }
        last.is_some_and(|(_, is_full)| is_full)
    }

    pub async fn members(&self) -> BTreeMap<String, Result<EtcdMember, String>> {
        self.link.client.members().await
    }

    pub fn close(&self) {
        self.link.closed.cancel();
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.close();
    }
}
