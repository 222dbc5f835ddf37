//! Keeps a member's client from any other cluster that comes to answer at the member's address.
//!
//! A cluster is known by the UID of `kube-system`. That is read on each new connection before the connection is used.
//! A gateway can change its upstream under an open connection, so it is also read after a request or a watch has broken.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use futures::future::BoxFuture;
use http::header::{ACCEPT, CONNECTION};
use http::{Request, Response, Version};
use parking_lot::Mutex;
use serde_json::Value;

use super::failure::garbled;
use super::{Client, JSON};

const PATH: &str = "/api/v1/namespaces/kube-system";
const REPLACED: &str = "Replaced";

/// Which cluster a client may talk to. Any, until it is told.
#[derive(Default)]
pub struct Identity {
    expected: Mutex<String>,
    doubts: AtomicU64,
    /// How many of those came before the start of a check that passed.
    dispelled: AtomicU64,
}

/// Why a new connection was not used, on its way out through the pool.
#[derive(Debug)]
pub(crate) struct Unconfirmed(pub ApiError);

/// Marks a request that needs no particular cluster.
#[derive(Clone)]
pub(crate) struct Unchecked;

/// Whether the request was kept from another cluster.
pub fn is_replaced(error: &ApiError) -> bool {
    error.reason == REPLACED
}

impl Identity {
    pub fn expect(&self, id: &str) {
        *self.expected.lock() = id.into();
    }

    pub(crate) fn is_known(&self) -> bool {
        !self.expected.lock().is_empty()
    }

    fn doubt(&self) {
        self.doubts.fetch_add(1, SeqCst);
    }

    /// Asks through `client`, which must have no identity itself. Returns whether its connection stays open.
    pub(crate) async fn check(&self, client: &Client) -> Result<bool, ApiError> {
        let reply = client.exchange(Request::get(PATH).header(ACCEPT, JSON), Vec::new()).await?;
        let system: Value = serde_json::from_slice(reply.body()).map_err(|error| garbled(PATH, error))?;
        let found = system.text(&["metadata", "uid"]);
        if *self.expected.lock() == found {
            return Ok(stays_open(&reply));
        }
        self.doubt();
        let why = format!("another cluster ({found}) answers at this address: unjoin with --force, then join it");
        Err(ApiError::new(503, REPLACED, why))
    }
}

fn stays_open(reply: &Response<Bytes>) -> bool {
    let closes = reply.headers().get(CONNECTION).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"));
    reply.version() == Version::HTTP_11 && !closes
}

impl Client {
    /// Whether the server calls itself ready. It is asked on a connection that no other request uses or delays, at
    /// the path that priority and fairness exempts.
    pub async fn readiness(&self) -> Result<(), ApiError> {
        self.trusting().exchange(Request::get("/readyz").extension(Unchecked), Vec::new()).await.map(drop)
    }

    /// Fails unless the expected cluster answers now.
    pub async fn confirm_identity(&self) -> Result<(), ApiError> {
        let Some(identity) = self.identity.as_ref().filter(|identity| identity.is_known()) else { return Ok(()) };
        let doubts = identity.doubts.load(SeqCst);
        identity.check(&self.trusting()).await?;
        identity.dispelled.fetch_max(doubts, SeqCst);
        Ok(())
    }

    /// Has every request wait for a check, until one passes.
    pub(crate) fn doubt(&self) {
        self.identity.iter().for_each(|identity| identity.doubt());
    }

    /// The check that a request must wait for, if any. Boxed, since the check is a request too.
    pub(crate) fn due_check(&self) -> Option<BoxFuture<'_, Result<(), ApiError>>> {
        let identity = self.identity.as_ref()?;
        if identity.dispelled.load(SeqCst) >= identity.doubts.load(SeqCst) || !identity.is_known() {
            return None;
        }
        Some(Box::pin(self.confirm_identity()))
    }

    fn trusting(&self) -> Self {
        Self { replicas: Arc::clone(&self.replicas), identity: None, pace: None }
    }
}

impl Unconfirmed {
    pub fn behind(error: &tower::BoxError) -> Option<&ApiError> {
        super::chain(&**error).find_map(|cause| cause.downcast_ref::<Self>()).map(|Self(why)| why)
    }
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for Unconfirmed {}
