//! The OpenAPI documents of a catalog. They are built on request, and none is kept.
//!
//! kubectl reads them to compute patches, to explain fields, and to learn that the server validates fields itself.

mod paths;
mod schemas;
mod v2;

use std::sync::Arc;

use serde_json::{Map, Value, json};
pub use v2::{V2_PROTOBUF, v2, v2_protobuf};

use super::effort;
use super::resource::{Catalog, Resource};

const TITLE: &str = "flotilla";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The reply to `/openapi/v3`.
pub fn v3_index(catalog: &Catalog) -> Value {
    let entry = |path: String| (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}));
    json!({"paths": catalog.all().iter().map(|resource| entry(root(resource))).collect::<Map<_, _>>()})
}

/// The document of one group and version, such as `api/v1` or `apis/apps/v1`.
pub fn v3(catalog: &Catalog, path: &str) -> Option<Vec<u8>> {
    let resources: Vec<_> = catalog.all().iter().filter(|resource| root(resource) == path).cloned().collect();
    let around = (r#""openapi":"3.0.0","components":{"schemas":"#, "}");
    (!resources.is_empty()).then(|| to_json(&resources, around, |_, _| {}))
}

#[derive(Clone, Copy)]
enum Part {
    Path,
    Schema,
}

/// Hands over a document piece by piece, since all custom kinds at once would take many times the room of its text.
fn each_part(resources: &[Arc<Resource>], mut take: impl FnMut(Part, String, Value)) {
    let mut schemas = schemas::Schemas::default();
    for resource in resources.iter().take_while(|_| !effort::is_over()) {
        let mut paths = Map::new();
        paths::add(resource, &mut paths, &mut schemas);
        paths.into_iter().for_each(|(path, item)| take(Part::Path, path, item));
        schemas.take_custom().into_iter().for_each(|(name, schema)| take(Part::Schema, name, schema));
    }
    schemas.into_map().into_iter().for_each(|(name, schema)| take(Part::Schema, name, schema));
}

/// `around` is the text before and after the map of schemas.
fn to_json(resources: &[Arc<Resource>], around: (&str, &str), adapt: impl Fn(Part, &mut Value)) -> Vec<u8> {
    let info = json!({"title": TITLE, "version": VERSION});
    let (mut document, mut paths) = (format!(r#"{{"info":{info},{}{{"#, around.0), String::from("{"));
    each_part(resources, |part, name, mut value| {
        adapt(part, &mut value);
        let text = if let Part::Path = part { &mut paths } else { &mut document };
        let comma = if text.ends_with('{') { "" } else { "," };
        text.extend([comma, &json!(name).to_string(), ":", &value.to_string()]);
    });
    document.extend(["}", around.1, r#","paths":"#, &paths, "}}"]);
    document.into_bytes()
}

fn root(resource: &Resource) -> String {
    format!("{}/{}", if resource.group.is_empty() { "api" } else { "apis" }, resource.api_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v3(catalog: &Catalog, path: &str) -> Option<Value> {
        serde_json::from_slice(&super::v3(catalog, path)?).ok()
    }

    fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| references(item, found)),
            Value::Object(map) => {
                found.extend(map.get("$ref").and_then(Value::as_str));
                map.values().for_each(|item| references(item, found));
            }
            _ => {}
        }
    }

    #[test]
    fn every_reference_of_every_document_resolves() {
        let catalog = Catalog::built_in();
        let index = v3_index(&catalog);
        let documents = index["paths"].as_object().unwrap().keys().map(|path| v3(&catalog, path).unwrap());
        for document in documents.chain([serde_json::from_slice(&v2(&catalog)).unwrap()]) {
            let mut found = Vec::new();
            references(&document, &mut found);
            assert!(!found.is_empty());
            found.iter().for_each(|target| assert!(document.pointer(&target[1..]).is_some(), "{target}"));
        }
    }

    #[test]
    fn kubectl_finds_field_validation_and_merge_keys() {
        let apps = v3(&Catalog::built_in(), "apis/apps/v1").unwrap();
        let patch = &apps["paths"]["/apis/apps/v1/namespaces/{namespace}/deployments/{name}"]["patch"];
        assert_eq!(patch["x-kubernetes-group-version-kind"]["kind"], "Deployment");
        assert!(patch["parameters"].as_array().unwrap().iter().any(|parameter| parameter["name"] == "fieldValidation"));
        let containers = &apps["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]["properties"]["containers"];
        assert_eq!(containers["x-kubernetes-patch-merge-key"], "name");
    }

    #[test]
    fn a_policy_offers_no_strategic_merge_patch() {
        let policy = v3(&Catalog::built_in(), "apis/policy.karmada.io/v1alpha1").unwrap().to_string();
        assert!(policy.contains("merge-patch+json") && !policy.contains("strategic-merge-patch+json"));
    }
}
