//! What an administrator does to a `pki` folder. Each is safe while the server runs, which then picks the change up.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Serialize;
use time::OffsetDateTime;

use super::files::Files;
use super::leaf::{self, Issuance};
use super::names::alt_names;
use super::{
    AltName, EXTRA_NAMES, Error, Key, Pki, SERVING, Step, Subject, extra_names, require_established, rotation,
};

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
    /// Takes both steps at once, and leaves the old keys trusted. The old CA is so for this long.
    StartRotation(&'a [Key], Duration),
    /// Takes one step for each key that is due for it, so that other nodes can follow before the next.
    StepRotation(&'a [Key], Step, Duration),
    /// Takes the steps that a copy of another node's folder has taken.
    FollowRotation(&'a Path),
    FinishRotation,
}

/// The keys that `dir` has, each with the last step of its rotation.
pub fn rotations(dir: &Path) -> Result<Vec<(Key, Step)>, Error> {
    steps(&mut require_established(Files::lock(dir)?)?, Issuance::when_due().now)
}

fn steps(files: &mut Files, now: OffsetDateTime) -> Result<Vec<(Key, Step)>, Error> {
    rotation::advance(files, now)?;
    let step = |key| rotation::step(files, key, now).map(|step| step.map(|step| (key, step))).transpose();
    Key::ALL.into_iter().filter_map(step).collect()
}

fn take(files: &mut Files, keys: &[Key], step: Step, overlap: Duration, now: OffsetDateTime) -> Result<(), Error> {
    for &key in keys {
        match (rotation::step(files, key, now)?, step) {
            (None | Some(Step::Finish), Step::Trust) => rotation::begin(files, key, now)?,
            (Some(Step::Trust), Step::Sign) => {
                rotation::switch(files, key, now, overlap.try_into().unwrap_or(time::Duration::MAX))?;
            }
            (Some(Step::Sign), Step::Finish) => rotation::finish(files, key, now)?,
            _ => {}
        }
    }
    Ok(())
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
    let taken = steps(&mut files, issuance.now)?;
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
        Change::StartRotation(keys, overlap) => {
            if let Some((key, _)) = taken.iter().find(|(key, step)| keys.contains(key) && *step == Step::Sign) {
                return Err(Error::Refused(format!(
                    "a rotation of the {key} is under way: end it with `flotilla certs rotate-ca --finish`"
                )));
            }
            take(&mut files, keys, Step::Trust, *overlap, issuance.now)?;
            take(&mut files, keys, Step::Sign, *overlap, issuance.now)?;
        }
        Change::StepRotation(keys, step, overlap) => take(&mut files, keys, *step, *overlap, issuance.now)?,
        Change::FollowRotation(theirs) if theirs.canonicalize().ok() == dir.canonicalize().ok() => {
            return Err(Error::Refused("that is this node's own folder: give a copy of another node's".into()));
        }
        Change::FollowRotation(theirs) => rotation::follow(&mut files, issuance.now, theirs)?,
        Change::FinishRotation if taken.iter().all(|(_, step)| *step != Step::Sign) => {
            return Err(Error::Refused("no rotation is under way: start one with `flotilla certs rotate-ca`".into()));
        }
        Change::FinishRotation => take(&mut files, &Key::ALL, Step::Finish, Duration::ZERO, issuance.now)?,
    }
    // Only the server knows its flags, but the certificate shows what they were.
    let names = leaf::stored_names(&files, SERVING)?.unwrap_or_default();
    Pki::load(files, &names, issuance)
}
