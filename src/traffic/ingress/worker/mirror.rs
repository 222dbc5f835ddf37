//! Sends copies of a request to other back ends, once it has been read whole. The request itself never waits for them.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::Worker;
use super::call::Call;
use crate::ingress::message::{Body, Client, Refusal, Request};
use crate::ingress::routes::Route;

/// A larger request is not mirrored.
const MAX_BODY_BYTES: usize = 1 << 20;
/// For each thread, so that a slow mirror cannot use up its memory.
const MAX_IN_FLIGHT: usize = 256;

/// Gathers the body.
pub struct Tap {
    worker: Rc<Worker>,
    /// Empty once they have been sent, or given up.
    routes: Vec<Arc<Route>>,
    head: http::Request<()>,
    framing: Body,
    body: Vec<u8>,
}

impl Call {
    pub fn mirror(&mut self, client: &Client, request: &Request) -> Result<(), Refusal> {
        let mirrors = self.route.asides.iter().flat_map(|asides| &asides.mirrors);
        let routes = Vec::from_iter(mirrors.filter(|it| rand::random::<f64>() < it.share).map(|it| it.route.clone()));
        if routes.is_empty() || request.is_websocket() {
            return Ok(());
        }
        let head = request.to_http(client, &self.outbound)?;
        let mut tap = Tap { worker: self.worker.clone(), routes, head, framing: request.body(), body: Vec::new() };
        tap.put(&[]);
        self.tap = Some(tap.into());
        Ok(())
    }
}

impl Tap {
    pub fn put(&mut self, data: &[u8]) {
        if self.routes.is_empty() || self.body.len() + data.len() > MAX_BODY_BYTES {
            (self.routes, self.body) = Default::default();
            return;
        }
        self.body.extend_from_slice(data);
        if self.framing == Body::Length(self.body.len() as u64) {
            self.finish();
        }
    }

    pub fn finish(&mut self) {
        let body = Bytes::from(std::mem::take(&mut self.body));
        for route in self.routes.drain(..) {
            let (worker, head, body) = (self.worker.clone(), self.head.clone(), body.clone());
            if worker.mirrored.get() >= MAX_IN_FLIGHT {
                return worker.warn(format_args!("a mirror of {} is too slow, and misses requests", route.owner.name));
            }
            worker.mirrored.set(worker.mirrored.get() + 1);
            tokio::task::spawn_local(async move {
                Call::aside(&worker, route, head.method().is_idempotent()).ask(head, body).await.ok();
                worker.mirrored.set(worker.mirrored.get() - 1);
            });
        }
    }
}
