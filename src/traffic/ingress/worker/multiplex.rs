//! Carries a request to its endpoint over HTTP/2, with its trailers. Each is balanced on its own.
//!
//! No stream waits for another. A connection's window has room for all its streams' windows, so readers that stall hold
//! up only themselves, and a full connection gets another beside it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures::stream::try_unfold;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TE};
use http::uri::Scheme;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, Version};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper_util::rt::{TokioIo, TokioTimer};

use super::attempts::Stall;
use super::call::Call;
use super::http2::{Error, Local, Streamed, whole};
use super::pool::Line;
use super::pulse::Pulse;
use super::replay::Replay;
use super::socket::Stream;
use crate::ingress::message::{Body, MAX_HEAD_BYTES, Refusal};

/// The shortest interval at which gRPC servers put up with pings.
const PING_INTERVAL: Duration = Duration::from_secs(300);
const MAX_SENDS: usize = 4;
const MAX_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;
const BROKEN_BODY: Refusal = Refusal::bad("the body broke off, or is larger than this route allows");
const NO_HTTP2: &str = "the endpoint does not speak HTTP/2";

/// Each clone besides the pool's stands for one stream.
#[derive(Clone)]
pub struct Channel {
    sender: SendRequest<Streamed>,
    connection: Weak<RefCell<Connection<TokioIo<Stream>, Streamed, Local>>>,
}

/// gRPC-Web is ordinary HTTP.
pub fn is_grpc(content_type: Option<&[u8]>) -> bool {
    matches!(content_type.and_then(|kind| kind.strip_prefix(b"application/grpc")), Some([] | [b'+' | b';', ..]))
}

/// Unknown, deadline exceeded, unimplemented, internal, unavailable and data loss. The others are the caller's doing.
pub fn is_server_error(headers: &HeaderMap) -> bool {
    headers
        .get("grpc-status")
        .is_some_and(|code| matches!(code.as_bytes(), b"2" | b"4" | b"12" | b"13" | b"14" | b"15"))
}

pub async fn forward(
    call: &mut Call,
    head: Request<()>,
    framing: Body,
    body: Option<Streamed>,
    pulse: Rc<Pulse>,
) -> Result<Response<Streamed>, Refusal> {
    let (head, replay) = (complete(head, framing, call.hop()?.tls.is_some()), Replay::new(body));
    for _ in 0..MAX_SENDS {
        let (line, mut channel) = channel(call).await?;
        let body = replay.next_attempt().ok_or(Refusal::NO_ANSWER)?;
        pulse.begin(call);
        let sending = channel.sender.try_send_request(head.clone().map(|()| body));
        let is_unprocessed = match call.attend(&pulse.timer, pin!(sending), || true, framing == Body::DONE).await {
            Ok(Ok(response)) => return Ok(response.map(|body| paced(body, pulse, channel))),
            Ok(Err(error)) if error.message().is_some() => true,
            Ok(Err(error)) if error.error().is_user() => return Err(BROKEN_BODY),
            Ok(Err(error)) => is_turned_away(error.error()),
            Err(Stall::Silent) => false,
            Err(Stall::Slow) => {
                // The peer may be gone without a word, and then every call on this connection would wait in vain.
                call.worker.pool.remove_channel(line, &channel);
                return Err(Refusal::SLOW_ENDPOINT);
            }
        };
        call.worker.pool.remove_channel(line, &channel);
        if !replay.is_whole() || !(is_unprocessed || call.spend_replay(line.address, true)) {
            break;
        }
    }
    Err(Refusal::NO_ANSWER)
}

/// RFC 9113, 8.7: the server has promised that it did nothing with the request.
fn is_turned_away(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|it| {
        it.is_remote()
            && it.reason() == Some(if it.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM })
    })
}

fn complete(head: Request<()>, framing: Body, has_tls: bool) -> Request<()> {
    let (mut head, ()) = head.into_parts();
    head.version = Version::HTTP_2;
    if is_grpc(head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes)) {
        head.headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Body::Length(length @ 1..) = framing {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
    if has_tls {
        let mut parts = head.uri.clone().into_parts();
        parts.scheme = Some(Scheme::HTTPS);
        head.uri = Uri::from_parts(parts).unwrap_or(head.uri);
    }
    Request::from_parts(head, ())
}

async fn channel(call: &mut Call) -> Result<(Line, Channel), Refusal> {
    loop {
        let line = call.choose().await?;
        if let Some(channel) = call.worker.pool.channel(line) {
            return Ok((line, channel));
        }
        let Some(stream) = call.connect(line.address, true).await? else { continue };
        match Channel::open(stream, call.route.timeout.min(5 * call.route.connect_timeout)).await {
            Ok(channel) => {
                call.worker.pool.add_channel(line, channel.clone());
                return Ok((line, channel));
            }
            Err(error) => call.blame(line.address, &*error, NO_HTTP2, false),
        }
    }
}

impl Channel {
    /// Returns once the server has said how many streams it takes.
    async fn open(stream: Stream, limit: Duration) -> Result<Self, Error> {
        let mut builder = Builder::new(Local);
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).max_header_list_size(MAX_HEAD_BYTES as u32);
        builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(MAX_STREAMS as u32 * STREAM_WINDOW);
        let (sender, connection) = builder.initial_max_send_streams(0).handshake(TokioIo::new(stream)).await?;
        let connection = Rc::new(RefCell::new(connection));
        let channel = Self { sender, connection: Rc::downgrade(&connection) };
        tokio::task::spawn_local(poll_fn(move |cx| Pin::new(&mut *connection.borrow_mut()).poll(cx)));
        // hyper wakes nobody when the settings arrive.
        let settled = async {
            while channel.limit() == Some(0) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(limit, settled).await?;
        if channel.is_closed() { Err("it closed the connection".into()) } else { Ok(channel) }
    }

    fn limit(&self) -> Option<usize> {
        Some(self.connection.upgrade()?.borrow().current_max_send_streams().min(MAX_STREAMS))
    }

    /// Asked of the pool's clone.
    pub fn has_room(&self) -> bool {
        !self.is_closed() && self.limit().is_some_and(|limit| self.connection.weak_count() <= limit)
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn is(&self, other: &Self) -> bool {
        self.connection.ptr_eq(&other.connection)
    }
}

/// A client's body: limited, mirrored, and counted as progress.
pub fn watched(body: Incoming, call: &mut Call, pulse: Rc<Pulse>) -> Streamed {
    let body = Limited::new(body, usize::try_from(call.route.max_body).unwrap_or(usize::MAX));
    Box::pin(StreamBody::new(try_unfold((body, call.tap.take(), pulse), |(mut body, mut tap, pulse)| async move {
        let frame = body.frame().await.transpose()?;
        pulse.beat();
        if let Some(tap) = &mut tap {
            frame.iter().filter_map(|frame| frame.data_ref()).for_each(|data| tap.put(data));
            if body.is_end_stream() {
                tap.finish();
            }
        }
        Ok::<_, Error>(frame.map(|frame| (frame, (body, tap, pulse))))
    })))
}

fn paced(body: Incoming, pulse: Rc<Pulse>, channel: Channel) -> Streamed {
    // A status that comes alone must stay in the one frame that ends the stream.
    if body.is_end_stream() {
        return whole(Default::default());
    }
    Box::pin(StreamBody::new(try_unfold((body, pulse, channel), |(mut body, pulse, channel)| async move {
        pulse.beat();
        let frame = pulse.timer.guard(body.frame()).await.ok_or("the endpoint fell silent")?.transpose()?;
        Ok::<_, Error>(frame.map(|frame| (frame, (body, pulse, channel))))
    })))
}
