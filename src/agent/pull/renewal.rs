//! Gets a new key and certificate when the old is half spent, or when the hub's CAs change.
//!
//! The old credential stays in use until the new one has been tried and stored.

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_api::enrolment::{AGENT_PATH, Issued, Renewal, Welcome};
use flotilla_client::Client;
use flotilla_pki as pki;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Storage;
use super::contact::Contact;
use super::credential::Credential;

const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(180 * 24);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_hours(1);

/// Waits until a renewal is due and has succeeded.
pub async fn when_due(contact: &Contact, held: &Credential, storage: &Storage) -> Credential {
    let (mut welcomes, mut pause, trusted) = (contact.welcome.subscribe(), FIRST_RETRY, held.authorities());
    let is_due = |welcome: &Option<Welcome>| {
        let is_old = held.expires.duration_since(Timestamp::now()) < RENEW_BEFORE;
        welcome.as_ref().is_some_and(|welcome| is_old || welcome.authorities.as_bytes() != trusted)
    };
    loop {
        // Each heartbeat has this looked at again.
        drop(welcomes.wait_for(is_due).await);
        match renew(&contact.hub, held, storage).await {
            Ok(renewed) => {
                tracing::info!(expires = %renewed.expires, "renewed the certificate");
                return renewed;
            }
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), expires = %held.expires, "cannot renew the certificate")
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_RETRY);
    }
}

async fn renew(hub: &Client, held: &Credential, storage: &Storage) -> Result<Credential> {
    let (key, request) = pki::new_request()?;
    let issued: Issued = serde_json::from_value(hub.create(AGENT_PATH, &json!(Renewal { request })).await?)?;
    let renewed = held.renewed(&issued, &key)?;
    // Or each session would end as soon as it began.
    ensure!(
        renewed.expires.duration_since(held.expires) > SignedDuration::from_hours(24)
            || renewed.authorities() != held.authorities(),
        "a new one would last no longer: check this machine's clock, and when the hub's CA expires"
    );
    Client::across(renewed.replicas()?)?.get(AGENT_PATH).await?;
    storage.save(&renewed).await?;
    Ok(renewed)
}
