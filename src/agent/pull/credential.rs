//! An agent's credential: a kubeconfig with its certificate, its key, the hub's CAs and the URL of each replica.
//!
//! A renewal replaces only the first three, so a URL or a proxy that someone has edited in stays.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::codec;
use flotilla_api::enrolment::{Issued, USER_PREFIX};
use flotilla_api::json::Json;
use flotilla_client::{Config, Kubeconfig};
use flotilla_pki::{self as pki, ServerUrl, Subject};
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

const AUTHORITIES: &[&str] = &["cluster", "certificate-authority-data"];
const CERTIFICATE: &str = "client-certificate-data";

pub struct Credential {
    pub cluster: String,
    pub expires: Timestamp,
    document: Value,
}

impl Credential {
    pub fn new(urls: &[ServerUrl], issued: &Issued, key: &str) -> Result<Self> {
        Self::with(with_token(urls, "")?, issued, key)
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        Self::of(codec::yaml_documents(text)?.pop().unwrap_or_default())
    }

    pub fn renewed(&self, issued: &Issued, key: &str) -> Result<Self> {
        Self::with(self.document.clone(), issued, key)
    }

    fn with(mut document: Value, issued: &Issued, key: &str) -> Result<Self> {
        let [authorities, certificate, key] =
            [issued.authorities.as_str(), &issued.certificate, key].map(|pem| BASE64_STANDARD.encode(pem));
        document.items_mut(&["clusters"]).iter_mut().for_each(|one| one.set(AUTHORITIES, authorities.as_str()));
        let user = document.items_mut(&["users"]).first_mut().context("it has no user")?;
        user.set(&["user"], json!({CERTIFICATE: certificate, "client-key-data": key}));
        Self::of(document)
    }

    fn of(document: Value) -> Result<Self> {
        let holder = || {
            let pem = BASE64_STANDARD.decode(document["users"][0].text(&["user", CERTIFICATE])).ok()?;
            let der = CertificateDer::from_pem_slice(&pem).ok()?;
            let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
            let cluster = Subject::of(certificate.subject())?.user.strip_prefix(USER_PREFIX)?.to_owned();
            Some((cluster, Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?))
        };
        let (cluster, expires) = holder().context("it is not a credential that `flotilla register` wrote")?;
        Ok(Self { cluster, expires, document })
    }

    /// The CAs that it trusts, in PEM.
    pub fn authorities(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(self.document["clusters"][0].text(AUTHORITIES)).unwrap_or_default()
    }

    pub fn replicas(&self) -> Result<Vec<Config>> {
        replicas(&self.document)
    }

    pub fn to_yaml(&self) -> String {
        codec::to_yaml(&self.document)
    }
}

/// A kubeconfig that trusts no CA yet.
pub fn with_token(urls: &[ServerUrl], token: &str) -> Result<Value> {
    let credential = pki::Credential::Token(token);
    let text = pki::Kubeconfig { urls, ca_pem: "", user: "agent", namespace: None, credential }.to_yaml();
    Ok(codec::yaml_documents(text.as_bytes())?.pop().unwrap_or_default())
}

pub fn replicas(kubeconfig: &Value) -> Result<Vec<Config>> {
    Kubeconfig::of(kubeconfig.clone(), "the credential").replicas(None)
}
