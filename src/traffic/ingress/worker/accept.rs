//! Takes connections, as many as the limit on open files allows, reads the PROXY header, ends TLS, and finds out which HTTP each one speaks.

use std::cell::Cell;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flotilla_metrics::Counted;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio_util::either::Either;

use super::http1::Connection;
use super::socket::{Input, Socket, Stream};
use super::timer::Timer;
use super::{Worker, http2};
use crate::ingress::filters::Facts;
use crate::ingress::message::{Client, Request};
use crate::ingress::metrics::OPEN_CONNECTIONS;
use crate::ingress::tls::{Acceptor, Secured};
use crate::proxy::header::{self, Header};

const HTTP2_PREFACE: &[u8] = b"PRI ";

/// What a listening socket stands for.
#[derive(Clone)]
pub struct Door {
    pub port: u16,
    pub tls: Option<Acceptor>,
}

/// Who has connected, and how.
pub struct Caller {
    pub client: Client,
    pub port: u16,
    pub secured: Option<Secured>,
    /// Whether only a new handshake can help it. Not every client knows that from a 421.
    pub is_spent: Cell<bool>,
}

impl Caller {
    pub fn facts<'a>(&self, request: &'a Request, host: &'a str, path: &'a str) -> Facts<'a> {
        Facts { request, host, path, user: self.client.user(request), is_secure: self.client.is_secure(request) }
    }
}

pub async fn run(worker: Rc<Worker>, listener: TcpListener, door: Door, room: usize) {
    let room = Arc::new(Semaphore::new(room.clamp(1, Semaphore::MAX_PERMITS)));
    let accept = async {
        while let Ok(place) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => drop(spawn_local(serve(worker.clone(), stream, peer.ip(), door.clone(), place))),
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    worker.warn(format_args!("cannot accept a connection: {error}"));
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    };
    worker.draining.run_until_cancelled(accept).await;
}

async fn serve(worker: Rc<Worker>, stream: TcpStream, peer: IpAddr, door: Door, _place: OwnedSemaphorePermit) {
    let (_open, settings) = (Counted::new(&OPEN_CONNECTIONS), &worker.settings);
    let timer = Timer::new(settings.header_timeout);
    let has_header = settings.proxy_protocol && settings.trusted_proxies.iter().any(|network| network.contains(&peer));
    let (stream, peer, secured) = match has_header || door.tls.is_some() {
        false => (Either::Left(stream), peer, None),
        true => match Box::pin(timer.guard(greet(stream, peer, has_header, door.tls))).await {
            Some(Ok(greeted)) => greeted,
            Some(Err(error)) if error.kind() == io::ErrorKind::Unsupported => {
                return worker.warn(format_args!("{peer} {error}"));
            }
            Some(Err(error)) => return tracing::debug!(%peer, %error, "a connection failed before its first request"),
            None => return,
        },
    };
    let client = Client::new(peer, secured.is_some(), &settings.trusted_proxies);
    let (caller, socket) = (Caller { client, port: door.port, secured, is_spent: false.into() }, Socket::new(stream));
    let mut input = Input::default();
    while input.unread().len() < HTTP2_PREFACE.len() {
        let Some(Ok(true)) = timer.guard(socket.read(&mut input)).await else { return };
    }
    let (request, response) = (Vec::with_capacity(512), Vec::with_capacity(512));
    let mut connection = Connection { worker, caller, socket, timer, input, request, response };
    match connection.input.unread().starts_with(HTTP2_PREFACE) {
        true => Box::pin(http2::serve(connection)).await,
        false => connection.serve().await,
    }
}

async fn greet(
    mut stream: TcpStream,
    peer: IpAddr,
    has_header: bool,
    tls: Option<Acceptor>,
) -> io::Result<(Stream, IpAddr, Option<Secured>)> {
    let peer = if has_header { read_header(&mut stream).await?.unwrap_or(peer) } else { peer };
    let Some(tls) = tls else { return Ok((Either::Left(stream), peer, None)) };
    let (stream, secured) = tls.accept(stream).await?;
    Ok((Either::Right(Either::Left(stream.into())), peer, Some(secured)))
}

/// Takes the PROXY header and not a byte more. `None` if the proxy speaks for itself.
async fn read_header(stream: &mut TcpStream) -> io::Result<Option<IpAddr>> {
    let (mut taken, mut piece) = (Vec::new(), [0; 512]);
    loop {
        let (before, size) = (taken.len(), stream.peek(&mut piece).await?);
        taken.extend_from_slice(&piece[..size]);
        match header::decode(&taken) {
            _ if size == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            Header::Invalid => {
                return Err(io::Error::new(io::ErrorKind::Unsupported, "is a trusted proxy, but sent no PROXY header"));
            }
            Header::Incomplete => drop(stream.read_exact(&mut piece[..size]).await?),
            Header::Complete { length, ends } => {
                stream.read_exact(&mut piece[..length - before]).await?;
                return Ok(ends.map(|(source, _)| source.ip().to_canonical()));
            }
        }
    }
}
