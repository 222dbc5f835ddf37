//! Carries a server's requests and watches on one HTTP/2 connection, and opens another only when that is full.
//!
//! With an [`Identity`], a connection is used only once the right cluster has answered on it. A server that does not
//! offer HTTP/2 gets a connection for each request.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, poll_fn};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::client::legacy::connect::Connection as _;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, ServiceExt};

use super::dial::Connector;
use super::failure::chain;
use super::identity::{Identity, Unconfirmed};
use super::pool::{Additions, Wire, boxed_body};
use super::{Body, Client};

/// On one connection, or fewer if the server says so. kube-apiserver takes at least so many.
const MOST_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;
/// Room for every stream at once, so that none waits for another.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * MOST_STREAMS as u32;
/// A silent connection is asked for a sign of life after so long, and has so long again to give it.
const PING: Duration = Duration::from_secs(15);
/// A connection on which a caller has waited so long in vain may be dead, so later requests get a new one.
const SUSPECT_AFTER: Duration = Duration::from_secs(2);
/// For a request that the server says it has not begun.
const TRIES: usize = 3;

pub(super) struct Multiplexer {
    server: Uri,
    connector: Connector,
    identity: Option<Arc<Identity>>,
    additions: Arc<Additions>,
    http1: Wire,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: Vec<Connection>,
    /// All who find no room wait for the same one.
    opening: Option<Shared<BoxFuture<'static, Result<(), NoConnection>>>>,
    lacks_http2: bool,
}

/// A clone stands for one stream.
#[derive(Clone)]
struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// How many streams it may have. It is counted by its clones.
    room: Arc<AtomicUsize>,
}

/// Why no connection was made, for all who waited for it.
#[derive(Clone, Debug)]
pub(super) struct NoConnection(Arc<dyn Error + Send + Sync>);

/// Gives up on its connection if it is dropped late.
struct Unanswered<'a>(&'a Multiplexer, &'a Connection, Instant);

impl Multiplexer {
    pub fn new(
        server: Uri,
        connector: Connector,
        identity: Option<Arc<Identity>>,
        additions: Arc<Additions>,
        http1: Wire,
    ) -> Arc<Self> {
        Arc::new(Self { server, connector, identity, additions, http1, state: Mutex::default() })
    }

    pub async fn send(self: Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let mut tries = 0;
        loop {
            let Some(stream) = self.stream().await? else { return (self.http1)(request).await };
            let unanswered = Unanswered(&self, &stream, Instant::now());
            let reply = stream.sender.clone().try_send_request(self.additions.to(request.clone())?).await;
            std::mem::forget(unanswered);
            let mut error = match reply {
                Ok(reply) => return Ok(reply.map(|body| stream.counted_until_dropped(body))),
                Err(error) => error,
            };
            let (is_unsent, error) = (error.take_message().is_some(), error.into_error());
            tries += 1;
            if tries == TRIES || !is_unsent && !was_not_begun(&error) {
                return Err(error.into());
            }
            self.retire(&stream);
        }
    }

    /// `None` if the server has no HTTP/2.
    async fn stream(self: &Arc<Self>) -> Result<Option<Connection>, NoConnection> {
        // So that a server which takes no stream, or hangs up at once, is not dialled without end.
        let mut has_opened = false;
        loop {
            let opening = {
                let State { open, opening, lacks_http2 } = &mut *self.state.lock();
                if *lacks_http2 {
                    return Ok(None);
                }
                if let Some(closed) = open.last().filter(|last| has_opened && last.sender.is_closed()) {
                    return Ok(Some(closed.clone()));
                }
                open.retain(|connection| !connection.sender.is_closed());
                if let Some(first) = open.iter().position(Connection::has_room) {
                    // What a burst has opened goes once it is idle.
                    open.extract_if(first + 1.., |spare| spare.streams() == 0).for_each(drop);
                    return Ok(Some(open[first].clone()));
                }
                opening.get_or_insert_with(|| self.clone().open()).clone()
            };
            opening.await?;
            has_opened = true;
        }
    }

    /// In a task of its own, so that it ends even if those who wait for it give up.
    fn open(self: Arc<Self>) -> Shared<BoxFuture<'static, Result<(), NoConnection>>> {
        let task = tokio::spawn(async move {
            let connected = self.connect().await;
            let mut state = self.state.lock();
            state.opening = None;
            match connected? {
                Some(connection) => state.open.push(connection),
                None => state.lacks_http2 = true,
            }
            Ok::<_, BoxError>(())
        });
        let outcome = async { task.await.unwrap_or_else(|error| Err(error.into())) };
        outcome.map(|outcome| outcome.map_err(|error| NoConnection(error.into()))).boxed().shared()
    }

    async fn connect(&self) -> Result<Option<Connection>, BoxError> {
        let stream = self.connector.clone().oneshot(self.server.clone()).await?;
        if !stream.connected().is_negotiated_h2() {
            return Ok(None);
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING).keep_alive_timeout(PING);
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, mut driver) = builder.initial_max_send_streams(MOST_STREAMS).handshake(stream).await?;
        let room = Arc::new(AtomicUsize::new(MOST_STREAMS));
        let told = Arc::downgrade(&room);
        tokio::spawn(poll_fn(move |context| {
            told.upgrade()
                .inspect(|room| room.store(driver.current_max_send_streams().clamp(1, MOST_STREAMS), Relaxed));
            driver.poll_unpin(context)
        }));
        if let Some(identity) = self.identity.as_ref().filter(|identity| identity.is_known()) {
            let (sender, additions) = (sender.clone(), self.additions.clone());
            let wire: Wire = Arc::new(move |request| {
                let reply = additions.to(request).map(|request| sender.clone().send_request(request));
                Box::pin(async move { Ok(reply?.await?.map(boxed_body)) })
            });
            identity.check(&Client::of(vec![wire], "")).await.map_err(Unconfirmed)?;
        }
        Ok(Some(Connection { sender, room }))
    }

    /// Its streams go on.
    fn retire(&self, connection: &Connection) {
        self.state.lock().open.retain(|other| !Arc::ptr_eq(&other.room, &connection.room));
    }
}

impl Connection {
    fn streams(&self) -> usize {
        Arc::strong_count(&self.room) - 1
    }

    fn has_room(&self) -> bool {
        self.streams() < self.room.load(Relaxed)
    }

    fn counted_until_dropped(self, body: Incoming) -> Body {
        let room = self.room;
        boxed_body(body.map_frame(move |frame| {
            let _counted = &room;
            frame
        }))
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Self(multiplexer, connection, since) = self;
        if since.elapsed() >= SUSPECT_AFTER {
            multiplexer.retire(connection);
        }
    }
}

/// As when a server that is about to stop, or sheds its connections, says that it has not got so far.
fn was_not_begun(error: &hyper::Error) -> bool {
    chain(error).filter_map(|cause| cause.downcast_ref::<h2::Error>()).any(|error| match error.reason() {
        Some(h2::Reason::REFUSED_STREAM) => true,
        Some(h2::Reason::NO_ERROR) => error.is_go_away() && error.is_remote(),
        _ => false,
    })
}

impl std::fmt::Display for NoConnection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for NoConnection {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}
