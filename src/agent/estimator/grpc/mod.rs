//! Karmada's `Estimator` service: our server of it, and our client of anyone's.

mod remote;
mod server;
mod wire;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flotilla_client::tls;
pub use remote::{Remotes, ServiceLookup, Settings};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
pub use server::Server;
use tonic::transport::{Certificate, Identity};

mod pb {
    tonic::include_proto!("github.com.karmada_io.karmada.pkg.estimator.service");
}

/// PEM files: who we are, and who may vouch for the other side.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    pub cert_and_key: Option<(PathBuf, PathBuf)>,
    pub ca: Option<PathBuf>,
}

impl TlsFiles {
    /// `None` without a CA.
    fn client_config(&self) -> Result<Option<rustls::ClientConfig>> {
        let identity = self.pair()?.map(|(cert, key)| tls::identity(&cert, &key)).transpose()?;
        let roots =
            self.authority()?.map(|ca| tls::certificates(ca.as_ref()).context("the CA is not PEM")).transpose()?;
        roots.map(|roots| tls::client_config(tls::Trust::Only(&roots), identity)).transpose()
    }

    fn identity(&self) -> Result<Option<Identity>> {
        Ok(self.pair()?.map(|(cert, key)| Identity::from_pem(cert, key)))
    }

    fn pair(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let Some((cert, key)) = &self.cert_and_key else { return Ok(None) };
        Ok(Some((read::<CertificateDer>(cert, "certificate")?, read::<PrivateKeyDer>(key, "private key")?)))
    }

    fn authority(&self) -> Result<Option<Certificate>> {
        self.ca.as_ref().map(|ca| read::<CertificateDer>(ca, "certificate").map(Certificate::from_pem)).transpose()
    }
}

/// Checks the content here, since the TLS library's own complaint would not name the file.
fn read<T: PemObject>(path: &Path, what: &str) -> Result<Vec<u8>> {
    let pem = flotilla_files::read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(T::from_pem_slice(pem.as_bytes()).is_ok(), "{} holds no {what} in PEM form", path.display());
    Ok(pem.into_bytes())
}
