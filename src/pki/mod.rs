//! The certificates and keys of a data directory.
//!
//! A CA or the service-account key is made once and never overwritten: if one is damaged or lost, opening fails before
//! anything is written. Leaves are derived data, and are issued again whenever they no longer fit.

mod authority;
mod files;
mod kubeconfig;
mod leaf;
mod request;
mod token;

use std::io;
use std::path::{Path, PathBuf};

pub use authority::Authority;
use files::Files;
use leaf::Profile;
pub use leaf::{AltName, Leaf, Subject};
pub use request::{SigningRequest, Usage};
use time::OffsetDateTime;
pub use token::{Claims, Holder, ISSUER, Reference, TokenKey};

/// The group that bypasses authorization.
pub const MASTERS: &str = "system:masters";
/// The signer that a CertificateSigningRequest names to get a client certificate for this server.
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
/// The common name of the certificate that is presented to aggregated API servers.
pub const FRONT_PROXY_USER: &str = "front-proxy-client";

/// Written last, so its presence proves that every CA and key once existed.
const SERVING: &str = "apiserver";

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
    #[error("cannot sign a certificate")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot sign a token")]
    Token(#[from] jsonwebtoken::errors::Error),
}

/// Everything in a data directory's `pki` folder.
pub struct Pki {
    /// Signs the serving certificate and the certificates of clients.
    pub ca: Authority,
    /// Vouches for this server when it forwards a request to an aggregated API server.
    pub front_proxy_ca: Authority,
    pub front_proxy_client: Leaf,
    pub serving: Leaf,
    pub token_key: TokenKey,
    admin: Leaf,
}

impl Pki {
    /// Loads `dir`, and makes what is missing. The serving certificate covers exactly `names`.
    pub fn open(dir: &Path, names: &[AltName]) -> Result<Self, Error> {
        Self::open_at(dir, names, OffsetDateTime::now_utc())
    }

    fn open_at(dir: &Path, names: &[AltName], now: OffsetDateTime) -> Result<Self, Error> {
        let mut files = Files::new(dir);
        let first_start = files.read(&format!("{SERVING}.crt"))?.is_none();
        let ca = Authority::open(&mut files, "ca", first_start, now)?;
        let front_proxy_ca = Authority::open(&mut files, "front-proxy-ca", first_start, now)?;
        let token_key = TokenKey::open(&mut files, first_start)?;

        let mut leaf = |name, ca, profile| Leaf::open(&mut files, name, ca, &profile, now);
        let admin = leaf("admin", &ca, Profile::client("system:admin", Some(MASTERS)))?;
        let front_proxy_client = leaf("front-proxy-client", &front_proxy_ca, Profile::client(FRONT_PROXY_USER, None))?;
        let serving = leaf(SERVING, &ca, Profile::server("flotilla", names))?;

        files.commit()?;
        Ok(Self { ca, front_proxy_ca, front_proxy_client, serving, token_key, admin })
    }

    /// Writes the administrator's kubeconfig, unless `path` already holds these credentials for this server.
    pub fn write_admin_kubeconfig(&self, path: &Path, server_url: &str) -> Result<(), Error> {
        kubeconfig::write(path, server_url, &self.ca, &self.admin)
    }
}

#[cfg(test)]
mod tests;
