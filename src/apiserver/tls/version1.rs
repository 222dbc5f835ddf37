//! X.509 version 1 client certificates. Kubernetes accepts them and webpki does not, and they are what the usual
//! `openssl x509 -req -CA ...` makes before OpenSSL 3.2.
//!
//! One has no extensions, so there is little to check: it is trusted if a CA signed it directly and its time is now.

use flotilla_pki::Authority;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_parser::certificate::X509Certificate;
use x509_parser::time::ASN1Time;
use x509_parser::x509::X509Version;

pub(super) struct Version1<'a>(X509Certificate<'a>);

impl<'a> Version1<'a> {
    /// `None` for any other version.
    pub(super) fn parse(der: &'a CertificateDer) -> Option<Self> {
        let (_, cert) = x509_parser::parse_x509_certificate(der).ok()?;
        (cert.version() == X509Version::V1 && cert.extensions().is_empty()).then_some(Self(cert))
    }

    pub(super) fn verify(&self, ca: &Authority) -> Result<(), Error> {
        let (now, validity) = (ASN1Time::now(), self.0.validity());
        let fault = match ca.trusts(&self.0) {
            false => CertificateError::UnknownIssuer,
            true if now < validity.not_before => CertificateError::NotValidYet,
            true if now > validity.not_after => CertificateError::Expired,
            true => return Ok(()),
        };
        Err(fault.into())
    }

    pub(super) fn verify_tls13(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &self.0.public_key().raw.into(), signed, algorithms)
    }

    /// In TLS 1.2 a scheme does not name the curve, so it may stand for several algorithms.
    pub(super) fn verify_tls12(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.0.public_key();
        let (key_type, bits) =
            (&key.raw[..key.raw.len() - key.subject_public_key.data.len()], &key.subject_public_key.data);
        let of_scheme =
            algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, all)| *all);
        let mut of_key = of_scheme.filter(|algorithm| {
            let id = algorithm.public_key_alg_id();
            key_type.windows(id.len()).any(|window| *window == *id)
        });
        match of_key.any(|algorithm| algorithm.verify_signature(bits, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }
}
