//! What commits, the tailer and the election share: the connection, and the checks that etcd still
//! holds the log that the cache was filled from. Once one fails, the link stays closed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::key::Revision;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::chores::Written;
use super::client::Client;
use super::layout::{Layout, State};
use super::stamp::Stamp;
use super::wire::{Compare, Operation, RangeRequest, TxnRequest};
use crate::encryption::Keyring;
use crate::leadership::Fence;
use crate::{Cache, Checked, StoreError, record};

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
    pub written: Written,
    /// Whether the head key is absent, as far as the tailer has come.
    pub is_headless: AtomicBool,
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
            written: Written::default(),
            is_headless: false.into(),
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

    pub fn transaction(&self, write: &Checked, fence: Option<&Fence>) -> TxnRequest {
        let Layout { fixed, format, head, leader, .. } = &self.layout;
        let path = record::path(&write.key);
        let key = self.layout.object(&path);
        let mut compare = vec![
            Compare::revision(&key, write.expected.map_or(0, |expected| self.stamp.theirs(expected))),
            Compare::value(format, &self.stamp.bytes),
        ];
        compare.extend(fence.map(|fence| Compare::revision(leader, fence.term)));
        let change = match &write.new {
            Some(new) => Operation::put(&key, self.keyring.seal(&write.key, &path, &new.stored().into())),
            None => Operation::delete(&key),
        };
        TxnRequest {
            compare,
            success: vec![change, Operation::put(head, Bytes::new())],
            failure: vec![Operation::get(fixed)],
        }
    }

    /// The same deletion for a full etcd, which refuses any transaction with a put.
    pub fn deletion_without_puts(&self, write: &Checked, fence: Option<&Fence>) -> TxnRequest {
        let mut transaction = self.transaction(write, fence);
        transaction.success[1] = Operation::delete(&self.layout.head);
        transaction
    }

    /// The revision of the latest commit at `state`, or one at which the cache has seen that.
    pub async fn head(&self, state: &State) -> Result<Revision, StoreError> {
        if state.head > 0 {
            return Ok(self.stamp.ours(state.head));
        }
        // While there is no head key, objects only go, so their number tells how far the cache has come.
        let left = self.count_at(state.revision).await?.unwrap_or(0);
        loop {
            let is_headless = self.is_headless.load(SeqCst);
            let (revision, count) = self.cache.count();
            if revision >= self.stamp.ours(state.revision) || is_headless && count <= left {
                return Ok(revision);
            }
            self.catch_up(Revision(revision.0 + 1)).await?;
        }
    }

    /// How many objects there were at one of etcd's revisions. `None` if that has been compacted.
    pub async fn count_at(&self, revision: u64) -> Result<Option<usize>, StoreError> {
        let request = RangeRequest { revision, count_only: true, ..RangeRequest::of(&self.layout.objects) };
        Ok(self.client.page(&request).await?.map(|page| page.count as usize))
    }

    /// Reads the fixed keys, and makes sure that this is still the log that the cache follows.
    pub async fn state(&self) -> Result<State, StoreError> {
        let before = self.cache.revision();
        let state = self.layout.read(&self.client).await?;
        self.ensure_ours(&state)?;
        self.ensure_not_behind(state.revision, before)?;
        Ok(state)
    }

    pub fn ensure_ours(&self, state: &State) -> Result<(), StoreError> {
        match &state.format {
            Some(format) if *format == self.stamp.bytes => Ok(()),
            _ => Err(self.halt("etcd no longer holds the data that this replica was serving")),
        }
    }

    pub fn ensure_not_behind(&self, etcd_revision: u64, seen: Revision) -> Result<(), StoreError> {
        if self.stamp.ours(etcd_revision) < seen {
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

    pub async fn catch_up(&self, revision: Revision) -> Result<(), StoreError> {
        let reached = timeout(CATCH_UP_TIMEOUT, self.cache.reached(revision)).await;
        self.ensure_usable()?;
        reached.map_err(|_| StoreError::Unavailable("the cache lags behind etcd".into()))
    }
}
