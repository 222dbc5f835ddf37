//! Replies: whole ones, streamed ones, and errors as a `Status`.

use std::collections::HashSet;
use std::io;

use bytes::Bytes;
use flotilla_api::codec;
use flotilla_api::error::ApiError;
use flotilla_client::relay::{self, Upgraded};
use futures::{Stream, StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WARNING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Either, Full, StreamBody};
use hyper::body::Frame;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::accept::Encoding;

pub type Response = http::Response<Body>;
pub type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, io::Error>>;

pub const JSON: &str = "application/json";
pub const YAML: &str = "application/yaml";
pub const TEXT: &str = "text/plain; charset=utf-8";

/// For all together, as in Kubernetes. Clients limit the size of headers, and a request can hold thousands of unknown fields.
const MAX_WARNING_CHARS: usize = 4096;
/// What each warning is cut to, if they do not all fit whole.
const SHORT_WARNING_CHARS: usize = 256;

/// In the extensions of a reply that another server makes.
#[derive(Clone)]
pub struct Relayed;

/// In the extensions of a reply that is whole from the start, though it is sent as a stream: its body.
#[derive(Clone)]
struct Pieces(Vec<Bytes>);

/// What an upgraded connection keeps until it ends.
#[derive(Clone, Default)]
struct Held(std::sync::Arc<parking_lot::Mutex<Vec<Box<dyn Send>>>>);

pub fn whole(code: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    with_head(code, content_type, Either::Left(Full::new(body.into())))
}

/// A 200 whose chunks are made only as fast as the client reads them.
pub fn streamed(content_type: &'static str, chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let frames = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))));
    with_head(StatusCode::OK, content_type, Either::Right(frames.boxed_unsync()))
}

/// A 200 whose body is not copied into one.
pub fn in_pieces(content_type: &'static str, pieces: Vec<Bytes>) -> Response {
    let mut response = streamed(content_type, stream::iter(pieces.clone()));
    response.extensions_mut().insert(Pieces(pieces));
    response
}

/// The body of a reply that is whole already.
pub fn pieces(response: &Response) -> Option<Vec<Bytes>> {
    match response.body() {
        Either::Left(whole) => Some(Vec::from_iter(whole.clone().into_inner())),
        Either::Right(_) => response.extensions().get().map(|Pieces(pieces)| pieces.clone()),
    }
}

