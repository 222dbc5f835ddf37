//! Follows etcd into the cache: one paged load, then one watch, resumed wherever it broke off.
//!
//! The cache never skips a change and never goes back. If etcd was wiped or rolled back, or holds
//! a value that cannot be read, the tailer stops there, so that nothing seems to be deleted.
//! Older releases of etcd can lose events around a compaction, so the tailer counts commits itself.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use flotilla_api::object::Object;
use tokio::time::timeout;
use tonic::Streaming;

use super::wire::watch_response::Event;
use super::wire::{RangeRequest, WatchResponse, watch_request};
use super::{Link, failure};
use crate::record::{self, Reader};
use crate::{Change, Write};

/// Even of the largest objects, so many fit in the 2 GiB that etcd sends at most.
const PAGE_OBJECTS: u64 = 1000;
const RESUME_DELAY: Duration = Duration::from_millis(100);
/// How long the watch may be down before the cache counts as stale. Moving to another member takes far less.
const GRACE: Duration = Duration::from_secs(1);
/// How long a silent watch stays with a member that other calls have given up on.
const SILENCE: Duration = Duration::from_secs(2);
const RELOAD_DELAY: Duration = Duration::from_secs(1);

pub struct Tailer {
    link: Arc<Link>,
    /// The etcd revision up to which everything has been applied.
    seen: u64,
    /// The version of the head key at that revision.
    commits: u64,
    must_reload: bool,
    /// The endpoint that was in use when the watch began.
    member: usize,
    /// The last error, which is logged only once.
    trouble: Option<String>,
}

impl Tailer {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self { link, seen: 0, commits: 0, must_reload: false, member: 0, trouble: None }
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
        let Link { stamp, keyring, cache, term, .. } = &*self.link;
        loop {
            let (state, mut reader) = (self.link.state().await?, Reader::new(keyring));
            let Some(objects) = self.objects_at(state.revision, &mut reader).await? else {
                tracing::warn!("etcd was compacted while its data was being loaded; starting again");
                continue;
            };
            // Not etcd's own revision, which foreign keys raise and other replicas would never reach.
            let head = stamp.ours(if state.head > 0 { state.head } else { state.revision }).max(cache.revision());
            self.link.is_headless.store(state.head == 0, SeqCst);
            let latest = objects.iter().map(|object| object.revision).fold(head, Ord::max);
            cache.load(objects, latest);
            term.send_replace(state.term);
            (self.seen, self.commits, self.must_reload) = (state.revision, state.commits, false);
            return Ok(reader.stale);
        }
    }

    /// `None` if etcd compacts that revision before the last page.
    async fn objects_at(&self, revision: u64, reader: &mut Reader<'_>) -> anyhow::Result<Option<Vec<Arc<Object>>>> {
        let Link { client, layout, stamp, .. } = &*self.link;
        let mut request = RangeRequest { limit: PAGE_OBJECTS, revision, ..RangeRequest::of(&layout.objects) };
        let mut objects = Vec::new();
        while let Some(page) = client.page(&request).await? {
            for kv in &page.kvs {
                let path = layout.path(&kv.key).context("an object's key is not UTF-8")?;
                objects.push(reader.read(path, stamp.ours(kv.mod_revision), &kv.value)?);
            }
            match page.kvs.last() {
                Some(last) if page.more => request.key = [&last.key, &b"\0"[..]].concat().into(),
                _ => return Ok(Some(objects)),
            }
        }
        Ok(None)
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
        // One revision early, since etcd before 3.4.36 and 3.5.18 silently drops a deletion that is both the
        // first revision of a watch and the point of a compaction.
        let create = watch_request::Create { key, range_end, start_revision: self.seen };
        self.member = self.link.client.current();
        Ok(self.link.client.watch(&create).await?)
    }

    /// Applies events until the watch fails, or until only a new load can help.
    async fn follow(&mut self) -> anyhow::Result<()> {
        let mut replies = self.resume().await?;
        if self.trouble.take().is_some() {
            tracing::info!("following etcd again");
        }
        while !self.must_reload {
            let Ok(reply) = timeout(SILENCE, replies.message()).await else {
                // A member that hangs, as on a stalled disk, still answers pings and keeps its watches open.
                if self.link.client.current() != self.member {
                    break;
                }
                continue;
            };
            let reply = reply.map_err(|status| anyhow!(failure::describe(&status)))?.context("etcd ended the watch")?;
            if reply.compact_revision > 0 {
                tracing::warn!("etcd has compacted revisions that this replica missed; reloading");
                self.must_reload = true;
            } else if reply.canceled {
                bail!("etcd cancelled the watch: {}", reply.cancel_reason);
            }
            for events in reply.events.chunk_by(|a, b| revision(a) == revision(b)) {
                if revision(&events[0]) > self.seen && !self.must_reload {
                    // A load reports a bad value too, and gets past it once it has been mended.
                    let was_headless = self.link.is_headless.load(SeqCst);
                    self.must_reload = self.apply(events).is_none();
                    // Deletions without the head key were not counted, so one that was lost shows only here.
                    if was_headless && !self.link.is_headless.load(SeqCst) {
                        self.must_reload |= self.link.count_at(self.seen).await != Ok(Some(self.link.cache.count().1));
                    }
                }
            }
        }
        Ok(())
    }

    /// Applies the events of one revision; `None` if flotilla would not have written them, or if some are missing.
    fn apply(&mut self, events: &[Event]) -> Option<()> {
        let Link { layout, stamp, keyring, cache, term, written, .. } = &*self.link;
        let at = revision(&events[0]);
        let revision = stamp.ours(at);
        let (mut change, mut moves_head) = (None, false);
        for event in events {
            let kv = event.kv.as_ref()?;
            written.add(kv.key.len() + kv.value.len());
            if let Some(path) = layout.path(&kv.key) {
                let new =
                    if event.deleted { None } else { Some(Reader::new(keyring).read(path, revision, &kv.value).ok()?) };
                let old = cache.get(&record::key(path).ok()?);
                old.as_ref().or(new.as_ref())?;
                if change.replace(Change { revision, old, new }).is_some() {
                    return None;
                }
            } else if kv.key == layout.head && event.deleted {
                self.link.is_headless.store(true, SeqCst);
                self.commits = 0;
            } else if kv.key == layout.head {
                self.link.is_headless.store(false, SeqCst);
                if kv.version != self.commits + 1 {
                    return None;
                }
                moves_head = true;
            } else if kv.key == layout.leader {
                term.send_replace(if event.deleted { 0 } else { at });
            } else if kv.key == layout.format {
                return None;
            }
        }
        match &change {
            Some(change) => cache.publish([change], revision),
            None if moves_head => return None,
            None => {}
        }
        (self.seen, self.commits) = (at, self.commits + u64::from(moves_head));
        Some(())
    }
}

