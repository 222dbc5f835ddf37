//! The paths and operations of one resource, in OpenAPI 3.

use serde_json::{Map, Value, json};

use super::schemas::Schemas;
use crate::resource::Resource;

const WRITE: &[(&str, &str)] = &[("dryRun", "string"), ("fieldManager", "string"), ("fieldValidation", "string")];
const DELETE: &[(&str, &str)] =
    &[("dryRun", "string"), ("gracePeriodSeconds", "integer"), ("propagationPolicy", "string")];
const SELECT: &[(&str, &str)] = &[("fieldSelector", "string"), ("labelSelector", "string")];
const LIST: &[(&str, &str)] = &[
    ("allowWatchBookmarks", "boolean"),
    ("continue", "string"),
    ("limit", "integer"),
    ("resourceVersion", "string"),
    ("resourceVersionMatch", "string"),
    ("sendInitialEvents", "boolean"),
    ("timeoutSeconds", "integer"),
    ("watch", "boolean"),
];

/// What a path's operations send and return.
struct Subject {
    kind: Value,
    reference: Value,
    strategic: bool,
}

pub(super) fn add(resource: &Resource, paths: &mut Map<String, Value>, schemas: &mut Schemas) {
    let kind = json!({"group": resource.group, "version": resource.version, "kind": resource.kind});
    let (reference, list) = schemas.add_resource(resource, &kind);
    let subject = Subject { kind, reference, strategic: resource.custom.is_none() && !resource.schema().is_custom() };

    let root = super::root(resource);
    let scope = if resource.namespaced { "/namespaces/{namespace}" } else { "" };
    let collection = format!("/{root}{scope}/{}", resource.plural);
    let mut put = |path: String, mut item: Value| {
        let variables = ["namespace", "name"].into_iter().filter(|name| path.contains(&format!("{{{name}}}")));
        let describe = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        item["parameters"] = variables.map(describe).collect();
        paths.insert(path, item);
    };

    let create = subject.operation("post", &[WRITE], &["application/json", "application/yaml"]);
    let Some(list) = list else { return put(collection, json!({"post": create})) };
    let list =
        Subject { kind: subject.kind.clone(), reference: list, ..subject }.operation("list", &[SELECT, LIST], &[]);
    if resource.namespaced {
        put(format!("/{root}/{}", resource.plural), json!({"get": list}));
    }
    let mut object = subject.read_and_write();
    if resource.has_status {
        put(format!("{collection}/{{name}}/status"), object.clone());
    }
    if resource.scale.is_some() {
        let kind = json!({"group": "autoscaling", "version": "v1", "kind": "Scale"});
        let reference = schemas.add_scale(&kind);
        put(format!("{collection}/{{name}}/scale"), Subject { kind, reference, ..subject }.read_and_write());
    }
    object["delete"] = subject.operation("delete", &[DELETE], &[]);
    put(format!("{collection}/{{name}}"), object);
    let delete = subject.operation("deletecollection", &[SELECT, DELETE], &[]);
    put(collection, json!({"get": list, "post": create, "delete": delete}));
}

impl Subject {
    fn read_and_write(&self) -> Value {
        let mut patches =
            vec!["application/apply-patch+yaml", "application/json-patch+json", "application/merge-patch+json"];
        patches.extend(self.strategic.then_some("application/strategic-merge-patch+json"));
        json!({
            "get": self.operation("get", &[], &[]),
            "put": self.operation("put", &[WRITE], &["application/json", "application/yaml"]),
            "patch": self.operation("patch", &[WRITE, &[("force", "boolean")]], &patches),
        })
    }

    fn operation(&self, action: &str, parameters: &[&[(&str, &str)]], body_types: &[&str]) -> Value {
        let describe = |(name, kind): &(&str, &str)| json!({"name": name, "in": "query", "schema": {"type": kind}});
        let mut operation = json!({"x-kubernetes-action": action, "x-kubernetes-group-version-kind": self.kind});
        operation["parameters"] = parameters.iter().copied().flatten().map(describe).collect();
        let response = &mut operation["responses"][if action == "post" { "201" } else { "200" }];
        response["description"] = "OK".into();
        if !action.starts_with("delete") {
            response["content"]["application/json"]["schema"] = self.reference.clone();
        }
        for body_type in body_types {
            let schema = if action == "patch" { json!({}) } else { self.reference.clone() };
            operation["requestBody"]["content"][body_type]["schema"] = schema;
        }
        operation
    }
}
