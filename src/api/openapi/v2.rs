//! The one OpenAPI 2 document, made by rewriting the version 3 form. Where version 2 cannot say something, it allows
//! more, so that a client never refuses what the server would take.

use serde_json::{Map, Value, json};

use super::{Part, TITLE, VERSION};
use crate::codec::Message;
use crate::json::Json;
use crate::resource::Catalog;

/// The content type of [`v2_protobuf`].
pub const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

pub fn v2(catalog: &Catalog) -> Vec<u8> {
    super::to_json(catalog.all(), (r#""swagger":"2.0","definitions":"#, ""), downgrade)
}

fn downgrade(part: Part, value: &mut Value) {
    let Part::Path = part else { return downgrade_schema(value) };
    for (key, inner) in value.map_mut(&[]) {
        if key == "parameters" { downgrade_parameters(inner) } else { downgrade_operation(inner) }
    }
}

fn downgrade_operation(operation: &mut Value) {
    downgrade_parameters(&mut operation["parameters"]);
    if let Some(mut body) = operation.unset(&["requestBody"]) {
        let content = body.map_mut(&["content"]);
        operation["consumes"] = content.keys().cloned().collect();
        let mut schema = content.values_mut().next().map(|media| media["schema"].take()).unwrap_or_default();
        downgrade_schema(&mut schema);
        if let Value::Array(parameters) = &mut operation["parameters"] {
            parameters.push(json!({"name": "body", "in": "body", "required": true, "schema": schema}));
        }
    }
    for response in operation.map_mut(&["responses"]).values_mut() {
        if let Some(mut content) = response.unset(&["content"]) {
            response["schema"] = content["application/json"]["schema"].take();
            downgrade_schema(&mut response["schema"]);
        }
    }
}

fn downgrade_parameters(parameters: &mut Value) {
    for parameter in parameters.items_mut(&[]) {
        parameter["type"] = parameter.unset(&["schema"]).unwrap_or_default()["type"].take();
    }
}

fn downgrade_schema(schema: &mut Value) {
    let target = schema.get("$ref").or(schema["allOf"][0].get("$ref")).and_then(Value::as_str);
    schema.set(&["$ref"], target.map(|target| target.replace("/components/schemas/", "/definitions/")));
    if schema["oneOf"][0]["type"] == "string" {
        schema["type"] = "string".into();
    }
    let nullable = |name: &Value| schema["properties"][name.as_str().unwrap_or_default()]["nullable"] == true;
    let required: Vec<_> = schema.items(&["required"]).iter().filter(|name| !nullable(name)).cloned().collect();
    schema.set(&["required"], Some(required).filter(|required| !required.is_empty()));

    let open = schema["nullable"] == true || schema["x-kubernetes-preserve-unknown-fields"] == true;
    schema.map_mut(&[]).retain(|keyword, _| match keyword.as_str() {
        "allOf" | "anyOf" | "oneOf" | "not" | "nullable" => false,
        "type" | "items" | "properties" | "additionalProperties" => !open,
        _ => true,
    });
    for (keyword, inner) in schema.map_mut(&[]) {
        match keyword.as_str() {
            "items" | "additionalProperties" if inner.is_object() => downgrade_schema(inner),
            "properties" => inner.map_mut(&[]).values_mut().for_each(downgrade_schema),
            _ => {}
        }
    }
}

/// The parts of [`v2`] that client-go reads, as gnostic's `openapi.v2.Document`.
pub fn v2_protobuf(catalog: &Catalog) -> Vec<u8> {
    let info = Message::default().with(1, TITLE).with(2, VERSION);
    let mut document = Message::default().with(1, "2.0").with(2, info).0;
    // In protobuf, the repeats of a message are merged into one.
    super::each_part(catalog.all(), |part, name, mut value| {
        downgrade(part, &mut value);
        let (outer, inner, encoded) = match part {
            Part::Path => (8, 2, encode_path(&value)),
            Part::Schema => (9, 1, encode_schema(&value)),
        };
        let entry = Message::default().with(inner, Message::default().with(1, name).with(2, encoded));
        document.extend(Message::default().with(outer, entry).0);
    });
    document
}

fn encode_path(item: &Value) -> Message {
    let methods = [(2, "get"), (3, "put"), (4, "post"), (5, "delete"), (8, "patch")].into_iter();
    methods.fold(Message::default(), |path, (number, method)| {
        path.with_each(number, item.get(method).map(encode_operation))
    })
}

fn encode_operation(operation: &Value) -> Message {
    let queries = operation.items(&["parameters"]).iter().filter(|parameter| parameter["in"] == "query");
    let parameters = queries.map(|query| {
        let query = Message::default().with(2, "query").with(4, query.text(&["name"])).with(6, query.text(&["type"]));
        // A query parameter, in a non-body parameter, in a parameter.
        [3, 2, 1].into_iter().fold(query, |inner, number| Message::default().with(number, inner))
    });
    Message::default()
        .with_each(7, texts(operation, "consumes"))
        .with_each(8, parameters)
        .with_each(13, extensions(operation))
}

fn encode_schema(schema: &Value) -> Message {
    let first = |inner: Message| Message::default().with(1, inner);
    let inner = |keyword| schema.get(keyword).filter(|inner| inner.is_object()).map(encode_schema).map(first);
    let properties = schema.get("properties").map(|all| Message::default().with_each(1, named(all, encode_schema)));
    Message::default()
        .with_each(1, schema["$ref"].as_str())
        .with_each(2, schema["format"].as_str())
        .with_each(4, schema["description"].as_str())
        .with_each(19, texts(schema, "required"))
        .with_each(21, inner("additionalProperties"))
        .with_each(22, schema["type"].as_str().map(|name| Message::default().with(1, name)))
        .with_each(23, inner("items"))
        .with_each(25, properties)
        .with_each(31, extensions(schema))
}

/// Each value travels as YAML text, of which JSON is a part.
fn extensions(value: &Value) -> impl Iterator<Item = Message> {
    let found = value.as_object().into_iter().flat_map(Map::iter).filter(|(key, _)| key.starts_with("x-"));
    found.map(|(key, value)| Message::default().with(1, key).with(2, Message::default().with(2, value.to_string())))
}

fn named(map: &Value, encode: fn(&Value) -> Message) -> impl Iterator<Item = Message> {
    map.as_object()
        .into_iter()
        .flatten()
        .map(move |(name, value)| Message::default().with(1, name).with(2, encode(value)))
}

fn texts<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    value.items(&[key]).iter().filter_map(Value::as_str)
}
