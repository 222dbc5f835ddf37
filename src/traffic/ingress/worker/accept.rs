//! Takes connections, as many as the limit on open files allows, ends TLS, and finds out which HTTP each one speaks.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flotilla_metrics::Counted;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_local;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::http1::Connection;
use super::socket::{Input, Socket};
use super::timer::Timer;
use super::{Worker, http2};
use crate::ingress::message::Client;
use crate::ingress::metrics::OPEN_CONNECTIONS;

const HTTP2_PREFACE: &[u8] = b"PRI ";

pub async fn run(worker: Rc<Worker>, listener: TcpListener, tls: Option<TlsAcceptor>, room: usize) {
    let room = Arc::new(Semaphore::new(room.clamp(1, Semaphore::MAX_PERMITS)));
    let accept = async {
        while let Ok(place) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => drop(spawn_local(serve(worker.clone(), stream, peer.ip(), tls.clone(), place))),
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

async fn serve(
    worker: Rc<Worker>,
    stream: TcpStream,
    peer: IpAddr,
    tls: Option<TlsAcceptor>,
    _place: OwnedSemaphorePermit,
) {
    let _open = Counted::new(&OPEN_CONNECTIONS);
    let (client, timer) = (
        Client::new(peer, tls.is_some(), &worker.settings.trusted_proxies),
        Timer::new(worker.settings.header_timeout),
    );
    let socket = Socket::new(match tls {
        None => Either::Left(stream),
        Some(tls) => match Box::pin(async { timer.guard(tls.accept(stream)).await.map(|tls| tls.map(Box::new)) }).await
        {
            Some(Ok(stream)) => Either::Right(stream),
            Some(Err(error)) => return tracing::debug!(%peer, %error, "TLS handshake failed"),
            None => return,
        },
    });
    let mut input = Input::default();
    while input.unread().len() < HTTP2_PREFACE.len() {
        let Some(Ok(true)) = timer.guard(socket.read(&mut input)).await else { return };
    }
    let (request, response) = (Vec::with_capacity(512), Vec::with_capacity(512));
    let mut connection = Connection { worker, client, socket, timer, input, request, response };
    match connection.input.unread().starts_with(HTTP2_PREFACE) {
        true => Box::pin(http2::serve(connection)).await,
        false => connection.serve().await,
    }
}
