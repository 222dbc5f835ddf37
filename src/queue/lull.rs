//! A short time for a key, in which its news can gather. Whatever is held back in it gets a turn at its end.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Key;

/// Each key's lull has a note of type `N`.
pub struct Lull<K, N = ()> {
    length: Duration,
    state: Mutex<State<K, N>>,
    begun: Notify,
}

struct State<K, N> {
    current: HashMap<K, Entry<N>>,
    ends: VecDeque<(Instant, K)>,
}

struct Entry<N> {
    is_owed: bool,
    note: N,
}

impl<K: Key, N: Default> Lull<K, N> {
    pub fn new(length: Duration) -> Self {
        Self {
            length,
            state: Mutex::new(State { current: HashMap::new(), ends: VecDeque::new() }),
            begun: Notify::new(),
        }
    }

    /// One that is on already is not made longer.
    pub fn begin(&self, key: &K) {
        let State { current, ends } = &mut *self.state.lock();
        if !current.contains_key(key) {
            if ends.is_empty() {
                self.begun.notify_one();
            }
            current.insert(key.clone(), Entry { is_owed: false, note: N::default() });
            ends.push_back((Instant::now() + self.length, key.clone()));
        }
    }

    pub fn is_on(&self, key: &K) -> bool {
        self.state.lock().current.contains_key(key)
    }

    /// Returns whether a lull is on and `can_wait` agrees. Otherwise the caller deals with all the key's news now.
    pub fn holds(&self, key: &K, can_wait: impl FnOnce(&mut N) -> bool) -> bool {
        self.state.lock().current.get_mut(key).is_some_and(|entry| {
            entry.is_owed = can_wait(&mut entry.note);
            entry.is_owed
        })
    }

    /// Ends each lull at its time, until it is dropped.
    pub async fn run(&self, wake: impl Fn(K)) {
        loop {
            let first = self.state.lock().ends.front().map(|(end, _)| *end);
            match first {
                Some(end) => sleep_until(end).await,
                None => self.begun.notified().await,
            }
            self.end_until(Instant::now()).into_iter().for_each(&wake);
        }
    }

    /// Returns the keys that are owed a turn.
    fn end_until(&self, now: Instant) -> Vec<K> {
        let State { current, ends } = &mut *self.state.lock();
        let over = ends.drain(..ends.partition_point(|(end, _)| *end <= now)).map(|(_, key)| key);
        let owed = over.filter(|key| current.remove(key).is_some_and(|entry| entry.is_owed)).collect();
        if ends.is_empty() {
            (*current, *ends) = Default::default();
        }
        owed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_what_is_still_held_at_the_end_gets_a_turn() {
        let (lull, began, woken) = (Lull::<&str>::new(Duration::from_secs(1)), Instant::now(), Mutex::new(Vec::new()));
        let news = async {
            assert!(!lull.holds(&"held", |()| true), "there is no lull yet");
            ["held", "quiet", "overtaken"].iter().for_each(|key| lull.begin(key));
            tokio::time::sleep(Duration::from_millis(500)).await;
            lull.begin(&"held");
            assert!(lull.holds(&"held", |()| true) && lull.holds(&"overtaken", |()| true));
            assert!(!lull.holds(&"overtaken", |()| false));
            tokio::time::sleep(Duration::from_secs(9)).await;
        };
        tokio::select! {
            () = lull.run(|key| woken.lock().push((key, began.elapsed().as_millis()))) => {}
            () = news => {}
        }
        assert_eq!((woken.into_inner(), lull.is_on(&"held")), (vec![("held", 1000)], false));
    }
}
