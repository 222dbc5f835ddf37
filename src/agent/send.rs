//! Writes one copy to the member: with server-side apply, or whole where the member cannot apply it.
//!
//! Kubernetes stores a list with a repeated key, such as an environment variable that is set twice, but refuses to
//! merge one. Both ways are conditional: on the version of `live`, or on there being no object.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_client::{self as client, APPLY_PATCH, Client, JSON};
use http::Method;
use serde_json::Value;

use super::copies::Address;
use super::mark::{self, FIELD_MANAGER};

const CANNOT_MERGE: &str = "duplicate entries for key";

pub async fn send(
    member: &Client,
    address: &Address,
    mut desired: Value,
    live: Option<&Value>,
) -> Result<Value, ApiError> {
    match live {
        Some(live) => json_patch::merge(&mut desired["metadata"], &mark::preconditions(live)),
        // A create ignores the version, and no object that exists has this one: the apply creates, or it conflicts.
        None => desired.set(&["metadata", "resourceVersion"], "1"),
    }
    let path = format!("{}?fieldManager={FIELD_MANAGER}", address.path());
    match member.patch(&format!("{path}&force=true"), APPLY_PATCH, &desired).await {
        Err(error) if error.message.contains(CANNOT_MERGE) => {}
        outcome => return outcome,
    }
    let Some(live) = live else {
        desired.unset(&["metadata", "resourceVersion"]);
        let collection = client::collection_path(&address.api.api_version, &address.api.plural, &address.namespace);
        return member.create(&format!("{collection}?fieldManager={FIELD_MANAGER}"), &desired).await;
    };
    // The member's own labels, annotations and finalizers stay.
    let mut metadata = live["metadata"].clone();
    json_patch::merge(&mut metadata, &desired["metadata"]);
    desired.set(&["metadata"], metadata);
    member.call(Method::PUT, &path, JSON, Some(&desired)).await
}

/// Whether we have written `live` whole. An apply removes those fields only after it has taken them over.
pub fn was_written_whole(live: &Value) -> bool {
    let is_our_update = |entry: &Value| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Update";
    live.items(&["metadata", "managedFields"]).iter().any(is_our_update)
}
