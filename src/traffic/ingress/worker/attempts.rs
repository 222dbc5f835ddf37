//! A request's way to an endpoint: choosing, connecting, waiting, and trying elsewhere.
//!
//! Each attempt chooses from the endpoints as they are then, and counts as in flight in that cluster until the next.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::net::TcpStream;
use tokio_util::either::Either;

use super::call::Call;
use super::pool::{Line, Upstream};
use super::socket::Stream;
use super::timer::Timer;
use crate::ingress::backends::{Directory, Pick};
use crate::ingress::filters::Preference;
use crate::ingress::health::{Failure, Patient};
use crate::ingress::message::Refusal;
use crate::ingress::meters::Flight;

/// How often a request may be sent again. One that crashes its server must not go through the whole fleet.
const MAX_REPLAYS: u8 = 2;
/// For this long after a back end has lost its last endpoint, requests wait for the hub to name another.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
/// After this long with no answer, a probe finds out whether the endpoint is still there.
const DOUBT: Duration = Duration::from_millis(500);
const NOT_EXPORTED: Refusal =
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "no cluster reports this route's Service: it may not be exported");

pub struct Attempts {
    pub preference: Option<Box<Preference>>,
    /// These three are of the last attempt.
    pub began: Instant,
    pub endpoint: Option<SocketAddr>,
    pub flight: Option<Flight>,
    pub retries: u32,
    failed: Vec<SocketAddr>,
    /// Of the last failure, and whether waiting may mend it.
    cause: Option<(Refusal, bool)>,
    replays_left: u8,
}

#[derive(PartialEq)]
pub enum Stall {
    Slow,
    /// The endpoint has gone without a word, and another can take the request.
    Silent,
}

impl Attempts {
    pub fn new(began: Instant, is_idempotent: bool) -> Self {
        let replays_left = if is_idempotent { MAX_REPLAYS } else { 0 };
        Self {
            preference: None,
            began,
            endpoint: None,
            flight: None,
            retries: 0,
            failed: Vec::new(),
            cause: None,
            replays_left,
        }
    }
}

impl Call {
    /// The choice that has the endpoint in the client's cookie.
    pub fn sticky_choice(&self, directory: &Directory) -> Option<usize> {
        let Preference::Cookie { shown: Some(token), .. } = **self.attempts.preference.as_ref()? else { return None };
        let has = |index: &usize| directory.of(&self.route.hop(*index).ok()?.backend)?.by_token(token);
        (0..self.route.choices.len()).find(|index| has(index).is_some())
    }

    /// An HTTP/1.1 connection to some endpoint.
    pub async fn upstream(&mut self) -> Result<Upstream, Refusal> {
        loop {
            let line = self.choose().await?;
            if let Some(upstream) = self.worker.pool.take(line) {
                return Ok(upstream);
            }
            if let Some(stream) = Box::pin(self.connect(line.address, false)).await? {
                return Ok(Upstream::new(line, stream));
            }
        }
    }

    pub async fn choose(&mut self) -> Result<Line, Refusal> {
        loop {
            if let Some(line) = self.pick()? {
                return Ok(line);
            }
            Box::pin(self.in_time(tokio::time::sleep(PAUSE))).await?;
            self.attempts.failed.clear();
            self.attempts.began = Instant::now();
        }
    }

