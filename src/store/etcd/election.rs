//! Leader election: whoever creates the leader key leads, for as long as its lease is renewed.
//!
//! Safety does not rest on clocks, since each of the leader's writes checks that key. The timing
//! here only decides how soon a leader stops trying, and how soon another takes over.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::Link;
use super::wire::{Compare, Operation, TxnRequest};
use crate::StoreError;
use crate::leadership::Fence;

/// If etcd's own leader dies too, its successor starts this again, after an election.
const LEASE_TTL: Duration = Duration::from_secs(2);
const RENEW_INTERVAL: Duration = Duration::from_millis(400);
const RETRY_DELAY: Duration = Duration::from_millis(250);

struct Lease {
    id: i64,
    /// etcd may grant more than was asked for.
    ttl: Duration,
    renewed: Instant,
}

impl Lease {
    fn expires(&self) -> Instant {
        self.renewed + self.ttl
    }
}

pub(super) async fn campaign(link: &Arc<Link>) -> (Fence, JoinHandle<()>) {
    let (mut terms, mut has_warned) = (link.term.subscribe(), false);
    loop {
        terms.wait_for(|term| *term == 0).await.ok();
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
    Ok(reply.succeeded.then(|| (reply.revision(), Lease { id: granted.id, ttl, renewed })))
}

/// Renews the lease until the term ends for any reason, then gives it up.
async fn keep(link: Arc<Link>, mut lease: Lease, fence: Fence) {
    let mut terms = link.term.subscribe();
    let deposed = async {
        terms.wait_for(|term| *term >= fence.term).await.ok();
        terms.wait_for(|term| *term != fence.term).await.ok();
    };
    tokio::select! {
        () = fence.ended.cancelled() => {}
        () = deposed => tracing::warn!("the leader key is gone"),
        () = renew(&link, &mut lease, &fence) => tracing::warn!("cannot renew the leader's lease"),
    }
    fence.ended.cancel();
    if let Err(error) = link.client.revoke(lease.id).await {
        tracing::debug!(%error, "the leader's lease is left to expire");
    }
}

/// Returns when the lease has run out, or may have.
async fn renew(link: &Link, lease: &mut Lease, fence: &Fence) {
    let mut pause = RENEW_INTERVAL;
    loop {
        let attempt = async {
            sleep(pause).await;
            // A replica that cannot follow etcd must make way for one that can.
            link.ensure_usable()?;
            let sent = Instant::now();
            link.client.renew(lease.id).await.map(|alive| alive.then_some(sent))
        };
        match timeout_at(lease.expires(), attempt).await {
            Ok(Ok(Some(sent))) => {
                (lease.renewed, pause) = (sent, RENEW_INTERVAL);
                *fence.expires.lock() = Some(lease.expires());
            }
            Ok(Err(_)) => pause = RETRY_DELAY,
            Ok(Ok(None)) | Err(_) => return,
        }
    }
}
