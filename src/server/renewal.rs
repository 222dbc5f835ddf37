//! Renews the certificates of a running server, and keeps `admin.kubeconfig` in step with them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flotilla_pki::{Keyring, ServerUrl};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// Renewal starts months before expiry, so there are many more tries if one fails.
const CHECK_EVERY: Duration = Duration::from_hours(1);
/// A key that `flotilla certs` has voided must not last until the next client connects.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Runs until it is dropped.
pub async fn run(keyring: Arc<Keyring>, kubeconfig: PathBuf, urls: Vec<ServerUrl>) {
    let mut certificates = keyring.subscribe();
    loop {
        let changed = async {
            while timeout(LOOK_EVERY, certificates.changed()).await.is_err() {
                keyring.current();
            }
        };
        let is_due = timeout(CHECK_EVERY, changed).await.is_err();
        let (keyring, kubeconfig, urls) = (keyring.clone(), kubeconfig.clone(), urls.clone());
        let written = spawn_blocking(move || {
            if is_due {
                keyring.reload();
            }
            keyring.current().write_admin_kubeconfig(&kubeconfig, &urls)
        });
        if let Ok(Err(error)) = written.await {
            tracing::error!(error = format!("{:#}", anyhow::Error::new(error)), "cannot update the kubeconfig");
        }
    }
}
