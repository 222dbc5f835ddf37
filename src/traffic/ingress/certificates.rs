//! Certificates from the hub's Secrets, chosen by SNI.
//!
//! Each Secret is followed by its name, so the credential need not reach any other, and no other is ever read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use flotilla_api::secret;
use flotilla_client::{Client, Mirror, collection_path, escape};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio_rustls::TlsAcceptor;

use super::routes::Table;

/// By namespace and name.
#[derive(Default)]
pub struct Certificates(BTreeMap<(String, String), Followed>);

struct Followed {
    secret: Mirror<Parsed>,
    last_good: Option<Arc<CertifiedKey>>,
    fault: Option<String>,
}

struct Parsed(Result<Arc<CertifiedKey>, String>);

impl Certificates {
    /// Follows these Secrets and no others. Says whether the hub has answered for each.
    pub fn update(&mut self, wanted: BTreeSet<(String, String)>, hub: &Client, changed: &Arc<Notify>) -> bool {
        self.0.retain(|key, _| wanted.contains(key));
        let mut is_settled = true;
        for key in wanted {
            let followed = self.0.entry(key).or_insert_with_key(|(namespace, name)| {
                let secrets = collection_path("v1", "secrets", namespace);
                let path = format!("{secrets}?fieldSelector=metadata.name%3D{}", escape(name));
                Followed { secret: Mirror::start(hub, path, changed, parse), last_good: None, fault: None }
            });
            let secret = followed.secret.lock();
            is_settled &= secret.is_synced || secret.failure.is_some();
            (followed.last_good, followed.fault) = match secret.objects.values().next() {
                Some(Parsed(Ok(certificate))) => (Some(certificate.clone()), None),
                Some(Parsed(Err(fault))) => (followed.last_good.take(), Some(fault.clone())),
                None if secret.is_synced => (None, Some("the hub has no such Secret".into())),
                None => (None, secret.failure.as_ref().map(|error| format!("the ingress cannot read it: {error}"))),
            };
        }
        is_settled
    }

    pub fn get(&self, namespace: &str, name: &str) -> (Option<Arc<CertifiedKey>>, Option<String>) {
        let followed = self.0.get(&(namespace.into(), name.into()));
        followed.map(|followed| (followed.last_good.clone(), followed.fault.clone())).unwrap_or_default()
    }
}

fn parse(object: &Value) -> Parsed {
    let [chain, key] = ["tls.crt", "tls.key"].map(|key| secret::text(object, key));
    let pair = flotilla_client::tls::identity(chain.as_bytes(), key.as_bytes());
    Parsed(pair.map(Arc::new).map_err(|why| format!("tls.crt and tls.key cannot be used: {why}")))
}

impl PartialEq for Parsed {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(|pair| &pair.cert) == other.0.as_ref().map(|pair| &pair.cert)
    }
}

/// It uses the latest table for each handshake.
pub fn acceptor(tables: watch::Receiver<Arc<Table>>) -> Result<TlsAcceptor> {
    let builder =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(BySni(tables)));
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Into::into).into();
    config.ticketer = Ticketer::new()?;
    Ok(Arc::new(config).into())
}

struct BySni(watch::Receiver<Arc<Table>>);

impl ResolvesServerCert for BySni {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.borrow().certificate(hello.server_name().unwrap_or_default())
    }
}

impl fmt::Debug for BySni {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BySni")
    }
}
