//! A member's routes. One that it lacks is named on standard error, so that it cannot pass for a slow hub.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use flotilla_client::{APPLY_PATCH, JSON};
use futures::stream;
use http::header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::time::{Instant, sleep, timeout};

use super::objects::Applied;
use super::state::DEPLOYMENTS;
use super::{Shared, discovery, objects};

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// From a write to a Deployment until its status says that it is ready.
const START_UP: Duration = Duration::from_millis(100);
const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
const DISCOVERY_TAG: &str = "\"1\"";

pub async fn answer(state: Shared, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    route(state, &head, &body).unwrap_or_else(|code| {
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = format!(r#"{{"kind":"Status","code":{},"reason":"{reason}","message":"{code}"}}"#, code.as_u16());
        reply(code, whole(status))
    })
}

fn route(state: Shared, head: &Parts, body: &[u8]) -> Result<Reply, StatusCode> {
    let document: Bytes = match head.uri.path() {
        "/readyz" => "ok".into(),
        "/version" => objects::VERSION.into(),
        "/api/v1/namespaces/kube-system" => objects::system_namespace(&state.lock().id).into(),
        path @ ("/api" | "/apis") => return Ok(discover(head, path)),
        path => return resource(state, head, Target::parse(path).ok_or_else(|| unknown(head))?, body),
    };
    Ok(reply(StatusCode::OK, whole(document)))
}

fn discover(head: &Parts, root: &str) -> Reply {
    if head.headers.get(IF_NONE_MATCH).is_some_and(|tag| tag == DISCOVERY_TAG) {
        return reply(StatusCode::NOT_MODIFIED, whole(""));
    }
    let mut reply = reply(StatusCode::OK, whole(discovery::document(root)));
    reply.headers_mut().insert(ETAG, http::HeaderValue::from_static(DISCOVERY_TAG));
    reply
}

fn resource(state: Shared, head: &Parts, target: Target, body: &[u8]) -> Result<Reply, StatusCode> {
    let Target { plural, namespace, name } = target;
    let query: HashMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    let number = |name: &str| query.get(name).and_then(|text| text.parse::<u64>().ok());
    let key = format!("{namespace}/{name}");
    state.lock().writes += usize::from(head.method != Method::GET);
    let is_apply = head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind == APPLY_PATCH);
    let json = match (&head.method, name) {
        (&Method::GET, "") if query.contains_key("watch") => {
            let lifetime = Duration::from_secs(number("timeoutSeconds").unwrap_or(3600));
            return Ok(watch(state, plural, number("resourceVersion").unwrap_or(0), lifetime));
        }
        (&Method::GET, "") => {
            let token = query.get("continue").map_or("", |token| token);
            state.lock().list(plural, token, number("limit").unwrap_or(u64::MAX) as usize)
        }
        (&Method::GET, _) => state.lock().get(plural, &key)?,
        (&Method::DELETE, _) => state.lock().delete(plural, &key, body)?,
        (&Method::PATCH, _) if is_apply => {
            let json = state.lock().apply(plural, &key, Applied::parse(body).ok_or(StatusCode::BAD_REQUEST)?)?;
            if plural == DEPLOYMENTS {
                tokio::spawn(async move {
                    sleep(START_UP).await;
                    state.lock().report_ready(&key);
                });
            }
            json
        }
        _ => return Err(unknown(head)),
    };
    Ok(reply(StatusCode::OK, whole(json)))
}

/// Selectors are ignored: all that a member holds of a kind that the agent selects in is the agent's own.
fn watch(state: Shared, plural: &str, since: u64, lifetime: Duration) -> Reply {
    let (events, end) = (state.lock().watch(plural, since), Instant::now() + lifetime);
    let frames = stream::unfold((events, state), move |(mut events, state)| async move {
        let left = end.checked_duration_since(Instant::now())?;
        let event = match timeout(left.min(BOOKMARK_PERIOD), events.recv()).await {
            Ok(event) => event?,
            Err(_) => state.lock().bookmark(),
        };
        Some((Ok(Frame::data(event)), (events, state)))
    });
    reply(StatusCode::OK, StreamBody::new(frames).boxed_unsync())
}

struct Target<'a> {
    plural: &'a str,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Target<'a> {
    fn parse(path: &'a str) -> Option<Self> {
        let (plural, namespace, name) = match path.split('/').collect::<Vec<_>>()[..] {
            ["", "api", _, ref rest @ ..] | ["", "apis", _, _, ref rest @ ..] => match *rest {
                [plural] => (plural, "", ""),
                [plural, name] => (plural, "", name),
                ["namespaces", namespace, plural, name] => (plural, namespace, name),
                _ => return None,
            },
            _ => return None,
        };
        Some(Self { plural, namespace, name })
    }
}

fn unknown(head: &Parts) -> StatusCode {
    eprintln!("the simulated members do not serve {} {}", head.method, head.uri);
    StatusCode::NOT_IMPLEMENTED
}

fn whole(body: impl Into<Bytes>) -> UnsyncBoxBody<Bytes, Infallible> {
    Full::new(body.into()).boxed_unsync()
}

fn reply(code: StatusCode, body: UnsyncBoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = code;
    reply.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(JSON));
    reply
}
