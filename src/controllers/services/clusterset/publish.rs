//! Writes what the hub shows of an exported Service: its automatic import, and the statuses of its import and its export.
//!
//! Of an import that a user has written, only `status.clusters` is touched.

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::mcs::{self, AUTOMATIC_LABEL};
use flotilla_api::well_known::{SERVICE_IMPORTS, SYSTEM_LABEL};
use flotilla_store::registry::Registry;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Clusterset;
use super::merge::Merged;
use crate::events::{self, Severity};

const CONDITIONS: &[&str] = &["status", "conditions"];

impl Clusterset {
    pub async fn publish(&self, registry: &Registry) -> Result<(), ApiError> {
        let imported = self.publish_import(registry).await;
        let Some((export, validity, verdict)) = &self.on_hub else { return imported };
        if let Some(why) = &self.unimported {
            events::record(registry, export, Severity::Warning, "NotImported", why).await;
        }
        let mut conditions = Vec::deserialize(export.value().at(CONDITIONS)).unwrap_or_default();
        if verdict.describe(validity, export.meta.generation, &mut conditions) {
            registry.edit(export, |new| new.set(CONDITIONS, json!(conditions))).await?;
        }
        imported
    }

    async fn publish_import(&self, registry: &Registry) -> Result<(), ApiError> {
        match (&self.import, &self.automatic) {
            (None, None) => {}
            (Some(old), _) if old.is_deleting() => {}
            (Some(old), None) if mcs::is_automatic(old) => registry.remove(old).await?,
            (Some(old), None) => drop(registry.edit(old, |new| self.list_exporters(new)).await?),
            (Some(old), Some(merged)) => drop(registry.edit(old, |new| self.fill(new, merged)).await?),
            (None, Some(merged)) => {
                let mut new = json!({});
                self.fill(&mut new, merged);
                registry.insert(&SERVICE_IMPORTS.key(&self.service.namespace, &self.service.name), new).await?;
            }
        }
        Ok(())
    }

    fn fill(&self, import: &mut Value, merged: &Merged) {
        import.set(&["metadata", "labels"], json!(merged.export.labels));
        // The second, so that no policy sends it as well.
        for label in [AUTOMATIC_LABEL, SYSTEM_LABEL] {
            import.set(&["metadata", "labels", label], "true");
        }
        import.set(&["metadata", "annotations"], json!(merged.export.annotations));
        import.unset_if_empty(&["metadata", "annotations"]);
        import.set(&["spec"], json!(merged.spec));
        self.list_exporters(import);
        let ready = match &self.imports.problem {
            Some(problem) => Condition::new("Ready", false, "Failed", problem),
            None => Condition::new("Ready", true, "Ready", "no member has refused it"),
        };
        let mut conditions = Vec::deserialize(import.at(CONDITIONS)).unwrap_or_default();
        condition::set(&mut conditions, ready);
        import.set(CONDITIONS, json!(conditions));
    }

    fn list_exporters(&self, import: &mut Value) {
        let clusters = Vec::from_iter(self.exporters.iter().map(|cluster| json!({"cluster": cluster})));
        import.set(&["status", "clusters"], (!clusters.is_empty()).then_some(clusters));
        if !import.items(CONDITIONS).is_empty() && self.automatic.is_none() {
            // Left from when it was automatic.
            import.unset(CONDITIONS);
        }
        import.unset_if_empty(&["status"]);
    }
}
