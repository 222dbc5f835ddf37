//! Several URLs for one server, of which one is in use until it fails.
//!
//! A request that changes something moves on to the next only if it was never sent.

use std::error::Error;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{Request, Response};
use tower::BoxError;

use super::Body;
use super::failure::chain;
use super::multiplex::NoConnection;
use super::pool::Wire;

pub(super) struct Replicas {
    /// Never empty.
    pub clients: Vec<Wire>,
    pub current: AtomicUsize,
    pub namespace: String,
}

/// Moves on to the next replica when dropped, so a caller that gives up on a silent one does that too.
struct Unanswered<'a>(&'a Replicas, usize);

impl super::Client {
    /// The index of the replica in use.
    pub fn replica(&self) -> usize {
        self.replicas.current.load(Relaxed)
    }

    /// Gives up on a replica that answers, but is of no use.
    pub fn move_on_from(&self, replica: usize) {
        drop(Unanswered(&self.replicas, replica));
    }
}

impl Replicas {
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let (first, count) = (self.current.load(Relaxed), self.clients.len());
        for index in (first..first + count - 1).map(|index| index % count) {
            match self.send_to(index, request.clone()).await {
                Err(error) if request.method().is_safe() || was_unsent(&*error) => {}
                outcome => return outcome,
            }
        }
        self.send_to((first + count - 1) % count, request).await
    }

    async fn send_to(&self, index: usize, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let unanswered = Unanswered(self, index);
        let reply = self.clients[index](request).await?;
        std::mem::forget(unanswered);
        Ok(reply)
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Self(Replicas { clients, current, .. }, index) = *self;
        current.compare_exchange(index, (index + 1) % clients.len(), Relaxed, Relaxed).ok();
    }
}

/// Connecting includes the TLS handshake, which is where a proxy with no replica left hangs up.
fn was_unsent(error: &(dyn Error + 'static)) -> bool {
    chain(error).any(|cause| {
        cause.is::<NoConnection>() || cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
    })
}
