//! The loops that keep credentials and roles in order: what kube-controller-manager does for access.

mod aggregation;
mod default_accounts;
mod signer;
mod token_secrets;

use std::sync::Arc;

use crate::pki::Pki;
use crate::registry::Registry;

/// Runs every loop until it is dropped.
pub async fn run(registry: Registry, pki: Arc<Pki>) {
    tokio::join!(
        aggregation::run(&registry),
        default_accounts::run(&registry),
        signer::run(&registry, &pki.ca),
        token_secrets::run(&registry, &pki),
    );
}
