//! What a template names, and an import's derived Service.

use flotilla_api::json::Json;
use flotilla_api::karmada::service::DERIVED_PREFIX;
use flotilla_api::references;
use serde_json::Value;

use super::Kind;
use crate::Dependency;

pub fn dependencies(template: &Value) -> Vec<Dependency> {
    let reference = |(kind, name): (&str, &str)| Dependency {
        api_version: references::api_version(kind).into(),
        kind: kind.into(),
        namespace: template.namespace().into(),
        name: name.into(),
        label_selector: None,
    };
    match Kind::of(template) {
        Kind::ServiceImport => vec![reference(("Service", &format!("{DERIVED_PREFIX}{}", template.name())))],
        Kind::Other => Vec::new(),
        kind => {
            let pod = kind.pod_spec().map_or(&Value::Null, |path| template.at(path));
            references::named(template, pod).into_iter().map(reference).collect()
        }
    }
}
