//! The OpenAPI documents of a catalog. They are built on request, and none is kept.
//!
//! kubectl reads them to compute patches, to explain fields, and to learn that the server validates fields itself.

mod paths;
mod schemas;
mod v2;

use std::sync::Arc;

use serde_json::{Map, Value, json};
pub use v2::{V2_PROTOBUF, v2, v2_protobuf};

use super::resource::{Catalog, Resource};

/// The reply to `/openapi/v3`.
pub fn v3_index(catalog: &Catalog) -> Value {
    let entry = |path: String| (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}));
    json!({"paths": catalog.all().iter().map(|resource| entry(root(resource))).collect::<Map<_, _>>()})
}

/// The document of one group and version, such as `api/v1` or `apis/apps/v1`.
pub fn v3(catalog: &Catalog, path: &str) -> Option<Value> {
    let resources: Vec<_> = catalog.all().iter().filter(|resource| root(resource) == path).cloned().collect();
    (!resources.is_empty()).then(|| document(&resources))
}

fn document(resources: &[Arc<Resource>]) -> Value {
    let (mut paths, mut schemas) = (Map::new(), schemas::Schemas::default());
    for resource in resources {
        paths::add(resource, &mut paths, &mut schemas);
    }
    let mut document = json!({"openapi": "3.0.0", "info": {"title": "flotilla", "version": env!("CARGO_PKG_VERSION")}});
    document["paths"] = paths.into();
    document["components"]["schemas"] = schemas.into_map().into();
    document
}

fn root(resource: &Resource) -> String {
    format!("{}/{}", if resource.group.is_empty() { "api" } else { "apis" }, resource.api_version)
}

#[cfg(test)]
mod tests {
    use super::*;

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
        for document in documents.chain([v2(&catalog)]) {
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
