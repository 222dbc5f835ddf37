//! Events that the loops record. A repeat raises the count of one Event, so a lasting fault cannot fill the store.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::object::Object;
use flotilla_api::well_known::EVENTS;
use flotilla_api::{digest, time};
use flotilla_store::registry::Registry;
use serde_json::json;

const MAX_MESSAGE: usize = 1024;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

/// An event is a courtesy: if it cannot be written, the loop goes on.
pub async fn record(registry: &Registry, about: &Object, severity: Severity, reason: &str, message: &str) {
    if let Err(error) =
        write(registry, about, severity, reason, &message[..message.floor_char_boundary(MAX_MESSAGE)]).await
    {
        tracing::debug!(object = %about.key, reason, %error, "an event was not recorded");
    }
}

async fn write(
    registry: &Registry,
    about: &Object,
    severity: Severity,
    reason: &str,
    message: &str,
) -> Result<(), ApiError> {
    let namespace = if about.key.namespace.is_empty() { "default" } else { &about.key.namespace };
    let key = EVENTS.key(namespace, &digest::name(&about.key.name, &(&about.meta.uid, reason, message)));
    let now = time::now();
    if let Some(earlier) = registry.cache().get(&key) {
        let again = |event: &mut serde_json::Value| {
            event.set(&["count"], event["count"].as_i64().unwrap_or(1).saturating_add(1).min(i32::MAX.into()));
            event.set(&["lastTimestamp"], now);
        };
        return registry.edit(&earlier, again).await.map(drop);
    }
    let resource =
        registry.catalog().stored(&about.key.collection).cloned().ok_or_else(|| ApiError::not_found(&about.key))?;
    let event = json!({
        "involvedObject": {
            "apiVersion": resource.api_version, "kind": resource.kind,
            "namespace": about.key.namespace, "name": about.key.name, "uid": about.meta.uid,
        },
        "type": severity, "reason": reason, "message": message, "count": 1,
        "firstTimestamp": now, "lastTimestamp": now,
        "source": {"component": "flotilla"}, "reportingComponent": "flotilla",
    });
    registry.insert(&key, event).await.map(drop)
}
