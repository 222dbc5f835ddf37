//! Publishes what an aggregated API server reads at its start to learn whom to believe.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::well_known::CONFIG_MAPS;
use flotilla_pki::{FRONT_PROXY_USER, Pki};
use flotilla_store::registry::Registry;
use serde_json::{Value, json};

use super::aggregation::{EXTRA, GROUP, UID, USER};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "extension-apiserver-authentication";

pub(super) async fn publish(registry: &Registry, pki: &Pki) -> Result<(), ApiError> {
    let list = |item: &str| Value::from([item]).to_string();
    let data = json!({
        "client-ca-file": pki.ca.bundle_pem(),
        "requestheader-client-ca-file": pki.front_proxy_ca.bundle_pem(),
        "requestheader-allowed-names": list(FRONT_PROXY_USER),
        "requestheader-username-headers": list(USER),
        "requestheader-uid-headers": list(UID),
        "requestheader-group-headers": list(GROUP),
        "requestheader-extra-headers-prefix": list(EXTRA),
    });
    let key = CONFIG_MAPS.key(NAMESPACE, NAME);
    match registry.cache().get(&key) {
        // Another replica that does this at the same moment writes the same.
        Some(stored) => match registry.edit(&stored, |map| map.set(&["data"], data)).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        },
        None => registry.ensure(key, json!({"data": data})).await,
    }
}
