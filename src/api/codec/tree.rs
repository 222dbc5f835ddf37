//! Builds a JSON value from any serde format, and notes what serde_json's own builder would not: repeated keys, and
//! how many maps and lists there are.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Value};

use super::{Decoded, MAX_CONTAINERS};
use crate::schema::Path;

const MAX_REPORTED: usize = 100;

/// serde_json gives this key a meaning of its own, so an object that had it could be stored but not read.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

impl<'de> Deserialize<'de> for Decoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut tally = Tally::default();
        let value = Node { path: Path::Root, tally: &mut tally }.deserialize(deserializer)?;
        Ok(Self { value, duplicate_fields: tally.duplicates })
    }
}

#[derive(Default)]
struct Tally {
    duplicates: Vec<String>,
    containers: usize,
}

impl Tally {
    fn count_container<E: Error>(&mut self) -> Result<(), E> {
        self.containers += 1;
        match self.containers {
            ..=MAX_CONTAINERS => Ok(()),
            _ => Err(E::custom(format_args!("it has more than {MAX_CONTAINERS} maps and lists"))),
        }
    }
}

struct Node<'a> {
    path: Path<'a>,
    tally: &'a mut Tally,
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok(number(value as f64))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok(number(value as f64))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_string<E>(self, value: String) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.tally.count_container()?;
        let mut items = Vec::new();
        while let Some(item) =
            source.next_element_seed(Node { path: self.path.index(items.len()), tally: self.tally })?
        {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.tally.count_container()?;
        let mut map = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            if key == RESERVED_KEY {
                return Err(A::Error::custom(format_args!("the key {RESERVED_KEY} is reserved")));
            }
            let value = source.next_value_seed(Node { path: self.path.key(&key), tally: self.tally })?;
            match map.entry(key) {
                Entry::Vacant(entry) => drop(entry.insert(value)),
                Entry::Occupied(mut entry) => {
                    if self.tally.duplicates.len() < MAX_REPORTED {
                        self.tally.duplicates.push(self.path.key(entry.key()).to_string());
                    }
                    entry.insert(value);
                }
            }
        }
        Ok(map.into())
    }
}

/// Go writes 2.0 as 2, so the two must compare equal here.
pub(super) fn number(value: f64) -> Value {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if value.fract() == 0.0 && value.abs() <= EXACT { (value as i64).into() } else { value.into() }
}
