//! What all watches share, on the hub and across clusters: the form of an event, and when a stream must end.

use std::time::Duration;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use futures::stream;
use serde_json::Value;

use super::ApiServer;
use super::query::Query;
use super::response::{self, JSON, Response};

/// On the bookmark that follows the objects that existed at the start.
pub const INITIAL_END: &str = "k8s.io/initial-events-end";
/// A watch is authorized only when it starts, so this is also how long one can outlive its credentials.
const LONGEST_SECONDS: u64 = 3600;

pub fn lifetime(query: &Query) -> Result<Duration, ApiError> {
    let seconds = query.parsed::<u64>("timeoutSeconds")?.filter(|seconds| *seconds > 0);
    // At random, so that the clients of a restarted server do not all come back at once for ever after.
    let seconds = seconds.unwrap_or_else(|| rand::random_range(LONGEST_SECONDS / 2..LONGEST_SECONDS));
    Ok(Duration::from_secs(seconds.min(LONGEST_SECONDS)))
}

/// Waits until the server stops or loses its store, without which silence would pass for "nothing has changed".
pub fn interruption(server: &ApiServer) -> impl Future<Output = ()> + Send + use<> {
    // Each poll takes a token's lock, so each watch gets tokens of its own.
    let (stopping, cut_off) = (server.stopping.child_token(), server.registry.store().cut_off());
    async move {
        tokio::select! {
            biased;
            () = stopping.cancelled() => {}
            () = cut_off.cancelled() => {}
        }
    }
}

/// The answer to a watch that cannot start.
pub fn refusal(error: ApiError) -> Result<Response, ApiError> {
    // Clients look for this one in the stream, and list again.
    if error.code == 410 { Ok(response::streamed(JSON, stream::iter([failure(&error)]))) } else { Err(error) }
}

pub fn failure(error: &ApiError) -> Bytes {
    line("ERROR", &error.to_status())
}

pub fn line(kind: &str, object: &Value) -> Bytes {
    format!("{{\"type\":{},\"object\":{object}}}\n", Value::from(kind)).into()
}
