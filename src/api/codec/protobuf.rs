//! Reads the protobuf bodies of Go clients into the JSON that the same client would have sent.
//!
//! Go writes every field that is not a pointer, so a zero there means "unset", while a pointer's zero is meant.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::wire::{Wire, take_field};
use super::{MAX_CONTAINERS, tree};
use crate::error::ApiError;
use crate::json::MAX_DEPTH;
use crate::schema::{self, Field, Others, Scalar, Schema, Shape};

type Read<T> = Result<T, &'static str>;

const DAMAGED: &str = "a field is cut short or damaged";
const MISTYPED: &str = "a field has the wrong wire type";

pub(super) fn decode(body: &[u8]) -> Result<Value, ApiError> {
    let invalid = |why| ApiError::bad_request(format!("the body is not valid Kubernetes protobuf: {why}"));
    let (api_version, kind, message) = open_envelope(body).map_err(invalid)?;
    // Options carry the version of whatever they are for.
    let schema = schema::of(if kind == "DeleteOptions" { "meta.k8s.io/v1" } else { api_version }, kind);
    let numbered = |schema: &&Schema| schema.field("kind").is_some() && !api_version.contains(".karmada.io/");
    let Some(schema) = schema.filter(numbered) else {
        let message = format!("{kind:?} of {api_version:?} has no protobuf form here: send it as JSON");
        return Err(ApiError::new(415, "UnsupportedMediaType", message));
    };
    let mut object = Reader { containers: 0 }.value(schema, Wire::Bytes(message), 0).map_err(invalid)?;
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    Ok(object)
}

fn open_envelope(body: &[u8]) -> Read<(&str, &str, &[u8])> {
    let [type_meta, message] = leading(Wire::Bytes(body.strip_prefix(b"k8s\0").ok_or("it lacks the prefix k8s")?))?;
    let [api_version, kind] = leading(Wire::Bytes(bytes(type_meta)?))?;
    Ok((text(api_version)?, text(kind)?, bytes(message)?))
}

struct Reader {
    containers: usize,
}

impl Reader {
    fn value(&mut self, schema: &Schema, wire: Wire, depth: usize) -> Read<Value> {
        let fields = match &schema.shape {
            Shape::Scalar(scalar) => return read_scalar(*scalar, wire),
            Shape::Any | Shape::Raw if schema.variants.is_empty() => return self.raw(wire),
            Shape::Any | Shape::Raw => &schema.variants,
            Shape::Object(object) => &object.fields,
            // A list that is a map's value is wrapped in a message.
            Shape::List(list) => {
                let mut items = Vec::new();
                for_each_field(wire, |_, item| self.value(&list.item, item, depth + 1).map(|item| items.push(item)))?;
                return Ok(items.into());
            }
        };
        self.containers += 1;
        if depth > MAX_DEPTH || self.containers > MAX_CONTAINERS {
            return Err("it has too many messages, or they nest too deeply");
        }
        let mut map = Map::new();
        self.message(fields, &[], wire, &mut map, depth + 1)?;
        if schema.variants.is_empty() {
            return Ok(map.into());
        }
        // A union is its one variant that is set. Beside a schema, "allows" is merely implied.
        Ok(map.into_values().min_by_key(Value::is_boolean).unwrap_or(false.into()))
    }

    /// `route` holds the numbers of the inlined structs that lead to this message.
    fn message(
        &mut self,
        fields: &[Field],
        route: &[u32],
        wire: Wire,
        map: &mut Map<String, Value>,
        depth: usize,
    ) -> Read<()> {
        for_each_field(wire, |number, wire| {
            let leads_to =
                |field: &&Field| field.numbers.starts_with(route) && field.numbers.get(route.len()) == Some(&number);
            match fields.iter().find(leads_to) {
                Some(field) if field.numbers.len() == route.len() + 1 => self.field(field, wire, map, depth),
                Some(field) => self.message(fields, &field.numbers[..=route.len()], wire, map, depth),
                None => Ok(()),
            }
        })
    }

    fn field(&mut self, field: &Field, wire: Wire, map: &mut Map<String, Value>, depth: usize) -> Read<()> {
        let name = field.name.as_str();
        match &field.schema.shape {
            Shape::List(list) => {
                let Value::Array(items) = map.entry(name).or_insert(Value::Array(Vec::new())) else {
                    return Err(MISTYPED);
                };
                match (&list.item.shape, wire) {
                    (Shape::Scalar(scalar @ (Scalar::Int32 | Scalar::Int64)), Wire::Bytes(mut packed)) => {
                        while !packed.is_empty() {
                            let number = prost::encoding::decode_varint(&mut packed).map_err(|_| DAMAGED)?;
                            items.push(read_scalar(*scalar, Wire::Varint(number))?);
                        }
                    }
                    _ => items.push(self.value(&list.item, wire, depth + 1)?),
                }
            }
            Shape::Object(schema::Object { others: Others::Typed(entry), .. }) => {
                let [key, value] = leading(wire)?;
                let value = self.value(entry, value.unwrap_or(Wire::Bytes(&[])), depth + 1)?;
                map.entry(name).or_insert(Value::Null)[text(key)?] = value;
            }
            shape => {
                let value = self.value(&field.schema, wire, depth)?;
                let is_zero = matches!(shape, Shape::Scalar(scalar) if value == scalar.zero() || value == "");
                if !value.is_null() && (field.presence.pointer || !is_zero) {
                    map.insert(name.to_owned(), value);
                }
            }
        }
        Ok(())
    }

