//! One client's connection, from its first bytes through the choice of a server to its end.
//!
//! Nothing is sent to a server before the connect has succeeded, so trying another can never repeat a request.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Registry, Token};

use super::header::{self, Header};
use super::health::State;
use super::hello::{self, Hello};
use super::plan::{Cut, Listener};
use super::pool::{Lease, Pool};
use super::relay::{End, Flow, Scratch};
use super::sockets;

/// For a PROXY header and a ClientHello together.
const MAX_GREETING_BYTES: usize = 32 << 10;

/// What a session is given for its turn.
pub struct Turn<'a> {
    pub registry: &'a Registry,
    pub scratch: &'a mut Scratch,
    pub now: Instant,
    /// For the socket to a server.
    pub token: Token,
}

pub enum Next {
    /// For an event, or for the deadline.
    Wait,
    /// After the others have had a turn.
    Again,
    Close(Option<Cut>),
}

pub struct Session {
    pub listener: Arc<Listener>,
    pub deadline: Instant,
    client: End,
    server: Option<(End, Lease)>,
    stage: Stage,
}

enum Stage {
    Header(Box<Opening>),
    Hello(Box<Opening>),
    Connect(Box<Opening>, Arc<Pool>),
    Relay { up: Flow, down: Flow },
    Closed,
}

/// What is only needed until a server has answered.
struct Opening {
    source: SocketAddr,
    /// As a PROXY header gave it.
    destination: Option<SocketAddr>,
    received: Vec<u8>,
    tried: Vec<SocketAddr>,
}

/// The stage that follows, and what it waits for. With no `Next`, it can begin at once.
type Step = Result<(Stage, Option<Next>), Option<Cut>>;

impl Session {
    pub fn new(listener: Arc<Listener>, client: End, source: SocketAddr, now: Instant) -> Self {
        let opening = Box::new(Opening { source, destination: None, received: Vec::new(), tried: Vec::new() });
        let stage = if listener.expects_header_from(source.ip()) { Stage::Header } else { Stage::Hello }(opening);
        Self { deadline: now + listener.greeting_timeout, listener, client, server: None, stage }
    }

    pub fn note(&mut self, event: &Event, is_server: bool) {
        match &mut self.server {
            Some((server, _)) if is_server => server.note(event),
            _ if is_server => {}
            _ => self.client.note(event),
        }
    }

    pub fn has_dead_server(&self, now: Instant) -> bool {
        self.server.as_ref().is_some_and(|(_, server)| server.health.state(now) == State::Dead)
    }

    /// Gives up on the server. A client that has exchanged nothing with it yet can still have another.
    pub fn abandon_server(&mut self, now: Instant) -> Next {
        if let Stage::Connect(..) = self.stage {
            self.deadline = now;
            return Next::Again;
        }
        self.abort();
        Next::Close(Some(Cut::ServerDead))
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self, turn: &mut Turn) -> Next {
        loop {
            let step = match std::mem::replace(&mut self.stage, Stage::Closed) {
                Stage::Header(opening) => self.read_header(opening, turn),
                Stage::Hello(opening) => self.read_hello(opening, turn),
                Stage::Connect(opening, pool) => self.connect(opening, pool, turn),
                Stage::Relay { up, down } => self.relay(up, down, turn),
                Stage::Closed => Err(None),
            };
            let next;
            (self.stage, next) = step.unwrap_or_else(|cut| (Stage::Closed, Some(Next::Close(cut))));
            if let Some(next) = next {
                return next;
            }
        }
    }

    fn read_header(&mut self, mut opening: Box<Opening>, turn: &mut Turn) -> Step {
        match header::decode(&opening.received) {
            Header::Invalid => Err(Some(Cut::Greeting)),
            Header::Incomplete => self.receive(opening, Stage::Header, turn),
            Header::Complete { length, ends } => {
                opening.received.drain(..length);
                if let Some((source, destination)) = ends {
                    (opening.source, opening.destination) = (source, Some(destination));
                }
                Ok((Stage::Hello(opening), None))
            }
        }
    }

    fn read_hello(&mut self, opening: Box<Opening>, turn: &mut Turn) -> Step {
        let hello = if self.listener.waits_for_hello { hello::read(&opening.received) } else { Hello::Complete(None) };
        let Hello::Complete(host) = hello else { return self.receive(opening, Stage::Hello, turn) };
        let pool = self.listener.route(host.as_deref()).ok_or(Cut::NoRoute)?;
        Ok((Stage::Connect(opening, pool.clone()), None))
    }

