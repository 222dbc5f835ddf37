//! One request on its way: its route, the endpoints that it has tried, and its line in the access log.
//!
//! However a request ends, dropping its `Call` counts it and logs it.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::net::TcpStream;

use super::Worker;
use super::pool::Upstream;
use crate::ingress::access_log::{self, Outcome};
use crate::ingress::message::{Body, Client, Refusal, Request};
use crate::ingress::routes::{Backend, Route};
use crate::proxy::sockets::is_local;

/// What the log says if the client left before it had an answer, as nginx's does.
const CLIENT_LEFT: u16 = 499;
/// How often a request may be sent again. One that crashes its server must not go through the whole fleet.
const MAX_REPLAYS: u8 = 2;
/// For this long after a back end has lost its last endpoint, requests wait for the hub to name another.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

pub struct Call {
    pub worker: Rc<Worker>,
    pub route: Rc<Route>,
    pub status: Cell<u16>,
    /// Bytes of the response's body.
    pub sent: Cell<u64>,
    pub is_head: bool,
    began: Instant,
    /// The route's back end as it is now, if the request had to wait.
    newer: Option<Arc<Backend>>,
    endpoint: Option<SocketAddr>,
    failed: Vec<SocketAddr>,
    replays_left: u8,
    retries: u32,
    line: Vec<u8>,
}

impl Call {
    /// For what cannot be read as a request.
    pub fn unreadable(worker: &Rc<Worker>, client: &Client) -> Self {
        Self::new(worker, client, None)
    }

    /// Finds the route, and says whether the request may take it.
    pub fn admit(worker: &Rc<Worker>, client: &Client, request: &Request) -> (Self, Result<(), Refusal>) {
        let mut call = Self::new(worker, client, Some(request));
        let verdict = call.find_route(client, request);
        (call, verdict)
    }

    fn new(worker: &Rc<Worker>, client: &Client, request: Option<&Request>) -> Self {
        worker.busy.set(worker.busy.get() + 1);
        Self {
            worker: worker.clone(),
            route: worker.no_route.clone(),
            status: Cell::new(CLIENT_LEFT),
            sent: Cell::new(0),
            is_head: request.is_some_and(|request| request.method == "HEAD"),
            began: Instant::now(),
            newer: None,
            endpoint: None,
            failed: Vec::new(),
            replays_left: if request.is_some_and(Request::is_idempotent) { MAX_REPLAYS } else { 0 },
            retries: 0,
            line: if worker.log.is_some() { access_log::begin(client, request) } else { Vec::new() },
        }
    }

    fn find_route(&mut self, client: &Client, request: &Request) -> Result<(), Refusal> {
        let (host, path) = (request.host(), request.path()?);
        self.route = self.worker.route(&host, &path).ok_or(Refusal::NO_ROUTE)?;
        if self.route.needs_tls && !client.is_secure(request) && !path.starts_with(ACME_CHALLENGES) {
            let text = format!("https://{host}{}", request.target).into();
            return Err(Refusal { status: StatusCode::PERMANENT_REDIRECT, text });
        }
        match request.body() {
            Body::Length(size) if size > self.route.max_body => Err(Refusal::LARGE_BODY),
            _ => Ok(()),
        }
    }

    /// Notes that this is its answer.
    pub fn refuse(&self, refusal: &Refusal) {
        self.status.set(refusal.status.as_u16());
        self.sent.set(if self.is_head { 0 } else { refusal.body().len() as u64 });
    }

    /// An HTTP/1.1 connection to some endpoint.
    pub async fn upstream(&mut self) -> Result<Upstream, Refusal> {
        loop {
            let address = self.choose().await?;
            if let Some(upstream) = self.worker.pool.take(address) {
                return Ok(upstream);
            }
            if let Some(stream) = Box::pin(self.connect(address)).await {
                return Ok(Upstream::new(address, stream));
            }
        }
    }

    pub async fn choose(&mut self) -> Result<SocketAddr, Refusal> {
        loop {
            let (backend, worker) = (self.newer.as_ref().unwrap_or(&self.route.backend), &self.worker);
            if let Some(address) = backend.pick(worker.next_turn(), &self.failed, |at| worker.pool.is_suspended(at)) {
                self.retries += u32::from(self.endpoint.replace(address).is_some());
                return Ok(address);
            }
            let id = backend.id.as_ref().ok_or(Refusal::NO_ENDPOINT)?;
            if worker.outage_began(id).min(self.began).elapsed() >= PATIENCE {
                return Err(if self.failed.is_empty() { Refusal::NO_ENDPOINT } else { Refusal::UNREACHABLE });
            }
            Box::pin(tokio::time::sleep(PAUSE)).await;
            self.newer = Some(worker.backend(id).ok_or(Refusal::NO_ENDPOINT)?);
            self.failed.clear();
        }
    }

    pub async fn connect(&mut self, address: SocketAddr) -> Option<TcpStream> {
        let connected = self.worker.pool.connect(address, self.route.connect_timeout).await;
        connected.map_err(|error| self.blame(address, &error)).ok()
    }

    pub fn blame(&mut self, address: SocketAddr, error: &io::Error) {
        self.failed.push(address);
        if is_local(error) {
            return self.worker.warn(format_args!("cannot open a connection to {address}: {error}"));
        }
        self.worker.warn(format_args!("endpoint {address} of {} failed: {error}", self.route.ingress));
        self.worker.pool.suspend(address);
    }

    /// After a connection ended with no answer: whether the request goes out again. The endpoint may have acted on it.
    pub fn may_replay(&mut self, upstream: &Upstream) -> bool {
        self.worker.pool.close_idle(upstream.address);
        // A server may close an idle connection at any moment, so that is no reason to shun it.
        self.failed.extend((!upstream.is_reused).then_some(upstream.address));
        self.replays_left.checked_sub(1).map(|left| self.replays_left = left).is_some()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let outcome = Outcome {
            status: self.status.get(),
            bytes: self.sent.get(),
            took: self.began.elapsed(),
            ingress: &self.route.ingress,
            endpoint: self.endpoint,
            retries: self.retries,
        };
        self.route.counts.add(self.worker.index, &outcome);
        if let Some(log) = &self.worker.log {
            log.borrow_mut().finish(&self.line, &outcome);
        }
        self.worker.busy.set(self.worker.busy.get() - 1);
    }
}
