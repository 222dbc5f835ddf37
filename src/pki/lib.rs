//! The certificates and keys of a data directory.
//!
//! A CA or the service-account key is made once and never overwritten: if one is damaged or lost, opening fails before
//! anything is written. Leaves are derived data, and are issued again whenever they no longer fit.

mod authority;
mod files;
mod keyring;
mod kubeconfig;
mod leaf;
pub mod maintenance;
mod names;
mod request;
mod rotation;
mod token;

use std::io;
use std::path::{Path, PathBuf};

pub use authority::Authority;
use files::Files;
pub use files::replace as replace_file;
pub use keyring::Keyring;
pub use kubeconfig::{Credential, Kubeconfig};
pub use leaf::Leaf;
use leaf::{Issuance, Profile};
pub use names::{AltName, ServerUrl, Subject, host_name};
pub use request::{SigningRequest, Usage, new_request};
pub use rotation::{Key, Step};
use rustls::pki_types::CertificateDer;
pub use token::{Claims, Holder, ISSUER, Reference, TokenKey, peek as peek_at_token};

/// The folder and the file in a data directory that this module fills.
pub const DIRECTORY: &str = "pki";
/// A certificate is valid from this long before it was issued, for the sake of slow clocks.
pub const BACKDATED_SECONDS: i64 = 300;
pub const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";

/// The group that bypasses authorization.
pub const MASTERS: &str = "system:masters";
/// The user in `admin.kubeconfig`.
pub const ADMIN_USER: &str = "system:admin";
/// The signer that a CertificateSigningRequest names to get a client certificate for this server.
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
/// The common name of the certificate that is presented to aggregated API servers.
pub const FRONT_PROXY_USER: &str = "front-proxy-client";

/// Written last, so its presence proves that every CA and key once existed.
const SERVING: &str = "apiserver";
/// Names for the serving certificate besides those from flags, one on each line.
const EXTRA_NAMES: &str = "extra-sans";
/// The files that their group may read, since etcd has a user of its own.
pub const READ_BY_ETCD: [&str; 3] = ["etcd/ca.crt", "etcd/member.crt", "etcd/member.key"];
/// The files that all nodes of a hub have alike, where they exist.
pub const SHARED: [&str; 10] = [
    "ca.crt",
    "ca.key",
    "ca-bridge.crt",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
    token::FILE,
    token::NEXT,
    token::OLD,
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "{} {problem}. Restore it from a backup, or move its directory away to start with new keys, \
         which invalidates every kubeconfig and token issued so far",
        path.display()
    )]
    Damaged { path: PathBuf, problem: String },
    /// Says what cannot be done, and what to do instead.
    #[error("{0}")]
    Refused(String),
    #[error("cannot sign a certificate")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot sign a token")]
    Token(#[from] jsonwebtoken::errors::Error),
}

/// Everything in a data directory's `pki` folder, at one time.
pub struct Pki {
    /// Signs the serving certificate and the certificates of clients.
    pub ca: Authority,
    /// Vouches for this server when it forwards a request to an aggregated API server.
    pub front_proxy_ca: Authority,
    pub front_proxy_client: Leaf,
    pub serving: Leaf,
    pub token_key: TokenKey,
    admin: Leaf,
    /// While the CA is being replaced, lets clients that know only the old one trust the new.
    bridge: Option<CertificateDer<'static>>,
}

impl Pki {
    /// Loads `dir`, makes what is missing and renews what is due. The serving certificate covers `names`.
    pub fn open(dir: &Path, names: &[AltName]) -> Result<Self, Error> {
        Self::load(Files::lock(dir)?, names, Issuance::when_due())
    }

    /// The one in admin.kubeconfig.
    pub fn admin_certificate(&self) -> Vec<u8> {
        self.admin.chain().first().map(|leaf| leaf.to_vec()).unwrap_or_default()
    }

