//! The work queue behind every level-triggered loop.
//!
//! A key waits at most once however often it is added, and is never worked on twice at the same time. A key that is
//! added while it is being worked on is worked on again. A failure, or a panic, is retried with a growing delay.
//! Namespaces take turns, so that a busy one does not starve the others.

mod aside;
mod turns;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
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
use self::turns::Turns;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Early failures are mostly lost races, which are no news.
const QUIET_FAILURES: u32 = 8;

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

struct State<K> {
    /// Ready for a turn. `run` sorts them by namespace, since `add` is called inside each write.
    arrived: Vec<K>,
    /// Ready, or to be so when its current turn ends.
    wanted: HashSet<K>,
    running: HashSet<K>,
    timers: BTreeSet<(Instant, K)>,
    due: HashMap<K, Instant>,
    failures: HashMap<K, u32>,
    /// Shared by the queues of one name.
    depth: Gauge,
    under_way: Gauge,
}

impl<K> Drop for State<K> {
    fn drop(&mut self) {
        self.depth.dec_by(self.wanted.len() as i64);
        self.under_way.dec_by(self.running.len() as i64);
    }
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key> Queue<K> {
    /// `name` is the loop's, for the log and the metrics.
    pub fn new(name: &'static str) -> Self {
        let state = State {
            arrived: Vec::new(),
            wanted: HashSet::new(),
            running: HashSet::new(),
            timers: BTreeSet::new(),
            due: HashMap::new(),
            failures: HashMap::new(),
            depth: DEPTHS.get_or_create_owned(&[("name", name)]),
            under_way: RUNNING.get_or_create_owned(&[("name", name)]),
        };
        Self(Arc::new(Shared { name, state: Mutex::new(state), changed: Notify::new() }))
    }

    pub fn add(&self, key: K) {
        self.0.state.lock().add(key);
        self.0.changed.notify_one();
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
            Vec::from_iter(wanted.iter().chain(running).filter(|key| chosen(key)).cloned())
        };
        while !left.is_empty() {
            tokio::time::sleep(FIRST_RETRY / 5 * (1 + left.len() as u32 / 100)).await;
            let State { wanted, running, failures, .. } = &*self.0.state.lock();
            let has_lost_a_race = |key| failures.get(key).is_some_and(|count| *count < QUIET_FAILURES / 2);
            left = Vec::from_iter(
                left.iter()
                    .filter(|key| wanted.contains(key) || running.contains(key) || has_lost_a_race(*key))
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
        let (mut ready, mut turns) = (Turns::new(), FuturesUnordered::new());
        loop {
            let arrived = std::mem::take(&mut self.0.state.lock().arrived);
            arrived.into_iter().for_each(|key| ready.push(namespace_of(&key), key));
            while turns.len() < workers + workers / 4 {
                let Some((namespace, key)) = ready.begin(turns.len() >= workers) else { break };
                self.0.state.lock().begin(&key);
                // Boxed, so that an idle loop holds no room for its largest turn.
                let turn = AssertUnwindSafe(Box::pin(work(key.clone()))).catch_unwind();
                let began = Instant::now();
                turns.push(turn.map(move |outcome| {
                    let outcome = outcome.map(|returned| returned.map(N::into).map_err(|error| error.to_string()));
                    (namespace, key, began, outcome.unwrap_or_else(|_| Err("a panic".into())))
                }));
            }
            let next_timer = self.0.state.lock().timers.first().map(|(due, _)| *due);
            tokio::select! {
                Some((namespace, key, began, outcome)) = turns.next() => {
                    ready.end(&namespace);
                    self.finish(key, began, outcome);
                }
                () = self.0.changed.notified() => {}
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
        state.running.remove(&key);
        state.under_way.dec();
        if state.wanted.contains(&key) {
            state.arrived.push(key.clone());
        }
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

impl<K: Key> State<K> {
    fn add(&mut self, key: K) {
        if !self.wanted.insert(key.clone()) {
            return;
        }
        self.depth.inc();
        if !self.running.contains(&key) {
            self.arrived.push(key);
        }
    }

    fn add_after(&mut self, key: K, delay: Duration) {
        let Some(due) = Instant::now().checked_add(delay) else { return };
        match self.due.get(&key) {
            Some(earlier) if *earlier <= due => return,
            Some(later) => drop(self.timers.remove(&(*later, key.clone()))),
            None => {}
        }
        self.due.insert(key.clone(), due);
        self.timers.insert((due, key));
    }

    fn ring_timers(&mut self) {
        let now = Instant::now();
        while self.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.due.remove(&key);
            self.add(key);
        }
    }

    fn begin(&mut self, key: &K) {
        self.wanted.remove(key);
        if self.running.insert(key.clone()) {
            self.under_way.inc();
        }
        self.depth.dec();
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::error::ApiError;
    use flotilla_api::well_known::SECRETS;

    use super::*;

    impl Key for u32 {}

    /// Runs the queue for a minute of paused time. Each turn takes 10 ms; returns when each began, in milliseconds.
    async fn turns(queue: &Queue<u32>, act: impl Fn(u32, usize) -> Result<(), ApiError>) -> Vec<(u32, u128)> {
        let (began, seen) = (Instant::now(), Mutex::new(Vec::new()));
        let run = queue.run(4, async |key| {
            seen.lock().push((key, began.elapsed().as_millis()));
            let count = seen.lock().len();
            let outcome = act(key, count);
            tokio::time::sleep(Duration::from_millis(10)).await;
            outcome
        });
        tokio::time::timeout(Duration::from_secs(60), run).await.unwrap_err();
        seen.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_during_its_turn_gets_one_more_turn_afterwards() {
        let queue = Queue::new("test");
        (0..3).for_each(|_| queue.add(1));
        let seen = turns(&queue, |key, count| {
            (0..2).filter(|_| count == 1).for_each(|_| queue.add(key));
            Ok(())
        });
        assert_eq!(seen.await, [(1, 0), (1, 10)]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_and_panics_are_retried_ever_later() {
        let queue = Queue::new("test");
        queue.add(1);
        let seen = turns(&queue, |_, count| match count {
            1 | 3 => Err(ApiError::unavailable("down")),
            2 => panic!("planted"),
            _ => Ok(()),
        });
        assert_eq!(seen.await, [(1, 0), (1, 15), (1, 25), (1, 55)]);
    }

    /// The order in which turns begin, if `keys` are added at the start. Those in the namespace `stuck` never end.
    async fn order(workers: usize, keys: &str) -> String {
        let (queue, seen) = (Queue::new("test"), Mutex::new(Vec::new()));
        let keys = keys.split(' ').filter_map(|key| key.split_once('/'));
        keys.for_each(|(namespace, name)| queue.add(SECRETS.key(namespace, name)));
        let run = queue.run(workers, async |key| {
            seen.lock().push(format!("{}/{}", key.namespace, key.name));
            match (&*key.namespace, &*key.name) {
                ("stuck", "4") => ["late", "later"].into_iter().for_each(|name| queue.add(SECRETS.key("b", name))),
                ("a", "2") => queue.add(SECRETS.key("c", "late")),
                _ => {}
            }
            if *key.namespace == *"stuck" { std::future::pending().await } else { Ok::<_, ApiError>(()) }
        });
        tokio::time::timeout(Duration::from_secs(60), run).await.unwrap_err();
        seen.into_inner().join(" ")
    }

    #[tokio::test(start_paused = true)]
    async fn namespaces_take_turns_and_a_newcomer_waits_for_one_round_at_most() {
        assert_eq!(order(1, "a/1 a/2 a/3 a/4 a/5 b/1 b/2 /1").await, "a/1 b/1 /1 a/2 b/2 a/3 c/late a/4 a/5");
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_whose_turns_hang_does_not_stop_the_others() {
        let seen = order(4, "stuck/1 stuck/2 stuck/3 stuck/4 stuck/5").await;
        assert_eq!(seen, "stuck/1 stuck/2 stuck/3 stuck/4 b/late b/later");
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_is_tried_again_and_counts_as_no_failure() {
        let (queue, count) = (Queue::<u32>::new("waiting"), Mutex::new(0));
        queue.add(1);
        let run = queue.run(1, async |_| {
            *count.lock() += 1;
            Ok::<_, ApiError>(if *count.lock() < 3 { Next::Wait("later".into()) } else { Next::Done })
        });
        tokio::time::timeout(Duration::from_secs(60), run).await.unwrap_err();
        assert_eq!((*count.lock(), RETRIES.get_or_create(&[("name", "waiting")]).get()), (3, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_delay_holds() {
        let queue = Queue::new("test");
        [900, 300, 600].into_iter().for_each(|millis| queue.add_after(1, Duration::from_millis(millis)));
        assert_eq!(turns(&queue, |_, _| Ok(())).await, [(1, 300)]);
    }
}
