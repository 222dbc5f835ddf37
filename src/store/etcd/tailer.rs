//! Follows etcd into the cache: one paged load, then one watch, resumed wherever it broke off.
//!
//! The cache never skips a change and never goes back. If etcd was wiped or rolled back, or holds
//! a value that cannot be read, the tailer stops there, so that nothing seems to be deleted.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::time::timeout;
use tonic::Streaming;

use super::wire::watch_response::Event;
use super::wire::{RangeRequest, WatchResponse, watch_request};
use super::{Link, client};
use crate::store::record::{self, Reader};
use crate::store::{Change, Write};

const PAGE_OBJECTS: u64 = 1000;
const RESUME_DELAY: Duration = Duration::from_millis(100);
/// How long the watch may be down before the cache counts as stale. Moving to another member takes far less.
const GRACE: Duration = Duration::from_secs(1);
const RELOAD_DELAY: Duration = Duration::from_secs(1);

pub struct Tailer {
    link: Arc<Link>,
    /// The etcd revision up to which everything has been applied.
    seen: u64,
    must_reload: bool,
    /// The last error, which is logged only once.
    trouble: Option<String>,
}

impl Tailer {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self { link, seen: 0, must_reload: false, trouble: None }
    }

    pub async fn run(&mut self) {
        while !self.link.closed.is_cancelled() {
            let Err(error) = self.follow().await else { continue };
            let error = format!("{error:#}");
            if self.trouble.as_ref() != Some(&error) {
                tracing::warn!(error, "not following etcd; retrying");
            }
            if self.must_reload {
                *self.link.stuck.lock() = Some(error.clone());
            }
            self.trouble = Some(error);
            tokio::time::sleep(if self.must_reload { RELOAD_DELAY } else { RESUME_DELAY }).await;
        }
    }

    /// Replaces the cache with etcd's content. Returns the writes that renew stale encryption.
    pub async fn load(&mut self) -> anyhow::Result<Vec<Write>> {
        let state = self.link.state().await?;
        let Link { client, layout, stamp, keyring, cache, term, .. } = &*self.link;
        let (key, range_end) = layout.objects.clone();
        let mut request = RangeRequest { key, range_end, limit: PAGE_OBJECTS, revision: state.revision() };
        let (mut reader, mut objects) = (Reader::new(keyring), Vec::new());
        // Not etcd's own revision, which foreign keys raise and other replicas would never reach.
        let mut latest = self.link.head(&state).max(cache.revision());
        loop {
            let page = client.range(&request).await?;
            for kv in &page.kvs {
                let path = layout.path(&kv.key).context("an object's key is not UTF-8")?;
                objects.push(reader.read(path, stamp.ours(kv.mod_revision), &kv.value)?);
                latest = latest.max(stamp.ours(kv.mod_revision));
            }
            match page.kvs.last() {
                Some(last) if page.more => request.key = [&last.key, &b"\0"[..]].concat().into(),
                _ => break,
            }
        }
        cache.load(objects, latest);
        term.send_replace(state.revision_of(&layout.leader));
        (self.seen, self.must_reload) = (state.revision(), false);
        Ok(reader.stale)
    }

    /// Watches from where the cache stands. While that fails, or takes long, the replica counts as cut off.
    async fn resume(&mut self) -> anyhow::Result<Streaming<WatchResponse>> {
        let link = self.link.clone();
        let cut_off = link.cut_off.lock().clone();
        let mut watch = pin!(self.watch());
        let replies = match timeout(GRACE, &mut watch).await {
            Ok(replies) => replies.inspect_err(|_| cut_off.cancel())?,
            Err(_) => {
                cut_off.cancel();
                watch.await?
            }
        };
        if cut_off.is_cancelled() {
            *link.cut_off.lock() = link.closed.child_token();
        }
        Ok(replies)
    }

    async fn watch(&mut self) -> anyhow::Result<Streaming<WatchResponse>> {
        if self.must_reload {
            self.load().await?;
            *self.link.stuck.lock() = None;
        } else {
            self.link.state().await?;
        }
        let (key, range_end) = self.link.layout.all.clone();
        // One revision early, since etcd before 3.5.16 silently drops a deletion that is both the
        // first revision of a watch and the point of a compaction.
        let create = watch_request::Create { key, range_end, start_revision: self.seen };
        Ok(self.link.client.watch(&create).await?)
    }

    /// Applies events until the watch fails, or until only a new load can help.
    async fn follow(&mut self) -> anyhow::Result<()> {
        let mut replies = self.resume().await?;
        if self.trouble.take().is_some() {
            tracing::info!("following etcd again");
        }
        while !self.must_reload {
            let reply = replies.message().await.map_err(|status| anyhow!(client::describe(&status)))?;
            let reply = reply.context("etcd ended the watch")?;
            if reply.compact_revision > 0 {
                tracing::warn!("etcd has compacted revisions that this replica missed; reloading");
                self.must_reload = true;
            } else if reply.canceled {
                bail!("etcd cancelled the watch: {}", reply.cancel_reason);
            }
            for events in reply.events.chunk_by(|a, b| revision(a) == revision(b)) {
                if revision(&events[0]) > self.seen && !self.must_reload {
                    // A load reports a bad value too, and gets past it once it has been mended.
                    self.must_reload = self.apply(events).is_none();
                }
            }
        }
        Ok(())
    }

    /// Applies the events of one revision; `None` if flotilla would not have written them.
    fn apply(&mut self, events: &[Event]) -> Option<()> {
        let Link { layout, stamp, keyring, cache, term, .. } = &*self.link;
        let at = revision(&events[0]);
        let revision = stamp.ours(at);
        let (mut change, mut moves_head) = (None, false);
        for event in events {
            let kv = event.kv.as_ref()?;
            if let Some(path) = layout.path(&kv.key) {
                let new =
                    if event.deleted { None } else { Some(Reader::new(keyring).read(path, revision, &kv.value).ok()?) };
                let old = cache.get(&record::key(path).ok()?);
                old.as_ref().or(new.as_ref())?;
                if change.replace(Change { revision, old, new }).is_some() {
                    return None;
                }
            } else if kv.key == layout.head {
                moves_head = true;
            } else if kv.key == layout.leader {
                term.send_replace(if event.deleted { 0 } else { at });
            } else if kv.key == layout.format {
                return None;
            }
        }
        if moves_head || change.is_some() {
            cache.publish(&change, revision);
        }
        self.seen = at;
        Some(())
    }
}

fn revision(event: &Event) -> u64 {
    event.kv.as_ref().map_or(0, |kv| kv.mod_revision)
}
