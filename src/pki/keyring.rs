//! The certificates of a running server, which change under it: by renewal, or through `flotilla certs`.
//!
//! Whoever is about to use a certificate asks for the current ones, at the cost of one `stat`. If the
//! folder has become unreadable, the last good certificates stay in use.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::files::Files;
use super::leaf::Issuance;
use super::{AltName, Error, Pki, maintenance, require_established};

pub struct Keyring {
    dir: PathBuf,
    names: Vec<AltName>,
    /// When the folder had last changed, as of just before the last load.
    seen: Mutex<Option<SystemTime>>,
    current: watch::Sender<Arc<Pki>>,
}

impl Keyring {
    pub fn open(dir: PathBuf, names: Vec<AltName>) -> Result<Self, Error> {
        let seen = Mutex::new(modified(&dir));
        let current = watch::Sender::new(Arc::new(Pki::open(&dir, &names)?));
        Ok(Self { dir, names, seen, current })
    }

    /// The same `Arc` for as long as no certificate changes.
    pub fn current(&self) -> Arc<Pki> {
        if *self.seen.lock() != modified(&self.dir) {
            self.reload();
        }
        self.current.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Pki>> {
        self.current.subscribe()
    }

    pub fn list(&self) -> Result<Vec<maintenance::Summary>, Error> {
        maintenance::list(&self.dir)
    }

    /// Reads the folder again, and renews what is due.
    pub fn reload(&self) {
        let mut seen = self.seen.lock();
        *seen = modified(&self.dir);
        let files = Files::lock(&self.dir).and_then(require_established);
        match files.and_then(|files| Pki::load(files, &self.names, Issuance::when_due())) {
            Ok(loaded) if is_same(&loaded, &self.current.borrow()) => {}
            Ok(loaded) => {
                tracing::info!("loaded new certificates");
                self.current.send_replace(Arc::new(loaded));
            }
            Err(error) => {
                let error = format!("{:#}", anyhow::Error::new(error));
                tracing::error!(error, "cannot renew or reload the certificates; the present ones stay in use");
            }
        }
    }
}

/// Files are replaced by renaming, which changes their folder's time.
fn modified(dir: &Path) -> Option<SystemTime> {
    dir.metadata().and_then(|metadata| metadata.modified()).ok()
}

fn is_same(a: &Pki, b: &Pki) -> bool {
    let certificates = |pki: &Pki| {
        let leaves = [pki.serving_chain(), pki.admin.chain(), pki.front_proxy_client.chain()].concat();
        [pki.ca.bundle(), pki.front_proxy_ca.bundle(), &leaves].concat()
    };
    certificates(a) == certificates(b) && a.digest_of_shared_keys() == b.digest_of_shared_keys()
}
