//! What a workload needs beside it under a policy.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::dependencies::Need;
use flotilla_api::karmada::policy::PropagationPolicy;
use flotilla_api::well_known::PROPAGATE_SERVICES;
use serde_json::Value;

use crate::Interpreter;

impl Interpreter {
    /// What `template` needs under `policy`. A namespaced template needs nothing outside its namespace, whatever a script says.
    pub async fn needs(&self, policy: &PropagationPolicy, template: &Value) -> Result<Vec<Need>, ApiError> {
        let (mut needs, namespace) = (Vec::new(), template.namespace());
        if policy.spec.propagate_deps {
            needs.extend(self.dependencies(template).await?.into_iter().map(|found| Need {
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
}
