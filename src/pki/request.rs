//! Certificate requests from clients. Only the subject and the public key of a request reach its certificate.

use flotilla_api::codec::to_pem;
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, SubjectPublicKeyInfo};
use rustls::pki_types::CertificateSigningRequestDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::prelude::FromDer;

use super::{Authority, Error, Subject};

const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const BIT_STRING: u8 = 0x03;
const OBJECT_IDENTIFIER: u8 = 0x06;
const UTF8_STRING: u8 = 0x0c;
const COMMON_NAME: [u8; 3] = [0x55, 4, 3];
const ORGANIZATION: [u8; 3] = [0x55, 4, 10];

/// A new key, and a request for it whose subject is left to the signer. Both are PEM.
pub fn new_request() -> Result<(String, String), Error> {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    Ok((key.serialize_pem(), CertificateParams::default().serialize_request(&key)?.pem()?))
}

/// A request whose sender holds the private key.
pub struct SigningRequest {
    pub subject: Subject,
    subject_der: Vec<u8>,
    key: SubjectPublicKeyInfo,
}

/// What the key of a client certificate may do, besides authenticating its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    DigitalSignature,
    KeyEncipherment,
}

impl SigningRequest {
    pub fn parse(pem: &[u8]) -> Result<Self, &'static str> {
        let der = CertificateSigningRequestDer::from_pem_slice(pem)
            .map_err(|_| "PEM block type must be CERTIFICATE REQUEST")?;
        let (_, request) =
            X509CertificationRequest::from_der(&der).map_err(|_| "not a PKCS #10 certificate request")?;
        request.verify_signature().map_err(|_| "the request's signature is invalid, or of an unsupported kind")?;
        let info = &request.certification_request_info;
        Ok(Self {
            subject: Subject::of(&info.subject).ok_or("the subject must be UTF-8 text")?,
            subject_der: info.subject.as_raw().to_vec(),
            key: SubjectPublicKeyInfo::from_der(info.subject_pki.raw)
                .map_err(|_| "the key must be RSA, ECDSA or Ed25519")?,
        })
    }

    /// The same key for `subject`, whomever the request itself names.
    pub fn on_behalf_of(self, subject: Subject) -> Self {
        let attribute = |kind: [u8; 3], text: &String| {
            let (kind, text) = (encode(OBJECT_IDENTIFIER, &[&kind]), encode(UTF8_STRING, &[text.as_bytes()]));
            encode(SET, &[&encode(SEQUENCE, &[&kind, &text])])
        };
        let groups = Vec::from_iter(subject.groups.iter().flat_map(|group| attribute(ORGANIZATION, group)));
        let subject_der = encode(SEQUENCE, &[&groups, &attribute(COMMON_NAME, &subject.user)]);
        Self { subject, subject_der, key: self.key }
    }

    /// A client certificate for this request, as PEM.
    pub fn sign(&self, ca: &Authority, usages: &[Usage], lifetime: std::time::Duration) -> Result<String, Error> {
        let mut params = CertificateParams::default();
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.key_usages = Vec::from_iter(usages.iter().map(|usage| match usage {
            Usage::DigitalSignature => KeyUsagePurpose::DigitalSignature,
            Usage::KeyEncipherment => KeyUsagePurpose::KeyEncipherment,
        }));
        let lifetime = lifetime.try_into().unwrap_or(time::Duration::MAX);
        let draft = ca.issue(params, &self.key, OffsetDateTime::now_utc(), lifetime)?;
        Ok(to_pem(&with_subject(draft.der(), &self.subject_der, ca)?))
    }
}

/// Signs `certificate` again, for another subject. rcgen keeps one value for each attribute of a name, which would
/// leave a user in only one of their groups.
fn with_subject(certificate: &[u8], subject: &[u8], ca: &Authority) -> Result<Vec<u8>, Error> {
    let malformed = || rcgen::Error::CouldNotParseCertificate;
    let Some(&[body, algorithm, _]) = elements(certificate).as_deref() else { return Err(malformed().into()) };
    let mut fields = elements(body).ok_or_else(malformed)?;
    // Version, serial number, algorithm, issuer and validity come first.
    *fields.get_mut(5).ok_or_else(malformed)? = subject;
    let body = encode(SEQUENCE, &fields);
    let signature = encode(BIT_STRING, &[&[0], &ca.sign_bytes(&body)?]);
    Ok(encode(SEQUENCE, &[&body, algorithm, &signature]))
}

/// The encoded elements of a DER sequence.
fn elements(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    use x509_parser::asn1_rs::Any;
    let mut rest = Any::from_der(sequence).ok()?.1.data;
    let mut elements = Vec::new();
    while !rest.is_empty() {
        let (after, _) = Any::from_der(rest).ok()?;
        elements.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    Some(elements)
}

fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = content.len().to_be_bytes();
    let digits = &length[content.len().leading_zeros() as usize / 8..];
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], &content[..]].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, &content].concat(),
    }
}
