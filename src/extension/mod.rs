//! Calls out to the servers that extend the API: admission webhooks, conversion webhooks and aggregated API servers.
//!
//! Each call is over verified TLS, and has a time limit. Only aggregated servers see a credential of ours.

mod admission;
mod aggregation;
mod authentication;
mod availability;
mod client;
mod review;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::Value;

pub use aggregation::Aggregator;
pub use client::Client;

use crate::api::error::ApiError;
use crate::api::extension::endpoint::Endpoint;
use crate::pki::Pki;
use crate::registry::{Converter, Registry};

const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Certificates are renewed, and CAs rotated, while the server runs.
type CurrentPki = tokio::sync::watch::Receiver<Arc<Pki>>;

/// Hooks webhooks into the registry, and returns what the API server needs for aggregation.
pub async fn install(registry: &Registry, pki: CurrentPki) -> Result<Aggregator, ApiError> {
    let now = pki.borrow().clone();
    authentication::publish(registry, &now).await?;
    registry.admit_with(Arc::new(admission::Webhooks::new(registry.cache())));
    registry.convert_with(Arc::new(client::Client::default()));
    Ok(Aggregator::new(registry.clone(), pki))
}

impl Converter for client::Client {
    fn ask<'a>(
        &'a self,
        registry: &'a Registry,
        endpoint: &'a Endpoint,
        review: &'a Value,
    ) -> BoxFuture<'a, Result<Value, String>> {
        Box::pin(self.post(registry.cache(), endpoint, review, CONVERSION_TIMEOUT))
    }
}
