//! What a workload needs beside it, as its binding records it under `propagateDeps`.
//!
//! The binder adds the workload's clusters to each dependency's binding, as `requiredBy`. The renderer orders the
//! Works, so that a dependency arrives before the workload and leaves after it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::binder::index::Reach;
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::identity::Identity;
use crate::api::karmada::policy::PropagationPolicy;
use crate::api::resource::{Resource, group_and_version};
use crate::api::selector::{LabelSelector, Labels};
use crate::api::well_known::PROPAGATE_SERVICES;
pub use crate::api::well_known::{DEPENDENCIES, ROLLOUT_DEPENDENCIES};
use crate::interpreter::Interpreter;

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

/// What `template` needs under `policy`. A namespaced template needs nothing outside its namespace, whatever a script says.
pub async fn of_template(
    interpreter: &Interpreter,
    policy: &PropagationPolicy,
    template: &Value,
) -> Result<Vec<Need>, ApiError> {
    let (mut needs, namespace) = (Vec::new(), template.namespace());
    if policy.spec.propagate_deps {
        needs.extend(interpreter.dependencies(template).await?.into_iter().map(|found| Need {
            api_version: found.api_version,
            kind: found.kind,
            namespace: found.namespace,
            name: found.name,
            label_selector: found.label_selector,
            pod_labels: Value::Null,
        }));
    }
    let labels = if template["kind"] == "Pod" {
        &["metadata", "labels"][..]
    } else {
        &["spec", "template", "metadata", "labels"]
    };
    if policy.metadata.annotations.get(PROPAGATE_SERVICES).is_some_and(|value| value == "true")
        && template.at(labels).is_object()
    {
        let (api_version, kind, pod_labels) = ("v1".into(), "Service".into(), template.at(labels).clone());
        needs.push(Need { api_version, kind, namespace: namespace.into(), pod_labels, ..Need::default() });
    }
    needs.retain(|need| namespace.is_empty() || need.namespace == namespace);
    needs.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
    needs.dedup();
    Ok(needs)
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

    pub(super) fn reach(&self) -> Reach {
        Reach { kind: self.kind.clone(), namespace: self.namespace.clone(), name: self.name.clone() }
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
