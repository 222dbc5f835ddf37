//! The certificates that this server presents. One on disk is kept only while it is what would be issued today.

use std::collections::BTreeSet;

use flotilla_api::codec::to_pem;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use time::{Duration, OffsetDateTime};

use super::files::Files;
use super::names::alt_names;
use super::{AltName, Authority, Error, Subject};

const LIFETIME: Duration = Duration::days(365);
const RENEW_BEFORE: Duration = Duration::days(120);

/// When leaves are issued.
#[derive(Clone, Copy)]
pub(super) struct Issuance {
    pub now: OffsetDateTime,
    /// Whether even those that fit are replaced, with new keys.
    pub afresh: bool,
}

impl Issuance {
    pub fn when_due() -> Self {
        Self { now: OffsetDateTime::now_utc(), afresh: false }
    }
}

/// A certificate with its private key.
pub struct Leaf {
    pub(super) cert: CertificateDer<'static>,
    key: KeyPair,
}

impl Leaf {
    /// Loads `NAME.crt` and `NAME.key`, and issues the certificate again unless it still fits `profile`.
    pub(super) fn open(
        files: &mut Files,
        name: &str,
        ca: &Authority,
        profile: &Profile,
        issuance: Issuance,
    ) -> Result<Self, Error> {
        let key_file = format!("{name}.key");
        // Keeping the key makes a renewal one rename, so that etcd, which reads both files for each connection, never
        // sees a pair that does not match.
        let key = match files.read(&key_file)?.and_then(|pem| KeyPair::from_pem(&pem).ok()) {
            Some(key) if !issuance.afresh => key,
            _ => {
                let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
                files.stage(&key_file, key.serialize_pem());
                key
            }
        };
        if let Some(cert) = stored(files, name)?.filter(|cert| profile.fits(cert, &key, ca, issuance.now)) {
            return Ok(Self { cert, key });
        }
        let cert = ca.issue(profile.params()?, &key, issuance.now, LIFETIME)?;
        files.stage(&format!("{name}.crt"), cert.pem());
        Ok(Self { cert: cert.into(), key })
    }

    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![self.cert.clone()]
    }

    pub fn key(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.key.serialize_der()).into()
    }

    pub(super) fn cert_pem(&self) -> String {
        to_pem(&self.cert)
    }

    pub(super) fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }
}

/// The first certificate in `NAME.crt`, if there is one.
pub(super) fn stored(files: &Files, name: &str) -> Result<Option<CertificateDer<'static>>, Error> {
    Ok(files.read(&format!("{name}.crt"))?.and_then(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).ok()))
}

/// The names that `NAME.crt` covers, if it can be read.
pub(super) fn stored_names(files: &Files, name: &str) -> Result<Option<Vec<AltName>>, Error> {
    let names =
        |der: CertificateDer| Some(Vec::from_iter(alt_names(&x509_parser::parse_x509_certificate(&der).ok()?.1)));
    Ok(stored(files, name)?.and_then(names))
}

/// What a leaf says.
pub(super) struct Profile {
    subject: Subject,
    names: BTreeSet<AltName>,
    purposes: Vec<ExtendedKeyUsagePurpose>,
}

impl Profile {
    pub(super) fn client(user: &str, group: Option<&str>) -> Self {
        let subject = Subject { user: user.into(), groups: group.map(Into::into).into_iter().collect() };
        Self { subject, names: BTreeSet::new(), purposes: vec![ExtendedKeyUsagePurpose::ClientAuth] }
    }

    pub(super) fn server(name: &str, names: &[AltName]) -> Self {
        let subject = Subject { user: name.into(), groups: Vec::new() };
        Self { subject, names: names.iter().cloned().collect(), purposes: vec![ExtendedKeyUsagePurpose::ServerAuth] }
    }

    /// A server that also dials others of its kind.
    pub(super) fn peer(name: &str, names: &[AltName]) -> Self {
        let purposes = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Self { purposes, ..Self::server(name, names) }
    }

    fn fits(&self, cert: &CertificateDer, key: &KeyPair, ca: &Authority, now: OffsetDateTime) -> bool {
        let Ok((_, cert)) = x509_parser::parse_x509_certificate(cert) else { return false };
        let (start, end) = (cert.validity().not_before.to_datetime(), cert.validity().not_after.to_datetime());
        // One that ends with its CA cannot be made to last longer.
        (start <= now && (now + RENEW_BEFORE < end || end == ca.expires()))
            && cert.public_key().raw == key.subject_public_key_info()
            && Subject::of(cert.subject()).as_ref() == Some(&self.subject)
            && alt_names(&cert) == self.names
            && ca.has_signed(&cert)
    }

    fn params(&self) -> Result<CertificateParams, Error> {
        let mut params = CertificateParams::new(Vec::from_iter(self.names.iter().map(AltName::to_string)))?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(group) = self.subject.groups.first() {
            params.distinguished_name.push(DnType::OrganizationName, group.as_str());
        }
        params.distinguished_name.push(DnType::CommonName, self.subject.user.as_str());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages.clone_from(&self.purposes);
        Ok(params)
    }
}