fn revision(event: &Event) -> u64 {
    event.kv.as_ref().map_or(0, |kv| kv.mod_revision)
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::super::stamp::Stamp;
    use super::super::wire::KeyValue;
    use super::super::{Client, EtcdOptions, Layout};
    use super::*;
    use crate::Cache;

    #[tokio::test]
    async fn a_commit_is_applied_only_if_it_is_whole_and_the_next() {
        let put = |key: &'static str, version| {
            let (key, value) = (Bytes::from(key), Bytes::from(r#"{"metadata":{}}"#));
            Event { deleted: false, kv: Some(KeyValue { key, mod_revision: 9, version, value, lease: 0 }) }
        };
        let object = || put("/p/objects/configmaps/shop/a", 1);
        for (events, is_applied) in [
            (vec![object(), put("/p/head", 5)], true),
            (vec![object(), put("/p/head", 6)], false),
            (vec![put("/p/head", 5)], false),
        ] {
            // It is never dialled.
            let options = EtcdOptions { servers: vec!["127.0.0.1:0".into()], ..EtcdOptions::default() };
            let (client, layout) = (Client::new(&options).unwrap(), Layout::new("/p").unwrap());
            let link = Link::new(client, layout, Stamp::new("id".into(), Some(0)), Arc::default(), Cache::new());
            let mut tailer = Tailer { commits: 4, ..Tailer::new(Arc::new(link)) };
            assert_eq!(tailer.apply(&events).is_some(), is_applied);
            assert_eq!((tailer.link.cache.revision().0, tailer.commits), if is_applied { (9, 5) } else { (0, 4) });
        }
    }
}
