//! Counts connections, so that they never take all the file descriptors and a health check always gets in.
//!
//! A connection is a stranger until it has sent a request with good credentials. Anyone can open those, so there is room
//! for few, and the oldest gives way to a new one. A tunnel gives way too: without it an agent still delivers, and
//! without its other connection its cluster would be taken for dead.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_metrics::{Label, register};
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::limits;

const MAX_STRANGERS: usize = 512;
/// No stranger is closed sooner, or a crowd of honest clients would push each other out before any had got in.
const GRACE: Duration = Duration::from_secs(1);

static CONNECTIONS: LazyLock<Family<Label, Gauge>> =
    LazyLock::new(|| register("flotilla_connections", "Open connections to the API"));

pub(super) struct Census {
    max_strangers: usize,
    max_known: usize,
    state: Mutex<State>,
    stranger_left: Notify,
}

#[derive(Default)]
struct State {
    /// By order of arrival.
    strangers: BTreeMap<u64, (Instant, CancellationToken)>,
    arrivals: u64,
    known: usize,
    /// Those among the known that are tunnels.
    tunnels: BTreeMap<u64, CancellationToken>,
}

/// One connection's place, until it is dropped.
pub(super) struct Entry {
    census: Arc<Census>,
    number: u64,
    evicted: CancellationToken,
    is_known: AtomicBool,
}

impl Census {
    /// Raises the limit on open files as far as it goes, as Go programs do: the usual 1,024 would be too few.
    pub fn of_this_process() -> Arc<Self> {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
        Self::within(getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize))
    }

    /// Leaves at least a quarter of `files` to the store, the members and the webhooks.
    fn within(files: usize) -> Arc<Self> {
        let max_strangers = (files / 8).clamp(1, MAX_STRANGERS);
        let max_known = (files / 4 * 3).saturating_sub(max_strangers);
        Arc::new(Self { max_strangers, max_known, state: Mutex::default(), stranger_left: Notify::new() })
    }

    /// Waits for room, for no longer than [`GRACE`].
    pub async fn enter(self: &Arc<Self>) -> Entry {
        loop {
            match self.try_enter() {
                Ok(entry) => return entry,
                Err(then) => drop(timeout_at(then, self.stranger_left.notified()).await),
            }
        }
    }

    /// Or else when there will be room.
    fn try_enter(self: &Arc<Self>) -> Result<Entry, Instant> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.strangers.len() >= self.max_strangers
            && let Some(oldest) = state.strangers.first_entry()
        {
            let safe_until = oldest.get().0 + GRACE;
            if now < safe_until {
                return Err(safe_until);
            }
            oldest.remove().1.cancel();
        }
        state.arrivals += 1;
        let (number, evicted) = (state.arrivals, CancellationToken::new());
        state.strangers.insert(number, (now, evicted.clone()));
        state.publish();
        Ok(Entry { census: self.clone(), number, evicted, is_known: AtomicBool::new(false) })
    }
}

impl Entry {
    /// Cancelled when the connection must be closed to make room.
    pub fn evicted(&self) -> CancellationToken {
        self.evicted.clone()
    }

    /// It has shown good credentials. If there is no room, it stays a stranger.
    pub fn make_known(&self) -> Result<(), ApiError> {
        if self.is_known.load(Relaxed) {
            return Ok(());
        }
        let mut state = self.census.state.lock();
        if state.known >= self.census.max_known && !self.is_known.load(Relaxed) {
            state.tunnels.pop_last().ok_or_else(|| state.refusal())?.1.cancel();
        }
        state.known += usize::from(!self.is_known.swap(true, Relaxed));
        self.stop_being_a_stranger(&mut state);
        Ok(())
    }

    /// Refused when room is short, so that it does not take the place of one that has just given way.
    pub fn make_tunnel(&self) -> Result<CancellationToken, ApiError> {
        let (mut state, max_known) = (self.census.state.lock(), self.census.max_known);
        if state.known > max_known - max_known / 10 {
            return Err(state.refusal());
        }
        state.tunnels.insert(self.number, self.evicted());
        Ok(self.evicted())
    }

    fn stop_being_a_stranger(&self, state: &mut State) {
        state.strangers.remove(&self.number);
        state.publish();
        self.census.stranger_left.notify_one();
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut state = self.census.state.lock();
        state.tunnels.remove(&self.number);
        state.known -= usize::from(self.is_known.load(Relaxed));
        self.stop_being_a_stranger(&mut state);
    }
}

impl State {
    fn refusal(&self) -> ApiError {
        let known = self.known;
        limits::too_many(format_args!("this server holds {known} connections, all that its limit on open files allows"))
    }

    fn publish(&self) {
        for (is_known, count) in [("false", self.strangers.len()), ("true", self.known)] {
            CONNECTIONS.get_or_create(&[("authenticated", is_known)]).set(count as i64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_oldest_stranger_gives_way_once_it_has_had_its_chance() {
        let (census, began) = (Census::within(16), Instant::now());
        let known = census.enter().await;
        known.make_known().unwrap();
        let (first, second) = (census.enter().await, census.enter().await);
        assert_eq!(began.elapsed(), Duration::ZERO);
        let third = census.enter().await;
        assert_eq!(began.elapsed(), GRACE);
        let evicted = [&known, &first, &second, &third].map(|entry| entry.evicted().is_cancelled());
        assert_eq!(evicted, [false, true, false, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn known_connections_leave_files_for_everything_else() {
        let (census, mut entries) = (Census::within(16), Vec::new());
        for _ in 0..10 {
            entries.push(census.enter().await);
            entries.iter().for_each(|entry| entry.make_known().unwrap());
        }
        let late = census.enter().await;
        assert_eq!(late.make_known().unwrap_err().code, 429);
        entries.pop();
        late.make_known().unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_tunnel_gives_way_to_any_other_known_connection() {
        let (census, mut entries, mut tunnels) = (Census::within(16), Vec::new(), Vec::new());
        for _ in 0..10 {
            let entry = census.enter().await;
            entry.make_known().unwrap();
            tunnels.extend(entry.make_tunnel());
            entries.push(entry);
        }
        assert_eq!(tunnels.len(), 9);
        census.enter().await.make_known().unwrap();
        assert_eq!(tunnels.iter().filter(|tunnel| tunnel.is_cancelled()).count(), 1);
    }
}