/// The start of a list's JSON: all of `head`, and then `field` up to its first item.
pub fn list_opening(head: &Value, field: &str) -> String {
    format!(r#"{},"{field}":["#, head.to_string().strip_suffix('}').unwrap_or_default())
}

/// Another server's reply. If that breaks off, or this server is `stopping`, it breaks off too, so that the client
/// does not take half a log for the whole.
pub fn relayed<B>(mut reply: http::Response<B>, stopping: CancellationToken) -> Response
where
    B: hyper::body::Body<Data = Bytes, Error: Send> + Send + 'static,
{
    reply.extensions_mut().insert(Relayed);
    reply.map(|body| {
        let start = (Box::pin(BodyStream::new(body)), stopping);
        let frames = stream::try_unfold(start, |(mut frames, stopping)| async move {
            match stopping.run_until_cancelled(frames.next()).await {
                Some(Some(Ok(frame))) => Ok(Some((frame, (frames, stopping)))),
                Some(None) => Ok(None),
                Some(Some(Err(_))) | None => Err(io::Error::other("the relayed reply broke off")),
            }
        });
        Either::Right(StreamBody::new(frames).boxed_unsync())
    })
}

/// Keeps `guard` until a streamed reply has ended, or its client has left.
pub fn holding(mut response: Response, guard: impl Send + 'static) -> Response {
    if response.extensions().get::<Upgraded>().is_some() {
        response.extensions_mut().get_or_insert_default::<Held>().0.lock().push(Box::new(guard));
        return response;
    }
    response.map(|body| match body {
        Either::Left(whole) => Either::Left(whole),
        Either::Right(stream) => Either::Right(
            stream
                .map_frame(move |frame| {
                    let _held = &guard;
                    frame
                })
                .boxed_unsync(),
        ),
    })
}

/// Ends a stream, or a connection that was upgraded, as soon as `end` comes.
pub fn until(mut response: Response, end: impl Future<Output = ()> + Send + 'static) -> Response {
    let extensions = response.extensions_mut();
    if let Some(Upgraded(caller, server)) = extensions.remove() {
        let held = extensions.remove::<Held>();
        tokio::spawn(async move {
            let _held = held;
            tokio::select! {
                () = end => {}
                () = relay::join(caller, server) => {}
            }
        });
        return response;
    }
    let is_relayed = extensions.get::<Relayed>().is_some();
    response.map(|body| {
        let Either::Right(body) = body else { return body };
        let mut frames = BodyStream::new(body).take_until(Box::pin(end));
        let frames = stream::poll_fn(move |context| match std::task::ready!(frames.poll_next_unpin(context)) {
            // A watch just ends, and its client hears why when it comes back.
            None if is_relayed && frames.take_result().is_some() => {
                Some(Err(io::Error::other("it was cut off"))).into()
            }
            next => next.into(),
        });
        Either::Right(StreamBody::new(frames).boxed_unsync())
    })
}

pub fn document(code: StatusCode, encoding: Encoding, value: &Value) -> Response {
    match encoding {
        Encoding::Json => whole(code, JSON, value.to_string()),
        Encoding::Yaml => whole(code, YAML, codec::to_yaml(value)),
    }
}

pub fn failure(error: &ApiError) -> Response {
    let code = StatusCode::from_u16(error.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = whole(code, JSON, error.to_status().to_string());
    if let Some(seconds) = error.details["retryAfterSeconds"].as_u64() {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

pub fn no_such_path() -> ApiError {
    ApiError::new(404, "NotFound", "the server could not find the requested resource")
}

pub fn no_such_method() -> ApiError {
    ApiError::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource")
}

/// Adds the warnings that kubectl prints.
pub fn warn(response: &mut Response, warnings: &[String]) {
    let mut seen = HashSet::new();
    let distinct = Vec::from_iter(warnings.iter().filter(|warning| !warning.is_empty() && seen.insert(*warning)));
    let all_fit = distinct.iter().map(|warning| warning.chars().count()).sum::<usize>() <= MAX_WARNING_CHARS;
    let (longest, mut written) = (if all_fit { MAX_WARNING_CHARS } else { SHORT_WARNING_CHARS }, 0);
    for warning in distinct {
        if written >= MAX_WARNING_CHARS {
            break;
        }
        let text: String = warning.chars().take(longest).map(|c| if c.is_control() { ' ' } else { c }).collect();
        written += text.chars().count();
        let quoted = format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        if let Ok(value) = HeaderValue::from_bytes(quoted.as_bytes()) {
            response.headers_mut().append(WARNING, value);
        }
    }
}

fn with_head(code: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(warnings: &[String]) -> Vec<String> {
        let mut response = whole(StatusCode::OK, JSON, "");
        warn(&mut response, warnings);
        response
            .headers()
            .get_all(WARNING)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into())
            .collect()
    }

    #[test]
    fn warnings_are_quoted_and_sent_once() {
        assert_eq!(
            headers(&vec!["unknown field \"é\\\r\n\"".to_owned(); 1000]),
            [r#"299 - "unknown field \"é\\  \"""#]
        );
    }

    #[test]
    fn warnings_are_cut_only_when_they_do_not_all_fit() {
        let lengths = |count| {
            let sent = headers(&Vec::from_iter((0..count).map(|index| format!("{index:01000}"))));
            Vec::from_iter(sent.iter().map(|header| header.len() - r#"299 - """#.len()))
        };
        assert_eq!([lengths(4), lengths(5), lengths(1000)], [vec![1000; 4], vec![256; 5], vec![256; 16]]);
    }
}
