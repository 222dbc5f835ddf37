//! The agent's end of its tunnel: it keeps a connection open to the hub, and passes what comes down it to the member.
//!
//! Requests go to the member's API server and nowhere else. They carry the agent's credential, which never leaves it,
//! and the hub's word on whom to impersonate. The agent itself answers the scheduler's questions about room.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use flotilla_api::karmada::demand::ESTIMATE_PATH;
use flotilla_client::{self as client, Body, Client, Config, Identity, relay, tunnel};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::estimator::Estimators;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// While the hub has no room. Each attempt costs it a handshake.
const LONGEST_PAUSE_IF_FULL: Duration = Duration::from_secs(120);
/// For each stream. hyper's own are six times as large, and the agent has little memory.
const BUFFER_BYTES: usize = 64 << 10;

struct Member {
    name: String,
    client: Client,
    estimators: Arc<Estimators>,
}

/// Runs until it is dropped. It returns only if `member` cannot be used.
pub async fn run(
    cluster: &str,
    hub: &Client,
    mut member: Config,
    identity: Arc<Identity>,
    estimators: Arc<Estimators>,
) -> Result<Infallible, ApiError> {
    // These would be added to the caller's identity.
    member.impersonation.clear();
    let client = Client::for_member(member, &Default::default(), identity)?;
    let member = Arc::new(Member { name: cluster.into(), client, estimators });

    let path = format!("{}/tunnel", client::object_path("cluster.karmada.io/v1alpha1", "clusters", "", cluster));
    let (mut pause, mut reported) = (FIRST_PAUSE, String::new());
    loop {
        let opened = hub.open_tunnel(&path).await;
        let is_full = opened.as_ref().is_err_and(client::is_throttled);
        match opened {
            Ok(connection) => {
                tracing::info!("the tunnel to the hub is open");
                let opened = Instant::now();
                let error = serve(connection, member.clone()).await.err().map(|error| error.to_string());
                tracing::info!(error, "the tunnel to the hub has closed");
                reported.clear();
                pause = if opened.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
            }
            Err(error) if error.message != reported => {
                tracing::warn!(%error, "cannot open the tunnel to the hub; will retry");
                reported = error.message;
            }
            Err(_) => {}
        }
        // At random, so that a replica's agents do not all come back at once.
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
        pause = (pause * 2).min(if is_full { LONGEST_PAUSE_IF_FULL } else { LONGEST_PAUSE });
    }
}

async fn serve(connection: OnUpgrade, member: Arc<Member>) -> hyper::Result<()> {
    let accept = service_fn(move |connect: Request<Incoming>| {
        tokio::spawn(serve_stream(hyper::upgrade::on(connect), member.clone()));
        std::future::ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())))
    });
    let connection = connection.await?;
    let serving = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(tunnel::PING_EVERY)
        .keep_alive_timeout(tunnel::PING_TIMEOUT)
        .max_concurrent_streams(tunnel::MAX_STREAMS)
        .initial_stream_window_size(tunnel::STREAM_WINDOW)
        .initial_connection_window_size(tunnel::CONNECTION_WINDOW)
        .max_send_buf_size(BUFFER_BYTES)
        .serve_connection(connection, accept);
    serving.await
}

async fn serve_stream(stream: OnUpgrade, member: Arc<Member>) -> hyper::Result<()> {
    let stream = stream.await?;
    let service = service_fn(move |request| forward(member.clone(), request));
    http1::Builder::new().max_buf_size(BUFFER_BYTES).serve_connection(stream, service).with_upgrades().await
}

async fn forward(member: Arc<Member>, mut request: Request<Incoming>) -> hyper::Result<Response<Body>> {
    let caller = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    // A user's request always says whose it is.
    if request.uri().path() == ESTIMATE_PATH && !request.headers().contains_key("impersonate-user") {
        let (question, view) = (serde_json::from_slice(request.body()).ok(), member.estimators.view(&member.name));
        return Ok(as_json(&json!(question.zip(view).and_then(|(question, view)| view.answer(&question)))));
    }
    let mut reply = member.client.send(request).await.unwrap_or_else(unanswered);
    if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
        tokio::spawn(relay::join(caller, hyper::upgrade::on(&mut reply)));
    }
    Ok(reply)
}

fn unanswered(mut error: ApiError) -> Response<Body> {
    error.message = format!("the agent cannot reach its cluster's API server: {}", error.message);
    let mut reply = as_json(&error.to_status());
    *reply.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    reply
}

fn as_json(value: &Value) -> Response<Body> {
    let body = Full::<Bytes>::from(value.to_string()).map_err(|never| match never {});
    let mut reply = Response::new(body.boxed_unsync());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(client::JSON));
    reply
}
