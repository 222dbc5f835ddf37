//! Threads for work whose cost users control, so that it never holds up those that serve.
//!
//! Each namespace gets one thread of a pool at a time, in turn. Work that nobody waits for any more is told to stop.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use flotilla_api::effort::Effort;
use flotilla_api::error::ApiError;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// A body or an object beyond this many bytes takes milliseconds to process.
pub const LARGE: usize = 64 << 10;

type Lane = tokio::sync::Mutex<()>;

pub struct Aside {
    /// As in "checking it took too long".
    doing: &'static str,
    limit: Option<Duration>,
    threads: Semaphore,
    lanes: Mutex<BTreeMap<String, Weak<Lane>>>,
}

struct CancelOnDrop(Effort);

impl Aside {
    pub const fn new(doing: &'static str, threads: usize, limit: Option<Duration>) -> Self {
        Self { doing, limit, threads: Semaphore::const_new(threads), lanes: Mutex::new(BTreeMap::new()) }
    }

    /// `work` should ask [`flotilla_api::effort::is_over`] now and then.
    pub async fn run<T: Send + 'static>(
        &'static self,
        namespace: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let lane = self.lane(namespace).lock_owned().await;
        let thread = self.threads.acquire().await.map_err(ApiError::internal)?;
        let mut effort = Effort::default();
        effort.deadline = self.limit.map(|limit| Instant::now() + limit);
        let _cancel = CancelOnDrop(effort.clone());
        let done = tokio::task::spawn_blocking(move || {
            let _held = (lane, thread);
            Some(effort.govern(work)).filter(|_| !effort.is_over())
        });
        done.await.map_err(ApiError::internal)?.ok_or_else(|| {
            let (doing, limit) = (self.doing, self.limit.unwrap_or_default());
            ApiError::new(422, "TooCostly", format!("{doing} took more than {limit:?}: make it smaller or simpler"))
        })
    }

    fn lane(&self, namespace: &str) -> Arc<Lane> {
        let mut lanes = self.lanes.lock();
        lanes.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::default();
            lanes.retain(|_, lane| lane.strong_count() > 0);
            lanes.insert(namespace.into(), Arc::downgrade(&lane));
            lane
        })
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::effort;
    use tokio::sync::oneshot;

    use super::*;

    fn until_told() {
        while !effort::is_over() {
            std::thread::yield_now();
        }
    }

    #[tokio::test]
    async fn a_namespace_takes_one_thread_and_gives_it_back_when_its_caller_leaves() {
        static POOL: Aside = Aside::new("it", 2, None);
        let (began, has_begun) = oneshot::channel();
        let first = tokio::spawn(POOL.run("busy", || began.send(()).map(|()| until_told())));
        has_begun.await.unwrap();
        let second = tokio::spawn(POOL.run("busy", until_told));
        tokio::task::yield_now().await;
        assert_eq!(POOL.run("other", || 1).await.unwrap(), 1);
        first.abort();
        second.abort();
        assert_eq!(POOL.run("busy", || 2).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn what_runs_out_of_time_gives_no_result() {
        static POOL: Aside = Aside::new("it", 1, Some(Duration::from_millis(1)));
        assert_eq!(POOL.run("", until_told).await.unwrap_err().reason, "TooCostly");
    }
}
