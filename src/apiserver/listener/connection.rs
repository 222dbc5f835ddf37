//! One connection, from its TLS handshake to its end.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flotilla_api::error::ApiError;
use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use super::census::Entry;
use super::cork::Corked;
use super::stall::{self, Outgoing};
use crate::ApiServer;
use crate::access::ClientCertificate;
use crate::response::Body;
use crate::tls::HTTP2;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the 90 s for which clients keep an idle connection, so that they close it and never race with us.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: u32 = 256 * 1024;
const MAX_STREAMS: u32 = 1000;
/// An HTTP/2 stream takes its next chunk only when less than this is unsent.
const STREAM_BUFFER_BYTES: usize = 16 * 1024;

/// The other end of a connection.
pub struct Peer {
    pub address: SocketAddr,
    /// The address at which it reached us, and the one on which we listen.
    pub local: SocketAddr,
    pub listener: SocketAddr,
    pub certificate: ClientCertificate,
    /// Cancelled once its certificate's CA may no longer be trusted.
    pub retired: CancellationToken,
    entry: Arc<Entry>,
    has_asked: AtomicBool,
}

impl Peer {
    /// It has shown good credentials, so its connection need not give way to others. Fails if there are too many such.
    pub fn make_known(&self) -> Result<(), ApiError> {
        self.entry.make_known()
    }

    /// The token is cancelled when the tunnel must close to make room.
    pub fn make_tunnel(&self) -> Result<CancellationToken, ApiError> {
        self.entry.make_tunnel()
    }
}

pub(super) async fn serve(
    server: Arc<ApiServer>,
    mut stream: TcpStream,
    entry: Entry,
    mut address: SocketAddr,
    bound: Option<SocketAddr>,
) {
    let Ok(local) = stream.local_addr() else { return };
    let _ = stream.set_nodelay(true);
    if !server.balancers.is_empty() {
        let header = timeout(HANDSHAKE_TIMEOUT, super::proxied::client(&mut stream, address));
        let Some(Ok(Some(client))) = server.stopping.run_until_cancelled(header).await else { return };
        // A balancer may well connect from another of its addresses. That must cost only the client's name in the log.
        if server.balancers.iter().any(|network| network.contains(&address.ip().to_canonical())) {
            address = client;
        }
    }
    let tls = server.tls.get();
    let handshake = timeout(HANDSHAKE_TIMEOUT, tls.acceptor.accept(stream));
    let stream = match server.stopping.run_until_cancelled(handshake).await {
        Some(Ok(Ok(stream))) => stream,
        Some(Ok(Err(error))) => return tracing::debug!(%address, %error, "TLS handshake failed"),
        _ => return,
    };
    let session = stream.get_ref().1;
    let peer = Arc::new(Peer {
        address,
        local,
        listener: bound.unwrap_or(local),
        certificate: tls.client_of(session),
        retired: tls.retired.clone(),
        entry: entry.into(),
        has_asked: AtomicBool::new(false),
    });
    let service = service_fn({
        let (server, peer) = (server.clone(), peer.clone());
        move |request| {
            peer.has_asked.store(true, Ordering::Relaxed);
            // Boxed, or every idle connection would reserve room for the largest handler.
            Box::pin(answer(server.clone(), peer.clone(), request))
        }
    });

    // A client whose CA is no longer trusted must prove itself again.
    let must_close = async {
        tokio::select! {
            () = server.stopping.cancelled() => {}
            () = tls.retired.cancelled() => {}
        }
    };
    if session.alpn_protocol() == Some(HTTP2) {
        let stream = Corked::new(stream);
        let connection = http2::Builder::new(stall::Executor)
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_send_buf_size(STREAM_BUFFER_BYTES)
            .keep_alive_interval(IDLE_TIMEOUT / 2)
            .serve_connection(TokioIo::new(stream.clone()), service);
        let driving = drive(&peer, connection, must_close, |connection| connection.graceful_shutdown());
        stream.run(Box::pin(driving)).await;
    } else {
        // An upgraded connection outlives this function, and takes its place in the census along.
        let entry = peer.entry.clone();
        let stream = InspectReader::new(stream, move |_| _ = &entry);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_header_size(MAX_HEADER_BYTES as usize)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        let driving = drive(&peer, connection, must_close, |connection| connection.graceful_shutdown());
        stall::guard(Box::pin(driving)).await;
    }
}

async fn answer(
    server: Arc<ApiServer>,
    peer: Arc<Peer>,
    request: Request<Incoming>,
) -> Result<Response<Outgoing>, Infallible> {
    let (is_head, is_http1) = (request.method() == Method::HEAD, request.version() < Version::HTTP_2);
    let mut response = server.handle(request, &peer).await;
    if is_head {
        // hyper leaves the body out only on HTTP/1.1, and on HTTP/2 clients take one for a protocol error.
        *response.body_mut() = Body::Left(Default::default());
    }
    // HTTP/1 has no GOAWAY, and closing an idle connection races with the client's next request. So a server that is
    // about to stop closes each busy one with a reply.
    if is_http1 && server.leaving.is_cancelled() && !response.status().is_informational() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(Outgoing::of(response))
}

async fn drive<C>(peer: &Peer, connection: C, must_close: impl Future<Output = ()>, finish: impl FnOnce(Pin<&mut C>))
where
    C: Future<Output = hyper::Result<()>>,
{
    let mut connection = pin!(connection);
    let stays_silent = async {
        sleep(FIRST_REQUEST_TIMEOUT).await;
        if peer.has_asked.load(Ordering::Relaxed) {
            std::future::pending().await
        }
    };
    let result = tokio::select! {
        result = connection.as_mut() => result,
        () = stays_silent => return,
        () = must_close => {
            finish(connection.as_mut());
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!(address = %peer.address, %error, "connection failed");
    }
}
