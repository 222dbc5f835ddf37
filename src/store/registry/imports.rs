//! An import that a user creates or applies takes the place of the one that the hub has made for itself.
//!
//! So manifests that hold both an export and its import apply alike, whether or not the hub was quicker.

use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::mcs::{self, AUTOMATIC_LABEL};
use flotilla_api::object::Object;
use flotilla_api::well_known::{SERVICE_IMPORTS, SYSTEM_LABEL};
use serde_json::Value;

use super::{Registry, Request, Target};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

impl Registry {
    /// `stored` is what the client means to change. Returns the import that a create is to replace.
    pub(super) fn take_over_import(
        &self,
        target: &Target,
        stored: Option<&Arc<Object>>,
        new: &mut Value,
        request: &Request,
    ) -> Option<Arc<Object>> {
        if target.resource.collection != SERVICE_IMPORTS || !target.subresource.is_empty() {
            return None;
        }
        let old = stored.cloned().or_else(|| self.cache().get(&target.key()));
        let automatic = old.filter(|old| mcs::is_automatic(old) && !old.is_deleting());
        if automatic.is_some() {
            let is_applied = stored.is_some() && applies_its_own(new, &request.manager);
            if new.label(AUTOMATIC_LABEL).is_some() && !is_applied {
                // A create is told that it exists.
                if stored.is_some() {
                    request.warn(format!(
                        "this import follows its exports, so the edit is undone: to replace it, apply one with a spec \
                         and without the label {AUTOMATIC_LABEL}"
                    ));
                }
                return None;
            }
            request.warn(
                "this replaces the automatic import: a member now has the Service only if a policy sends this import \
                 there. Delete it to have the automatic one back"
                    .into(),
            );
        }
        // Also from a copy of an automatic one, which the hub would otherwise delete as its own.
        if new.unset(&["metadata", "labels", AUTOMATIC_LABEL]).is_some() || automatic.is_some() {
            new.unset(&["metadata", "labels", SYSTEM_LABEL]);
            new.unset_if_empty(&["metadata", "labels"]);
        }
        let ousted = automatic.filter(|_| stored.is_none())?;
        // To those who watch it is an update, and its derived Service stays.
        new.set(&["metadata", "uid"], &*ousted.meta.uid);
        new.set(&["metadata", "generation"], ousted.meta.generation + 1);
        Some(ousted)
    }
}

/// Whether what was applied is an import of the user's, and not a copy of the automatic one or a mere label. An apply
/// keeps the labels that it does not name, so `merged` itself cannot say.
fn applies_its_own(merged: &Value, manager: &str) -> bool {
    let by_client = merged.annotation(LAST_APPLIED).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let label = format!("f:{AUTOMATIC_LABEL}");
    let by_server = |entry: &Value| {
        entry["operation"] == "Apply"
            && entry["manager"] == manager
            && entry["fieldsV1"]["f:spec"].is_object()
            && entry["fieldsV1"]["f:metadata"]["f:labels"][&label].is_null()
    };
    by_client.is_some_and(|config| config["spec"].is_object() && config.label(AUTOMATIC_LABEL).is_none())
        || merged.items(&["metadata", "managedFields"]).iter().any(by_server)
}
