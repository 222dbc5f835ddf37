//! The work queue behind every level-triggered loop.
//!
//! A key waits at most once however often it is added, and is never worked on twice at the same time. A key that is
//! added while it is being worked on is worked on again. A failure, or a panic, is retried with a growing delay.
//! Namespaces take turns, so that a busy one does not starve the others.

mod aside;
mod lull;
mod state;
#[cfg(test)]
mod tests;
mod turns;

use std::borrow::Cow;
use std::fmt::Display;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flotilla_api::key::{Collection, ObjectKey};
use flotilla_metrics::{self as metrics, Label};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::aside::{Aside, LARGE};
pub use self::lull::Lull;
use self::state::{Runner, State};
use self::turns::Turns;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Early failures are mostly lost races, which are no news.
const QUIET_FAILURES: u32 = 8;
/// After beginning so many turns, a loop lets every other task have the thread. So what follows from those turns is
/// done before more are begun, and a backlog waits here, where namespaces take turns.
const STRIDE: usize = 2;

static DEPTHS: LazyLock<Family<Label, Gauge>> =
    LazyLock::new(|| metrics::register("workqueue_depth", "Keys waiting for a turn"));
static RUNNING: LazyLock<Family<Label, Gauge>> =
    LazyLock::new(|| metrics::register("workqueue_running", "Turns that are under way"));
static RETRIES: LazyLock<Family<Label, Counter>> =
    LazyLock::new(|| metrics::register("workqueue_retries", "Turns that failed"));
static TURNS: LazyLock<Family<Label, Histogram>> =
    LazyLock::new(|| metrics::durations("workqueue_work_duration_seconds", "Time that a turn took"));

/// What follows a turn that did not fail. `()` is [`Done`](Self::Done).
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// Nothing, until the key is added again.
    Done,
    /// Another turn, after the same growing delay as a failure. It holds what is waited for.
    Wait(Cow<'static, str>),
}

impl From<()> for Next {
    fn from((): ()) -> Self {
        Self::Done
    }
}

pub trait Key: Clone + Ord + Hash + Display + Send + 'static {
    /// Whose turn it uses.
    fn namespace(&self) -> Arc<str> {
        Arc::default()
    }
}

impl Key for ObjectKey {
    fn namespace(&self) -> Arc<str> {
        self.namespace.clone()
    }
}

impl Key for Collection {}

impl Key for Arc<str> {}

impl Key for &'static str {}

/// Clones share one queue.
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    name: &'static str,
    state: Mutex<State<K>>,
    changed: Notify,
}

/// A key whose turn another loop is taking. Unless it is settled, its own loop gets a turn when this is dropped.
pub struct Borrowed<K: Key> {
    queue: Queue<K>,
    key: K,
    is_settled: bool,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key> Queue<K> {
    /// `name` is the loop's, for the log and the metrics.
    pub fn new(name: &'static str) -> Self {
        let [depth, under_way] = [&DEPTHS, &RUNNING].map(|gauges| gauges.get_or_create_owned(&[("name", name)]));
        let state = State::new(depth, under_way);
        Self(Arc::new(Shared { name, state: Mutex::new(state), changed: Notify::new() }))
    }

    pub fn add(&self, key: K) {
        if self.0.state.lock().add(key) {
            self.0.changed.notify_one();
        }
    }

    /// For a change that a borrower may have made itself. That must look for any other once it has given the key back.
    pub fn add_unless_borrowed(&self, key: K) {
        if self.0.state.lock().running.get(&key) != Some(&Runner::Borrower) {
            self.add(key);
        }
    }

    /// Keeps the loop from a key, unless it is having a turn.
    pub fn borrow(&self, key: &K) -> Option<Borrowed<K>> {
        let is_taken = self.0.state.lock().take(key, Runner::Borrower);
        is_taken.then(|| Borrowed { queue: self.clone(), key: key.clone(), is_settled: false })
    }

    /// Lets each key that is added from now on go before those of its namespace that wait. For a loop that is about to
    /// start, and to look at all that exists.
    pub fn postpone(&self) {
        self.0.state.lock().postpone();
    }

    /// Adds a key later. Of several delays for one key, the one that ends first holds.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.0.state.lock().add_after(key, delay);
        self.0.changed.notify_one();
    }

    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// Returns once each of the `chosen` keys that has a turn ahead of it now has been seen with none.
    pub async fn flush(&self, chosen: impl Fn(&K) -> bool) {
        let mut left = {
            let State { wanted, running, .. } = &*self.0.state.lock();
            Vec::from_iter(wanted.keys().chain(running.keys()).filter(|key| chosen(key)).cloned())
        };
        while !left.is_empty() {
            tokio::time::sleep(FIRST_RETRY / 5 * (1 + left.len() as u32 / 100)).await;
            let State { wanted, running, failures, .. } = &*self.0.state.lock();
            let has_lost_a_race = |key| failures.get(key).is_some_and(|count| *count < QUIET_FAILURES / 2);
            left = Vec::from_iter(
                left.iter()
                    .filter(|key| wanted.contains_key(key) || running.contains_key(key) || has_lost_a_race(*key))
                    .cloned(),
            );
        }
    }

