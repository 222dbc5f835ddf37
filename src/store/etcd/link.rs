//! What commits, the tailer and the election share: the connection, and the checks that etcd still
//! holds the log that the cache was filled from. Once one fails, the link stays closed.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::layout::Layout;
use super::stamp::Stamp;
use super::wire::{Compare, Operation, TxnRequest, TxnResponse};
use crate::api::key::Revision;
use crate::store::cache::SWEEP_INTERVAL;
use crate::store::encryption::Keyring;
use crate::store::leadership::Fence;
use crate::store::{Cache, StoreError, Write, record};

/// How long a caller waits for the cache to show what etcd has confirmed.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Link {
    pub client: Client,
    pub layout: Layout,
    /// Each use of etcd checks this against the format key, in case etcd was wiped or swapped.
    pub stamp: Stamp,
    pub keyring: Arc<Keyring>,
    pub cache: Cache,
    /// The current leader's term as the tailer has seen it, or 0 while nobody leads.
    pub term: watch::Sender<u64>,
    /// Why the cache cannot follow etcd, although etcd answers.
    pub stuck: parking_lot::Mutex<Option<String>>,
    /// Why the link closed itself.
    halted: OnceLock<String>,
    pub closed: CancellationToken,
    /// Cancelled while the tailer cannot reach etcd.
    pub cut_off: parking_lot::Mutex<CancellationToken>,
}

impl Link {
    pub fn new(client: Client, layout: Layout, stamp: Stamp, keyring: Arc<Keyring>, cache: Cache) -> Self {
        let closed = CancellationToken::new();
        Self {
            client,
            layout,
            stamp,
            keyring,
            cache,
            term: watch::Sender::new(0),
            stuck: parking_lot::Mutex::default(),
            halted: OnceLock::new(),
            cut_off: closed.child_token().into(),
            closed,
        }
    }

    pub fn ensure_usable(&self) -> Result<(), StoreError> {
        if self.closed.is_cancelled() {
            return Err(self.halted.get().cloned().map_or_else(StoreError::closed, StoreError::Unavailable));
        }
        self.stuck.lock().clone().map_or(Ok(()), |why| Err(StoreError::Unavailable(why)))
    }

    pub fn transaction(&self, write: &Write, fence: Option<&Fence>) -> TxnRequest {
        let Layout { format, head, leader, .. } = &self.layout;
        let path = record::path(&write.key);
        let key = self.layout.object(&path);
        let mut compare = vec![
            Compare::revision(&key, write.expected.map_or(0, |expected| self.stamp.theirs(expected))),
            Compare::value(format, &self.stamp.bytes),
        ];
        compare.extend(fence.map(|fence| Compare::revision(leader, fence.term)));
        let change = match &write.value {
            Some(json) => Operation::put(&key, self.keyring.seal(&write.key, &path, json)),
            None => Operation::delete(&key),
        };
        TxnRequest {
            compare,
            success: vec![change, Operation::put(head, Bytes::new())],
            failure: [format, head, leader].map(Operation::get).into(),
        }
    }

    /// Reads the fixed keys, and makes sure that this is still the log that the cache follows.
    pub async fn state(&self) -> Result<TxnResponse, StoreError> {
        let Layout { format, head, leader, .. } = &self.layout;
        let before = self.cache.revision();
        let state = self.client.read(&[format, head, leader]).await?;
        self.ensure_ours(&state)?;
        self.ensure_not_behind(&state, before)?;
        Ok(state)
    }

    pub fn ensure_ours(&self, reply: &TxnResponse) -> Result<(), StoreError> {
        match reply.found(&self.layout.format) {
            Some(kv) if kv.value == self.stamp.bytes => Ok(()),
            _ => Err(self.halt("etcd no longer holds the data that this replica was serving")),
        }
    }

    pub fn ensure_not_behind(&self, reply: &TxnResponse, seen: Revision) -> Result<(), StoreError> {
        if self.stamp.ours(reply.revision()) < seen {
            return Err(self.halt("etcd has gone back to an older revision, as after a restore"));
        }
        Ok(())
    }

    /// Gives up for good: new writes could make the other log look like a sequel to ours.
    fn halt(&self, problem: &str) -> StoreError {
        let why = self.halted.get_or_init(|| {
            tracing::error!("{problem}; this replica serves nothing until it is restarted");
            format!("{problem}; flotilla must be restarted")
        });
        self.closed.cancel();
        StoreError::Unavailable(why.clone())
    }

    /// The revision of the latest change, from a reply that read the head key.
    pub fn head(&self, reply: &TxnResponse) -> Revision {
        self.stamp.ours(reply.revision_of(&self.layout.head))
    }

    pub async fn catch_up(&self, revision: Revision) -> Result<(), StoreError> {
        let reached = timeout(CATCH_UP_TIMEOUT, self.cache.reached(revision)).await;
        self.ensure_usable()?;
        reached.map_err(|_| StoreError::Unavailable("the cache lags behind etcd".into()))
    }

    /// Has etcd drop the history that is more than an interval old.
    pub async fn compact(&self, interval: Duration) {
        while !interval.is_zero() {
            let revision = self.cache.revision();
            sleep(interval).await;
            if let Err(error) = self.client.compact(self.stamp.theirs(revision)).await {
                tracing::warn!(%error, "cannot compact etcd");
            }
        }
    }

    pub async fn sweep(&self) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.cache.sweep(Instant::now());
            self.client.reload_credentials();
        }
    }
}