    /// `None` if there is none now, but one may come.
    fn pick(&mut self) -> Result<Option<Line>, Refusal> {
        let (worker, hop, attempts) = (&self.worker, self.route.hop(self.choice)?, &mut self.attempts);
        let (snapshot, shunned) = (worker.snapshot.borrow(), worker.shunned.borrow());
        let endpoints = snapshot.directory.of(&hop.backend).ok_or(Refusal::NO_ENDPOINT)?;
        if let Some(fault) = &endpoints.fault {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, fault.cause));
        }
        let Some(drawn) = endpoints.pick(worker.next_turn(), &attempts.failed, |group, at| shunned.has(group, at))
        else {
            let absent = if endpoints.is_exported { Refusal::NO_ENDPOINT } else { NOT_EXPORTED };
            let (cause, may_pass) =
                attempts.cause.clone().filter(|_| !attempts.failed.is_empty()).unwrap_or((absent, true));
            let waits = may_pass && worker.outage_began(&hop.backend).min(self.began).elapsed() < PATIENCE;
            return if waits { Ok(None) } else { Err(cause) };
        };
        let is_usable = |Pick { group, address }: Pick| {
            let (group, is_last_resort) = (&endpoints.groups[group], endpoints.groups[drawn.group].standby);
            !shunned.surely_has(group, address)
                && !attempts.failed.contains(&address)
                && (!group.standby || is_last_resort)
        };
        let preferred = attempts.preference.as_deref().and_then(|preference| match preference {
            Preference::Cookie { shown, .. } => endpoints.by_token((*shown)?).filter(|pick| is_usable(*pick)),
            Preference::Hash(key) => endpoints.by_hash(*key, is_usable),
        });
        let Pick { group, address } = preferred.unwrap_or(drawn);
        if let Some(preference) = &attempts.preference {
            preference.remember(endpoints.token(address), &mut self.reply);
        }
        if attempts.endpoint.replace(address).is_some() {
            attempts.retries += 1;
            attempts.began = Instant::now();
        }
        attempts.flight = endpoints.listings.get(group).map(|listing| listing.begin(&worker.flights, address.ip()));
        Ok(Some(Line { address, tls: hop.tls.as_ref().map_or(0, |tls| tls.id) }))
    }

    /// `None` if this endpoint has failed, and another may be tried.
    pub async fn connect(&mut self, address: SocketAddr, is_http2: bool) -> Result<Option<Stream>, Refusal> {
        let (limit, tls) = (self.route.connect_timeout, self.hop()?.tls.clone());
        let connecting = async {
            let stream = tokio::time::timeout(limit, TcpStream::connect(address)).await??;
            stream.set_nodelay(true).map(|()| stream)
        };
        let stream = match self.in_time(connecting).await? {
            Ok(stream) => stream,
            Err(error) => {
                let failure = Failure::of(&error);
                if let Some(failure) = failure {
                    self.worker.health.failed(Patient { address, limit }, failure);
                }
                let cause = match failure {
                    Some(Failure::Refused) => "the endpoint refused the connection",
                    Some(Failure::Silent) => "the endpoint cannot be reached from the ingress",
                    None => "the ingress has run out of files or ports",
                };
                self.blame(address, &error, cause, true);
                return Ok(None);
            }
        };
        let Some(tls) = tls else { return Ok(Some(Either::Left(stream))) };
        let securing =
            async { tokio::time::timeout(self.route.timeout.min(5 * limit), tls.connect(stream, is_http2)).await? };
        match self.in_time(securing).await? {
            Ok(stream) => Ok(Some(Either::Right(Either::Right(Box::new(stream))))),
            Err(error) => {
                let (cause, may_pass) =
                    tls_cause(&error).map_or(("the endpoint broke off the TLS handshake", true), |it| (it, false));
                self.blame(address, &error, cause, may_pass);
                Ok(None)
            }
        }
    }

    pub fn blame(&mut self, address: SocketAddr, error: &dyn std::error::Error, cause: &'static str, may_pass: bool) {
        self.worker.warn(format_args!("endpoint {address} of {} failed: {error}", self.route.owner.name));
        self.attempts.failed.push(address);
        self.attempts.cause = Some((Refusal::new(StatusCode::BAD_GATEWAY, cause), may_pass));
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        match self.route.deadline {
            Some(limit) => {
                tokio::time::timeout_at((self.began + limit).into(), work).await.map_err(|_| Refusal::SLOW_ENDPOINT)
            }
            None => Ok(work.await),
        }
    }

    /// When this attempt must have ended, whatever its progress.
    pub fn deadline(&self) -> Option<Instant> {
        let attempt = self.route.attempt_deadline.map(|limit| self.attempts.began + limit);
        self.route.deadline.map(|limit| self.began + limit).into_iter().chain(attempt).min()
    }

    /// Guards an exchange. A connection that was open already takes a request even if its other end is gone, so while
    /// `is_waiting` for the answer's head, this has the endpoint probed.
    pub async fn attend<T>(
        &self,
        timer: &Timer,
        mut work: Pin<&mut impl Future<Output = T>>,
        is_waiting: impl Fn() -> bool,
        is_replayable: bool,
    ) -> Result<T, Stall> {
        let mut look = self.attempts.began + DOUBT;
        loop {
            match timer.guard_until(is_waiting().then_some(look), work.as_mut()).await {
                Some(outcome) => return Ok(outcome),
                None if timer.has_passed() => return Err(Stall::Slow),
                None if is_waiting() && self.finds_silence() && is_replayable => return Err(Stall::Silent),
                // Ever more rarely, since there may be thousands of long polls.
                None => look = Instant::now() + DOUBT.max(self.attempts.began.elapsed() / 8),
            }
        }
    }

    /// Whether the request had better go elsewhere.
    fn finds_silence(&self) -> bool {
        let (Some(address), Ok(hop)) = (self.attempts.endpoint, self.hop()) else { return false };
        let (snapshot, shunned) = (self.worker.snapshot.borrow(), self.worker.shunned.borrow());
        if shunned.endpoints.get(&address) != Some(&Failure::Silent) {
            self.worker.health.doubt(Patient { address, limit: self.route.connect_timeout });
            return false;
        }
        let mut groups = snapshot.directory.of(&hop.backend).into_iter().flat_map(|endpoints| &endpoints.groups);
        self.attempts.replays_left > 0 && groups.any(|group| group.addresses.iter().any(|it| !shunned.has(group, *it)))
    }

    /// After a connection ended with no answer: whether the request goes out again. The endpoint may have acted on it.
    pub fn may_replay(&mut self, upstream: &Upstream) -> bool {
        self.worker.pool.close_idle(upstream.line);
        // A server may close an idle connection at any moment, so that is no reason to shun it.
        self.spend_replay(upstream.line.address, !upstream.is_reused)
    }

    pub fn spend_replay(&mut self, address: SocketAddr, is_to_blame: bool) -> bool {
        let attempts = &mut self.attempts;
        let Some(left) = attempts.replays_left.checked_sub(1) else { return false };
        attempts.replays_left = left;
        if is_to_blame {
            attempts.failed.push(address);
            attempts.cause = Some((Refusal::NO_ANSWER, true));
            if let Some(flight) = attempts.flight.take() {
                flight.count(attempts.began.elapsed(), true);
            }
        }
        true
    }
}

/// `None` if it was not TLS itself that failed.
pub fn tls_cause(error: &io::Error) -> Option<&'static str> {
    use rustls::{CertificateError as Bad, Error};
    Some(match error.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(Bad::NotValidForName | Bad::NotValidForNameContext { .. }) => {
            "the endpoint's certificate is for another name"
        }
        Error::InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => {
            "the endpoint's certificate has expired"
        }
        Error::InvalidCertificate(_) => "the endpoint's certificate is not one that this route trusts",
        Error::AlertReceived(_) => {
            "the endpoint refused the TLS handshake: it may want a client certificate, or another"
        }
        _ => "the endpoint does not speak TLS 1.2 or 1.3",
    })
}
