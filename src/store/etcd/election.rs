//! Leader election: whoever creates the leader key leads, for as long as its lease is renewed.
//!
//! Safety does not rest on clocks, since each of the leader's writes checks that key. The timing
//! here only decides how soon a leader stops trying, and how soon another takes over.
//!
//! From 3.5 on, etcd renews a lease only once its disk has caught up, so a short one would end at every stall. The lease
//! is long, and a rival revokes it once etcd has said for a while, and promptly, that it is not being renewed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Link;
use super::client::Client;
use super::wire::{Compare, Operation, TxnRequest};
use crate::StoreError;
use crate::leadership::Fence;

const LEASE_TTL: Duration = Duration::from_secs(30);
/// No rival revokes a lease sooner after its last renewal. If etcd's own leader dies too, this starts again.
pub(super) const SILENCE: Duration = Duration::from_secs(2);
/// The part of that for which a rival sees the lease overdue.
const WATCHED: Duration = Duration::from_secs(1);
/// A slower answer may mean that renewals wait too.
const PROMPT: Duration = Duration::from_millis(500);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const RENEW_INTERVAL: Duration = Duration::from_millis(400);
const RETRY_DELAY: Duration = Duration::from_millis(250);

struct Lease {
    id: i64,
    /// etcd may grant more than was asked for.
    ttl: Duration,
    renewed: Instant,
    /// The last renewal, or the last time that etcd was there and only slow.
    in_touch: Instant,
}

impl Lease {
    fn expires(&self) -> Instant {
        (self.renewed + self.ttl).min(self.in_touch + SILENCE)
    }
}

pub(super) async fn campaign(link: &Arc<Link>) -> (Fence, JoinHandle<()>) {
    let (mut terms, mut has_warned) = (link.term.subscribe(), false);
    loop {
        tokio::select! {
            () = async { drop(terms.wait_for(|term| *term == 0).await) } => {}
            () = challenge(link) => {}
        }
        match claim(link).await {
            Ok(Some((term, lease))) => {
                let expires = Arc::new(Some(lease.expires()).into());
                let fence = Fence { term, ended: link.closed.child_token(), expires };
                let end_if_dropped = fence.ended.clone().drop_guard();
                let keeper = tokio::spawn(keep(link.clone(), lease, fence.clone()));
                // Once the tailer has seen our key, it has seen all that earlier leaders wrote.
                let seen = async { terms.wait_for(|seen| *seen == term).await.is_ok() };
                if fence.ended.run_until_cancelled(seen).await == Some(true) {
                    end_if_dropped.disarm();
                    return (fence, keeper);
                }
            }
            Ok(None) => {}
            // A full etcd grants no lease, and yet the replica reads on and stays ready.
            Err(error @ StoreError::Full) if !has_warned => {
                has_warned = true;
                tracing::warn!(%error, "cannot stand for leader, so no controllers run");
            }
            Err(error) => tracing::debug!(%error, "cannot stand for leader"),
        }
        sleep(RETRY_DELAY).await;
    }
}

/// Revokes the lease of each leader that falls silent. It never returns.
async fn challenge(link: &Link) {
    loop {
        let term = *link.term.borrow();
        match link.layout.read(&link.client).await {
            Ok(state) if state.lease != 0 => {
                if is_silent(&link.client, state.lease, || *link.term.borrow() == term).await {
                    tracing::warn!("the leader has stopped renewing its lease, which is revoked");
                    link.client.revoke(state.lease).await.ok();
                }
            }
            _ => sleep(SILENCE).await,
        }
    }
}

/// Watches a lease until its holder has fallen silent, or for as long as `goes_on` says so.
pub(super) async fn is_silent(client: &Client, lease: i64, goes_on: impl Fn() -> bool) -> bool {
    let mut since = None;
    loop {
        match timeout(PROMPT, client.is_overdue(lease)).await {
            Ok(Ok(true)) if since.get_or_insert_with(Instant::now).elapsed() >= WATCHED => return true,
            Ok(Ok(true)) => {}
            _ if !goes_on() => return false,
            _ => since = None,
        }
        sleep(LOOK_INTERVAL).await;
    }
}

/// Creates the leader key unless it exists, and returns its revision. An unused lease just expires.
async fn claim(link: &Link) -> Result<Option<(u64, Lease)>, StoreError> {
    link.ensure_usable()?;
    let (layout, renewed) = (&link.layout, Instant::now());
    let granted = link.client.grant(LEASE_TTL).await?;
    let request = TxnRequest {
        compare: vec![Compare::revision(&layout.leader, 0), Compare::value(&layout.format, &link.stamp.bytes)],
        success: vec![Operation::put_leased(&layout.leader, Bytes::new(), granted.id)],
        failure: Vec::new(),
    };
    let reply = link.client.write(request).await?;
    let ttl = Duration::from_secs(granted.ttl.unsigned_abs());
    Ok(reply.succeeded.then(|| (reply.revision(), Lease { id: granted.id, ttl, renewed, in_touch: Instant::now() })))
}

/// Renews the lease until the term ends for any reason, then gives it up.
async fn keep(link: Arc<Link>, lease: Lease, fence: Fence) {
    let (id, lease) = (lease.id, Mutex::new(lease));
    let mut terms = link.term.subscribe();
    let deposed = async {
        terms.wait_for(|term| *term >= fence.term).await.ok();
        terms.wait_for(|term| *term != fence.term).await.ok();
    };
    tokio::select! {
        () = fence.ended.cancelled() => {}
        () = deposed => tracing::warn!("the leader key is gone"),
        () = renew(&link, &lease, &fence) => tracing::warn!("cannot renew the leader's lease"),
    }
    fence.ended.cancel();
    if let Err(error) = link.client.revoke(id).await {
        tracing::debug!(%error, "the leader's lease is left to expire");
    }
}

/// Returns when the lease has run out, or may have.
async fn renew(link: &Link, lease: &Mutex<Lease>, fence: &Fence) {
    let id = lease.lock().id;
    let note = |change: &dyn Fn(&mut Lease)| {
        // A term that has run out stays so, whatever answer comes late.
        if !fence.is_lost() {
            let mut lease = lease.lock();
            change(&mut lease);
            *fence.expires.lock() = Some(lease.expires());
        }
    };
    let renewing = async {
        loop {
            sleep(RENEW_INTERVAL).await;
            let sent = Instant::now();
            // A replica that cannot follow etcd must make way for one that can.
            if link.ensure_usable().is_err() {
                continue;
            }
            match link.client.renew(id).await {
                Ok(true) => note(&|lease| (lease.renewed, lease.in_touch) = (sent, sent.max(lease.in_touch))),
                Ok(false) => return,
                Err(_) => {}
            }
        }
    };
    let touching = async {
        loop {
            sleep(LOOK_INTERVAL).await;
            let (asked, is_late) = (Instant::now(), lease.lock().renewed.elapsed() > 2 * RENEW_INTERVAL);
            if is_late && link.ensure_usable().is_ok() && timeout(PROMPT, link.client.has_quorum()).await == Ok(true) {
                note(&|lease| lease.in_touch = asked.max(lease.in_touch));
            }
        }
    };
    let running_out = async {
        while !fence.is_lost() {
            let expires = lease.lock().expires();
            sleep_until(expires).await;
        }
    };
    tokio::select! {
        biased;
        () = running_out => {}
        () = touching => {}
        () = renewing => {}
    }
}
