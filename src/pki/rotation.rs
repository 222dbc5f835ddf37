//! Replaces a key without cutting anyone off, in three steps: the new one is trusted, then it signs, then the old one goes.
//!
//! On several nodes, all take a step before any takes the next. The server's CA also gets a bridge, which is its new key
//! certified by the old one, for clients that know only that. Its rotation ends by itself when the bridge expires.
//! Files are written in an order that leaves a working directory after each.

use std::fmt;
use std::path::Path;

use flotilla_api::codec::to_pem;
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;
use time::{Duration, OffsetDateTime};

use super::files::Files;
use super::{Authority, Error, authority, leaf, token};

const BRIDGE: &str = "ca-bridge";
const BRIDGE_FILE: &str = "ca-bridge.crt";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Ca,
    FrontProxy,
    Etcd,
    Token,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Step {
    Trust,
    Sign,
    Finish,
}

/// A key, and for a CA its certificate.
struct Generation {
    key: KeyPair,
    cert: Option<CertificateDer<'static>>,
}

/// The last step that a directory has taken for one key.
struct Progress {
    step: Step,
    new: Generation,
    /// `None` once the rotation is finished.
    old: Option<Generation>,
}

impl Key {
    pub const ALL: [Self; 4] = [Self::Ca, Self::FrontProxy, Self::Etcd, Self::Token];

    fn stem(self) -> &'static str {
        match self {
            Self::Ca => "ca",
            Self::FrontProxy => "front-proxy-ca",
            Self::Etcd => "etcd/ca",
            Self::Token => "sa",
        }
    }

    fn file(self, extension: &str) -> String {
        format!("{}.{extension}", self.stem())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ca => "CA",
            Self::FrontProxy => "front proxy's CA",
            Self::Etcd => "CA for etcd",
            Self::Token => "token key",
        })
    }
}

impl Generation {
    fn is(&self, other: &Self) -> bool {
        self.key.public_key_raw() == other.key.public_key_raw()
    }

    fn cert_pem(&self) -> String {
        self.cert.iter().map(|cert| to_pem(cert)).collect()
    }
}

/// The bridge to present, if there is one. Ends a rotation whose time is up.
pub(super) fn advance(files: &mut Files, now: OffsetDateTime) -> Result<Option<CertificateDer<'static>>, Error> {
    match bridge(files, now)? {
        Some((bridge, ends)) if now < ends => Ok(Some(bridge)),
        Some(_) => finish(files, Key::Ca, now).map(|()| None),
        None => Ok(None),
    }
}

/// The last step that was taken, or `None` if the directory does not have this key.
pub(super) fn step(files: &mut Files, key: Key, now: OffsetDateTime) -> Result<Option<Step>, Error> {
    Ok(progress(files, key, now)?.map(|progress| progress.step))
}

pub(super) fn begin(files: &mut Files, key: Key, now: OffsetDateTime) -> Result<(), Error> {
    let Some(Progress { new: present, .. }) = progress(files, key, now)? else {
        return Err(Error::Refused(format!("this hub has no {key} of its own to replace")));
    };
    let allows_bridge = |der| {
        x509_parser::parse_x509_certificate(der).is_ok_and(|(_, cert)| {
            cert.basic_constraints().ok().flatten().is_some_and(|limits| limits.value.path_len_constraint != Some(0))
        })
    };
    if key == Key::Ca && !present.cert.as_deref().is_some_and(allows_bridge) {
        let why = "the present CA may not certify another (its path length is 0): replace ca.crt and ca.key by hand";
        return Err(Error::Refused(why.into()));
    }
    let (params, pair) = authority::draft(&key.stem().replace('/', "-"), now)?;
    let cert = (key != Key::Token).then(|| params.self_signed(&pair)).transpose()?.map(Into::into);
    trust(files, key, &Generation { key: pair, cert }, now)
}

/// Lets the new key sign. Clients that know only the old CA can connect for `overlap`.
pub(super) fn switch(files: &mut Files, key: Key, now: OffsetDateTime, overlap: Duration) -> Result<(), Error> {
    let mut bridge = None;
    if key == Key::Ca
        && let Some(Progress { new: Generation { key: pair, cert: Some(cert) }, .. }) = progress(files, key, now)?
    {
        let (mut params, _) = authority::draft("", now)?;
        params.distinguished_name = authority::subject(&cert);
        bridge = Some(Authority::open(files, key.stem(), false, now)?.certify(params, &pair, now, overlap)?.into());
    }
    sign(files, key, bridge, now)
}

/// Takes the steps that another node of the same hub has taken. `theirs` is a copy of its files, or of some of them.
pub(super) fn follow(files: &mut Files, now: OffsetDateTime, theirs: &Path) -> Result<(), Error> {
    let refused = |why: &str| Error::Refused(format!("{} {why}", theirs.display()));
    let (mut source, mut has_any) = (Files::lock(theirs)?, false);
    advance(&mut source, now)?;
    for key in Key::ALL {
        let (Some(ours), Some(goal)) = (progress(files, key, now)?, progress(&mut source, key, now)?) else { continue };
        has_any = true;
        let mut taken = ours.step;
        if !ours.new.is(&goal.new) {
            if ours.old.as_ref().is_some_and(|old| old.is(&goal.new)) {
                continue;
            }
            if ours.old.is_some() || !goal.old.as_ref().is_some_and(|old| old.is(&ours.new)) {
                return Err(refused(&format!("holds another {key} than this node's, and no rotation of it")));
            }
            trust(files, key, &goal.new, now)?;
            taken = Step::Trust;
        }
        if taken < Step::Sign && Step::Sign <= goal.step {
            sign(files, key, bridge(&mut source, now)?.map(|(bridge, _)| bridge).filter(|_| key == Key::Ca), now)?;
        }
        if taken < Step::Finish && goal.step == Step::Finish {
            finish(files, key, now)?;
        }
    }
    if has_any { Ok(()) } else { Err(refused("holds no keys: give a copy of another node's pki folder")) }
}

