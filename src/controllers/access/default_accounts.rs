//! Gives each namespace its `default` ServiceAccount.

use std::sync::Arc;

use serde_json::json;

use crate::api::error::ApiError;
use crate::api::well_known::{NAMESPACES, SERVICE_ACCOUNTS};
use crate::controllers::WORKERS;
use crate::queue::Queue;
use crate::registry::Registry;

const NAME: &str = "default";

pub async fn run(registry: &Registry) {
    let queue = Queue::<Arc<str>>::new("default-accounts");
    let namespaces = queue.clone();
    let _observer = registry.cache().observe(move |change| {
        let key = change.key();
        if key.collection == NAMESPACES {
            namespaces.add(key.name.clone());
        } else if key.collection == SERVICE_ACCOUNTS && &*key.name == NAME && change.new.is_none() {
            namespaces.add(key.namespace.clone());
        }
    });
    queue.run(WORKERS, |namespace| turn(registry, namespace)).await;
}

async fn turn(registry: &Registry, namespace: Arc<str>) -> Result<(), ApiError> {
    match registry.cache().get(&NAMESPACES.key("", &namespace)) {
        Some(live) if !live.is_deleting() => registry.ensure(SERVICE_ACCOUNTS.key(&namespace, NAME), json!({})).await,
        _ => Ok(()),
    }
}
