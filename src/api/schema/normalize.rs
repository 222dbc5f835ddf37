//! Brings an object into the form in which it is stored. Doing so twice changes nothing.
//!
//! For a built-in kind, that is what decoding into Go structs and encoding again gives: clients compare the two, and
//! rely on it. For a custom resource, it is pruning and defaulting. Errors never quote a value, which may be a secret.

use serde_json::{Map, Value};

use super::model::{Field, Object, Others, Scalar, Schema, Shape};
use super::path::Path;
use super::scalar::type_of;
use crate::error::ApiError;

/// How many unknown fields are named. The rest are dropped all the same.
const MAX_REPORTED: usize = 100;
/// Defaults inside defaults multiply. More than this could not be stored anyway.
const MAX_ADDED: usize = crate::object::MAX_BYTES;
const MAX_ADDED_ON_READ: usize = 64 << 10;

/// Normalizes a whole object. Returns the paths of the unknown fields that it dropped.
pub fn normalize(schema: &Schema, object: &mut Value) -> Result<Vec<String>, ApiError> {
    Walk::new(true).run(schema, object)
}

/// The same for a stored custom resource that is read. One that new defaults would swell stays as it is, so that it can
/// still be listed and deleted.
pub fn normalize_stored(schema: &Schema, object: &mut Value, stored: impl FnOnce() -> Value) -> Result<(), ApiError> {
    match (Walk { added: MAX_ADDED - MAX_ADDED_ON_READ, ..Walk::new(true) }).run(schema, object) {
        Err(error) if error.code == 413 => *object = stored(),
        outcome => drop(outcome?),
    }
    Ok(())
}

/// The same for an apply configuration, where each field that is present is a claim: it adds nothing, and keeps nulls
/// and zero values.
pub fn normalize_partial(schema: &Schema, object: &mut Value) -> Result<Vec<String>, ApiError> {
    Walk::new(false).run(schema, object)
}

/// The same for an object's status alone. Returns false if its place in the object decides how it is stored.
pub fn normalize_status(schema: &Schema, status: &mut Value) -> Result<bool, ApiError> {
    let Shape::Object(object) = &schema.shape else { return Ok(false) };
    let Some(field) = object.field("status").filter(|_| status.is_object()) else { return Ok(false) };
    let (mut walk, path) = (Walk::new(true), Path::Key(&Path::Root, "status"));
    if schema.custom {
        return walk.custom(&field.schema, status, &path).map(|()| true);
    }
    walk.go(&field.schema, status, &path).map(|()| !is_unset(field, status))
}

struct Walk {
    whole: bool,
    unknown: Vec<String>,
    /// The bytes of the defaults so far.
    added: usize,
}

type Outcome = Result<(), ApiError>;

impl Walk {
    fn new(whole: bool) -> Self {
        Self { whole, unknown: Vec::new(), added: 0 }
    }

    fn run(mut self, schema: &Schema, object: &mut Value) -> Result<Vec<String>, ApiError> {
        if !object.is_object() {
            return Err(ApiError::bad_request(format!(
                "an object was expected, but this is a JSON {}",
                type_of(object)
            )));
        }
        if schema.custom { self.custom(schema, object, &Path::Root) } else { self.go(schema, object, &Path::Root) }?;
        Ok(self.unknown)
    }

    fn go(&mut self, schema: &Schema, value: &mut Value, path: &Path) -> Outcome {
        if value.is_null() {
            if !self.whole {
                return Ok(());
            }
            *value = zero(schema);
        }
        match (&schema.shape, &mut *value) {
            (_, Value::Null) => Ok(()),
            (Shape::Any | Shape::Raw, _) if schema.variants.is_empty() => Ok(()),
            (Shape::Any | Shape::Raw, _) => self.go(variant(schema, value), value, path),
            (Shape::Scalar(scalar), _) => {
                if scalar.canonicalize(value) {
                    Ok(())
                } else {
                    Err(mistyped(path, scalar.wanted(), value))
                }
            }
            (Shape::List(list), Value::Array(items)) => {
                items.iter_mut().enumerate().try_for_each(|(at, item)| self.go(&list.item, item, &path.index(at)))
            }
            (Shape::Object(object), Value::Object(map)) => match &object.others {
                Others::Pruned => self.go_struct(object, map, path),
                Others::Typed(entry) => {
                    map.iter_mut().try_for_each(|(key, value)| self.go(entry, value, &path.key(key)))
                }
                Others::Preserved => Ok(()),
            },
            (Shape::List(_), _) => Err(mistyped(path, "a list", value)),
            (Shape::Object(_), _) => Err(mistyped(path, "an object", value)),
        }
    }

    fn go_struct(&mut self, object: &Object, map: &mut Map<String, Value>, path: &Path) -> Outcome {
        let mut outcome = Ok(());
        map.retain(|key, value| {
            let Some(field) = object.field(key) else { return self.drop_unknown(&path.key(key)) };
            if outcome.is_ok() && !value.is_null() {
                outcome = self.go(&field.schema, value, &path.key(key));
            }
            !self.whole || !is_unset(field, value)
        });
        outcome?;
        if self.whole {
            for field in object.fields.iter().filter(|field| is_always_written(field)) {
                if !map.contains_key(&field.name) {
                    let mut value = Value::Null;
                    if !field.presence.pointer {
                        self.go(&field.schema, &mut value, path)?;
                    }
                    map.insert(field.name.clone(), value);
                }
            }
        }
        Ok(())
    }