    /// Whether so many of a key's turns in a row have not ended as done that lost races cannot explain it.
    pub fn keeps_failing(&self, key: &K) -> bool {
        self.0.state.lock().failures.get(key).is_some_and(|failures| failures + 1 >= QUIET_FAILURES)
    }

    /// Works on up to `workers` keys at once, until it is dropped. Writes that are in flight together share a commit,
    /// so a loop that writes wants many more workers than there are cores.
    ///
    /// A quarter as many again stand by for namespaces that have no turn running, in case one namespace's turns all hang.
    pub async fn run<F, N, E>(&self, workers: usize, work: impl Fn(K) -> F)
    where
        F: Future<Output = Result<N, E>>,
        N: Into<Next>,
        E: Display,
    {
        self.run_by(K::namespace, workers, work).await;
    }

    /// The same, for keys that do not tell their namespace themselves.
    pub async fn run_by<F, N, E>(&self, namespace_of: impl Fn(&K) -> Arc<str>, workers: usize, work: impl Fn(K) -> F)
    where
        F: Future<Output = Result<N, E>>,
        N: Into<Next>,
        E: Display,
    {
        let (mut ready, mut turns, mut begun) = (Turns::new(), FuturesUnordered::new(), 0);
        loop {
            let arrived = std::mem::take(&mut self.0.state.lock().arrived);
            arrived.into_iter().for_each(|(key, urgency)| ready.push(namespace_of(&key), key, urgency));
            while turns.len() < workers + workers / 4 && begun < STRIDE {
                let Some((namespace, key)) = ready.begin(turns.len() >= workers) else { break };
                if !self.0.state.lock().begin(&key) {
                    ready.end(&namespace);
                    continue;
                }
                begun += 1;
                // Boxed, so that an idle loop holds no room for its largest turn.
                let turn = AssertUnwindSafe(Box::pin(work(key.clone()))).catch_unwind();
                let began = Instant::now();
                turns.push(turn.map(move |outcome| {
                    let outcome = outcome.map(|returned| returned.map(N::into).map_err(|error| error.to_string()));
                    (namespace, key, began, outcome.unwrap_or_else(|_| Err("a panic".into())))
                }));
            }
            let next_timer = self.0.state.lock().next_timer();
            tokio::select! {
                Some((namespace, key, began, outcome)) = turns.next() => {
                    ready.end(&namespace);
                    self.finish(key, began, outcome);
                }
                () = self.0.changed.notified() => {}
                () = tokio::task::yield_now(), if begun == STRIDE => begun = 0,
                () = tokio::time::sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {
                    self.0.state.lock().ring_timers();
                }
            }
            // Turns that never wait would otherwise keep this thread from every other task.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn finish(&self, key: K, began: Instant, outcome: Result<Next, String>) {
        let label = [("name", self.0.name)];
        TURNS.get_or_create(&label).observe(began.elapsed().as_secs_f64());
        let mut state = self.0.state.lock();
        state.end(&key);
        if outcome == Ok(Next::Done) {
            state.failures.remove(&key);
            return;
        }
        let failures = state.failures.get(&key).map_or(0, |count| count + 1);
        state.failures.insert(key.clone(), failures);
        if outcome.is_err() {
            RETRIES.get_or_create(&label).inc();
        }
        match (outcome, failures >= QUIET_FAILURES && failures.is_power_of_two()) {
            (Err(error), true) => {
                tracing::warn!(loop = self.0.name, %key, %error, failures, "still failing; will retry")
            }
            (Err(error), false) => tracing::debug!(loop = self.0.name, %key, %error, "will retry"),
            (Ok(Next::Wait(why)), true) => tracing::info!(loop = self.0.name, %key, %why, "still waiting"),
            (Ok(_), _) => {}
        }
        state.add_after(key, FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_RETRY));
    }
}

impl<K: Key> Borrowed<K> {
    /// Gives the key back as one that has had its turn.
    pub fn settle(mut self) {
        self.is_settled = true;
    }
}

impl<K: Key> Drop for Borrowed<K> {
    fn drop(&mut self) {
        let shared = &self.queue.0;
        let mut state = shared.state.lock();
        if !self.is_settled {
            state.add(self.key.clone());
        }
        if state.end(&self.key) {
            shared.changed.notify_one();
        }
    }
}