    fn receive(&mut self, mut opening: Box<Opening>, stage: fn(Box<Opening>) -> Stage, turn: &mut Turn) -> Step {
        if turn.now >= self.deadline || opening.received.len() >= MAX_GREETING_BYTES {
            return Err(Some(Cut::Greeting));
        }
        match self.client.read(&mut turn.scratch.buffer) {
            Ok(None) => Ok((stage(opening), Some(Next::Wait))),
            Ok(Some(0)) | Err(_) => Err(None),
            Ok(Some(count)) => {
                opening.received.extend_from_slice(&turn.scratch.buffer[..count]);
                Ok((stage(opening), None))
            }
        }
    }

    fn connect(&mut self, mut opening: Box<Opening>, pool: Arc<Pool>, turn: &mut Turn) -> Step {
        if self.client.failed {
            return Err(None);
        }
        let (error, server) = match self.server.take() {
            None => {
                let may_try = opening.tried.len() <= pool.config.retries.into();
                let server = may_try.then(|| pool.choose(opening.source.ip(), &opening.tried, turn.now));
                let server = server.flatten().ok_or(Cut::NoServer)?;
                self.deadline = turn.now + pool.config.connect_timeout.0;
                match dial(server.address, turn) {
                    Ok(end) => {
                        self.server = Some((end, server));
                        return Ok((Stage::Connect(opening, pool), Some(Next::Wait)));
                    }
                    Err(error) => (error, server),
                }
            }
            Some((end, server)) if end.failed => {
                (end.stream.take_error().ok().flatten().unwrap_or(io::ErrorKind::ConnectionReset.into()), server)
            }
            Some((end, server)) if end.writable => {
                server.health.connected();
                server.connected.fetch_add(1, Relaxed);
                server.sent.fetch_add(opening.received.len() as u64, Relaxed);
                self.server = Some((end, server));
                self.deadline = turn.now + self.listener.idle_timeout;
                let first = self.first_bytes(*opening, &pool).map_err(|_| None)?;
                return Ok((Stage::Relay { up: Flow::starting_with(first), down: Flow::default() }, None));
            }
            Some((_, server)) if turn.now >= self.deadline => (io::ErrorKind::TimedOut.into(), server),
            waiting => {
                self.server = waiting;
                return Ok((Stage::Connect(opening, pool), Some(Next::Wait)));
            }
        };
        server.connect_failures.fetch_add(1, Relaxed);
        if !sockets::is_local(&error) && server.health.connect_failed(pool.config.passive, turn.now) {
            tracing::warn!("{} in {} is suspended: {error}", server.address, pool.config.name.value);
        }
        opening.tried.push(server.address);
        Ok((Stage::Connect(opening, pool), None))
    }

    fn first_bytes(&self, opening: Opening, pool: &Pool) -> io::Result<Vec<u8>> {
        let Some(version) = pool.config.send_proxy_protocol else { return Ok(opening.received) };
        let destination = opening.destination.map_or_else(|| self.client.stream.local_addr(), Ok)?;
        Ok([header::encode(version, opening.source, destination), opening.received].concat())
    }

    fn relay(&mut self, mut up: Flow, mut down: Flow, turn: &mut Turn) -> Step {
        let (client, (server, lease)) = (&mut self.client, self.server.as_mut().ok_or(None)?);
        let pumped = up.pump(client, server, turn.scratch).and_then(|sent| {
            let received = down.pump(server, client, turn.scratch)?;
            Ok((sent, received))
        });
        let Ok((sent, received)) = pumped else {
            self.abort();
            return Err(None);
        };
        for (counter, count) in [(&lease.sent, sent.read), (&lease.received, received.read)] {
            if count > 0 {
                counter.fetch_add(count as u64, Relaxed);
            }
        }
        if sent.moved || received.moved {
            self.deadline = turn.now + self.listener.idle_timeout;
        }
        if up.is_finished(server) && down.is_finished(client) {
            return Err(None);
        }
        if turn.now >= self.deadline {
            return Err(Some(Cut::Idle));
        }
        up.pass_end_on(server);
        down.pass_end_on(client);
        let next = if sent.has_more || received.has_more { Next::Again } else { Next::Wait };
        Ok((Stage::Relay { up, down }, Some(next)))
    }

    fn abort(&self) {
        self.client.abort();
        self.server.iter().for_each(|(server, _)| server.abort());
    }
}

fn dial(address: SocketAddr, turn: &Turn) -> io::Result<End> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    End::register(stream, turn.registry, turn.token)
}