    /// Wrong types are left for [`check`](super::check) to report.
    fn custom(&mut self, schema: &Schema, value: &mut Value, path: &Path) -> Outcome {
        match (&schema.shape, value) {
            (Shape::Object(object), Value::Object(map)) => self.custom_object(object, map, path),
            (Shape::List(list), Value::Array(items)) => items.iter_mut().enumerate().try_for_each(|(at, item)| {
                self.default_null(&list.item, item)?;
                self.custom(&list.item, item, &path.index(at))
            }),
            _ => Ok(()),
        }
    }

    fn custom_object(&mut self, object: &Object, map: &mut Map<String, Value>, path: &Path) -> Outcome {
        if object.fields.len() > 100 && crate::effort::is_over() {
            return Ok(());
        }
        for field in &object.fields {
            if let Some(default) =
                field.schema.default.as_ref().filter(|_| self.whole && !map.contains_key(&field.name))
            {
                map.insert(field.name.clone(), self.add(default, field.name.len())?);
            }
        }
        let mut outcome = Ok(());
        map.retain(|key, value| {
            let path = path.key(key);
            let schema = match (object.field(key), &object.others) {
                (Some(Field { schema, .. }), _) | (None, Others::Typed(schema)) => schema,
                (None, Others::Preserved) => return true,
                (None, Others::Pruned) => return self.drop_unknown(&path),
            };
            if outcome.is_ok() {
                outcome = self.default_null(schema, value);
            }
            if outcome.is_ok() {
                let is_metadata = object.resource && key == "metadata";
                outcome = if is_metadata { self.go(schema, value, &path) } else { self.custom(schema, value, &path) };
            }
            !self.whole || schema.nullable || !value.is_null()
        });
        outcome
    }

    fn default_null(&mut self, schema: &Schema, value: &mut Value) -> Outcome {
        if let Some(default) = schema.default.as_ref().filter(|_| self.whole && value.is_null() && !schema.nullable) {
            *value = self.add(default, 0)?;
        }
        Ok(())
    }

    fn add(&mut self, default: &Value, key_bytes: usize) -> Result<Value, ApiError> {
        self.added += crate::json::size(default) + key_bytes + 4;
        if self.added > MAX_ADDED {
            return Err(ApiError::too_large(format!("its defaults come to more than {MAX_ADDED} bytes: give fewer")));
        }
        Ok(default.clone())
    }

    /// Returns false, for `retain`.
    fn drop_unknown(&mut self, path: &Path) -> bool {
        if self.unknown.len() < MAX_REPORTED {
            self.unknown.push(path.to_string());
        }
        false
    }
}

/// What Go writes for a value that was never set. A struct still needs its fields.
fn zero(schema: &Schema) -> Value {
    match &schema.shape {
        Shape::Scalar(scalar) => scalar.zero(),
        Shape::Object(Object { others: Others::Pruned, .. }) => Value::Object(Map::new()),
        _ => Value::Null,
    }
}

/// Whether storing this value is the same as never setting it. Kubernetes stores protobuf, where an empty list or map
/// is no list or map at all.
fn is_unset(field: &Field, value: &Value) -> bool {
    match (&field.schema.shape, value) {
        (_, Value::Null) => true,
        _ if field.presence.pointer => false,
        (Shape::List(_), Value::Array(items)) => items.is_empty(),
        (Shape::Object(object), Value::Object(map)) => map.is_empty() && !matches!(object.others, Others::Pruned),
        (Shape::Scalar(Scalar::Bytes), _) => value == "",
        (Shape::Scalar(scalar), _) => !is_always_written(field) && *value == scalar.zero(),
        _ => false,
    }
}

fn is_always_written(field: &Field) -> bool {
    let is_struct = || match &field.schema.shape {
        Shape::Scalar(scalar) => scalar.is_struct(),
        Shape::Object(object) => matches!(object.others, Others::Pruned),
        Shape::Raw => true,
        Shape::Any | Shape::List(_) => false,
    };
    field.presence.always || (!field.presence.pointer && !field.presence.omit_zero && is_struct())
}

/// The variant of a union that has the value's JSON type, or else the first, which will refuse it.
fn variant<'a>(union: &'a Schema, value: &Value) -> &'a Schema {
    let fits = |variant: &&Field| match &variant.schema.shape {
        Shape::List(_) => value.is_array(),
        Shape::Object(_) => value.is_object(),
        _ => value.is_boolean(),
    };
    &union.variants.iter().find(fits).unwrap_or(&union.variants[0]).schema
}

fn mistyped(path: &Path, wanted: &str, found: &Value) -> ApiError {
    let hint = if wanted == "a string" && !found.is_object() && !found.is_array() { ": put it in quotes" } else { "" };
    ApiError::bad_request(format!("{path} must be {wanted}, and this {} is not{hint}", type_of(found)))
}

#[cfg(test)]
mod tests;
