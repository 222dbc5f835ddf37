//! The loops that keep credentials and roles in order: what kube-controller-manager does for access.

mod aggregation;
mod signer;
mod token_secrets;

use std::sync::Arc;

use flotilla_pki::{Keyring, Pki};
use flotilla_store::registry::Registry;

/// Runs every loop until it is dropped.
pub async fn run(registry: Registry, keyring: Arc<Keyring>) {
    tokio::join!(aggregation::run(&registry), issue(&registry, &keyring));
}

/// Runs the loops that sign, afresh whenever the certificates change, so that token Secrets get a new CA too.
async fn issue(registry: &Registry, keyring: &Keyring) {
    let mut certificates = keyring.subscribe();
    loop {
        let pki: Arc<Pki> = certificates.borrow_and_update().clone();
        tokio::select! {
            () = signer::run(registry, &pki.ca) => return,
            () = token_secrets::run(registry, &pki) => return,
            _ = certificates.changed() => {}
        }
    }
}
