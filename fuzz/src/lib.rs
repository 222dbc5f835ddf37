//! Turns a fuzzer's bytes into objects that mostly fit their schema.
//!
//! Random JSON would be refused at the first field. Names and values come from small sets, so that two objects often
//! have list keys in common, and a merge has something to do.

use std::sync::{Arc, LazyLock};

use flotilla_api::resource::{Catalog, Resource};
use flotilla_api::schema::{self, Scalar, Schema, Shape};
use flotilla_api::{defaults, table, validation};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::{Map, Value, json};

pub static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

const WORDS: [&str; 10] = ["a", "b", "", "TCP", "delete", "replace", "merge", "name", "50%", "é/~"];
const DIRECTIVES: [&str; 2] = ["$patch", "$retainKeys"];
const LIST_DIRECTIVES: [&str; 2] = ["$setElementOrder", "$deleteFromPrimitiveList"];

pub fn resource(input: &mut Unstructured) -> Result<&'static Arc<Resource>> {
    input.choose(CATALOG.all())
}

/// A whole object, which tends to have the fields that `like` has. Some of its keys may be patch directives.
pub fn object(input: &mut Unstructured, resource: &Resource, like: &Value) -> Result<Value> {
    let mut object = value(input, resource.schema(), like, 12)?;
    if !object.is_object() || !object["metadata"].is_object() {
        object = object.as_object().cloned().unwrap_or_default().into();
        object["metadata"] = json!({});
    }
    object["apiVersion"] = json!(resource.api_version);
    object["kind"] = json!(resource.kind);
    object["metadata"]["name"] = json!("a");
    Ok(object)
}

/// Takes an object through the rest of a write. `None` if it is refused for its types.
pub fn settle(resource: &Resource, mut object: Value, old: Option<&Value>) -> Option<Value> {
    schema::normalize(resource.schema(), &mut object).ok()?;
    let once = object.clone();
    assert_eq!(schema::normalize(resource.schema(), &mut object), Ok(Vec::new()));
    assert_eq!(object, once, "normalizing twice changed it");
    defaults::apply(resource, &mut object);
    let _verdict = validation::validate(resource, "", &object, old);
    table::cells(resource, &object);
    Some(object)
}

pub fn value(input: &mut Unstructured, schema: &Schema, like: &Value, depth: usize) -> Result<Value> {
    match input.int_in_range(0..=15)? {
        _ if depth == 0 => return Ok(Value::Null),
        13 => return Ok(like.clone()),
        14 => return Ok(Value::Null),
        15 => return any(input, depth.min(3)),
        _ => {}
    }
    match &schema.shape {
        Shape::Any | Shape::Raw => any(input, depth.min(3)),
        Shape::Scalar(kind) => scalar(input, *kind),
        Shape::List(list) => (0..input.int_in_range(0..=4)?)
            .map(|_| {
                let like = &like[input.int_in_range(0..=3usize)?];
                value(input, &list.item, like, depth - 1)
            })
            .collect(),
        Shape::Object(object) => {
            let known: Vec<_> = like.as_object().into_iter().flat_map(Map::keys).collect();
            let mut map = Map::new();
            for _ in 0..input.int_in_range(0..=5)? {
                let name = match input.int_in_range(0..=3)? {
                    0 | 1 if !known.is_empty() => (*input.choose(&known)?).clone(),
                    _ if !object.fields.is_empty() => input.choose(&object.fields)?.name.clone(),
                    _ => word(input)?,
                };
                let inner = value(input, object.child(&name).unwrap_or(Schema::any()), &like[&name], depth - 1)?;
                match input.int_in_range(0..=15)? {
                    14 => map.insert(format!("{}/{name}", input.choose(&LIST_DIRECTIVES)?), inner),
                    15 => map.insert((*input.choose(&DIRECTIVES)?).into(), any(input, 1)?),
                    _ => map.insert(name, inner),
                };
            }
            Ok(map.into())
        }
    }
}

fn any(input: &mut Unstructured, depth: usize) -> Result<Value> {
    match input.int_in_range(0..=if depth == 0 { 3 } else { 5 })? {
        4 => (0..input.int_in_range(0..=3)?).map(|_| any(input, depth - 1)).collect(),
        5 => (0..input.int_in_range(0..=3)?).map(|_| Ok((word(input)?, any(input, depth - 1)?))).collect(),
        kind => scalar(input, [Scalar::String, Scalar::Int64, Scalar::Bool, Scalar::Float][kind]),
    }
}

fn scalar(input: &mut Unstructured, kind: Scalar) -> Result<Value> {
    Ok(match kind {
        Scalar::Bool => input.arbitrary::<bool>()?.into(),
        Scalar::Int32 => (*input.choose(&[0, 1, 2, 80, -1, i32::MAX, i32::MIN])?).into(),
        Scalar::Int64 => (*input.choose(&[0, 1, 2, -1, i64::MAX, i64::MIN])?).into(),
        Scalar::Float => (*input.choose(&[0.5, -1.0, f64::MAX])?).into(),
        Scalar::IntOrString if input.arbitrary()? => scalar(input, Scalar::Int32)?,
        Scalar::String | Scalar::IntOrString => word(input)?.into(),
        Scalar::Bytes => (*input.choose(&["", "YQ==", "YQ\n=="])?).into(),
        Scalar::Quantity => (*input.choose(&["0", "1000m", "1.5Gi", "-1", "9e28", "1n"])?).into(),
        Scalar::Time | Scalar::MicroTime => {
            (*input.choose(&["2025-01-31T12:00:00Z", "0001-01-01T00:00:00Z", "9999-12-30T00:00:00.5+01:00"])?).into()
        }
    })
}

fn word(input: &mut Unstructured) -> Result<String> {
    match WORDS.get(input.int_in_range(0..=WORDS.len())?) {
        Some(word) => Ok((*word).into()),
        None => input.arbitrary(),
    }
}