    /// Checks everything, with what has been staged in `files` so far, and only then writes.
    fn load(mut files: Files, names: &[AltName], issuance: Issuance) -> Result<Self, Error> {
        let first_start = !is_established(&files)?;
        let bridge = rotation::advance(&mut files, issuance.now)?;
        let ca = Authority::open(&mut files, "ca", first_start, issuance.now)?;
        let front_proxy_ca = Authority::open(&mut files, "front-proxy-ca", first_start, issuance.now)?;
        let token_key = TokenKey::open(&mut files, first_start)?;
        let names = [names, &extra_names(&files)?].concat();

        let mut leaf = |name, ca, profile| Leaf::open(&mut files, name, ca, &profile, issuance);
        let admin = leaf("admin", &ca, Profile::client(ADMIN_USER, Some(MASTERS)))?;
        let front_proxy_client = leaf("front-proxy-client", &front_proxy_ca, Profile::client(FRONT_PROXY_USER, None))?;
        let serving = leaf(SERVING, &ca, Profile::server("flotilla", &names))?;

        // Without its CA's key, etcd is someone else's to look after.
        if files.read("etcd/ca.key")?.is_some() {
            let damaged = || files.damaged("etcd/member.crt", "is missing or damaged");
            let names = leaf::stored_names(&files, "etcd/member")?.ok_or_else(damaged)?;
            stage_etcd(&mut files, "etcd/", &names, issuance)?;
        }
        files.commit()?;
        Ok(Self { ca, front_proxy_ca, front_proxy_client, serving, token_key, admin, bridge })
    }

    /// Whether all that `other` accepts is accepted here too.
    pub fn trusts_as_much_as(&self, other: &Self) -> bool {
        other.ca.bundle().iter().all(|ca| self.ca.bundle().contains(ca))
            && other.token_key.trusted_ids().all(|id| self.token_key.trusted_ids().any(|own| own == id))
    }

    /// Equal on the nodes of a hub, unless a rotation has not reached them all.
    pub fn digest_of_shared_keys(&self) -> String {
        let tokens = Vec::from_iter(self.token_key.trusted_ids());
        flotilla_api::digest::of(&(self.ca.bundle_pem(), self.front_proxy_ca.bundle_pem(), tokens))
    }

    /// What the server presents. It ends with the CAs, for `flotilla register`, which knows only their hashes.
    pub fn presented_chain(&self) -> Vec<CertificateDer<'static>> {
        // A bridge has the key of the first.
        let authorities = self.ca.bundle().iter().skip(self.bridge.iter().count()).cloned();
        self.serving_chain().into_iter().chain(authorities).collect()
    }

    /// What a client that trusts the CA needs.
    pub fn serving_chain(&self) -> Vec<CertificateDer<'static>> {
        self.serving.chain().into_iter().chain(self.bridge.clone()).collect()
    }

    /// The administrator's certificate and key, with which one replica also calls another.
    pub fn admin_pem(&self) -> [String; 2] {
        [self.admin.cert_pem(), self.admin.key_pem()]
    }

    /// Writes the administrator's kubeconfig, unless `path` already holds these credentials for these URLs.
    pub fn write_admin_kubeconfig(&self, path: &Path, urls: &[ServerUrl]) -> Result<(), Error> {
        let credential = Credential::Certificate(&self.admin);
        Kubeconfig { urls, ca_pem: self.ca.bundle_pem(), user: "flotilla-admin", namespace: None, credential }
            .write(path)
    }
}

/// Makes etcd's CA in `dir` if there is none, a certificate for the member at `names`, and one for us as its client.
pub fn open_etcd(dir: &Path, names: &[AltName]) -> Result<(), Error> {
    let mut files = Files::lock(dir)?;
    stage_etcd(&mut files, "", names, Issuance::when_due())?;
    files.commit()
}

/// `folder` leads from `files` to etcd's.
fn stage_etcd(files: &mut Files, folder: &str, names: &[AltName], issuance: Issuance) -> Result<(), Error> {
    let is_new = files.read(&format!("{folder}member.crt"))?.is_none();
    let ca = Authority::open(files, &format!("{folder}ca"), is_new, issuance.now)?;
    Leaf::open(files, &format!("{folder}client"), &ca, &Profile::client("flotilla", None), issuance)?;
    Leaf::open(files, &format!("{folder}member"), &ca, &Profile::peer("etcd", names), issuance).map(drop)
}

fn is_established(files: &Files) -> Result<bool, Error> {
    Ok(files.read(&format!("{SERVING}.crt"))?.is_some())
}

/// For everything but a start, which alone may make a CA.
fn require_established(files: Files) -> Result<Files, Error> {
    let missing = files.path(&format!("{SERVING}.crt"));
    let why = || format!("there is no {}: is this the data directory of a hub that has run?", missing.display());
    if is_established(&files)? { Ok(files) } else { Err(Error::Refused(why())) }
}

fn extra_names(files: &Files) -> Result<Vec<AltName>, Error> {
    let text = files.read(EXTRA_NAMES)?.unwrap_or_default();
    let lines = text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let at = |index: usize| format!("{}:{}", files.path(EXTRA_NAMES).display(), index + 1);
    lines.map(|(index, line)| line.parse().map_err(|why| Error::Refused(format!("{}: {why}", at(index))))).collect()
}

#[cfg(test)]
mod tests;
