//! A certificate authority. Whatever it is asked for, it signs only certificates that cannot sign others.

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber, SigningKey,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;

use super::Error;
use super::files::Files;

const LIFETIME: Duration = Duration::days(3650);
/// Certificates start this much in the past, for peers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::minutes(5);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// The first one signs. Any others are only trusted, as they must be while a CA is replaced.
    bundle: Vec<CertificateDer<'static>>,
    bundle_pem: String,
    expires: OffsetDateTime,
}

impl Authority {
    /// Loads `NAME.crt` and `NAME.key`, or makes both if neither exists and `may_create`.
    pub(super) fn open(files: &mut Files, name: &str, may_create: bool, now: OffsetDateTime) -> Result<Self, Error> {
        let (cert_file, key_file) = (format!("{name}.crt"), format!("{name}.key"));
        let (bundle_pem, key_pem) = match (files.read(&cert_file)?, files.read(&key_file)?) {
            (Some(cert), Some(key)) => (cert, key),
            (None, None) if may_create => {
                let (cert, key) = generate(name, now)?;
                files.stage(key_file.clone(), key.clone());
                files.stage(cert_file.clone(), cert.clone());
                (cert, key)
            }
            (None, _) => return Err(files.damaged(&cert_file, "is missing")),
            (_, None) => return Err(files.damaged(&key_file, "is missing")),
        };

        let unreadable = || files.damaged(&cert_file, "is not a PEM certificate");
        let bundle: Vec<_> = CertificateDer::pem_slice_iter(bundle_pem.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|_| unreadable())?;
        let signer = bundle.first().ok_or_else(unreadable)?;
        let (_, cert) = x509_parser::parse_x509_certificate(signer).map_err(|_| unreadable())?;
        let key = KeyPair::from_pem(&key_pem).map_err(|_| files.damaged(&key_file, "is not a PEM private key"))?;
        let expires = cert.validity().not_after.to_datetime();
        if cert.public_key().raw != key.subject_public_key_info() {
            return Err(files.damaged(&key_file, format!("is not the key of {cert_file}")));
        }
        if !cert.is_ca() {
            return Err(files.damaged(&cert_file, "is not the certificate of a CA"));
        }
        if cert.subject() == cert.issuer() && cert.verify_signature(None).is_err() {
            return Err(files.damaged(&cert_file, "has an invalid signature"));
        }
        if expires <= now {
            return Err(files.damaged(&cert_file, format!("expired on {}", expires.date())));
        }
        let issuer = Issuer::from_ca_cert_der(signer, key).map_err(|_| unreadable())?;
        Ok(Self { issuer, bundle, bundle_pem, expires })
    }

    /// The certificates to trust.
    pub fn bundle(&self) -> &[CertificateDer<'static>] {
        &self.bundle
    }

    pub fn bundle_pem(&self) -> &str {
        &self.bundle_pem
    }

    /// Signs a leaf, which never outlives this CA.
    pub(super) fn issue(
        &self,
        mut params: CertificateParams,
        key: &impl PublicKeyData,
        now: OffsetDateTime,
        lifetime: Duration,
    ) -> Result<Certificate, Error> {
        params.is_ca = IsCa::ExplicitNoCa;
        // Strict verifiers, such as Python's, refuse a leaf that does not name its issuer's key.
        params.use_authority_key_identifier_extension = true;
        params.serial_number = Some(random_serial());
        params.not_before = now - CLOCK_SKEW;
        params.not_after = self.expires.min(now.saturating_add(lifetime));
        Ok(params.signed_by(key, &self.issuer)?)
    }

    pub(super) fn sign_bytes(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.issuer.key().sign(message)?)
    }

    pub(super) fn has_signed(&self, leaf: &X509Certificate) -> bool {
        x509_parser::parse_x509_certificate(&self.bundle[0])
            .is_ok_and(|(_, ca)| leaf.issuer() == ca.subject() && leaf.verify_signature(Some(ca.public_key())).is_ok())
    }
}

/// A new CA's certificate and key, as PEM.
fn generate(name: &str, now: OffsetDateTime) -> Result<(String, String), Error> {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, format!("flotilla-{name}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.serial_number = Some(random_serial());
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + LIFETIME;
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

fn random_serial() -> SerialNumber {
    SerialNumber::from_slice(&rand::random::<[u8; 16]>())
}
