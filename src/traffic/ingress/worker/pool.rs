//! One thread's connections to endpoints, and its memory of those that failed.
//!
//! A connection comes back only after a whole exchange with nothing left over, so no client can get another's answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio_util::either::Either;

use super::grpc::Channel;
use super::socket::{Input, Socket};
use crate::ingress::message::{Refusal, Response, slots};

const MAX_IDLE: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an endpoint that failed is passed over. Then one request tries it.
const SUSPENSION: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Pool(RefCell<HashMap<SocketAddr, Peer>>);

#[derive(Default)]
struct Peer {
    /// With the time of their last use, the latest last.
    idle: Vec<(Upstream, Instant)>,
    channel: Option<(Channel, Instant)>,
    suspended_until: Option<Instant>,
}

pub struct Upstream {
    pub address: SocketAddr,
    pub socket: Rc<Socket>,
    pub input: Input,
    pub is_reused: bool,
}

impl Pool {
    pub fn is_suspended(&self, address: SocketAddr) -> bool {
        let until = self.0.borrow().get(&address).and_then(|peer| peer.suspended_until);
        until.is_some_and(|until| Instant::now() < until)
    }

    pub fn suspend(&self, address: SocketAddr) {
        let suspended = Peer { suspended_until: Some(Instant::now() + SUSPENSION), ..Peer::default() };
        self.0.borrow_mut().insert(address, suspended);
    }

    pub async fn connect(&self, address: SocketAddr, limit: Duration) -> io::Result<TcpStream> {
        let suspension = |change: &dyn Fn(Instant) -> Option<Instant>| {
            if let Some(peer) = self.0.borrow_mut().get_mut(&address) {
                peer.suspended_until = peer.suspended_until.and_then(change);
            }
        };
        // The others need not all wait to learn what this one will.
        suspension(&|_| Some(Instant::now() + limit));
        let stream = tokio::time::timeout(limit, TcpStream::connect(address)).await??;
        suspension(&|_| None);
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub fn take(&self, address: SocketAddr) -> Option<Upstream> {
        let mut peers = self.0.borrow_mut();
        let idle = &mut peers.get_mut(&address)?.idle;
        std::iter::from_fn(|| idle.pop()).map(|(upstream, _)| upstream).find(|upstream| upstream.socket.is_quiet())
    }

    pub fn put(&self, mut upstream: Upstream) {
        let mut peers = self.0.borrow_mut();
        let idle = &mut peers.entry(upstream.address).or_default().idle;
        if upstream.input.is_empty() && idle.len() < MAX_IDLE {
            upstream.input.trim();
            upstream.is_reused = true;
            idle.push((upstream, Instant::now()));
        }
    }

    /// For when one of them turns out to be dead: the others are older.
    pub fn close_idle(&self, address: SocketAddr) {
        self.0.borrow_mut().entry(address).or_default().idle.clear();
    }

    pub fn channel(&self, address: SocketAddr) -> Option<Channel> {
        let mut peers = self.0.borrow_mut();
        let (channel, used) = peers.get_mut(&address)?.channel.as_mut().filter(|(channel, _)| !channel.is_closed())?;
        *used = Instant::now();
        Some(channel.clone())
    }

    pub fn set_channel(&self, address: SocketAddr, channel: Option<Channel>) {
        self.0.borrow_mut().entry(address).or_default().channel = channel.map(|channel| (channel, Instant::now()));
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        let is_recent = |time: &Instant| now.saturating_duration_since(*time) < IDLE_TIMEOUT;
        self.0.borrow_mut().retain(|_, peer| {
            peer.idle.retain(|(upstream, used)| is_recent(used) && upstream.socket.is_quiet());
            peer.channel.take_if(|(_, used)| !is_recent(used));
            !peer.idle.is_empty() || peer.channel.is_some() || peer.suspended_until.as_ref().is_some_and(is_recent)
        });
    }
}

impl Upstream {
    pub fn new(address: SocketAddr, stream: TcpStream) -> Self {
        Self { address, socket: Rc::new(Socket::new(Either::Left(stream))), input: Input::default(), is_reused: false }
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
    while socket.read(input).await.unwrap_or(false) {
        has_answered = true;
        if let Some(found) = parse(input)? {
            return Ok(Some(found));
        }
    }
    if has_answered { Err(Refusal::BAD_ANSWER) } else { Ok(None) }
}
