//! What an administrator does to a `pki` folder. Each is safe while the server runs, which then picks the change up.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Serialize;

use super::files::Files;
use super::leaf::{self, Issuance};
use super::names::alt_names;
use super::{AltName, EXTRA_NAMES, Error, Pki, SERVING, Subject, extra_names, require_established, rotation};

/// The files that hold certificates. Those of a rotation and of etcd may be absent.
const FILES: [&str; 9] = [
    "ca.crt",
    "ca-bridge.crt",
    "apiserver.crt",
    "admin.crt",
    "front-proxy-ca.crt",
    "front-proxy-client.crt",
    "etcd/ca.crt",
    "etcd/member.crt",
    "etcd/client.crt",
];

#[derive(Debug, Serialize)]
pub struct Summary {
    pub file: &'static str,
    pub subject: String,
    pub issuer: String,
    pub expires: Timestamp,
    pub names: Vec<String>,
}

pub enum Change<'a> {
    /// Gives every leaf a new key and a full lifetime.
    Renew,
    /// Makes the serving certificate cover more names, from now on.
    AddNames(&'a [AltName]),
    /// Makes a new CA, and trusts the old one for this much longer.
    StartRotation(Duration),
    /// Takes the new CA from a copy of another node's folder.
    FollowRotation(&'a Path),
    FinishRotation,
}

/// Every certificate in `dir`. Changes nothing.
pub fn list(dir: &Path) -> Result<Vec<Summary>, Error> {
    let files = require_established(Files::lock(dir)?)?;
    let mut all = Vec::new();
    for file in FILES {
        let Some(pem) = files.read(file)? else { continue };
        let found: Option<Vec<_>> =
            CertificateDer::pem_slice_iter(pem.as_bytes()).map(|der| summarize(file, &der.ok()?)).collect();
        let unreadable = || Error::Refused(format!("{} is not a PEM certificate", files.path(file).display()));
        all.extend(found.filter(|found| !found.is_empty()).ok_or_else(unreadable)?);
    }
    Ok(all)
}

fn summarize(file: &'static str, der: &[u8]) -> Option<Summary> {
    let (_, cert) = x509_parser::parse_x509_certificate(der).ok()?;
    Some(Summary {
        file,
        subject: Subject::of(cert.subject())?.user,
        issuer: Subject::of(cert.issuer())?.user,
        expires: Timestamp::from_second(cert.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX),
        names: alt_names(&cert).iter().map(AltName::to_string).collect(),
    })
}

pub fn apply(dir: &Path, change: &Change) -> Result<Pki, Error> {
    let mut files = require_established(Files::lock(dir)?)?;
    let issuance = Issuance { afresh: matches!(change, Change::Renew), ..Issuance::when_due() };
    match change {
        Change::Renew => {}
        Change::AddNames(names) => {
            let mut known = extra_names(&files)?;
            let mut text = files.read(EXTRA_NAMES)?.unwrap_or_default();
            for name in names.iter() {
                if !known.contains(name) {
                    text = format!("{}\n{name}\n", text.trim_end()).trim_start().into();
                    known.push(name.clone());
                }
            }
            files.stage(EXTRA_NAMES, text);
        }
        Change::StartRotation(overlap) => {
            rotation::start(&mut files, issuance.now, (*overlap).try_into().unwrap_or(time::Duration::MAX))?;
        }
        Change::FollowRotation(theirs) if theirs.canonicalize().ok() == dir.canonicalize().ok() => {
            return Err(Error::Refused("that is this node's own folder: give a copy of another node's".into()));
        }
        Change::FollowRotation(theirs) => rotation::follow(&mut files, issuance.now, theirs)?,
        Change::FinishRotation => rotation::finish(&mut files, issuance.now)?,
    }
    // Only the server knows its flags, but the certificate shows what they were.
    let names = leaf::stored_names(&files, SERVING)?.unwrap_or_default();
    Pki::load(files, &names, issuance)
}
