//! First contact with a hub that is known only by the hash of its CA's key.
//!
//! The hub shows its CAs in the TLS handshake. That connection carries nothing else, so the token goes only over a later
//! one, which is verified against the CA that has the hash.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use flotilla_client::Config;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The SHA-256 of a certificate's public key, as kubeadm and karmadactl write it.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin(String);

impl Pin {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let hash = digest(&SHA256, parsed.public_key().raw);
        Some(Self(hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()))
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let hex =
            text.strip_prefix("sha256:").filter(|hex| hex.len() == 64 && hex.bytes().all(|c| c.is_ascii_hexdigit()));
        hex.map(|hex| Self(hex.to_ascii_lowercase())).ok_or("expected sha256: and 64 hexadecimal digits")
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

/// The certificates that a server shows whose key is pinned.
pub async fn pinned_authorities(server: &Config, pins: &[Pin]) -> Result<Vec<Vec<u8>>> {
    let shown = tokio::time::timeout(TIMEOUT, flotilla_client::shown_certificates(server)).await;
    let mut shown = match shown.context("it does not answer")? {
        shown if server.proxy()?.is_some() => shown.context("through the proxy in HTTPS_PROXY")?,
        shown => shown?,
    };
    shown.retain(|certificate| Pin::of(certificate).is_some_and(|pin| pins.contains(&pin)));
    ensure!(!shown.is_empty(), "its CA does not have that hash, so it is another server, and the token was not sent");
    Ok(shown)
}
