//! Runs the controllers and the push-mode agents during each term as the leader, on that term's fenced store.

use std::sync::Arc;

use flotilla_agent::estimator::Estimators;
use flotilla_controllers as controllers;
use flotilla_pki::Keyring;
use flotilla_store::registry::Registry;
use flotilla_store::{EtcdOptions, Store, etcd_upkeep};
use tokio_util::sync::CancellationToken;

use super::fleet;

/// What the leader's loops know of the members, and how they reach them.
pub struct Reach {
    pub estimators: Arc<Estimators>,
    pub members: controllers::autoscaling::Members,
}

/// Returns when told to stop, or if a controller has died.
pub async fn run(
    store: Store,
    registry: Registry,
    keyring: Arc<Keyring>,
    config: controllers::Config,
    Reach { estimators, members }: Reach,
    etcd: Option<EtcdOptions>,
    stop: CancellationToken,
) {
    while let Some(term) = stop.run_until_cancelled(store.lead()).await {
        tracing::info!("this replica leads");
        let registry = registry.with_store(term.store());
        let context = Arc::new(controllers::Context::new(registry.clone(), config.clone()));
        tokio::select! {
            () = term.lost() => {
                tracing::warn!("lost the leadership; the controllers wait until it is back");
                continue;
            }
            () = stop.cancelled() => {}
            () = controllers::access::run(registry, keyring.clone()) => {}
            () = controllers::run(context.clone()) => {}
            () = controllers::autoscaling::run(context.clone(), members.clone()) => {}
            () = etcd_upkeep::defragment(etcd.as_ref()) => {}
            () = fleet::run(context, estimators.clone()) => {}
        }
        return term.resign().await;
    }
}
