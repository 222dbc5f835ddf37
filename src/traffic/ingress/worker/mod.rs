//! A thread that serves requests. It has its own runtime, listening sockets, connections to endpoints, counters and log
//! buffer, so a request takes no lock and never changes threads.

mod accept;
mod call;
mod downgrade;
mod exchange;
mod grpc;
mod http1;
mod http2;
mod pool;
mod relay;
mod socket;
mod timer;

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
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::pool::Pool;
use super::Settings;
use super::access_log::Buffer;
use super::routes::{Backend, BackendId, Route, Table};

const TICK: Duration = Duration::from_millis(250);
/// When draining, a connection that is in use at all gets this long to send one more request and hear that it is the last.
const LAST_CALL: Duration = Duration::from_secs(1);
/// An outage is over when no request has met it for this long.
const OUTAGE_MEMORY: Duration = Duration::from_secs(30);

/// What a thread starts with.
pub struct Parts {
    pub index: usize,
    pub settings: Arc<Settings>,
    pub tables: watch::Receiver<Arc<Table>>,
    /// Each with its acceptor, if it speaks TLS.
    pub listeners: Vec<(TcpListener, Option<TlsAcceptor>)>,
    pub max_connections: usize,
    pub log: Option<Buffer>,
    pub no_route: Route,
    pub draining: CancellationToken,
}

struct Worker {
    index: usize,
    settings: Arc<Settings>,
    /// With this thread's own copies of the routes, whose reference counts no other core touches.
    table: RefCell<(Arc<Table>, Vec<Rc<Route>>)>,
    no_route: Rc<Route>,
    pool: Pool,
    log: Option<RefCell<Buffer>>,
    turn: Cell<u64>,
    /// When requests first and last found no endpoint.
    outages: RefCell<HashMap<BackendId, (Instant, Instant)>>,
    /// Requests in flight.
    busy: Cell<usize>,
    has_warned: Cell<bool>,
    draining: CancellationToken,
    /// The same, without the token's lock.
    is_draining: Cell<bool>,
}

/// Serves until it is told to drain, and then until its requests are done or their time is up.
pub fn run(mut parts: Parts) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default())?;
    let worker = Rc::new(Worker {
        index: parts.index,
        settings: parts.settings,
        table: RefCell::default(),
        no_route: Rc::new(parts.no_route),
        pool: Pool::default(),
        log: parts.log.map(RefCell::new),
        turn: Cell::new(rand::random()),
        outages: RefCell::default(),
        busy: Cell::new(0),
        has_warned: Cell::new(false),
        draining: parts.draining.child_token(),
        is_draining: Cell::new(false),
    });
    worker.adopt(parts.tables.borrow_and_update().clone());
    runtime.block_on(async {
        let room = parts.max_connections / parts.listeners.len().max(1);
        for (listener, tls) in parts.listeners {
            spawn_local(accept::run(worker.clone(), tokio::net::TcpListener::from_std(listener)?, tls, room));
        }
        spawn_local(keep_house(worker.clone(), parts.tables));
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

async fn keep_house(worker: Rc<Worker>, mut tables: watch::Receiver<Arc<Table>>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for count in 0u64.. {
        tokio::select! {
            Ok(()) = tables.changed() => worker.adopt(tables.borrow_and_update().clone()),
            _ = ticks.tick() => worker.tick(count % 8 == 0),
        }
    }
}

impl Worker {
    fn adopt(&self, table: Arc<Table>) {
        let routes = table.routes.iter().cloned().map(Rc::new).collect();
        self.table.replace((table, routes));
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

    fn route(&self, host: &str, path: &str) -> Option<Rc<Route>> {
        let (table, routes) = &*self.table.borrow();
        routes.get(table.find(host, path)?).cloned()
    }

    fn backend(&self, id: &BackendId) -> Option<Arc<Backend>> {
        self.table.borrow().0.backends.get(id).cloned()
    }

    /// Steps by the golden ratio, which spreads any run of turns evenly over the range.
    fn next_turn(&self) -> u64 {
        self.turn.replace(self.turn.get().wrapping_add(0x9E37_79B9_7F4A_7C15))
    }

    fn outage_began(&self, id: &BackendId) -> Instant {
        let (now, mut outages) = (Instant::now(), self.outages.borrow_mut());
        let (first, last) = outages.entry(id.clone()).or_insert((now, now));
        *last = now;
        *first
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
