//! One request on its way: its route, what is to change in it and in its answer, and its line in the access log.
//!
//! However a request ends, dropping its `Call` counts it and logs it.

use std::cell::Cell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Worker;
use super::attempts::Attempts;
use super::mirror::Tap;
use crate::ingress::access_log::{self, Outcome};
use crate::ingress::message::{Changes, Client, Outbound, Refusal, Request};
use crate::ingress::routes::{Hop, Protocol, Route};

/// What the log says if the client left before it had an answer, as nginx's does.
const CLIENT_LEFT: u16 = 499;

pub struct Call {
    pub worker: Rc<Worker>,
    pub route: Arc<Route>,
    /// Among the route's.
    pub choice: usize,
    pub outbound: Outbound,
    pub reply: Changes,
    pub attempts: Attempts,
    /// For whoever reads the body, if the request is mirrored.
    pub tap: Option<Box<Tap>>,
    /// Its key in the owner's limiter.
    pub place: Option<IpAddr>,
    /// Bytes of the response's body.
    pub sent: Cell<u64>,
    /// Whether the endpoint has failed in a way that the status does not show.
    pub has_failed: Cell<bool>,
    pub is_head: bool,
    pub began: Instant,
    status: Cell<u16>,
    /// From the start of the last attempt.
    answered_in: Cell<Option<Duration>>,
    /// `None` for a request of the ingress's own, which is neither counted nor logged.
    line: Option<Vec<u8>>,
}

impl Call {
    /// It has no route yet. `request` is `None` for what cannot be read as one.
    pub fn new(worker: &Rc<Worker>, client: &Client, request: Option<&Request>) -> Self {
        let mut call = Self::aside(worker, worker.no_route.clone(), request.is_some_and(Request::is_idempotent));
        call.is_head = request.is_some_and(|request| request.method == "HEAD");
        call.line = Some(if worker.log.is_some() { access_log::begin(client, request) } else { Vec::new() });
        call
    }

    pub fn aside(worker: &Rc<Worker>, route: Arc<Route>, is_idempotent: bool) -> Self {
        worker.busy.set(worker.busy.get() + 1);
        let began = Instant::now();
        Self {
            worker: worker.clone(),
            route,
            choice: 0,
            outbound: Outbound::default(),
            reply: Changes::default(),
            attempts: Attempts::new(began, is_idempotent),
            tap: None,
            place: None,
            sent: Cell::new(0),
            has_failed: Cell::new(false),
            is_head: false,
            began,
            status: Cell::new(CLIENT_LEFT),
            answered_in: Cell::new(None),
            line: None,
        }
    }

    pub fn hop(&self) -> Result<&Hop, Refusal> {
        self.route.hop(self.choice)
    }

    pub fn wants_http2(&self) -> bool {
        self.hop().is_ok_and(|hop| match hop.protocol {
            Protocol::AsServiceSays => {
                self.worker.snapshot.borrow().directory.of(&hop.backend).is_some_and(|it| it.wants_http2)
            }
            protocol => protocol == Protocol::Http2,
        })
    }

    /// Notes that the head of its answer has come.
    pub fn answered(&self, status: u16) {
        self.status.set(status);
        self.answered_in.set(Some(self.attempts.began.elapsed()));
    }

    /// Notes that this is its answer.
    pub fn refuse(&self, refusal: &Refusal) {
        self.answered(refusal.status.as_u16());
        self.sent.set(if self.is_head { 0 } else { refusal.body().len() as u64 });
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.worker.busy.set(self.worker.busy.get() - 1);
        if let Some(key) = self.place {
            self.route.owner.limiter.leave(key);
        }
        if self.status.get() < CLIENT_LEFT && self.attempts.endpoint.is_some() {
            self.hop().iter().for_each(|hop| self.worker.end_outage(&hop.backend));
        }
        let Some(line) = &self.line else { return };
        let outcome = Outcome {
            status: self.status.get(),
            bytes: self.sent.get(),
            took: self.began.elapsed(),
            ingress: &self.route.owner.name,
            endpoint: self.attempts.endpoint,
            retries: self.attempts.retries,
        };
        self.route.owner.counts.add(self.worker.flights.seat, &outcome);
        if let Some(flight) = &self.attempts.flight {
            let waited = self.answered_in.get().unwrap_or_else(|| self.attempts.began.elapsed());
            flight.count(waited, outcome.status >= 500 || self.has_failed.get());
        }
        if let Some(log) = &self.worker.log {
            log.borrow_mut().finish(line, &outcome);
        }
    }
}
