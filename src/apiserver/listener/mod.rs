//! Accepts connections and speaks HTTP/1.1 or HTTP/2 on them.
//!
//! A peer that is silent, or that stops reading, holds a bounded amount of memory for a bounded time.

mod census;
mod connection;
mod cork;
mod proxied;
mod stall;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::census::Census;
pub(super) use self::connection::Peer;
use super::ApiServer;

/// How long requests in flight may take to finish when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves until the server is told to stop, then lets the requests in flight finish.
pub(super) async fn serve(server: Arc<ApiServer>, listener: TcpListener) {
    let (census, mut connections) = (Census::of_this_process(), JoinSet::new());
    let bound = listener.local_addr().ok();
    loop {
        tokio::select! {
            biased;
            () = server.stopping.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, address)) => {
                    let entry = census.enter().await;
                    let evicted = entry.evicted();
                    let serving = Box::pin(connection::serve(server.clone(), stream, entry, address, bound));
                    connections.spawn(evicted.run_until_cancelled_owned(serving));
                }
                Err(error) => {
                    // Most likely out of file descriptors: retrying at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await;
    connections.shutdown().await;
}
