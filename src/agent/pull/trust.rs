//! First contact with a hub that is known only by the hash of its CA's key.
//!
//! The hub shows its CAs in the TLS handshake. That connection carries nothing else, so the token goes only over a later
//! one, which is verified against the CA that has the hash.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PROXY_REPLY: usize = 8 << 10;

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
pub async fn pinned_authorities(server: &kube::Config, pins: &[Pin]) -> Result<Vec<Vec<u8>>> {
    let mut shown = tokio::time::timeout(TIMEOUT, handshake(server)).await.context("it does not answer")??;
    shown.retain(|certificate| Pin::of(certificate).is_some_and(|pin| pins.contains(&pin)));
    ensure!(!shown.is_empty(), "its CA does not have that hash, so it is another server, and the token was not sent");
    Ok(shown)
}

async fn handshake(server: &kube::Config) -> Result<Vec<Vec<u8>>> {
    let (host, port) = address(&server.cluster_url, 443)?;
    let stream = match &server.proxy_url {
        Some(proxy) => through(proxy, &server.cluster_url, port).await.context("through the proxy in HTTPS_PROXY")?,
        None => TcpStream::connect((host, port)).await?,
    };
    let mut trusting = kube::Config::new(server.cluster_url.clone());
    (trusting.accept_invalid_certs, trusting.root_cert) = (true, Some(Vec::new()));
    let connector = TlsConnector::from(Arc::new(trusting.rustls_client_config()?));
    let tls = connector.connect(ServerName::try_from(host.to_owned())?, stream).await?;
    Ok(tls.get_ref().1.peer_certificates().unwrap_or_default().iter().map(|one| one.to_vec()).collect())
}

async fn through(proxy: &Uri, server: &Uri, port: u16) -> Result<TcpStream> {
    ensure!(proxy.scheme_str() == Some("http"), "it must be an http:// URL");
    let mut stream = TcpStream::connect(address(proxy, 80)?).await?;
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
        format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login))))
    });
    let target = format!("{}:{port}", server.host().unwrap_or_default());
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", login.unwrap_or_default());
    stream.write_all(request.as_bytes()).await?;
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_PROXY_REPLY {
        reply.push(stream.read_u8().await?);
    }
    let reply = String::from_utf8_lossy(&reply);
    let code = reply.split_whitespace().nth(1).unwrap_or_default();
    ensure!(code == "200", "it answered {code:?}");
    Ok(stream)
}

fn address(url: &Uri, default_port: u16) -> Result<(&str, u16)> {
    Ok((url.host().context("its URL has no host")?.trim_matches(['[', ']']), url.port_u16().unwrap_or(default_port)))
}
