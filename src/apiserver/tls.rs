//! TLS for the listener, and whom a connection's client certificate names.
//!
//! The handshake only proves that the client holds its certificate's key. Trust is decided after it, so that a
//! certificate from another CA gets a 401 that says why, and not a bare TLS alert.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig, ServerConnection,
    SignatureScheme,
};
use tokio_rustls::TlsAcceptor;

use super::access::ClientCertificate;
use crate::pki::{Pki, Subject};

pub(super) const HTTP2: &[u8] = b"h2";

pub(super) struct Tls {
    pub acceptor: TlsAcceptor,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Tls {
    pub(super) fn new(pki: &Pki) -> Result<Self, Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        pki.ca.bundle().iter().try_for_each(|ca| roots.add(ca.clone()))?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(|error| Error::General(error.to_string()))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(TrustLater(verifier.clone())))
            .with_single_cert(pki.serving.chain(), pki.serving.key())?;
        config.alpn_protocols = vec![HTTP2.to_vec(), b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), verifier })
    }

    pub(super) fn client_of(&self, connection: &ServerConnection) -> ClientCertificate {
        let Some([leaf, intermediates @ ..]) = connection.peer_certificates() else { return ClientCertificate::None };
        if let Err(error) = self.verifier.verify_client_cert(leaf, intermediates, UnixTime::now()) {
            return ClientCertificate::Refused(match error {
                Error::InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
                    ClientCertificate::EXPIRED
                }
                _ => "the client certificate is not one that this server's CA issued to a client",
            });
        }
        let parsed = x509_parser::parse_x509_certificate(leaf).ok();
        match parsed.and_then(|(_, cert)| Some((Subject::of(cert.subject())?, cert.validity().not_after))) {
            Some((subject, end)) if !subject.user.is_empty() => ClientCertificate::trusted(subject, end.timestamp()),
            _ => ClientCertificate::Refused("the client certificate has no common name"),
        }
    }
}

/// Checks the handshake's signature, and leaves the chain to [`Tls::client_of`].
#[derive(Debug)]
struct TrustLater(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for TrustLater {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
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
        self.0.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
