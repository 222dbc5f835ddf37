//! Accepts connections and speaks HTTP/1.1 or HTTP/2 on them. A silent peer holds a connection for a bounded time.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::ApiServer;
use super::access::ClientCertificate;
use super::response::{Body, Response};
use super::tls::HTTP2;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the 90 s for which clients keep an idle connection, so that they close it and never race with us.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long requests in flight may take to finish when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEADER_BYTES: u32 = 256 * 1024;
const MAX_STREAMS: u32 = 1000;

/// The other end of a connection.
pub(super) struct Peer {
    pub address: SocketAddr,
    /// The address at which it reached us, and the one on which we listen.
    pub local: SocketAddr,
    pub listener: SocketAddr,
    pub certificate: ClientCertificate,
    /// Cancelled once its certificate's CA may no longer be trusted.
    pub retired: CancellationToken,
    has_asked: AtomicBool,
}

/// Serves until the server is told to stop, then lets the requests in flight finish.
pub(super) async fn serve(server: Arc<ApiServer>, listener: TcpListener) {
    let mut connections = JoinSet::new();
    let bound = listener.local_addr().ok();
    loop {
        tokio::select! {
            () = server.stopping.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, address)) => drop(connections.spawn(connect(server.clone(), stream, address, bound))),
                Err(error) => {
                    // Most likely out of file descriptors: retrying at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await;
    connections.shutdown().await;
}

async fn connect(server: Arc<ApiServer>, stream: TcpStream, address: SocketAddr, bound: Option<SocketAddr>) {
    let Ok(local) = stream.local_addr() else { return };
    let _ = stream.set_nodelay(true);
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
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .keep_alive_interval(IDLE_TIMEOUT / 2)
            .serve_connection(TokioIo::new(stream), service);
        drive(&peer, connection, must_close, |connection| connection.graceful_shutdown()).await;
    } else {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_header_size(MAX_HEADER_BYTES as usize)
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        drive(&peer, connection, must_close, |connection| connection.graceful_shutdown()).await;
    }
}

async fn answer(server: Arc<ApiServer>, peer: Arc<Peer>, request: Request<Incoming>) -> Result<Response, Infallible> {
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
    Ok(response)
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
