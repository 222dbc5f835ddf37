//! A thread that serves requests. It has its own runtime, listening sockets, connections to endpoints, counters and log
//! buffer, so a request never changes threads, and an ordinary one waits for no lock.

mod accept;
mod admit;
mod aside;
mod attempts;
mod auth;
mod call;
mod downgrade;
mod exchange;
mod http1;
mod http2;
mod mirror;
mod multiplex;
mod pool;
mod pulse;
mod relay;
mod replay;
mod socket;
mod timer;
mod upgrade;
mod vigil;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

pub use self::accept::Door;
use self::pool::Pool;
use super::access_log::Buffer;
use super::backends::Backend;
use super::health::{Health, Shunned};
use super::meters::Flights;
use super::routes::Route;
use super::{Settings, Snapshot};

const TICK: Duration = Duration::from_millis(250);
/// When draining, a connection that is in use at all gets this long to send one more request and hear that it is the last.
const LAST_CALL: Duration = Duration::from_secs(1);
/// An outage is over with an answer, or when no request has met it for this long.
const OUTAGE_MEMORY: Duration = Duration::from_secs(30);

/// What a thread starts with.
pub struct Parts {
    pub flights: Arc<Flights>,
    pub settings: Arc<Settings>,
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub health: Arc<Health>,
    pub listeners: Vec<(TcpListener, Door)>,
    pub max_connections: usize,
    pub log: Option<Buffer>,
    pub no_route: Route,
    pub draining: CancellationToken,
}

struct Worker {
    flights: Arc<Flights>,
    settings: Arc<Settings>,
    snapshot: RefCell<Arc<Snapshot>>,
    health: Arc<Health>,
    shunned: RefCell<Shunned>,
    no_route: Arc<Route>,
    pool: Pool,
    log: Option<RefCell<Buffer>>,
    turn: Cell<u64>,
    /// When requests first and last found no endpoint, by where the back end is in memory.
    outages: RefCell<HashMap<*const Backend, (Instant, Instant)>>,
    /// Requests in flight.
    busy: Cell<usize>,
    /// Those of them that are for mirrors.
    mirrored: Cell<usize>,
    has_warned: Cell<bool>,
    draining: CancellationToken,
    /// The same, without the token's lock.
    is_draining: Cell<bool>,
}

/// Serves until it is told to drain, and then until its requests are done or their time is up.
pub fn run(mut parts: Parts) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    if parts.settings.has_spare_core {
        vigil::keep(&mut runtime, parts.flights.clone());
    }
    let runtime = runtime.enable_all().build_local(Default::default())?;
    let worker = Rc::new(Worker {
        flights: parts.flights,
        settings: parts.settings,
        snapshot: RefCell::new(parts.snapshots.borrow_and_update().clone()),
        health: parts.health,
        shunned: RefCell::default(),
        no_route: Arc::new(parts.no_route),
        pool: Pool::default(),
        log: parts.log.map(RefCell::new),
        turn: Cell::new(rand::random()),
        outages: RefCell::default(),
        busy: Cell::new(0),
        mirrored: Cell::new(0),
        has_warned: Cell::new(false),
        draining: parts.draining.child_token(),
        is_draining: Cell::new(false),
    });
    runtime.block_on(async {
        let room = parts.max_connections / parts.listeners.len().max(1);
        for (listener, door) in parts.listeners {
            spawn_local(accept::run(worker.clone(), tokio::net::TcpListener::from_std(listener)?, door, room));
        }
        spawn_local(keep_house(worker.clone(), parts.snapshots));
        worker.draining.cancelled().await;
        worker.is_draining.set(true);
        let began = Instant::now();
        while began.elapsed() < LAST_CALL || (worker.busy.get() > 0 && began.elapsed() < worker.settings.drain_timeout)
        {
            tokio::time::sleep(TICK).await;
        }
        // HTTP/2 may still be writing the end of a response.
        tokio::time::sleep(TICK).await;
        Ok(())
    })
}

async fn keep_house(worker: Rc<Worker>, mut snapshots: watch::Receiver<Arc<Snapshot>>) {
    let mut shunned = worker.health.subscribe();
    shunned.mark_changed();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for count in 0u64.. {
        tokio::select! {
            Ok(()) = snapshots.changed() => drop(worker.snapshot.replace(snapshots.borrow_and_update().clone())),
            Ok(()) = shunned.changed() => worker.shun(shunned.borrow_and_update().clone()),
            _ = ticks.tick() => worker.tick(count % 8 == 0),
        }
    }
}

impl Worker {
    fn shun(&self, shunned: Shunned) {
        self.pool.forget(|address| shunned.endpoints.contains_key(&address));
        self.shunned.replace(shunned);
    }

    fn tick(&self, sweeps: bool) {
        if let Some(log) = &self.log {
            log.borrow_mut().flush();
        }
        if sweeps {
            self.pool.sweep();
            self.outages.borrow_mut().retain(|_, (_, last)| last.elapsed() < OUTAGE_MEMORY);
            self.has_warned.set(false);
        }
    }

    /// At random, since a second run of even turns would fall in step with that for the endpoints.
    fn choose(&self, route: &Route) -> Option<usize> {
        route.choose(if route.choices.len() > 1 { rand::random() } else { 0 })
    }

    /// Steps by the golden ratio, which spreads any run of turns evenly over the range.
    fn next_turn(&self) -> u64 {
        self.turn.replace(self.turn.get().wrapping_add(0x9E37_79B9_7F4A_7C15))
    }

    fn outage_began(&self, backend: &Backend) -> Instant {
        let (now, mut outages) = (Instant::now(), self.outages.borrow_mut());
        let (first, last) = outages.entry(backend).or_insert((now, now));
        *last = now;
        *first
    }

    fn end_outage(&self, backend: &Backend) {
        let mut outages = self.outages.borrow_mut();
        if !outages.is_empty() {
            outages.remove(&std::ptr::from_ref(backend));
        }
    }

    fn is_draining(&self) -> bool {
        self.is_draining.get()
    }

    /// Once between two sweeps at most, so that an outage under load does not flood the log.
    fn warn(&self, message: fmt::Arguments) {
        if !self.has_warned.replace(true) {
            tracing::warn!("{message}");
        }
    }
}
