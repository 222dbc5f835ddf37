//! Fills in what only the member knows of an automatic import: the addresses of its derived Service, and its status.
//!
//! It runs after a turn has seen either of the two. Both must carry this hub's mark.

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::CARRIES_LABEL;
use flotilla_api::karmada::service::DERIVED_PREFIX;
use flotilla_api::mcs;
use flotilla_api::selector::Labels;
use flotilla_client::{MERGE_PATCH, object_path};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::apply::{Seen, Turn};
use crate::mark::{self, is_marked_by};
use crate::{Agent, Hub};

/// Not the manager that applies the manifest, which would take these fields away again.
const MANAGER: &str = "flotilla-imports";

impl<H: Hub> Agent<H> {
    pub(crate) async fn complete_import(&self, turn: Turn<'_>, seen: &Seen) -> Result<(), ApiError> {
        let labels = &turn.object.meta.labels;
        let is_due = matches!(seen, Seen::Copy(_)) && turn.work.spec.suspend_dispatching != Some(true);
        match labels.value_of(mcs::IMPORT_LABEL).and(labels.value_of(CARRIES_LABEL)) {
            // Boxed, so that the turns of all other Works stay small.
            Some(name) if is_due => Box::pin(self.complete(&turn.address.namespace, name)).await,
            _ => Ok(()),
        }
    }

    async fn complete(&self, namespace: &str, name: &str) -> Result<(), ApiError> {
        let Some(api) = self.apis.read().find_any(mcs::BETA, "ServiceImport")? else { return Ok(()) };
        let path = object_path(&api.api_version, &api.plural, namespace, name);
        let is_ours = |live: &Value| is_marked_by(live, self.hub.id());
        // The import first: its version then guards against a turn that has seen a later Service.
        let Some(mut import) = self.member.find(&path).await?.filter(is_ours) else { return Ok(()) };
        let derived = object_path("v1", "services", namespace, &format!("{DERIVED_PREFIX}{name}"));
        let derived = self.member.find(&derived).await?.filter(is_ours);

        // The first definitions had room for one address.
        let most = if api.api_version == mcs::ALPHA { 1 } else { 2 };
        let spec = addresses(&import, derived.as_ref().unwrap_or(&Value::Null), most);
        if ["ips", "ipFamilies"].iter().any(|field| import["spec"][field] != spec[field]) {
            let patch = json!({"metadata": mark::preconditions(&import), "spec": spec});
            import = self.member.patch(&format!("{path}?fieldManager={MANAGER}"), MERGE_PATCH, &patch).await?;
        }
        let status = status(&import, derived.is_some());
        if import["status"] != status {
            let patch = json!({"metadata": mark::preconditions(&import), "status": status});
            self.member.patch(&format!("{path}/status?fieldManager={MANAGER}"), MERGE_PATCH, &patch).await?;
        }
        Ok(())
    }
}

/// As a merge patch of the import's `spec`.
fn addresses(import: &Value, derived: &Value, most: usize) -> Value {
    let list = |field: &str| {
        let items = derived.items(&["spec", field]).iter().filter(|item| *item != "None").take(most);
        Some(Vec::from_iter(items.cloned())).filter(|items| !items.is_empty())
    };
    let ips = list("clusterIPs").filter(|_| import["spec"]["type"] != "Headless");
    json!({"ips": ips, "ipFamilies": list("ipFamilies")})
}

fn status(import: &Value, has_service: bool) -> Value {
    let exporters = import.annotation(mcs::EXPORTERS).unwrap_or_default().split(',').filter(|name| !name.is_empty());
    let clusters = Vec::from_iter(exporters.map(|cluster| json!({"cluster": cluster})));
    let mut conditions = Vec::deserialize(import.at(&["status", "conditions"])).unwrap_or_default();
    let ready = match has_service {
        true => Condition::new("Ready", true, "Ready", "its derived Service is there"),
        false => Condition::new("Ready", false, "Pending", "it has no derived Service yet: the hub's import says why"),
    };
    condition::set(&mut conditions, ready);
    json!({"clusters": clusters, "conditions": conditions})
}
