//! A client's HTTP/2 connection. hyper does the framing. Requests then follow the rules of HTTP/1.1 ones, and go out on
//! the same connections, unless the back end speaks HTTP/2.

use std::convert::Infallible;
use std::io::Cursor;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, COOKIE, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use httparse::Header;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::accept::Caller;
use super::call::Call;
use super::http1::Connection;
use super::pulse::Pulse;
use super::timer::Timer;
use super::{Worker, downgrade, multiplex};
use crate::ingress::message::{Changes, MAX_HEAD_BYTES, MAX_HEADERS, Refusal, Request};

const MAX_STREAMS: u32 = 250;
/// The connection's window has room for all of these, so an upload that is not read holds up no other.
const STREAM_WINDOW: u32 = 512 * 1024;
/// How long a client that has gone quiet gets to see the GOAWAY.
const FAREWELL: Duration = Duration::from_secs(2);
/// How long a refused request may go on sending its body.
const LINGER: Duration = Duration::from_secs(2);

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Streamed = Pin<Box<dyn hyper::body::Body<Data = Bytes, Error = Error>>>;

/// Keeps hyper's tasks on this thread.
#[derive(Clone, Copy)]
pub struct Local;

struct Session {
    worker: Rc<Worker>,
    caller: Caller,
    timer: Rc<Timer>,
    closing: CancellationToken,
}

pub async fn serve(Connection { worker, caller, socket, timer, input, .. }: Connection) {
    let (reader, writer) = tokio::io::split(socket.into_stream());
    let stream = tokio::io::join(Cursor::new(input.unread().to_vec()).chain(reader), writer);
    drop(input);
    timer.allow(worker.settings.idle_timeout);
    let session = Rc::new(Session { closing: worker.draining.child_token(), worker, caller, timer: timer.into() });
    let shared = session.clone();
    let service = service_fn(move |request| answer(shared.clone(), request));
    let mut builder = http2::Builder::new(Local);
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_BYTES as u32);
    builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    match session.closing.run_until_cancelled(session.timer.guard(connection.as_mut())).await {
        Some(Some(_)) => return,
        Some(None) => session.timer.allow(FAREWELL),
        None => {}
    }
    connection.as_mut().graceful_shutdown();
    session.timer.guard(connection).await;
}

async fn answer(session: Rc<Session>, request: http::Request<Incoming>) -> Result<Response<Streamed>, Infallible> {
    let (head, body) = request.into_parts();
    let mut body = Some(body).filter(|body| !body.is_end_stream());
    let response = respond(session, head, &mut body).await;
    if let Some(unread) = body {
        tokio::task::spawn_local(tokio::time::timeout(LINGER, discard(unread)));
    }
    Ok(response)
}

/// Dropping a body resets its stream, and curl 7.88 then reports the reset and not the answer before it.
async fn discard(mut body: Incoming) {
    while let Some(Ok(_)) = body.frame().await {}
}

/// Takes the body only to pass it on.
async fn respond(session: Rc<Session>, head: Parts, body: &mut Option<Incoming>) -> Response<Streamed> {
    let cookies =
        head.headers.get_all(COOKIE).iter().map(|crumb| crumb.as_bytes()).collect::<Vec<_>>().join(&b"; "[..]);
    let headers = as_http1(&head, &cookies, body.is_some());
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let request = match Request::new(head.method.as_str(), target, false, &headers) {
        Ok(_) if headers.len() > MAX_HEADERS => Err(Refusal::LARGE_HEAD),
        request => request,
    };
    let request = match request {
        Ok(request) => request,
        Err(refusal) => return refuse(&Call::new(&session.worker, &session.caller.client, None), &refusal),
    };
    let (mut call, verdict) = Call::admit(&session.worker, &session.caller, &request);
    if session.caller.is_spent.get() {
        session.closing.cancel();
    }
    let answered = match verdict {
        Ok(()) => forward(&session, &mut call, &request, body).await,
        Err(refusal) => Err(refusal),
    };
    match answered {
        Ok(mut response) => {
            call.answered(response.status().as_u16());
            call.has_failed.set(multiplex::is_server_error(response.headers()));
            change(response.headers_mut(), &call.reply);
            response.map(|body| counted(body, call))
        }
        Err(refusal) => refuse(&call, &refusal),
    }
}

async fn forward(
    session: &Session,
    call: &mut Call,
    request: &Request<'_>,
    body: &mut Option<Incoming>,
) -> Result<Response<Streamed>, Refusal> {
    let (pulse, client) = (Pulse::new(call, Some(session.timer.clone())), &session.caller.client);
    if call.needs_preparing() {
        Box::pin(call.prepare(&session.caller, request)).await?;
    }
    if !(multiplex::is_grpc(request.header("content-type")) || call.wants_http2()) {
        return downgrade::forward(call, client, request, body, pulse).await;
    }
    let head = request.to_http(client, &call.outbound)?;
    let body = body.take().map(|body| multiplex::watched(body, call, pulse.clone()));
    Box::pin(multiplex::forward(call, head, request.body(), body, pulse)).await
}

fn change(headers: &mut HeaderMap, changes: &Changes) {
    for name in Vec::from_iter(headers.keys().filter(|name| !changes.keeps(name.as_str())).cloned()) {
        headers.remove(name);
    }
    let typed =
        |(name, value): (&str, &[u8])| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?));
    for (name, value) in changes.added().filter_map(typed) {
        headers.append(name, value);
    }
}

fn as_http1<'a>(head: &'a Parts, cookies: &'a [u8], has_body: bool) -> Vec<Header<'a>> {
    let authority = head.uri.authority().map(|authority| authority.as_str().as_bytes());
    let needs_chunks = has_body && !head.headers.contains_key(CONTENT_LENGTH);
    let own = [
        ("host", authority),
        ("cookie", Some(cookies).filter(|cookies| !cookies.is_empty())),
        ("transfer-encoding", needs_chunks.then_some(&b"chunked"[..])),
    ];
    let theirs = head.headers.iter().filter(|(name, _)| *name != COOKIE && (*name != HOST || authority.is_none()));
    let own = own.into_iter().filter_map(|(name, value)| Some(Header { name, value: value? }));
    own.chain(theirs.map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() })).collect()
}

/// The call ends with the body.
fn counted(body: Streamed, call: Call) -> Streamed {
    let call = Rc::new(call);
    let seen = call.clone();
    let body = body.map_frame(move |frame| {
        seen.sent.set(seen.sent.get() + frame.data_ref().map_or(0, |data| data.len() as u64));
        seen.has_failed.set(seen.has_failed.get() || frame.trailers_ref().is_some_and(multiplex::is_server_error));
        frame
    });
    Box::pin(body.map_err(move |error| {
        call.has_failed.set(true);
        error
    }))
}

fn refuse(call: &Call, refusal: &Refusal) -> Response<Streamed> {
    call.refuse(refusal);
    let head = refusal.headers().fold(Response::builder(), |head, (name, value)| head.header(name, value));
    let head = call.reply.added().fold(head, |head, (name, value)| head.header(name, value));
    let body = whole(if call.is_head { Bytes::new() } else { refusal.body().into() });
    head.status(refusal.status).body(body).unwrap_or_else(|_| {
        let mut response = Response::new(whole(Bytes::new()));
        *response.status_mut() = StatusCode::BAD_REQUEST;
        response
    })
}

pub fn whole(data: Bytes) -> Streamed {
    Box::pin(Full::new(data).map_err(|never| -> Error { match never {} }))
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Local {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}
