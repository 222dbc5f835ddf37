//! Replaces the server's CA without cutting anyone off.
//!
//! The new CA signs from the start. For a while `ca.crt` holds the old one too, so its clients are still accepted, and
//! the server presents a bridge: the new CA's key, certified by the old. The rotation ends when the bridge expires.
//! Files are written in an order that leaves a working directory after each.

use std::path::Path;

use flotilla_api::codec::to_pem;
use rustls::pki_types::CertificateDer;
use time::{Duration, OffsetDateTime};

use super::authority::{self, is_issuer};
use super::files::Files;
use super::{Authority, Error, leaf};

const BRIDGE: &str = "ca-bridge";
const BRIDGE_FILE: &str = "ca-bridge.crt";

/// A rotation under way.
struct Overlap {
    ca: Authority,
    bridge: CertificateDer<'static>,
    ends: OffsetDateTime,
}

/// The bridge to present, if there is a rotation. Ends one whose time is up.
pub(super) fn advance(files: &mut Files, now: OffsetDateTime) -> Result<Option<CertificateDer<'static>>, Error> {
    match overlap(files, now)? {
        Some(overlap) if now < overlap.ends => Ok(Some(overlap.bridge)),
        Some(_) => finish(files, now).map(|()| None),
        None => Ok(None),
    }
}

pub(super) fn start(files: &mut Files, now: OffsetDateTime, length: Duration) -> Result<(), Error> {
    let old = settled(files, now)?;
    let allows_bridge = x509_parser::parse_x509_certificate(&old.bundle()[0]).is_ok_and(|(_, cert)| {
        cert.basic_constraints().ok().flatten().is_some_and(|limits| limits.value.path_len_constraint != Some(0))
    });
    if !allows_bridge {
        let why = "the present CA may not certify another (its path length is 0): replace ca.crt and ca.key by hand";
        return Err(Error::Refused(why.into()));
    }
    let (params, key) = authority::draft("ca", now)?;
    let cert = params.self_signed(&key)?;
    let bridge = old.certify(params, &key, now, length)?;
    stage(files, &old, &key.serialize_pem(), cert.der(), bridge.der());
    Ok(())
}

/// Starts the rotation that another node of the same hub has started. `theirs` is a copy of its files.
pub(super) fn follow(files: &mut Files, now: OffsetDateTime, theirs: &Path) -> Result<(), Error> {
    let old = settled(files, now)?;
    let refused = |why| Error::Refused(format!("{} {why}", theirs.display()));
    let Overlap { ca, bridge, .. } = overlap(&mut Files::lock(theirs)?, now)?
        .ok_or_else(|| refused("does not hold the ca.crt, ca.key and ca-bridge.crt of a rotation under way"))?;
    if !x509_parser::parse_x509_certificate(&bridge).is_ok_and(|(_, bridge)| old.has_signed(&bridge)) {
        return Err(refused("holds the rotation of another CA than this node's"));
    }
    stage(files, &old, &ca.key_pem(), &ca.bundle()[0], &bridge);
    Ok(())
}

/// Stops trusting the old CA.
pub(super) fn finish(files: &mut Files, now: OffsetDateTime) -> Result<(), Error> {
    let none = || Error::Refused("no rotation is under way: start one with `flotilla certs rotate-ca`".into());
    let Overlap { ca, bridge, .. } = overlap(files, now)?.ok_or_else(none)?;
    let bridge = x509_parser::parse_x509_certificate(&bridge).map_err(|_| none())?.1;
    let kept = ca.bundle().iter().filter(|cert| !is_issuer(cert, &bridge));
    files.stage("ca.crt", String::from_iter(kept.map(|cert| to_pem(cert))));
    files.stage("ca.key", ca.key_pem());
    files.stage(BRIDGE_FILE, None);
    Ok(())
}

fn stage(files: &mut Files, old: &Authority, key_pem: &str, cert: &[u8], bridge: &[u8]) {
    files.stage("ca.key", format!("{key_pem}{}", old.key_pem()));
    files.stage(BRIDGE_FILE, to_pem(bridge));
    files.stage("ca.crt", to_pem(cert) + old.bundle_pem());
}

/// The CA, unless it is being replaced already.
fn settled(files: &mut Files, now: OffsetDateTime) -> Result<Authority, Error> {
    if advance(files, now)?.is_some() {
        let why = "a rotation is under way: wait for its end, or end it with `flotilla certs rotate-ca --finish`";
        return Err(Error::Refused(why.into()));
    }
    Authority::open(files, "ca", false, now)
}

fn overlap(files: &mut Files, now: OffsetDateTime) -> Result<Option<Overlap>, Error> {
    let Some(bridge) = leaf::stored(files, BRIDGE)? else { return Ok(None) };
    let ca = Authority::open(files, "ca", false, now)?;
    let ends = || {
        let [bridge, signer] = [&bridge, &ca.bundle()[0]].map(|der| x509_parser::parse_x509_certificate(der).ok());
        let (bridge, signer) = (bridge?.1, signer?.1);
        // A bridge to another key is left over from a start that was cut short.
        (bridge.public_key().raw == signer.public_key().raw).then(|| bridge.validity().not_after.to_datetime())
    };
    Ok(ends().map(|ends| Overlap { ca, bridge, ends }))
}
