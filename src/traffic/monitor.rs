//! The plain HTTP port on which the proxy, the ingress and an agent show their health and their metrics.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const MAX_VISITORS: usize = 32;
const VISIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs until it is dropped.
pub async fn serve(
    listener: TcpListener,
    answer: impl Fn(&Request<Incoming>) -> (StatusCode, String) + Send + Sync + 'static,
) {
    let (answer, mut visitors) = (Arc::new(answer), JoinSet::new());
    loop {
        tokio::select! {
            Some(_) = visitors.join_next() => {}
            accepted = listener.accept(), if visitors.len() < MAX_VISITORS => match accepted {
                Ok((stream, _)) => {
                    let answer = answer.clone();
                    let service = service_fn(move |request| std::future::ready(reply(&request, answer(&request))));
                    let visit = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
                    visitors.spawn(timeout(VISIT_TIMEOUT, visit));
                }
                Err(_) => sleep(VISIT_TIMEOUT / 100).await,
            },
        }
    }
}

/// The answer to any path but `/metrics`. `obstacle` says why the process is not ready.
pub fn health(path: &str, obstacle: Option<&str>) -> (StatusCode, String) {
    match (path, obstacle) {
        ("/readyz", Some(why)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        ("/readyz" | "/healthz", _) => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    }
}

fn reply(request: &Request<Incoming>, (status, text): (StatusCode, String)) -> Result<Response<String>, Infallible> {
    let are_metrics = request.uri().path() == "/metrics" && status.is_success();
    let kind = if are_metrics { flotilla_metrics::CONTENT_TYPE } else { "text/plain" };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}
