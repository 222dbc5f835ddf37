//! The certificates that this server presents. One on disk is kept only while it is what would be issued today.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, DnsName, PrivateKeyDer, PrivatePkcs8KeyDer};
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::X509Name;

use super::files::Files;
use super::{Authority, Error};

const LIFETIME: Duration = Duration::days(365);
const RENEW_BEFORE: Duration = Duration::days(120);

/// A certificate with its private key.
pub struct Leaf {
    cert: CertificateDer<'static>,
    cert_pem: String,
    key: KeyPair,
}

impl Leaf {
    /// Loads `NAME.crt` and `NAME.key` if they still fit `profile`, and otherwise issues new ones.
    pub(super) fn open(
        files: &mut Files,
        name: &str,
        ca: &Authority,
        profile: &Profile,
        now: OffsetDateTime,
    ) -> Result<Self, Error> {
        let (cert_file, key_file) = (format!("{name}.crt"), format!("{name}.key"));
        let stored =
            files.read(&cert_file)?.zip(files.read(&key_file)?).and_then(|(cert, key)| Self::parse(cert, &key));
        if let Some(leaf) = stored.filter(|leaf| leaf.fits(ca, profile, now)) {
            return Ok(leaf);
        }
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let cert = ca.issue(profile.params()?, &key, now, LIFETIME)?;
        let leaf = Self { cert: cert.der().clone(), cert_pem: cert.pem(), key };
        files.stage(key_file, leaf.key_pem());
        files.stage(cert_file, leaf.cert_pem.clone());
        Ok(leaf)
    }

    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        vec![self.cert.clone()]
    }

    pub fn key(&self) -> PrivateKeyDer<'static> {
        PrivatePkcs8KeyDer::from(self.key.serialize_der()).into()
    }

    pub(super) fn cert_pem(&self) -> &str {
        &self.cert_pem
    }

    pub(super) fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    fn parse(cert_pem: String, key_pem: &str) -> Option<Self> {
        let cert = CertificateDer::from_pem_slice(cert_pem.as_bytes()).ok()?;
        Some(Self { cert, cert_pem, key: KeyPair::from_pem(key_pem).ok()? })
    }

    fn fits(&self, ca: &Authority, profile: &Profile, now: OffsetDateTime) -> bool {
        let Ok((_, cert)) = x509_parser::parse_x509_certificate(&self.cert) else { return false };
        let validity = cert.validity();
        validity.not_before.to_datetime() <= now
            && now + RENEW_BEFORE < validity.not_after.to_datetime()
            && cert.public_key().raw == self.key.subject_public_key_info()
            && Subject::of(cert.subject()).as_ref() == Some(&profile.subject)
            && alt_names(&cert) == profile.names
            && ca.has_signed(&cert)
    }
}

/// What a leaf says.
pub(super) struct Profile {
    subject: Subject,
    names: BTreeSet<AltName>,
    purpose: ExtendedKeyUsagePurpose,
}

impl Profile {
    pub(super) fn client(user: &str, group: Option<&str>) -> Self {
        let subject = Subject { user: user.into(), groups: group.map(Into::into).into_iter().collect() };
        Self { subject, names: BTreeSet::new(), purpose: ExtendedKeyUsagePurpose::ClientAuth }
    }

    pub(super) fn server(name: &str, names: &[AltName]) -> Self {
        let subject = Subject { user: name.into(), groups: Vec::new() };
        Self { subject, names: names.iter().cloned().collect(), purpose: ExtendedKeyUsagePurpose::ServerAuth }
    }

    fn params(&self) -> Result<CertificateParams, Error> {
        let mut params = CertificateParams::new(self.names.iter().map(AltName::to_string).collect::<Vec<_>>())?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(group) = self.subject.groups.first() {
            params.distinguished_name.push(DnType::OrganizationName, group.as_str());
        }
        params.distinguished_name.push(DnType::CommonName, self.subject.user.as_str());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![self.purpose.clone()];
        Ok(params)
    }
}

/// Whom a certificate names, as Kubernetes reads it: the common name is the user, the organizations are the groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub user: String,
    pub groups: Vec<String>,
}

impl Subject {
    /// `None` if a name is not text. Signing and authentication share this function, so they cannot read one
    /// subject in two ways.
    pub fn of(name: &X509Name) -> Option<Self> {
        let user = name.iter_common_name().last().map_or(Ok(""), |user| user.as_str()).ok()?.to_owned();
        let groups = name.iter_organization().map(|group| group.as_str().map(str::to_owned));
        Some(Self { user, groups: groups.collect::<Result<_, _>>().ok()? })
    }
}

/// A name or an address under which the server can be reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AltName {
    Dns(String),
    Ip(IpAddr),
}

impl FromStr for AltName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(address) = text.parse() {
            return Ok(Self::Ip(address));
        }
        match DnsName::try_from(text.strip_prefix("*.").unwrap_or(text)) {
            Ok(_) => Ok(Self::Dns(text.trim_end_matches('.').to_ascii_lowercase())),
            Err(_) => Err("expected a DNS name or an IP address, with no scheme or port".into()),
        }
    }
}

impl fmt::Display for AltName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

fn alt_names(cert: &X509Certificate) -> BTreeSet<AltName> {
    let extension = cert.subject_alternative_name().ok().flatten();
    let names = extension.iter().flat_map(|extension| &extension.value.general_names);
    names
        .filter_map(|name| match *name {
            GeneralName::DNSName(name) => Some(AltName::Dns(name.to_owned())),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(AltName::Ip)
            }
            _ => None,
        })
        .collect()
}
