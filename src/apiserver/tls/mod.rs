//! TLS for the listener, and whom a connection's client certificate names.
//!
//! The handshake only proves that the client holds its certificate's key. Trust is decided after it, so that a
//! certificate from another CA gets a 401 that says why, and not a bare TLS alert.

mod version1;

use std::sync::Arc;

use flotilla_api::revocation;
use flotilla_pki::{BACKDATED_SECONDS, Keyring, Pki, Subject};
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, ServerConnection,
    SignatureScheme,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::version1::Version1;
use super::access::{ClientCertificate, Credential};

pub(super) const HTTP2: &[u8] = b"h2";

/// Follows the keyring, so that renewed certificates need no restart.
pub(super) struct CurrentTls {
    keyring: Arc<Keyring>,
    built: Mutex<Arc<Tls>>,
}

impl CurrentTls {
    pub(super) fn new(keyring: Arc<Keyring>) -> Result<Self, Error> {
        let built = Mutex::new(Arc::new(Tls::new(keyring.current(), CancellationToken::new())?));
        Ok(Self { keyring, built })
    }

    pub(super) fn get(&self) -> Arc<Tls> {
        let mut built = self.built.lock();
        let pki = self.keyring.current();
        if Arc::ptr_eq(&built.pki, &pki) {
            return built.clone();
        }
        let trusts_as_much = pki.trusts_as_much_as(&built.pki);
        let retired = if trusts_as_much { built.retired.clone() } else { CancellationToken::new() };
        match Tls::new(pki, retired) {
            Ok(tls) => {
                let old = std::mem::replace(&mut *built, Arc::new(tls));
                if !trusts_as_much {
                    old.retired.cancel();
                }
            }
            Err(error) => tracing::error!(%error, "cannot use the new certificates; the present ones stay in use"),
        }
        built.clone()
    }
}

pub(super) struct Tls {
    pub acceptor: TlsAcceptor,
    /// Cancelled once a key that this trusts is no longer trusted.
    pub retired: CancellationToken,
    verifier: Arc<dyn ClientCertVerifier>,
    pki: Arc<Pki>,
}

impl Tls {
    fn new(pki: Arc<Pki>, retired: CancellationToken) -> Result<Self, Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        pki.ca.bundle().iter().try_for_each(|ca| roots.add(ca.clone()))?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(|error| Error::General(error.to_string()))?;
        let handshake =
            TrustLater { standard: verifier.clone(), algorithms: provider.signature_verification_algorithms };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(handshake))
            .with_single_cert(pki.presented_chain(), pki.serving.key())?;
        config.alpn_protocols = vec![HTTP2.to_vec(), b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), retired, verifier, pki })
    }

    pub(super) fn client_of(&self, connection: &ServerConnection) -> ClientCertificate {
        let Some([leaf, intermediates @ ..]) = connection.peer_certificates() else { return ClientCertificate::None };
        let verified = match Version1::parse(leaf) {
            Some(leaf) => leaf.verify(&self.pki.ca),
            None => self.verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).map(drop),
        };
        if let Err(error) = verified {
            return ClientCertificate::Refused(match error {
                Error::InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
                    ClientCertificate::EXPIRED
                }
                _ => "the client certificate is not one that this server's CA issued to a client",
            });
        }
        let parsed = x509_parser::parse_x509_certificate(leaf).ok();
        match parsed.and_then(|(_, cert)| Some((Subject::of(cert.subject())?, cert.validity().clone()))) {
            Some((subject, validity)) if !subject.user.is_empty() => {
                let (user, fingerprint) = (subject.user.clone(), revocation::fingerprint(leaf));
                let issued = validity.not_before.timestamp() + BACKDATED_SECONDS;
                let credential = match **leaf == *self.pki.admin_certificate() {
                    true => Credential::Irrevocable,
                    false => Credential::Certificate { user, fingerprint, issued },
                };
                ClientCertificate::trusted(subject, validity.not_after.timestamp(), credential)
            }
            _ => ClientCertificate::Refused("the client certificate has no common name"),
        }
    }
}

/// Checks the handshake's signature, and leaves the chain to [`Tls::client_of`].
#[derive(Debug)]
struct TrustLater {
    standard: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for TrustLater {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match Version1::parse(cert) {
            Some(cert) => cert.verify_tls12(message, signature, &self.algorithms),
            None => self.standard.verify_tls12_signature(message, cert, signature),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match Version1::parse(cert) {
            Some(cert) => cert.verify_tls13(message, signature, &self.algorithms),
            None => self.standard.verify_tls13_signature(message, cert, signature),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
