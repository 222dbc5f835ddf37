//! TLS as a client, accepting what Go's does and webpki's alone would not: a client certificate of X.509 version 1, and
//! a server whose own certificate is among those that are trusted.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::extensions::GeneralName;

#[derive(Clone, Copy)]
pub enum Trust<'a> {
    System,
    /// Certificates, in DER.
    Only(&'a [Vec<u8>]),
    Anyone,
}

#[derive(Debug)]
struct Verifier {
    /// `None` trusts anyone.
    roots: Option<RootCertStore>,
    pinned: Vec<Vec<u8>>,
    /// If there are any, the server must have one of these in place of the name that it was asked for.
    names: Vec<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn client_config(trust: Trust, identity: Option<CertifiedKey>) -> Result<ClientConfig> {
    client_config_for(trust, identity, Vec::new())
}

/// For a server that must have one of these host names or URIs.
pub fn client_config_for(trust: Trust, identity: Option<CertifiedKey>, names: Vec<String>) -> Result<ClientConfig> {
    let (provider, mut roots) = (aws_lc_rs::default_provider(), RootCertStore::empty());
    let mut pinned = Vec::new();
    match trust {
        Trust::System => drop(roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)),
        Trust::Only(all) => {
            all.iter().try_for_each(|der| roots.add(der[..].into())).context("a CA's certificate cannot be read")?;
            pinned = all.to_vec();
        }
        Trust::Anyone => {}
    }
    let roots = Some(roots).filter(|_| !matches!(trust, Trust::Anyone));
    let verifier = Verifier { roots, pinned, names, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    })
}

/// The certificates in a PEM text, of which there must be one at least. As in Go, a damaged block is passed over.
pub fn certificates(pem: &[u8]) -> Option<Vec<Vec<u8>>> {
    let all = Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten().map(|one| one.to_vec()));
    Some(all).filter(|all| !all.is_empty())
}

/// From PEM. The parser's own errors are left out, since they may quote the key.
pub fn identity(chain: &[u8], key: &[u8]) -> Result<CertifiedKey> {
    let chain = certificates(chain).context("the certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("the key is not PEM"))?;
    let key = aws_lc_rs::sign::any_supported_type(&key);
    let key = key.map_err(|_| anyhow!("the key is not RSA of 2048 bits or more, ECDSA or Ed25519"))?;
    let (_, leaf) =
        x509_parser::parse_x509_certificate(&chain[0]).map_err(|_| anyhow!("the certificate is damaged"))?;
    ensure!(key.public_key().is_none_or(|own| *own == *leaf.public_key().raw), "the key is not the certificate's");
    Ok(CertifiedKey::new(chain.into_iter().map(Into::into).collect(), key))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(leaf)?;
        if self.pinned.iter().any(|pinned| **pinned == **leaf) {
            check_dates(leaf, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
        }
        let has = |name: &String| match ServerName::try_from(&**name) {
            Ok(host) => verify_server_name(&parsed, &host).is_ok(),
            Err(_) => has_uri(leaf, name),
        };
        match &self.names[..] {
            [] => verify_server_name(&parsed, name)?,
            names if names.iter().any(has) => {}
            _ => return Err(CertificateError::NotValidForName.into()),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => verify_tls12_signature(message, leaf, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => verify_tls13_signature(message, leaf, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn has_uri(der: &[u8], uri: &str) -> bool {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else { return false };
    let names = certificate.subject_alternative_name().ok().flatten();
    names.is_some_and(|names| names.value.general_names.contains(&GeneralName::URI(uri)))
}

fn check_dates(der: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
    match (now.as_secs() as i64, certificate.validity()) {
        (now, validity) if now < validity.not_before.timestamp() => Err(CertificateError::NotValidYet),
        (now, validity) if now > validity.not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}