/// Stops trusting the old key.
pub(super) fn finish(files: &mut Files, key: Key, now: OffsetDateTime) -> Result<(), Error> {
    let Some(Progress { new, old, .. }) = progress(files, key, now)? else { return Ok(()) };
    if key == Key::Token {
        files.stage(token::NEXT, None);
        files.stage(token::OLD, None);
        return Ok(());
    }
    let kept = others(files, key, old.as_ref(), now)?;
    files.stage(&key.file("crt"), kept);
    files.stage(&key.file("key"), new.key.serialize_pem());
    if key == Key::Ca {
        files.stage(BRIDGE_FILE, None);
    }
    Ok(())
}

fn trust(files: &mut Files, key: Key, new: &Generation, now: OffsetDateTime) -> Result<(), Error> {
    if key == Key::Token {
        files.stage(token::NEXT, new.key.serialize_pem());
        return Ok(());
    }
    let old = Authority::open(files, key.stem(), false, now)?;
    files.stage(&key.file("key"), new.key.serialize_pem() + &old.key_pem());
    files.stage(&key.file("crt"), old.bundle_pem().to_owned() + &new.cert_pem());
    Ok(())
}

fn sign(files: &mut Files, key: Key, bridge: Option<CertificateDer>, now: OffsetDateTime) -> Result<(), Error> {
    let Some(Progress { new, old: Some(old), .. }) = progress(files, key, now)? else { return Ok(()) };
    if key == Key::Token {
        files.stage(token::OLD, old.key.serialize_pem());
        files.stage(token::FILE, new.key.serialize_pem());
        files.stage(token::NEXT, None);
        return Ok(());
    }
    if let Some(bridge) = bridge {
        files.stage(BRIDGE_FILE, to_pem(&bridge));
    }
    let rest = others(files, key, Some(&new), now)?;
    files.stage(&key.file("crt"), new.cert_pem() + &rest);
    Ok(())
}

/// A CA's bundle without one certificate.
fn others(files: &mut Files, key: Key, left_out: Option<&Generation>, now: OffsetDateTime) -> Result<String, Error> {
    let (ca, left_out) = (Authority::open(files, key.stem(), false, now)?, left_out.and_then(|it| it.cert.as_ref()));
    Ok(ca.bundle().iter().filter(|cert| Some(*cert) != left_out).map(|cert| to_pem(cert)).collect())
}

/// A CA's key file has the newer key first, and its bundle has the signer first.
fn progress(files: &mut Files, key: Key, now: OffsetDateTime) -> Result<Option<Progress>, Error> {
    let Some(keys) = files.read(&key.file("key"))? else { return Ok(None) };
    if key == Key::Token {
        let read = |name| Ok::<_, Error>(token::read(files, name)?.map(|key| Generation { key, cert: None }));
        return Ok(read(token::FILE)?.zip(Some((read(token::NEXT)?, read(token::OLD)?))).map(|found| match found {
            (old, (Some(new), _)) if !old.is(&new) => Progress { step: Step::Trust, new, old: Some(old) },
            (new, (_, old)) => Progress { step: if old.is_some() { Step::Sign } else { Step::Finish }, new, old },
        }));
    }
    let ca = Authority::open(files, key.stem(), false, now)?;
    // A key with no certificate is left over from a step that was cut short.
    let mut held = authority::keys(&keys).filter_map(|key| {
        let cert = ca.bundle().iter().find(|cert| public_key(cert) == Some(key.subject_public_key_info()))?;
        Some(Generation { key, cert: Some(cert.clone()) })
    });
    Ok(held.next().map(|new| match held.next() {
        None => Progress { step: Step::Finish, new, old: None },
        old if new.cert.as_ref() == ca.bundle().first() => Progress { step: Step::Sign, new, old },
        old => Progress { step: Step::Trust, new, old },
    }))
}

/// With the time at which it ends.
fn bridge(files: &mut Files, now: OffsetDateTime) -> Result<Option<(CertificateDer<'static>, OffsetDateTime)>, Error> {
    let Some(bridge) = leaf::stored(files, BRIDGE)? else { return Ok(None) };
    let ca = Authority::open(files, Key::Ca.stem(), false, now)?;
    let ends = x509_parser::parse_x509_certificate(&bridge).ok().map(|(_, it)| it.validity().not_after.to_datetime());
    // A bridge to another key is left over from a step that was cut short.
    Ok(ends.filter(|_| public_key(&bridge) == public_key(&ca.bundle()[0])).map(|ends| (bridge, ends)))
}

fn public_key(der: &[u8]) -> Option<Vec<u8>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, cert)| cert.public_key().raw.to_vec())
}
