//! A certificate authority. Whatever a client asks for, it gets a certificate that cannot sign others.

use flotilla_api::codec::to_pem;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber, SigningKey,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;

use super::Error;
use super::files::Files;

const LIFETIME: Duration = Duration::days(3650);
/// Certificates start this much in the past, for peers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::seconds(super::BACKDATED_SECONDS);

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
        if may_create && files.read(&cert_file)?.is_none() && files.read(&key_file)?.is_none() {
            let (params, key) = draft(name, now)?;
            files.stage(&key_file, key.serialize_pem());
            files.stage(&cert_file, params.self_signed(&key)?.pem());
        }
        let text = |file| files.read(file)?.ok_or_else(|| files.damaged(file, "is missing"));
        let (bundle_pem, keys_pem) = (text(&cert_file)?, text(&key_file)?);

        let unreadable = || files.damaged(&cert_file, "is not a PEM certificate");
        let bundle: Vec<_> = CertificateDer::pem_slice_iter(bundle_pem.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|_| unreadable())?;
        let signer = bundle.first().ok_or_else(unreadable)?;
        let (_, cert) = x509_parser::parse_x509_certificate(signer).map_err(|_| unreadable())?;
        // During a rotation the file holds two keys, so that it fits the certificates before and after.
        let mut keys = keys(&keys_pem).peekable();
        if keys.peek().is_none() {
            return Err(files.damaged(&key_file, "is not a PEM private key"));
        }
        let Some(key) = keys.find(|key| cert.public_key().raw == key.subject_public_key_info()) else {
            return Err(files.damaged(&key_file, format!("is not the key of {cert_file}")));
        };
        let expires = cert.validity().not_after.to_datetime();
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
        // Written anew, because the bundle is handed to clients and the file may hold more than certificates.
        let bundle_pem = bundle.iter().map(|cert| to_pem(cert)).collect();
        Ok(Self { issuer, bundle, bundle_pem, expires })
    }

    /// The certificates to trust.
    pub fn bundle(&self) -> &[CertificateDer<'static>] {
        &self.bundle
    }

    pub fn bundle_pem(&self) -> &str {
        &self.bundle_pem
    }

    /// Whether a CA of the bundle has signed `cert`.
    pub fn trusts(&self, cert: &X509Certificate) -> bool {
        self.bundle.iter().any(|ca| is_issuer(ca, cert))
    }

    pub(super) fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub(super) fn expires(&self) -> OffsetDateTime {
        self.expires
    }

    /// Signs a leaf.
    pub(super) fn issue(
        &self,
        mut params: CertificateParams,
        key: &impl PublicKeyData,
        now: OffsetDateTime,
        lifetime: Duration,
    ) -> Result<Certificate, Error> {
        params.is_ca = IsCa::ExplicitNoCa;
        self.certify(params, key, now, lifetime)
    }

    /// Signs `params` as they are. The certificate never outlives this CA.
    pub(super) fn certify(
        &self,
        mut params: CertificateParams,
        key: &impl PublicKeyData,
        now: OffsetDateTime,
        lifetime: Duration,
    ) -> Result<Certificate, Error> {
        // Strict verifiers, such as Python's, refuse a certificate that does not name its issuer's key.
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
        is_issuer(&self.bundle[0], leaf)
    }
}

/// What a new CA's certificate says, and its key.
pub(super) fn draft(name: &str, now: OffsetDateTime) -> Result<(CertificateParams, KeyPair), Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    // Verifiers find an issuer by its name, so a CA and its successor must not share one.
    params.distinguished_name.push(DnType::CommonName, format!("flotilla-{name}-{:08x}", rand::random::<u32>()));
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.serial_number = Some(random_serial());
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + LIFETIME;
    Ok((params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?))
}

pub(super) fn keys(pem: &str) -> impl Iterator<Item = KeyPair> {
    PrivateKeyDer::pem_slice_iter(pem.as_bytes()).filter_map(|key| KeyPair::try_from(&key.ok()?).ok())
}

/// The name of a CA that [`draft`] has made.
pub(super) fn subject(der: &[u8]) -> DistinguishedName {
    let parsed = x509_parser::parse_x509_certificate(der).ok();
    let mut name = DistinguishedName::new();
    if let Some(subject) = parsed.and_then(|(_, cert)| super::Subject::of(cert.subject())) {
        name.push(DnType::CommonName, subject.user);
    }
    name
}

fn is_issuer(ca: &CertificateDer, cert: &X509Certificate) -> bool {
    x509_parser::parse_x509_certificate(ca)
        .is_ok_and(|(_, ca)| cert.issuer() == ca.subject() && cert.verify_signature(Some(ca.public_key())).is_ok())
}

fn random_serial() -> SerialNumber {
    SerialNumber::from_slice(&rand::random::<[u8; 16]>())
}
