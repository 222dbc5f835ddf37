//! Calls out to the servers that extend the API: admission webhooks, conversion webhooks and aggregated API servers.
//!
//! Each call is over verified TLS, and has a time limit. Only aggregated servers see a credential of ours.

mod admission;
mod aggregation;
mod authentication;
mod availability;
mod passengers;
mod policies;
mod review;
mod seen;

use std::sync::Arc;
use std::time::Duration;

pub use aggregation::Aggregator;
use flotilla_api::error::ApiError;
use flotilla_api::extension::endpoint::Endpoint;
use flotilla_api::extension::matching::Authorize;
use flotilla_client::webhook::Client;
use flotilla_pki::Pki;
use flotilla_store::registry::{Admission, Converter, Registry};
use futures::future::BoxFuture;
use serde_json::Value;

const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Certificates are renewed, and CAs rotated, while the server runs.
type CurrentPki = tokio::sync::watch::Receiver<Arc<Pki>>;

pub type Judges = [Arc<dyn Admission>; 2];

/// Hooks admission policies and webhooks into the registry. Returns them, and what aggregation needs.
pub async fn install(
    registry: &Registry,
    pki: CurrentPki,
    authorize: Authorize,
) -> Result<(Aggregator, Judges), ApiError> {
    let now = pki.borrow().clone();
    authentication::publish(registry, &now).await?;
    let passengers = Arc::new(passengers::Passengers::new(registry.cache()));
    let judges: Judges = [
        Arc::new(policies::Policies::new(registry.cache(), authorize.clone())),
        Arc::new(admission::Webhooks::new(registry.cache(), passengers.clone(), authorize)),
    ];
    judges.iter().for_each(|judge| registry.admit_with(judge.clone()));
    // After the webhooks, so that a write which they refuse leaves no trace.
    registry.admit_with(Arc::new(crate::views::history::Keeper));
    registry.convert_with(Arc::new(Conversions(Client::default())));
    Ok((Aggregator::new(registry.clone(), pki, passengers), judges))
}

struct Conversions(Client);

impl Converter for Conversions {
    fn ask<'a>(
        &'a self,
        registry: &'a Registry,
        endpoint: &'a Endpoint,
        review: &'a Value,
    ) -> BoxFuture<'a, Result<Value, String>> {
        Box::pin(self.0.post(registry.cache().address_of(endpoint), endpoint, review, CONVERSION_TIMEOUT))
    }
}
