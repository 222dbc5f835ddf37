//! Turns the OpenAPI schema of a CustomResourceDefinition into the model.
//!
//! This never fails: a definition is validated before it is stored, and what makes no sense here constrains nothing.

use serde_json::Value;

use super::constraints::Constraints;
use super::model::{Field, Link, List, ListKind, Object, Others, Scalar, Schema, Shape};
use super::table;
use crate::json::Json;

impl Schema {
    /// The schema of a whole custom resource, from its `openAPIV3Schema`.
    pub fn from_openapi(source: &Value) -> Self {
        let mut schema = Self { custom: true, ..Shape::Object(object(source, true)).into() };
        schema.read_keywords(source);
        schema
    }

    /// The schema of one value inside a custom resource.
    pub(crate) fn from_openapi_part(source: &Value) -> Self {
        let mut schema = Self::from(shape(source));
        schema.read_keywords(source);
        schema
    }

    /// Takes over the keywords that do not change the shape.
    pub(super) fn read_keywords(&mut self, source: &Value) {
        self.default = source.get("default").cloned();
        self.nullable = source["nullable"] == true;
        self.constraints = Constraints::read(source, self.as_object());
    }
}

fn shape(source: &Value) -> Shape {
    match source.text(&["type"]) {
        _ if source["x-kubernetes-int-or-string"] == true => Shape::Scalar(Scalar::IntOrString),
        "string" => Shape::Scalar(Scalar::String),
        "boolean" => Shape::Scalar(Scalar::Bool),
        "integer" if source["format"] == "int32" => Shape::Scalar(Scalar::Int32),
        "integer" => Shape::Scalar(Scalar::Int64),
        "number" => Shape::Scalar(Scalar::Float),
        // The branches of `anyOf` and its kin name no type.
        kind if kind == "array" || source["items"].is_object() => Shape::List(list(source)),
        kind if kind == "object" || source["properties"].is_object() => {
            Shape::Object(object(source, source["x-kubernetes-embedded-resource"] == true))
        }
        _ => Shape::Any,
    }
}

fn list(source: &Value) -> List {
    let keys = source.items(&["x-kubernetes-list-map-keys"]).iter().filter_map(Value::as_str);
    let kind = match source.text(&["x-kubernetes-list-type"]) {
        "set" => ListKind::Set,
        "map" => ListKind::Map(keys.map(Into::into).collect()),
        _ => ListKind::Atomic,
    };
    let mut item = Schema::from_openapi_part(&source["items"]);
    if let Shape::Object(object @ Object { others: Others::Pruned, .. }) = &mut item.shape
        && source["x-kubernetes-preserve-unknown-fields"] == true
    {
        object.others = Others::Preserved;
    }
    List { item: item.into(), kind }
}

fn object(source: &Value, resource: bool) -> Object {
    let fields = source["properties"].as_object().into_iter().flatten().map(|(name, property)| {
        let schema = match name.as_str() {
            "metadata" if resource => metadata(property),
            _ => Schema::from_openapi_part(property).into(),
        };
        let required = source.items(&["required"]).iter().any(|required| required == name);
        Field { required, ..Field::new(name, schema) }
    });
    let others = match &source["additionalProperties"] {
        value @ Value::Object(_) => Others::Typed(Schema::from_openapi_part(value).into()),
        value if value == true || source["x-kubernetes-preserve-unknown-fields"] == true => Others::Preserved,
        _ => Others::Pruned,
    };
    Object { fields: fields.collect(), others, atomic: source["x-kubernetes-map-type"] == "atomic", resource }.finish()
}

/// Metadata is the same for every kind, but a definition may narrow the names.
fn metadata(source: &Value) -> Link {
    let mut link = table::object_meta();
    for name in ["name", "generateName"] {
        if let Some(keywords) = source["properties"].get(name)
            && let Shape::Object(object) = &mut link.to_mut().shape
            && let Some(field) = object.fields.iter_mut().find(|field| field.name == name)
        {
            field.schema.to_mut().read_keywords(keywords);
        }
    }
    link
}
