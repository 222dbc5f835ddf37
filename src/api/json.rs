//! Accessors for objects that are held as JSON. Reads of a missing or mistyped field give an empty value, and writes
//! make the maps on their way, so neither can panic on outside data.

use serde_json::{Map, Value};

pub trait Json {
    /// The value at a path of keys, or null.
    fn at(&self, path: &[&str]) -> &Value;

    fn at_mut(&mut self, path: &[&str]) -> Option<&mut Value>;

    /// The map at a path. It, and any step on the way, is made if it is not a map.
    fn map_mut(&mut self, path: &[&str]) -> &mut Map<String, Value>;

    /// The string at a path, or `""`.
    fn text(&self, path: &[&str]) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    /// The list at a path, or an empty one.
    fn items(&self, path: &[&str]) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn items_mut(&mut self, path: &[&str]) -> &mut [Value] {
        self.at_mut(path).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    /// Sets the value at a path. Null removes it.
    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let value = value.into();
        if value.is_null() {
            self.unset(path);
        } else if let Some((last, parents)) = path.split_last() {
            self.map_mut(parents).insert((*last).to_owned(), value);
        }
    }

    /// Removes and returns the value at a path.
    fn unset(&mut self, path: &[&str]) -> Option<Value> {
        let (last, parents) = path.split_last()?;
        self.at_mut(parents)?.as_object_mut()?.remove(*last)
    }

    /// Removes the map or list at a path if it holds nothing.
    fn unset_if_empty(&mut self, path: &[&str]) {
        let found = self.at(path);
        if found.as_object().is_some_and(Map::is_empty) || found.as_array().is_some_and(Vec::is_empty) {
            self.unset(path);
        }
    }

    fn name(&self) -> &str {
        self.text(&["metadata", "name"])
    }

    fn namespace(&self) -> &str {
        self.text(&["metadata", "namespace"])
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at(&["metadata", "labels", key]).as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at(&["metadata", "annotations", key]).as_str()
    }
}

impl Json for Value {
    fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(self, |value, key| &value[*key])
    }

    fn at_mut(&mut self, path: &[&str]) -> Option<&mut Value> {
        path.iter().try_fold(self, |value, key| value.get_mut(*key))
    }

    fn map_mut(&mut self, path: &[&str]) -> &mut Map<String, Value> {
        path.iter().fold(as_map(self), |map, key| as_map(map.entry(*key).or_insert(Value::Null)))
    }
}

fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    value.as_object_mut().expect("made a map just above")
}

/// Checks the encoding once, and not string by string as `serde_json::from_slice` does.
pub fn parse<T: serde::de::DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(json).map_err(serde::de::Error::custom)?)
}

/// As [`parse`], in code that is not generic, and so is compiled with serde_json: for speed.
pub fn parse_value(json: &[u8]) -> serde_json::Result<Value> {
    str::from_utf8(json).map_err(serde::de::Error::custom)?.parse()
}

/// Starts with room for a usual object.
pub fn to_vec(value: &impl serde::Serialize) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(4096);
    serde_json::to_writer(&mut json, value).map(|()| json)
}

/// The deepest nesting that a template may have. The JSON parser stops at 128, and a template must still be readable
/// inside a Work, inside a list or a watch event.
pub const MAX_DEPTH: usize = 100;

/// Whether maps and lists nest more than `limit` deep. Recurses no further than that.
pub fn deeper_than(value: &Value, limit: usize) -> bool {
    match value {
        Value::Array(items) => limit == 0 || items.iter().any(|item| deeper_than(item, limit - 1)),
        Value::Object(map) => limit == 0 || map.values().any(|item| deeper_than(item, limit - 1)),
        _ => false,
    }
}

/// About the length of its JSON.
pub fn size(value: &Value) -> usize {
    match value {
        Value::Array(items) => 2 + items.iter().map(|item| size(item) + 1).sum::<usize>(),
        Value::Object(map) => 2 + map.iter().map(|(key, item)| key.len() + size(item) + 4).sum::<usize>(),
        Value::String(text) => text.len() + 2,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mistyped_fields_read_as_empty_and_are_replaced_on_write() {
        let mut value = json!({"metadata": "oops", "spec": {"ports": 1}});
        assert_eq!((value.name(), value.items(&["spec", "ports"]).len()), ("", 0));
        value.set(&["metadata", "labels", "a"], "b");
        value.set(&["spec", "ports"], Value::Null);
        assert_eq!(value, json!({"metadata": {"labels": {"a": "b"}}, "spec": {}}));
    }

    #[test]
    fn depth_counts_maps_and_lists() {
        let value = json!({"a": [{"b": 1}]});
        assert!(deeper_than(&value, 2) && !deeper_than(&value, 3));
    }
}
