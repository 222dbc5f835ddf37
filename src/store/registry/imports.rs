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
        let is_applied = new.annotation(LAST_APPLIED).is_some()
            || new.items(&["metadata", "managedFields"]).iter().any(|entry| entry["operation"] == "Apply");
        if automatic.is_some() && stored.is_some() && !is_applied && new.label(AUTOMATIC_LABEL).is_some() {
            request
                .warn("this import follows its exports, so the edit is undone: apply one of your own instead".into());
            return None;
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