    /// A message that wraps JSON text.
    fn raw(&mut self, wire: Wire) -> Read<Value> {
        let [json] = leading(wire)?;
        let json = bytes(json)?;
        self.containers += json.iter().filter(|byte| matches!(byte, b'{' | b'[')).count();
        match json {
            _ if self.containers > MAX_CONTAINERS => Err("it has too many maps and lists"),
            [] => Ok(Value::Null),
            _ => super::json(json).map(|decoded| decoded.value).map_err(|_| "an embedded value is not valid JSON"),
        }
    }
}

fn read_scalar(scalar: Scalar, wire: Wire) -> Read<Value> {
    Ok(match (scalar, wire) {
        (Scalar::String, _) => text(Some(wire))?.into(),
        (Scalar::Bytes, _) => BASE64_STANDARD.encode(bytes(Some(wire))?).into(),
        (Scalar::Bool, _) => (integer(Some(wire))? != 0).into(),
        (Scalar::Int32, _) => (integer(Some(wire))? as i32).into(),
        (Scalar::Int64, _) => integer(Some(wire))?.into(),
        (Scalar::Float, Wire::Fixed64(bits)) => tree::number(f64::from_bits(bits)),
        (Scalar::Float, _) => return Err(MISTYPED),
        (Scalar::Quantity, _) => leading(wire).and_then(|[amount]| amount.map_or(Ok("0"), |_| text(amount)))?.into(),
        (Scalar::IntOrString, _) => match leading(wire)? {
            [is_text, number, _] if integer(is_text)? == 0 => (integer(number)? as i32).into(),
            [_, _, string] => text(string)?.into(),
        },
        (Scalar::Time | Scalar::MicroTime, Wire::Bytes([])) => Value::Null,
        (Scalar::Time | Scalar::MicroTime, _) => {
            let [seconds, nanos] = leading(wire)?;
            let time = Timestamp::new(integer(seconds)?, integer(nanos)? as i32);
            scalar.write_time(time.map_err(|_| "a time is out of range")?)
        }
    })
}

/// The fields of a message that are numbered 1 to N.
fn leading<const N: usize>(message: Wire<'_>) -> Read<[Option<Wire<'_>>; N]> {
    let mut found = [None; N];
    for_each_field(message, |number, wire| {
        if let Some(slot) = found.get_mut((number as usize).wrapping_sub(1)) {
            *slot = Some(wire);
        }
        Ok(())
    })?;
    Ok(found)
}

fn for_each_field<'a>(message: Wire<'a>, mut visit: impl FnMut(u32, Wire<'a>) -> Read<()>) -> Read<()> {
    let mut rest = bytes(Some(message))?;
    while !rest.is_empty() {
        let (number, wire) = take_field(&mut rest).ok_or(DAMAGED)?;
        visit(number, wire)?;
    }
    Ok(())
}

fn integer(field: Option<Wire>) -> Read<i64> {
    match field {
        None => Ok(0),
        Some(Wire::Varint(number)) => Ok(number as i64),
        Some(_) => Err(MISTYPED),
    }
}

fn text(field: Option<Wire<'_>>) -> Read<&str> {
    str::from_utf8(bytes(field)?).map_err(|_| "a string is not UTF-8")
}

fn bytes(field: Option<Wire<'_>>) -> Read<&[u8]> {
    match field {
        None => Ok(&[]),
        Some(Wire::Bytes(bytes)) => Ok(bytes),
        Some(_) => Err(MISTYPED),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::codec::Message;

    fn new() -> Message {
        Message::default()
    }

    fn body(api_version: &str, kind: &str, message: Message) -> Vec<u8> {
        Message(b"k8s\0".into()).with(1, new().with(1, api_version).with(2, kind)).with(2, message).0
    }

    #[test]
    fn a_pointers_zero_is_kept_and_any_other_is_dropped() {
        // replicas, a pointer, and minReadySeconds, which is not, are both 0.
        let spec = Message(vec![0x08, 0, 0x28, 0]);
        let metadata = new().with(1, "web").with(2, "").with(8, "").with(11, new().with(1, "app").with(2, ""));
        assert_eq!(
            decode(&body("apps/v1", "Deployment", new().with(1, metadata).with(2, spec))).unwrap(),
            json!({
                "apiVersion": "apps/v1", "kind": "Deployment",
                "metadata": {"name": "web", "labels": {"app": ""}}, "spec": {"replicas": 0},
            })
        );
    }

    #[test]
    fn delete_options_come_in_the_version_of_their_object() {
        let options = decode(&body("batch/v1", "DeleteOptions", new().with(4, "Orphan"))).unwrap();
        assert_eq!(options["propagationPolicy"], "Orphan");
    }

    #[test]
    fn a_body_that_is_cut_short_or_nests_without_end_is_refused() {
        let whole = body("v1", "ConfigMap", new().with(1, new().with(1, "a")));
        assert_eq!(decode(&whole[..whole.len() - 1]).unwrap_err().code, 400);

        let negations = (0..1000).fold(new(), |inner, _| new().with(28, inner));
        let spec = new().with(7, new().with(4, new().with(1, negations)));
        let error =
            decode(&body("apiextensions.k8s.io/v1", "CustomResourceDefinition", new().with(2, spec))).unwrap_err();
        assert!(error.message.contains("too deeply"), "{error}");
    }

    #[test]
    fn a_kind_without_field_numbers_is_an_unsupported_media_type() {
        assert_eq!(decode(&body("work.karmada.io/v1alpha1", "Work", new())).unwrap_err().code, 415);
    }
}
