//! Ways to change an object: mistakes, plausible edits, and the patches that carry them.

use flotilla_api::json::Json;
use rand::prelude::*;
use serde_json::{Map, Value, json};

/// The fields by which the samples' lists are merged.
const KEYS: [&str; 7] = ["name", "containerPort", "port", "mountPath", "type", "ip", "topologyKey"];
const IDENTITY: [&str; 5] = ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"];

/// The JSON pointer of each value that can change without the object becoming another one.
pub fn pointers(object: &Value) -> Vec<String> {
    fn walk(value: &Value, at: String, found: &mut Vec<String>) {
        match value {
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| walk(item, format!("{at}/{index}"), found))
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(key, field)| walk(field, format!("{at}/{}", key.replace('/', "~1")), found))
            }
            _ => {}
        }
        found.push(at);
    }
    let mut found = Vec::new();
    walk(object, String::new(), &mut found);
    found.retain(|pointer| !pointer.is_empty() && !IDENTITY.contains(&pointer.as_str()));
    found
}

/// JSON patch operations that each get the value at `path` wrong, or may do.
pub fn mistakes(object: &Value, path: &str) -> Vec<Value> {
    let wrong = match object.pointer(path).unwrap() {
        Value::String(_) => vec![json!("Not_Valid!"), json!("-1"), json!("9"), json!(7)],
        Value::Number(_) => vec![json!(-1), json!(0), json!(70_000)],
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Array(items) => vec![items.iter().chain(items.first()).cloned().collect()],
        _ => vec![],
    };
    let replacements = wrong.into_iter().map(|value| json!({"op": "replace", "path": path, "value": value}));
    replacements.chain([removal(object, path)]).collect()
}

/// Removes a list along with its only item. Kubernetes stores the two alike, but gives the empty list an owner.
fn removal(object: &Value, path: &str) -> Value {
    let list = path.strip_suffix("/0").filter(|list| object.pointer(&format!("{list}/1")).is_none());
    json!({"op": "remove", "path": list.unwrap_or(path)})
}

pub fn patched(object: &Value, operation: &Value) -> Value {
    let mut object = object.clone();
    json_patch::patch(&mut object, &[serde_json::from_value(operation.clone()).unwrap()]).unwrap();
    object
}

/// A JSON patch operation that a user might make.
pub fn edit(object: &Value, random: &mut StdRng) -> Value {
    let path = pointers(object).choose(random).unwrap().clone();
    let value = object.pointer(&path).unwrap();
    if value.is_object() || random.random_ratio(1, 4) {
        removal(object, &path)
    } else {
        json!({"op": "replace", "path": path, "value": varied(value, random)})
    }
}

fn varied(value: &Value, random: &mut StdRng) -> Value {
    match value {
        // Base64, times and quantities stay well formed: of two unrelated faults, a server may report either.
        Value::String(text) if text.ends_with('=') => format!("AAAA{text}").into(),
        Value::String(text) if text.ends_with('Z') => value.clone(),
        Value::String(text) if text.starts_with(|first: char| first.is_ascii_digit()) => {
            format!("{}{text}", random.random_range(1..3)).into()
        }
        Value::String(text) => format!("{text}{}", random.random_range(1..3)).into(),
        Value::Number(number) => (number.as_i64().unwrap() + random.random_range(1..3)).into(),
        Value::Bool(flag) => (!flag).into(),
        Value::Array(items) => {
            let mut items = items.clone();
            items.extend(items.choose(random).cloned().map(|item| varied(&item, random)));
            items.shuffle(random);
            items.into()
        }
        _ => {
            let mut item = value.clone();
            if let Some(key) = KEYS.into_iter().find(|key| value.get(key).is_some()) {
                item[key] = varied(&value[key], random);
            }
            item
        }
    }
}

/// A random part of `value`, in which each list item keeps its key, and a few values are changed.
pub fn part(value: &Value, random: &mut StdRng) -> Value {
    match value {
        Value::Object(fields) => {
            let chosen = fields.keys().choose(random);
            let mut kept = Map::new();
            for (key, field) in fields {
                if KEYS.contains(&key.as_str()) && !field.is_object() {
                    kept.insert(key.clone(), field.clone());
                } else if Some(key) == chosen || random.random_ratio(1, 4) {
                    kept.insert(key.clone(), part(field, random));
                }
            }
            kept.into()
        }
        Value::Array(_) => {
            let mut items = varied(value, random).items(&[]).to_vec();
            items.truncate(random.random_range(1..4));
            items.iter().map(|item| if item.is_object() { part(item, random) } else { item.clone() }).collect()
        }
        _ if random.random_ratio(1, 3) => varied(value, random),
        _ => value.clone(),
    }
}

/// Makes a patch delete some of the fields that it would set.
pub fn add_nulls(patch: &mut Value, random: &mut StdRng) {
    for (key, field) in patch.as_object_mut().into_iter().flatten() {
        if !KEYS.contains(&key.as_str()) && key != "metadata" && random.random_ratio(1, 10) {
            *field = Value::Null;
        }
        add_nulls(field, random);
    }
}

/// Adds the directives of a strategic merge patch to the lists that merge, as kubectl would.
pub fn add_directives(patch: &mut Value, sample: &Value, random: &mut StdRng) {
    let Some(fields) = patch.as_object_mut() else { return };
    for (name, mut field) in std::mem::take(fields) {
        let merges_by_name = ["containers", "initContainers", "env", "volumes"].contains(&name.as_str());
        match (field.as_array_mut(), random.random_range(0..4)) {
            (Some(items), 0) if name == "finalizers" => {
                fields.insert(format!("$deleteFromPrimitiveList/{name}"), json!([items.remove(0)]));
                continue;
            }
            (Some(items), choice) if merges_by_name => {
                let known = sample.items(&[&name]);
                for item in items.iter_mut() {
                    let twin = known.iter().find(|twin| twin["name"] == item["name"]);
                    add_directives(item, twin.unwrap_or(&Value::Null), random);
                }
                let mut order: Vec<_> = items.iter().map(|item| json!({"name": item["name"]})).collect();
                let unsent: Vec<_> =
                    known.iter().map(|item| json!({"name": item["name"]})).filter(|key| !order.contains(key)).collect();
                if let Some(other) = unsent.choose(random) {
                    match random.random() {
                        true => items.push(json!({"name": other["name"], "$patch": "delete"})),
                        false => order.insert(random.random_range(0..=order.len()), other.clone()),
                    }
                }
                if choice < 2 {
                    fields.insert(format!("$setElementOrder/{name}"), order.into());
                }
            }
            (None, 0) if name == "strategy" => {
                let keys = field.as_object().map(|fields| Value::from_iter(fields.keys().cloned()));
                field.set(&["$retainKeys"], keys);
            }
            _ => add_directives(&mut field, &sample[&name], random),
        }
        fields.insert(name, field);
    }
}
