//! What is checked before `install` writes anything. Each of these would otherwise fail later, and more obscurely.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;

use super::{Cluster, Node, files, keys};

const OLDEST_ETCD: (u32, u32) = (3, 4);

/// `ours` are the sockets of an earlier install, which may well be in use.
pub fn ports(cluster: &Cluster, node: &Node, ours: &[SocketAddr]) -> Result<()> {
    for (purpose, address) in cluster.sockets(node) {
        match TcpListener::bind(address).map_err(|error| (error.kind(), error)) {
            Ok(_) => {}
            Err((ErrorKind::AddrInUse, _)) if ours.contains(&address) => {}
            Err((ErrorKind::AddrInUse, _)) => bail!(
                "{address}, for {purpose}, is in use: stop what `ss -ltnp 'sport = {}'` shows, or give init another port",
                address.port()
            ),
            Err((ErrorKind::AddrNotAvailable, _)) => bail!(
                "this is the bundle of node {}, but this machine does not have the address {}: use its own bundle. \
                 Behind NAT, give init the private address in --node and the public one in --tls-san",
                node.name,
                node.address
            ),
            Err((_, error)) => bail!("cannot listen on {address}, for {purpose}: {error}"),
        }
    }
    Ok(())
}

/// The bundle's serving certificate, which was issued when the bundle was made, must be valid by this clock.
pub fn clock(data_dir: &Path, now: Timestamp) -> Result<()> {
    let path = data_dir.join("pki/apiserver.crt");
    let damaged = || anyhow!("{} is damaged: copy the bundle again", path.display());
    let (_, pem) = x509_parser::pem::parse_x509_pem(&files::read(&path)?).map_err(|_| damaged())?;
    let validity = pem.parse_x509().map_err(|_| damaged())?.tbs_certificate.validity;
    let [from, until] = [validity.not_before, validity.not_after].map(|time| Timestamp::from_second(time.timestamp()));
    let (from, until) = (from?, until?);
    ensure!(
        from <= now,
        "this machine's clock says {now:.0}, but the bundle's certificates start at {from}: \
         set the clock here, or where init ran (`timedatectl set-ntp true`)"
    );
    ensure!(
        now < until,
        "this machine's clock says {now:.0}, but the bundle expired at {until}: set the clock, or run init again"
    );
    Ok(())
}

/// False only if the system says so.
pub fn is_clock_synchronized() -> bool {
    let output = Command::new("timedatectl").args(["show", "--property=NTPSynchronized", "--value"]).output();
    !output.is_ok_and(|output| output.stdout.starts_with(b"no"))
}

/// The absolute path of an etcd that is new enough.
pub fn etcd(given: Option<&Path>) -> Result<PathBuf> {
    let program = given.map(Path::to_owned).or_else(|| on_path("etcd"));
    let program = program.context("there is no etcd on PATH: install etcd 3.4 or later, or give --etcd")?;
    let shown = program.display();
    let output = Command::new(&program).arg("--version").env("ETCD_UNSUPPORTED_ARCH", "arm64").output();
    let output = output.with_context(|| format!("cannot run {shown}"))?;
    let version = version(&String::from_utf8_lossy(&output.stdout));
    let (major, minor) = version.with_context(|| {
        format!("{shown} does not say that it is etcd. {}", String::from_utf8_lossy(&output.stderr).trim())
    })?;
    ensure!((major, minor) >= OLDEST_ETCD, "{shown} is etcd {major}.{minor}: install 3.4 or later");
    Ok(std::path::absolute(&program)?)
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

fn version(output: &str) -> Option<(u32, u32)> {
    let mut numbers = output.split_once("etcd Version: ")?.1.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// The data directory must be new, or this hub's.
pub fn data_dir(installed: &Path, bundled: &Path) -> Result<()> {
    let (present, identity) = (installed.join(keys::IDENTITY), files::read(&bundled.join(keys::IDENTITY))?);
    let is_ours = files::read_if_there(&present)?.map_or(!installed.join("pki/ca.key").exists(), |key| key == identity);
    let shown = installed.display();
    ensure!(
        is_ours,
        "{shown} holds the keys of another hub, or newer ones, and they are never overwritten: \
         make the bundles with `flotilla init --keys-from`, or move that directory away"
    );
    let store = fs::read_to_string(installed.join("store.id")).unwrap_or_default();
    ensure!(!store.starts_with("embedded"), "{shown} holds a single node's data: back it up, and move it away");
    Ok(())
}

#[cfg(test)]
mod tests {
    use flotilla_pki::Pki;
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_clock_that_would_refuse_the_certificates_is_caught() {
        let dir = tempfile::tempdir().unwrap();
        Pki::open(&dir.path().join("pki"), &["localhost".parse().unwrap()]).unwrap();
        let at = |hours| clock(dir.path(), Timestamp::now() + SignedDuration::from_hours(hours));
        at(0).unwrap();
        assert!(at(-1).unwrap_err().to_string().contains("certificates start at"));
        assert!(at(24 * 400).unwrap_err().to_string().contains("expired"));
    }

    #[test]
    fn etcds_version_is_read_as_numbers() {
        assert_eq!(version("etcd Version: 3.10.1\nGit SHA: 1"), Some((3, 10)));
        assert_eq!(version("etcdctl version: 3.5.0"), None);
    }
}
