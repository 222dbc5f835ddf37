//! Writes the schema model as OpenAPI 3 components. Each named type is written once, however often it is used.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::json::Json;
use crate::resource::Resource;
use crate::schema::{self, Definition, Field, Link, ListKind, Object, Others, Scalar, Schema, Shape, Target};

const KINDS: &str = "x-kubernetes-group-version-kind";

#[derive(Default)]
pub(super) struct Schemas {
    all: Map<String, Value>,
    /// The names of those in `all` that only one resource refers to.
    custom: Vec<String>,
    taken: HashSet<String>,
}

impl Schemas {
    pub(super) fn into_map(self) -> Map<String, Value> {
        self.all
    }

    pub(super) fn take_custom(&mut self) -> Vec<(String, Value)> {
        let found = self.custom.drain(..).filter_map(|name| self.all.remove_entry(&name));
        found.filter(|(name, _)| self.taken.insert(name.clone())).collect()
    }

    /// Returns references to the kind, and to its list if it has one.
    pub(super) fn add_resource(&mut self, resource: &Resource, kind: &Value) -> (Value, Option<Value>) {
        let name = match &resource.custom {
            Some(custom) => self.add_custom(resource, custom.version().openapi()),
            None => self.add_built_in(&resource.api_version, &resource.kind),
        };
        self.all[&name][KINDS] = json!([kind]);
        if resource.is_review {
            return (reference(&name), None);
        }
        let mut list_kind = kind.clone();
        list_kind["kind"] = resource.list_kind().into();
        let text = json!({"type": "string"});
        let list = json!({"type": "object", "required": ["items"], KINDS: [list_kind], "properties": {
            "apiVersion": text, "kind": text, "items": {"type": "array", "items": reference(&name)},
            "metadata": {"type": "object", "properties": {
                "continue": text, "resourceVersion": text, "remainingItemCount": {"type": "integer", "format": "int64"},
            }},
        }});
        self.all.insert(format!("{name}List"), list);
        (reference(&name), Some(reference(&format!("{name}List"))))
    }

    pub(super) fn add_scale(&mut self, kind: &Value) -> Value {
        let name = self.add_built_in("autoscaling/v1", "Scale");
        self.all[&name][KINDS] = json!([kind]);
        reference(&name)
    }

    /// A definition's own schema is published as it is, with its descriptions.
    fn add_custom(&mut self, resource: &Resource, mut schema: Value) -> String {
        for name in ["apiVersion", "kind"] {
            schema.set(&["properties", name, "type"], "string");
        }
        let metadata = reference(&self.add_built_in("meta.k8s.io/v1", "ObjectMeta"));
        schema.set(&["properties", "metadata"], json!({"allOf": [metadata]}));
        let parts = resource.group.rsplit('.').chain([&*resource.version, &*resource.kind]);
        let name = parts.collect::<Vec<_>>().join(".");
        // The prefix of a built-in name is a group that anyone may define.
        let name = if name.starts_with("io.k8s.api") || name.starts_with("com.github.karmada-io.") {
            format!("custom.{name}")
        } else {
            name
        };
        self.all.insert(name.clone(), schema);
        self.custom.extend([name.clone(), format!("{name}List")]);
        name
    }

    fn add_built_in(&mut self, api_version: &str, kind: &str) -> String {
        self.add(schema::definition(api_version, kind).expect("a test checks that every built-in kind has a schema"))
    }

    fn add(&mut self, definition: &Definition) -> String {
        let name = definition.openapi_name();
        if !self.all.contains_key(&name) {
            // The placeholder ends the recursion of a type that contains itself.
            self.all.insert(name.clone(), Value::Null);
            self.all[&name] = self.schema(definition.schema());
        }
        name
    }

    fn link(&mut self, link: &Link) -> Value {
        match &link.0 {
            Target::Inline(schema) => self.schema(schema),
            // OpenAPI 3.0 ignores whatever stands beside a bare reference, such as a patch strategy.
            Target::Named(definition) => json!({"allOf": [reference(&self.add(definition))]}),
        }
    }

    fn schema(&mut self, schema: &Schema) -> Value {
        let mut out = match &schema.shape {
            Shape::Any | Shape::Raw => json!({"x-kubernetes-preserve-unknown-fields": true}),
            Shape::Scalar(scalar @ (Scalar::Quantity | Scalar::IntOrString)) => self.add_either(*scalar),
            Shape::Scalar(scalar) => {
                let mut out = json!({"type": scalar.openapi().0});
                out.set(&["format"], scalar.openapi().1);
                out
            }
            Shape::List(list) => {
                let (kind, keys) = match &list.kind {
                    ListKind::Atomic => ("atomic", None),
                    ListKind::Set => ("set", None),
                    ListKind::Map(keys) => ("map", Some(keys.clone())),
                };
                let mut out = json!({"type": "array", "x-kubernetes-list-type": kind});
                out.set(&["x-kubernetes-list-map-keys"], keys);
                out.set(&["items"], self.link(&list.item));
                out
            }
            Shape::Object(object) => self.object(object),
        };
        out.set(&["default"], schema.default.clone());
        out.set(&["nullable"], schema.nullable.then_some(true));
        if let Value::Object(limits) = json!(schema.constraints.as_ref().map(|constraints| &constraints.limits)) {
            out.map_mut(&[]).extend(limits.into_iter().filter(|(_, limit)| !limit.is_null()));
        }
        out
    }

    /// Code generators know these two by name.
    fn add_either(&mut self, scalar: Scalar) -> Value {
        let (name, number) = match scalar {
            Scalar::Quantity => ("io.k8s.apimachinery.pkg.api.resource.Quantity", "number"),
            _ => ("io.k8s.apimachinery.pkg.util.intstr.IntOrString", "integer"),
        };
        let either = self.all.entry(name).or_insert_with(|| json!({"oneOf": [{"type": "string"}, {"type": number}]}));
        either.set(&["format"], scalar.openapi().1);
        json!({"allOf": [reference(name)]})
    }

    fn object(&mut self, object: &Object) -> Value {
        let mut out = json!({"type": "object"});
        for field in &object.fields {
            out["properties"][&field.name] = self.field(field);
        }
        out["required"] = object.fields.iter().filter(|field| field.required).map(|field| &*field.name).collect();
        out.unset_if_empty(&["required"]);
        out.set(&["x-kubernetes-map-type"], object.atomic.then_some("atomic"));
        match &object.others {
            Others::Pruned => {}
            Others::Preserved => out["x-kubernetes-preserve-unknown-fields"] = true.into(),
            Others::Typed(entry) => out["additionalProperties"] = self.link(entry),
        }
        out
    }

    fn field(&mut self, Field { schema, patch, .. }: &Field) -> Value {
        let mut out = self.link(schema);
        let strategies = [(patch.merge, "merge"), (patch.retain_keys, "retainKeys"), (patch.replace, "replace")];
        let strategies: Vec<_> = strategies.into_iter().filter_map(|(used, name)| used.then_some(name)).collect();
        out.set(&["x-kubernetes-patch-strategy"], Some(strategies.join(",")).filter(|text| !text.is_empty()));
        out.set(&["x-kubernetes-patch-merge-key"], patch.merge_key);
        out
    }
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}
