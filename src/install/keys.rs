//! The keys that all nodes share: the CAs, the service-account key and the encryption key.
//!
//! They are made once. Wherever one would be replaced by another, the command fails before it has written anything.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flotilla_pki::{self as pki, Pki};
use flotilla_store as store;

use super::files::{self, PRIVATE};

/// It tells one hub from another. A rotation over ssh changes it in the bundles too.
pub const IDENTITY: &str = "pki/sa.key";
const CA: [&str; 2] = ["pki/ca.crt", "pki/ca.key"];
const ETCD_KEY: &str = "pki/etcd/ca.key";
const NEEDED: [&str; 4] = [IDENTITY, CA[1], "pki/front-proxy-ca.key", store::ENCRYPTION_FILE];
pub const OF_A_ROTATION: [&str; 3] = ["ca-bridge.crt", "sa-next.key", "sa-old.key"];
/// No key, but the nodes should agree on it too.
const EXTRA_NAMES: &str = "pki/extra-sans";

/// Where the keys that are not there yet come from.
pub enum Origin {
    New,
    /// Signs the serving and client certificates. The rest is new.
    Ca {
        certificate: PathBuf,
        key: PathBuf,
    },
    /// A data directory, whose kubeconfigs, tokens and backups stay good.
    Hub(PathBuf),
}

/// Completes `dir`, which has the layout of a data directory.
pub fn open(dir: &Path, origin: &Origin, with_etcd: bool) -> Result<Pki> {
    let is_new = !dir.exists();
    let opened = complete(dir, origin, with_etcd);
    if opened.is_err() && is_new {
        // Nobody has these keys yet, and a CA that was unfit must not stand in the way of the next try.
        std::fs::remove_dir_all(dir).ok();
    }
    opened
}

fn complete(dir: &Path, origin: &Origin, with_etcd: bool) -> Result<Pki> {
    match origin {
        Origin::New => {}
        Origin::Ca { certificate, key } => {
            place(vec![(certificate.clone(), dir.join(CA[0])), (key.clone(), dir.join(CA[1]))])?
        }
        Origin::Hub(hub) => share(hub, dir, with_etcd && hub.join(ETCD_KEY).exists())?,
    }
    let (pki_dir, encryption) = (dir.join(pki::DIRECTORY), dir.join(store::ENCRYPTION_FILE));
    if !encryption.exists() {
        ensure!(!dir.join(IDENTITY).exists(), "{} is missing: copy it from a node", encryption.display());
        files::put(&encryption, store::new_encryption_config().as_bytes(), PRIVATE)?;
    }
    let names = ["localhost".parse().map_err(anyhow::Error::msg)?];
    if with_etcd {
        pki::open_etcd(&pki_dir.join("etcd"), &names)?;
    }
    Pki::open(&pki_dir, &names).with_context(|| match origin {
        Origin::Ca { certificate, key } => {
            format!("cannot use the CA from {} and {}", certificate.display(), key.display())
        }
        _ => "cannot use the CA".into(),
    })
}

/// Gives the data directory `to` the shared keys of `from`.
pub fn share(from: &Path, to: &Path, with_etcd: bool) -> Result<()> {
    let shared = pki::SHARED.iter().filter(|name| with_etcd || !name.starts_with("etcd/"));
    let shared = shared.map(|name| format!("{}/{name}", pki::DIRECTORY)).filter(|name| from.join(name).exists());
    place(NEEDED.map(String::from).into_iter().chain(shared).map(|name| (from.join(&name), to.join(name))).collect())?;
    if let Some(names) = files::read_if_there(&from.join(EXTRA_NAMES))? {
        files::put(&to.join(EXTRA_NAMES), &names, PRIVATE)?;
    }
    Ok(())
}

fn place(copies: Vec<(PathBuf, PathBuf)>) -> Result<()> {
    let mut checked = Vec::new();
    for (from, to) in copies {
        let content = files::read(&from)?;
        if files::read_if_there(&to)?.is_some_and(|present| present != content) {
            bail!(
                "{} differs from {}, and keys are never overwritten: give another --out",
                to.display(),
                from.display()
            );
        }
        checked.push((to, content));
    }
    checked.iter().try_for_each(|(to, content)| files::put(to, content, PRIVATE).map(drop))
}
