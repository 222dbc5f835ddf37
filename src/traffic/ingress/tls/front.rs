//! Ends clients' TLS, with the certificate and the check of clients that the latest table has for the name in SNI.
//!
//! A connection remembers the check that it passed, since its requests may be for any host.

use std::cell::Cell;
use std::fmt;
use std::io;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::x509::X509Name;

use crate::ingress::Snapshot;
use crate::ingress::backends::fingerprint;
use crate::ingress::secrets::Authorities;

#[derive(Clone)]
pub struct Acceptor {
    by_sni: Arc<BySni>,
    /// For hosts that check no clients. Only these resume sessions.
    open: Arc<ServerConfig>,
}

/// What a host asks of clients' certificates.
pub struct ClientCheck {
    /// Equal for checks that let the same clients in.
    pub id: u64,
    /// `None` if the CA cannot be used, so that nobody gets in.
    pub verifier: Option<Arc<dyn ClientCertVerifier>>,
    /// The most intermediate CAs.
    pub depth: Option<u32>,
    pub is_passed_on: bool,
}

/// What a handshake has established.
pub struct Secured {
    pub server_name: String,
    /// The `id` of the check that it has passed.
    check: Cell<Option<u64>>,
    chain: Vec<CertificateDer<'static>>,
    pub client: Option<Box<Shown>>,
}

/// A client's certificate, as headers have it.
pub struct Shown {
    pub subject: String,
    pub issuer: String,
    pub escaped_pem: String,
    pub intermediates: usize,
}

struct BySni {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    port: u16,
}

impl Acceptor {
    pub fn new(snapshots: watch::Receiver<Arc<Snapshot>>, port: u16) -> Result<Self, rustls::Error> {
        let by_sni = Arc::new(BySni { snapshots, port });
        let mut open = config(default_provider().into(), WebPkiClientVerifier::no_client_auth(), by_sni.clone())?;
        open.ticketer = Ticketer::new()?;
        Ok(Self { by_sni, open: open.into() })
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<(TlsStream<TcpStream>, Secured)> {
        let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let server_name = start.client_hello().server_name().unwrap_or_default().to_owned();
        let check = self.by_sni.snapshots.borrow().table.client_check(self.by_sni.port, &server_name).cloned();
        let chosen = match check.as_ref().and_then(|check| check.verifier.clone()) {
            Some(verifier) => {
                let provider = self.open.crypto_provider().clone();
                let mut checking = config(provider, verifier, self.by_sni.clone()).map_err(io::Error::other)?;
                checking.session_storage = Arc::new(NoServerSessionStorage {});
                Arc::new(checking)
            }
            None => self.open.clone(),
        };
        let stream = start.into_stream(chosen).await?;
        let client = stream.get_ref().1.peer_certificates().map(Shown::of).transpose()?.map(Box::new);
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        Ok((stream, Secured { server_name, check: check.map(|check| check.id).into(), chain, client }))
    }
}

fn config(
    provider: Arc<CryptoProvider>,
    verifier: Arc<dyn ClientCertVerifier>,
    by_sni: Arc<BySni>,
) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = builder.with_client_cert_verifier(verifier).with_cert_resolver(by_sni);
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Into::into).into();
    Ok(config)
}

impl ClientCheck {
    pub const CLOSED: Self = Self { id: 0, verifier: None, depth: None, is_passed_on: false };

    /// For two with the same `id`: one that satisfies both.
    pub fn stricter(&self, other: &Self) -> Self {
        let (depth, is_passed_on) =
            (self.depth.into_iter().chain(other.depth).min(), self.is_passed_on || other.is_passed_on);
        Self { id: self.id, verifier: self.verifier.clone(), depth, is_passed_on }
    }

    /// If it is optional, a client may show no certificate, but not a bad one.
    pub fn new(authorities: &Authorities, is_optional: bool) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        for der in &authorities.certificates {
            roots.add(der[..].into()).map_err(|why| format!("ca.crt cannot be used: {why}"))?;
        }
        let lists = authorities.revocations.iter().map(|der| der.clone().into());
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into());
        let builder = builder.with_crls(lists).allow_unknown_revocation_status();
        let verifier = if is_optional { builder.allow_unauthenticated().build() } else { builder.build() };
        let verifier = verifier.map_err(|why| format!("ca.crl cannot be used: {why}"))?;
        let all = [authorities.certificates.concat(), authorities.revocations.concat(), vec![is_optional.into()]];
        Ok(Self { id: fingerprint(&all.concat()), verifier: Some(verifier), ..Self::CLOSED })
    }
}

impl Secured {
    /// A CA or a list of revocations may change while a connection is open, and then its certificate is judged anew.
    pub fn passes(&self, check: &ClientCheck, host: &str) -> bool {
        let is_valid = |verifier: &Arc<dyn ClientCertVerifier>| match self.chain.split_first() {
            Some((leaf, above)) => verifier.verify_client_cert(leaf, above, UnixTime::now()).is_ok(),
            None => !verifier.client_auth_mandatory() && self.server_name == host,
        };
        let passes = self.check.get() == Some(check.id) || check.verifier.as_ref().is_some_and(is_valid);
        if passes {
            self.check.set(Some(check.id));
        }
        passes
    }
}

impl Shown {
    fn of(chain: &[CertificateDer]) -> io::Result<Self> {
        let parsed = chain.iter().map(|der| x509_parser::parse_x509_certificate(der).map(|(_, it)| it));
        let parsed: Vec<_> = parsed.collect::<Result<_, _>>().map_err(io::Error::other)?;
        let (leaf, above) = parsed.split_first().ok_or(io::ErrorKind::InvalidData)?;
        let pem = pem::encode(&pem::Pem::new("CERTIFICATE", chain[0].to_vec()));
        Ok(Self {
            subject: distinguished(leaf.subject()),
            issuer: distinguished(leaf.issuer()),
            escaped_pem: percent_encode(pem.replace('\r', "").as_bytes(), NON_ALPHANUMERIC).to_string(),
            intermediates: above.iter().filter(|it| it.subject() != it.issuer()).count(),
        })
    }
}

/// As RFC 2253 and nginx write it. The library's own form does not escape, so one name could pass for two.
fn distinguished(name: &X509Name) -> String {
    let escaped = |byte: &u8| match byte {
        b',' | b'+' | b'"' | b'\\' | b'<' | b'>' | b';' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).into(),
        _ => format!("\\{byte:02X}"),
    };
    let mut parts = Vec::from_iter(name.iter_attributes().map(|attribute| {
        let kind = attribute.attr_type();
        let kind = oid2abbrev(kind, oid_registry()).map_or_else(|_| kind.to_id_string(), String::from);
        format!("{kind}={}", String::from_iter(attribute.as_slice().iter().map(escaped)))
    }));
    parts.reverse();
    parts.join(",")
}

impl ResolvesServerCert for BySni {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.snapshots.borrow().table.certificate(self.port, hello.server_name().unwrap_or_default())
    }
}

impl fmt::Debug for BySni {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BySni")
    }
}
