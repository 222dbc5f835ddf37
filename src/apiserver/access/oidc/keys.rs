//! A provider's signing keys. They are read again when a token fits none, and now and then so that a withdrawn one goes.
//! While the provider is down, the last ones stay.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::extension::endpoint::Endpoint;
use flotilla_api::json::Json;
use flotilla_api::sign_on::Issuer;
use flotilla_client::webhook::Client;
use http::{Request, Uri};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Header, crypto};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

const TIMEOUT: Duration = Duration::from_secs(5);
const FRESH_FOR: Duration = Duration::from_secs(60);
/// Anyone can send tokens that fit no key, and must not be able to flood the provider through the hub.
const PAUSE: Duration = Duration::from_secs(1);

/// With its ID.
type Key = (Option<String>, DecodingKey);

pub(super) struct Keys {
    issuer: Issuer,
    client: Client,
    known: RwLock<Arc<[Key]>>,
    /// When the last try began, and whether it worked. Held during a try.
    last: Mutex<Option<(Instant, bool)>>,
}

impl Keys {
    pub fn new(issuer: &Issuer) -> anyhow::Result<Self> {
        let authority = issuer.certificate_authority.as_bytes();
        let is_readable = authority.is_empty() || flotilla_client::tls::certificates(authority).is_some();
        anyhow::ensure!(is_readable, "the CA of {} holds no PEM certificate", issuer.url);
        Ok(Self { issuer: issuer.clone(), client: Client::default(), known: RwLock::default(), last: Mutex::default() })
    }

    pub fn are_of(&self, Issuer { url, discovery_url, certificate_authority, .. }: &Issuer) -> bool {
        let own = &self.issuer;
        [url, discovery_url, certificate_authority] == [&own.url, &own.discovery_url, &own.certificate_authority]
    }

    pub async fn verify(&self, token: &str, header: &Header) -> Result<(), &'static str> {
        let (message, signature) = token.rsplit_once('.').unwrap_or_default();
        let fits = || {
            let known = self.known.read().clone();
            let mut named = known.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid);
            named.any(|(_, key)| crypto::verify(signature, message.as_bytes(), key, header.alg).unwrap_or(false))
        };
        if fits() {
            return Ok(());
        }
        let was_read = timeout(TIMEOUT, self.read_since(Instant::now())).await.unwrap_or(false);
        match fits() {
            true => Ok(()),
            false if was_read => Err("none of the provider's keys has signed it"),
            false => Err("the provider's keys cannot be read now; the hub's log says why"),
        }
    }

    pub async fn keep_fresh(&self) {
        if !self.last.lock().await.is_some_and(|(began, worked)| worked && began.elapsed() < FRESH_FOR) {
            self.read_since(Instant::now()).await;
        }
    }

    /// Returns whether a try that began after `asked` worked. All who wait share one.
    async fn read_since(&self, asked: Instant) -> bool {
        let mut last = self.last.lock().await;
        match *last {
            Some((began, worked)) if began >= asked => return worked,
            Some((began, _)) => sleep_until(began + PAUSE).await,
            None => {}
        }
        let (began, had_worked) = (Instant::now(), last.is_none_or(|(_, worked)| worked));
        // In case the caller leaves meanwhile.
        *last = Some((began, false));
        let outcome = self.read().await;
        if let Some(why) = outcome.as_ref().err().filter(|_| had_worked) {
            tracing::warn!(issuer = self.issuer.url, why, "cannot read an identity provider's keys");
        }
        last.insert((began, outcome.is_ok())).1
    }

    async fn read(&self) -> Result<(), String> {
        let Issuer { url, discovery_url, .. } = &self.issuer;
        let usual = format!("{}/.well-known/openid-configuration", url.trim_end_matches('/'));
        let discovery = self.get(if discovery_url.is_empty() { &usual } else { discovery_url }).await?;
        if discovery["issuer"] != **url {
            return Err(format!("it calls itself {}", discovery["issuer"]));
        }
        let set = self.get(discovery.text(&["jwks_uri"])).await?;
        // A set may also hold keys of kinds that sign nothing here.
        let keys = set["keys"].as_array().ok_or("its jwks_uri has no keys")?.iter().filter_map(|key| {
            let key = Jwk::deserialize(key).ok()?;
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
        });
        *self.known.write() = keys.collect();
        Ok(())
    }

    async fn get(&self, url: &str) -> Result<Value, String> {
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("https"));
        let request = uri.and_then(|uri| Request::get(uri).body(Default::default()).ok());
        let request = request.ok_or_else(|| format!("{url:?} is not an https URL"))?;
        let ca_bundle = BASE64_STANDARD.encode(&self.issuer.certificate_authority);
        let endpoint = Endpoint { url: url.into(), ca_bundle, ..Endpoint::default() };
        self.client.fetch(None, &endpoint, request, TIMEOUT).await.map_err(|why| format!("{url}: {why}"))
    }
}
