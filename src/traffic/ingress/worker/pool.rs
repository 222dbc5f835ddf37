//! One thread's connections to endpoints.
//!
//! A connection comes back only after a whole exchange with nothing left over, so no client can get another's answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use http::StatusCode;

use super::attempts::tls_cause;
use super::multiplex::Channel;
use super::socket::{Input, Socket, Stream};
use crate::ingress::message::{Refusal, Response, slots};

const MAX_IDLE: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Pool(RefCell<HashMap<Line, Peer>>);

/// What makes connections alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line {
    pub address: SocketAddr,
    /// The `id` of its terms, or 0 without TLS.
    pub tls: u64,
}

/// Each with the time of its last use.
#[derive(Default)]
struct Peer {
    /// The latest last.
    idle: Vec<(Upstream, Instant)>,
    channels: Vec<(Channel, Instant)>,
}

pub struct Upstream {
    pub line: Line,
    pub socket: Rc<Socket>,
    pub input: Input,
    pub is_reused: bool,
}

impl Pool {
    pub fn take(&self, line: Line) -> Option<Upstream> {
        let mut peers = self.0.borrow_mut();
        let idle = &mut peers.get_mut(&line)?.idle;
        std::iter::from_fn(|| idle.pop()).map(|(upstream, _)| upstream).find(|upstream| upstream.socket.is_quiet())
    }

    pub fn put(&self, mut upstream: Upstream) {
        let mut peers = self.0.borrow_mut();
        let idle = &mut peers.entry(upstream.line).or_default().idle;
        if upstream.input.is_empty() && idle.len() < MAX_IDLE {
            upstream.input.trim();
            upstream.is_reused = true;
            idle.push((upstream, Instant::now()));
        }
    }

    /// For when one of them turns out to be dead: the others are older.
    pub fn close_idle(&self, line: Line) {
        self.0.borrow_mut().entry(line).or_default().idle.clear();
    }

    /// Requests in flight keep theirs.
    pub fn forget(&self, is_gone: impl Fn(SocketAddr) -> bool) {
        self.0.borrow_mut().retain(|line, _| !is_gone(line.address));
    }

    /// The first with room, so that those which a burst has opened fall idle again.
    pub fn channel(&self, line: Line) -> Option<Channel> {
        let mut peers = self.0.borrow_mut();
        let (channel, used) = peers.get_mut(&line)?.channels.iter_mut().find(|(channel, _)| channel.has_room())?;
        *used = Instant::now();
        Some(channel.clone())
    }

    pub fn add_channel(&self, line: Line, channel: Channel) {
        self.0.borrow_mut().entry(line).or_default().channels.push((channel, Instant::now()));
    }

    pub fn remove_channel(&self, line: Line, channel: &Channel) {
        self.0.borrow_mut().entry(line).or_default().channels.retain(|(other, _)| !other.is(channel));
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        let is_recent = |time: &Instant| now.saturating_duration_since(*time) < IDLE_TIMEOUT;
        self.0.borrow_mut().retain(|_, peer| {
            peer.idle.retain(|(upstream, used)| is_recent(used) && upstream.socket.is_quiet());
            peer.channels.retain(|(channel, used)| is_recent(used) && !channel.is_closed());
            !peer.idle.is_empty() || !peer.channels.is_empty()
        });
    }
}

impl Upstream {
    pub fn new(line: Line, stream: Stream) -> Self {
        Self { line, socket: Rc::new(Socket::new(stream)), input: Input::default(), is_reused: false }
    }
}

/// What `read` makes of the head of the final response. `None` if the connection ended without a byte.
pub async fn read_head<T>(
    socket: &Socket,
    input: &mut Input,
    mut read: impl FnMut(&Response) -> T,
) -> Result<Option<T>, Refusal> {
    let mut parse = |input: &mut Input| {
        loop {
            let (size, found) = match Response::parse(input.unread(), &mut slots())? {
                Some((response, size)) => (size, (!response.is_interim()).then(|| read(&response))),
                None => return Ok::<_, Refusal>(None),
            };
            input.consume(size);
            if found.is_some() {
                return Ok(found);
            }
        }
    };
    let mut has_answered = false;
    // In TLS 1.3, a server's verdict on our certificate comes after the handshake.
    let refused =
        |error| tls_cause(&error).map_or(Ok(false), |cause| Err(Refusal::new(StatusCode::BAD_GATEWAY, cause)));
    while socket.read(input).await.or_else(refused)? {
        has_answered = true;
        if let Some(found) = parse(input)? {
            return Ok(Some(found));
        }
    }
    if has_answered { Err(Refusal::BAD_ANSWER) } else { Ok(None) }
}
