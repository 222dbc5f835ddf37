//! Writes one copy to the member: with server-side apply, or whole where the member cannot apply it.
//!
//! Kubernetes stores a list with a repeated key, such as an environment variable that is set twice, but refuses to
//! merge one. And a merge with someone's edit may be invalid. Both ways are conditional: on the version of `live`, or on there being no object.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_client::{self as client, APPLY_PATCH, Client, JSON};
use http::Method;
use serde_json::Value;

use super::copies::Address;
use super::mark::{self, FIELD_MANAGER};
use super::repair;

const CANNOT_MERGE: &str = "duplicate entries for key";
/// Kubernetes answers an apply that has a field which it does not know with this, and a 500.
const UNKNOWN_FIELD: &str = "field not declared in schema";
const MOST_REPAIRS: usize = 12;

/// The copy, and the member's warnings about it.
pub type Sent = (Value, Vec<String>);

/// `known` is why the member refused this manifest before.
pub async fn send(
    member: &Client,
    address: &Address,
    mut desired: Value,
    live: Option<&Value>,
    known: Option<&str>,
) -> Result<Sent, ApiError> {
    match live {
        Some(live) => json_patch::merge(&mut desired["metadata"], &mark::preconditions(live)),
        // A create ignores the version, and no object that exists has this one: the apply creates, or it conflicts.
        None => desired.set(&["metadata", "resourceVersion"], "1"),
    }
    let path = format!("{}?fieldManager={FIELD_MANAGER}", address.path());
    let apply = async |desired: &Value| apply(member, address, desired).await;
    let error = match apply(&desired).await {
        Ok(sent) => return Ok(sent),
        Err(error) => error,
    };
    match (live, error.message.contains(CANNOT_MERGE)) {
        (None, true) => {
            desired.unset(&["metadata", "resourceVersion"]);
            let collection = client::collection_path(&address.api.api_version, &address.api.plural, &address.namespace);
            let path = format!("{collection}?fieldManager={FIELD_MANAGER}");
            member.call_with_warnings(Method::POST, &path, JSON, Some(&desired)).await
        }
        (Some(live), true) => {
            // The member's own labels, annotations and finalizers stay.
            let mut metadata = live["metadata"].clone();
            json_patch::merge(&mut metadata, &desired["metadata"]);
            desired.set(&["metadata"], metadata);
            member.call_with_warnings(Method::PUT, &path, JSON, Some(&desired)).await
        }
        (Some(live), false) if !repair::faults(&error).is_empty() && known != Some(&error.message) => {
            let repaired = repaired(member, &path, &desired, live).await?.ok_or(error)?;
            // What was in the way may have gone meanwhile, and then the member need give up nothing.
            match apply(&desired).await {
                Err(error) if error.code == 422 => {
                    member.call_with_warnings(Method::PUT, &path, JSON, Some(&repaired)).await
                }
                outcome => outcome,
            }
        }
        _ => Err(error),
    }
}

/// `desired` must hold its preconditions.
pub async fn apply(member: &Client, address: &Address, desired: &Value) -> Result<Sent, ApiError> {
    let path = format!("{}?fieldManager={FIELD_MANAGER}&force=true", address.path());
    member.call_with_warnings(Method::PATCH, &path, APPLY_PATCH, Some(desired)).await.map_err(without_addresses)
}

/// What to tell the user, if the member will not take this manifest as things stand.
pub fn refusal(error: &ApiError, member_version: impl FnOnce() -> String) -> Option<String> {
    if error.message.contains(UNKNOWN_FIELD) {
        let advice = "remove the field for this cluster with an override, or upgrade the member or its CRD";
        return Some(format!("{error}. The member runs Kubernetes {}: {advice}", member_version()));
    }
    matches!(error.code, 400 | 413 | 422).then(|| error.message.clone())
}

/// An object that the member would take. `None` if the fault is the manifest's own.
async fn repaired(member: &Client, path: &str, desired: &Value, live: &Value) -> Result<Option<Value>, ApiError> {
    let (mut object, path) = (repair::merged(live, desired), format!("{path}&dryRun=All"));
    for _ in 0..MOST_REPAIRS {
        match member.call_with_warnings(Method::PUT, &path, JSON, Some(&object)).await {
            Err(error) if error.code != 422 => return Err(error),
            Err(error) if repair::faults(&error).iter().any(|fault| repair::shed(&mut object, desired, fault)) => {}
            outcome => return Ok(outcome.ok().map(|_| object)),
        }
    }
    Ok(None)
}

/// Older members print Go's pointers, which would make the same refusal a new one at each try.
fn without_addresses(mut error: ApiError) -> ApiError {
    let mut parts = error.message.split(")(0x");
    let first = parts.next().unwrap_or_default().to_owned();
    error.message =
        parts.fold(first, |text, part| text + ")(" + part.trim_start_matches(|c: char| c.is_ascii_hexdigit()));
    error
}

/// Whether we have written `live` whole. An apply removes those fields only after it has taken them over.
pub fn was_written_whole(live: &Value) -> bool {
    let is_our_update = |entry: &Value| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Update";
    live.items(&["metadata", "managedFields"]).iter().any(is_our_update)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_reads_the_same_at_each_try() {
        let error = ApiError::new(422, "Invalid", "A:(*int64)(0xc00e6b1970), B:(*v1.Time)(nil): field is immutable");
        assert_eq!(without_addresses(error).message, "A:(*int64)(), B:(*v1.Time)(nil): field is immutable");
    }
}
