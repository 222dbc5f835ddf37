//! JSON to Lua and back, by Karmada's rules.
//!
//! Lua has one empty table for both `{}` and `[]`. It becomes whichever the script's inputs had at that path, and
//! where they had neither it is left out.

use flotilla_api::json::MAX_DEPTH;
use mlua::{Error, Lua, Result, Table};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::sandbox::in_time;

/// Tables can share their parts, so a small state may stand for a huge document. Each value counts as 32 bytes more.
const MAX_BYTES: usize = 16 << 20;

pub fn to_lua(lua: &Lua, value: &Value) -> Result<mlua::Value> {
    Ok(match value {
        Value::Null => mlua::Nil,
        Value::Bool(truth) => mlua::Value::Boolean(*truth),
        Value::Number(number) => mlua::Value::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            items.iter().try_for_each(|item| table.raw_push(to_lua(lua, item)?))?;
            mlua::Value::Table(table)
        }
        Value::Object(map) => {
            let table = lua.create_table_with_capacity(0, map.len())?;
            map.iter().try_for_each(|(key, item)| table.raw_set(key.as_str(), to_lua(lua, item)?))?;
            mlua::Value::Table(table)
        }
    })
}

/// Null for nil and for an empty table.
pub fn to_json(lua: &Lua, value: &mlua::Value, inputs: &[Value]) -> Result<Value> {
    Reader { lua, inputs, path: Vec::new(), bytes: 0 }.read(value, 0)
}

/// `None` for nil. An empty table reads as `empty`.
pub fn typed<T: DeserializeOwned>(lua: &Lua, value: &mlua::Value, empty: Value) -> Result<Option<T>> {
    let json = match to_json(lua, value, &[])? {
        Value::Null if value.is_table() => empty,
        json => json,
    };
    serde_json::from_value(json).map_err(|error| Error::runtime(format!("what it returned is malformed: {error}")))
}

struct Reader<'a> {
    lua: &'a Lua,
    inputs: &'a [Value],
    /// The keys that lead to the value at hand. Indexes of lists do not count.
    path: Vec<String>,
    bytes: usize,
}

impl Reader<'_> {
    fn read(&mut self, value: &mlua::Value, depth: usize) -> Result<Value> {
        self.bytes += 32 + value.as_string().map_or(0, |text| text.as_bytes().len());
        if self.bytes > MAX_BYTES || depth > MAX_DEPTH {
            return Err(Error::runtime("what it returned is too large, too deep, or holds itself"));
        }
        Ok(match value {
            mlua::Value::Nil => Value::Null,
            mlua::Value::Boolean(truth) => (*truth).into(),
            mlua::Value::Integer(whole) => (*whole).into(),
            mlua::Value::Number(number) if number.is_finite() => (*number).into(),
            mlua::Value::String(text) => text.to_string_lossy().into(),
            mlua::Value::Table(table) if table.is_empty() => {
                in_time(self.lua)?;
                self.inputs.iter().find_map(|input| empty_at(input, &self.path)).cloned().unwrap_or_default()
            }
            mlua::Value::Table(table) => self.table(table, depth + 1)?,
            other => return Err(self.refuse(&format!("a {} that JSON cannot hold", other.type_name()))),
        })
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<Value> {
        in_time(self.lua)?;
        let (mut map, mut indexes) = (Map::new(), 0);
        for pair in table.pairs::<mlua::Value, mlua::Value>() {
            let (key, item) = pair?;
            let Some(key) = key.as_string() else {
                indexes += 1;
                continue;
            };
            self.bytes += key.as_bytes().len();
            self.path.push(key.to_string_lossy());
            let item = self.read(&item, depth)?;
            map.extend(self.path.pop().zip(Some(item).filter(|item| !item.is_null())));
        }
        if indexes == 0 {
            return Ok(map.into());
        }
        let items = table.sequence_values().map(|item| self.read(&item?, depth)).collect::<Result<Vec<_>>>()?;
        if !map.is_empty() || items.len() != indexes {
            return Err(self.refuse("a table that is neither a list without gaps nor a map with string keys"));
        }
        Ok(items.into_iter().filter(|item| !item.is_null()).collect())
    }

    fn refuse(&self, what: &str) -> Error {
        Error::runtime(format!("at .{}, it returned {what}", self.path.join(".")))
    }
}

/// The empty map or list that `input` has at a path, in any item of the lists on the way.
fn empty_at<'a>(input: &'a Value, path: &[String]) -> Option<&'a Value> {
    match (input, path) {
        (Value::Array(items), []) if items.is_empty() => Some(input),
        (Value::Object(map), []) if map.is_empty() => Some(input),
        (Value::Array(items), _) => items.iter().find_map(|item| empty_at(item, path)),
        (Value::Object(map), [key, rest @ ..]) => empty_at(map.get(key)?, rest),
        _ => None,
    }
}
