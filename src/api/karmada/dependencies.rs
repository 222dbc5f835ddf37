//! What a workload needs beside it, as its binding records it under `propagateDeps`.
//!
//! The binder adds the workload's clusters to each dependency's binding, as `requiredBy`. The renderer orders the
//! Works, so that a dependency arrives before the workload and leaves after it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::Json;
use crate::karmada::identity::Identity;
use crate::resource::{Resource, group_and_version};
use crate::selector::{LabelSelector, Labels};
pub use crate::well_known::{DEPENDENCIES, ROLLOUT_DEPENDENCIES};

/// Objects of one kind: one by name, or those with some labels, or the Services that select some pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Need {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub pod_labels: Value,
}

/// Reads the value of a binding's [`DEPENDENCIES`].
pub fn recorded(annotation: Option<&String>) -> Vec<Need> {
    annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Need {
    pub fn is_met_by(&self, resource: &Resource, object: &Value) -> bool {
        let Identity { group, kind, namespace, name } = self.identity();
        let selects_pods = || {
            let selector = object.at(&["spec", "selector"]).as_object().filter(|selector| !selector.is_empty());
            selector.is_some_and(|selector| {
                selector.iter().all(|(key, value)| self.pod_labels.value_of(key) == value.as_str())
            })
        };
        resource.is(group, kind)
            && namespace == object.namespace()
            && match &self.label_selector {
                _ if !name.is_empty() => name == object.name(),
                Some(selector) => selector.matches(object.at(&["metadata", "labels"])),
                None => selects_pods(),
            }
    }

    /// Its name is empty unless it is one object.
    pub fn identity(&self) -> Identity<'_> {
        Identity {
            group: group_and_version(&self.api_version).0,
            kind: &self.kind,
            namespace: &self.namespace,
            name: &self.name,
        }
    }
}
