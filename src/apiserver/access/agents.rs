//! What a pull agent may change in a Work, apart from its status: nothing but its own finalizer, once the Work is deleted.
//!
//! The loops act on a Work's labels, annotations and owners, so with those an agent could reach other clusters' bindings.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::well_known::{WORK_FINALIZER, WORKS};
use flotilla_store::registry::Attempt;
use serde_json::Value;

use super::rbac::Rbac;

const FINALIZERS: &[&str] = &["metadata", "finalizers"];

/// `new` is what the client proposes, before any webhook has changed it.
pub fn check(rbac: &Rbac, attempt: Attempt, new: &Value) -> Result<(), ApiError> {
    let (target, user) = (attempt.target, &attempt.request.user);
    let applies = target.resource.collection == WORKS && target.subresource.is_empty() && rbac.is_agent(user);
    if !applies || attempt.old.is_some_and(|old| only_releases(old, new)) {
        return Ok(());
    }
    Err(ApiError::refused(&target.key(), format!("an agent may only take {WORK_FINALIZER} off a deleted Work")))
}

fn only_releases(old: &Value, new: &Value) -> bool {
    let rest = |work: &Value| {
        let mut rest = work.clone();
        for field in ["finalizers", "managedFields", "resourceVersion"] {
            rest.unset(&["metadata", field]);
        }
        rest
    };
    old["metadata"]["deletionTimestamp"].is_string()
        && old.items(FINALIZERS).iter().filter(|held| **held != WORK_FINALIZER).eq(new.items(FINALIZERS))
        && rest(old) == rest(new)
}
