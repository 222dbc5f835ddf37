//! What each replica does now and then: it bounds etcd's history and its own, and takes up renewed TLS files.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Link;
use crate::cache::SWEEP_INTERVAL;

/// History goes early once so much has been written. By age alone, 4 MiB a second would fill etcd's default quota.
const COMPACTION_BYTES: usize = 256 << 20;

/// The bytes that all replicas have written since this one last compacted.
#[derive(Default)]
pub struct Written(watch::Sender<usize>);

/// Has etcd drop the history from before the previous round. Watches are served from the cache, so only a replica
/// that has fallen behind needs any.
pub(super) async fn compact(link: &Link, interval: Duration) {
    while !interval.is_zero() {
        let revision = link.cache.revision();
        link.written.round(interval).await;
        if let Err(error) = link.client.compact(link.stamp.theirs(revision)).await {
            tracing::warn!(%error, "cannot compact etcd");
        }
    }
}

pub(super) async fn sweep(link: &Link) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        link.cache.sweep(Instant::now());
        link.client.reload_credentials();
    }
}

impl Written {
    pub fn add(&self, bytes: usize) {
        self.0.send_if_modified(|written| {
            *written = written.saturating_add(bytes);
            *written >= COMPACTION_BYTES
        });
    }

    /// Waits for the interval to pass, or for much to be written.
    async fn round(&self, interval: Duration) {
        self.0.send_replace(0);
        timeout(interval, self.0.subscribe().wait_for(|written| *written >= COMPACTION_BYTES)).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_round_ends_early_only_if_much_was_written_during_it() {
        let (written, second) = (Written::default(), Duration::from_secs(1));
        for (bytes, seconds) in [(COMPACTION_BYTES, 1), (COMPACTION_BYTES - 1, 300), (1, 300)] {
            let began = tokio::time::Instant::now();
            tokio::join!(written.round(300 * second), async {
                sleep(second).await;
                written.add(bytes);
            });
            assert_eq!(began.elapsed().as_secs(), seconds);
        }
    }
}
