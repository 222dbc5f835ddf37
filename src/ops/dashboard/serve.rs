//! The dashboard's HTTP: the page's files for anyone on loopback, and its data for those whom the gate admits.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{Dashboard, detail, gate, overview};

type Response = http::Response<Full<Bytes>>;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 64 * 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", STYLE, include_str!("page/style.css")),
    ("/overview.css", STYLE, include_str!("page/overview.css")),
    ("/workload.css", STYLE, include_str!("page/workload.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/parts.js", SCRIPT, include_str!("page/parts.js")),
    ("/clusters.js", SCRIPT, include_str!("page/clusters.js")),
    ("/matrix.js", SCRIPT, include_str!("page/matrix.js")),
    ("/rollout.js", SCRIPT, include_str!("page/rollout.js")),
    ("/workload.js", SCRIPT, include_str!("page/workload.js")),
];

/// With no Trusted Types policy allowed, the browser itself refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// Never ends.
pub async fn serve(dashboard: &Arc<Dashboard>, listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(dashboard.clone(), stream))),
                Err(error) => {
                    tracing::warn!(%error, "the dashboard cannot accept a connection");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            },
        }
    }
}

async fn converse(dashboard: Arc<Dashboard>, stream: TcpStream) {
    let service = service_fn(move |request: Request<Incoming>| {
        let (dashboard, (head, _)) = (dashboard.clone(), request.into_parts());
        async move { Ok::<_, Infallible>(route(&dashboard, &head).await.unwrap_or_else(|error| failure(&error))) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_header_size(MAX_HEADER_BYTES);
    builder.serve_connection(TokioIo::new(stream), service).await.ok();
}

async fn route(dashboard: &Dashboard, request: &Parts) -> Result<Response, ApiError> {
    let (path, headers) = (request.uri.path(), &request.headers);
    if !gate::names_loopback(headers) {
        return Err(ApiError::forbidden("the dashboard answers only as 127.0.0.1 or localhost"));
    }
    if request.method != if path == "/api/key" { Method::POST } else { Method::GET } {
        return Err(ApiError::new(405, "MethodNotAllowed", "the dashboard is read-only"));
    }
    if let Some((_, content_type, text)) = FILES.iter().find(|(served, ..)| *served == path) {
        return Ok(reply(content_type, Bytes::from_static(text.as_bytes())));
    }
    if gate::is_foreign(headers) {
        return Err(ApiError::forbidden("only the dashboard's own page may ask"));
    }
    let locked = || ApiError::new(401, "Unauthorized", "open the latest link that the command printed");
    let query = Query(request.uri.query().unwrap_or_default());
    let answer = match path {
        "/api/key" => {
            let key = dashboard.gate.redeem(headers).ok_or_else(locked)?;
            (dashboard.on_next_link)(&dashboard.gate.link());
            json!({"key": key})
        }
        _ if !dashboard.gate.admits(headers) => return Err(locked()),
        "/api/overview" => overview::answer(dashboard, &query),
        "/api/workload" => detail::answer(dashboard, &query.get("namespace"), &query.get("binding")).await?,
        _ => return Err(ApiError::new(404, "NotFound", "the dashboard has no such page")),
    };
    Ok(document(&answer))
}

pub struct Query<'a>(pub &'a str);

impl Query<'_> {
    /// Empty if it is absent.
    pub fn get(&self, name: &str) -> String {
        let found = form_urlencoded::parse(self.0.as_bytes()).find(|(key, _)| key == name);
        found.map(|(_, value)| value.into_owned()).unwrap_or_default()
    }
}

fn failure(error: &ApiError) -> Response {
    let mut response = document(&json!({"message": error.message}));
    *response.status_mut() = StatusCode::from_u16(error.code).unwrap_or(StatusCode::BAD_GATEWAY);
    response
}

fn document(value: &Value) -> Response {
    reply("application/json", value.to_string().into())
}

fn reply(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
