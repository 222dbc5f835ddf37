//! A stored object as the cache shares it: the JSON that clients get, and the metadata that loops and selectors need.

mod layout;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::layout::Layout;
use super::json::{self, Json};
use super::key::{ObjectKey, Revision};
use super::selector::Labels;

/// The largest that is stored: etcd's default request limit of 1.5 MiB, less room for the keys and the encryption envelope.
pub const MAX_BYTES: usize = 1536 * 1024 - 4096;

/// One version of one object. It never changes, so it is shared as an `Arc`.
pub struct Object {
    pub key: ObjectKey,
    pub revision: Revision,
    pub meta: Meta,
    json: Bytes,
    layout: Layout,
}

/// The small part of `metadata` that is kept parsed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub uid: Box<str>,
    pub generation: i64,
    pub labels: CompactLabels,
    pub finalizers: Box<[Box<str>]>,
    pub owner_references: Box<[OwnerReference]>,
    pub deletion_timestamp: Option<Box<str>>,
}

impl Object {
    /// Wraps stored JSON, which has no `resourceVersion`: the store knows that only once it has committed.
    pub fn new(key: ObjectKey, revision: Revision, stored: &[u8]) -> serde_json::Result<Self> {
        let (layout, metadata) = Layout::of(str::from_utf8(stored).map_err(serde::de::Error::custom)?)?;
        let meta = serde_json::from_str(metadata)?;
        let (before, after) = stored.split_at(layout.stamp.range().start);
        let comma = if after.trim_ascii_start().starts_with(b"}") { "" } else { "," };
        let stamp = format!("\"resourceVersion\":\"{revision}\"{comma}");
        let json = [before, stamp.as_bytes(), after].concat().into();
        Ok(Self { key, revision, meta, json, layout: layout.stamped(stamp.len()) })
    }

    /// The JSON that clients get.
    pub fn json(&self) -> &Bytes {
        &self.json
    }

    pub fn value(&self) -> Value {
        // The registry refuses what nests too deep to parse, and `new` has checked the syntax.
        json::parse_value(&self.json).unwrap_or_default()
    }

    /// For reading only. `managedFields` takes about as long to parse as all the rest.
    pub fn value_without_managers(&self) -> Value {
        let managers = self.layout.managed_fields.range();
        if self.json[managers.clone()].starts_with(b",") {
            return json::parse_value(&[&self.json[..managers.start], &self.json[managers.end..]].concat())
                .unwrap_or_default();
        }
        let mut value = self.value();
        value.unset(&["metadata", "managedFields"]);
        value
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        json::parse(&self.json)
    }

    /// Parses all but the status, which is often the larger part.
    pub fn parse_without_status<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let status = self.layout.status.range();
        json::parse(&[&self.json[..status.start], &self.json[status.end..]].concat())
    }

    pub fn bytes_without_status(&self) -> usize {
        self.json.len() - self.layout.status.range().len()
    }

    /// Parses only the status. An object without one gives the default.
    pub fn status<T: DeserializeOwned + Default>(&self) -> serde_json::Result<T> {
        let mut member = self.json[self.layout.status.range()].splitn(2, |byte| *byte == b':');
        member.nth(1).map_or_else(|| Ok(T::default()), json::parse)
    }

    /// The JSON to store for the same object with another status. Sorted keys stay sorted.
    pub fn stored_with_status(&self, status: &str) -> Vec<u8> {
        let (stamp, old) = (self.layout.stamp.range(), self.layout.status.range());
        let json = &self.json;
        [&json[..stamp.start], &json[stamp.end..old.start], b",\"status\":", status.as_bytes(), &json[old.end..]]
            .concat()
    }

    /// The JSON as the store holds it.
    pub fn stored(&self) -> Vec<u8> {
        let (before, after) = self.around_stamp();
        [before, after].concat()
    }

    /// Whether writing `stored` would change nothing.
    pub fn is_stored_as(&self, stored: &[u8]) -> bool {
        let (before, after) = self.around_stamp();
        stored.strip_prefix(before) == Some(after)
    }

    /// The same content at another revision, as a watch reports a deleted object.
    pub fn at(&self, revision: Revision) -> Self {
        Self::new(self.key.clone(), revision, &self.stored()).expect("these bytes were read before")
    }

    /// Parses only the annotations.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        json::parse(&self.json[self.layout.annotations.range()]).unwrap_or_default()
    }

    /// One annotation, at the cost of a search for its key.
    pub fn annotation(&self, key: &str) -> Option<String> {
        let all = str::from_utf8(&self.json[self.layout.annotations.range()]).ok()?;
        all.contains(key).then(|| self.annotations().remove(key))?
    }

    /// Whether two versions differ in nothing but their status. It parses neither.
    pub fn differs_only_in_status(&self, other: &Self) -> bool {
        layout::spell_the_same(self.layout.content(&self.json), other.layout.content(&other.json))
    }

    pub fn is_deleting(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub fn is_protected(&self) -> bool {
        self.meta.labels.value_of(crate::well_known::PROTECTED_LABEL) == Some("Always")
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.meta.finalizers.iter().any(|held| &**held == finalizer)
    }

    fn around_stamp(&self) -> (&[u8], &[u8]) {
        let stamp = self.layout.stamp.range();
        (&self.json[..stamp.start], &self.json[stamp.end..])
    }
}

/// Leaves the content out, since it may be a Secret's.
impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.key, self.revision)
    }
}

/// Labels as a sorted slice: a map would cost several hundred bytes for each cached object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<Box<str>, Box<str>>")]
pub struct CompactLabels(Box<[(Box<str>, Box<str>)]>);

impl From<BTreeMap<Box<str>, Box<str>>> for CompactLabels {
    fn from(map: BTreeMap<Box<str>, Box<str>>) -> Self {
        Self(map.into_iter().collect())
    }
}

impl CompactLabels {
    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

impl Labels for CompactLabels {
    fn value_of(&self, key: &str) -> Option<&str> {
        self.0.binary_search_by(|(held, _)| (**held).cmp(key)).ok().map(|index| &*self.0[index].1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// All of `metadata`, for the typed kinds. It loses nothing on a round trip.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub generate_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_grace_period_seconds: Option<i64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<OwnerReference>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub managed_fields: Vec<Value>,
}

/// For `skip_serializing_if`, where Go says `omitempty`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::well_known::CONFIG_MAPS;

    #[test]
    fn the_revision_goes_into_the_top_level_metadata_only() {
        for stored in [
            r#"{"data":{"metadata":"{"},"metadata":{"labels":{"b":"2","a":"1"},"name":"x"}}"#,
            r#"{"a":{"metadata":{}},"metadata":{}}"#,
        ] {
            let object = Object::new(CONFIG_MAPS.key("n", "x"), Revision(7), stored.as_bytes()).unwrap();
            let mut value = object.at(Revision(10)).value();
            assert_eq!(value.unset(&["metadata", "resourceVersion"]).unwrap(), "10");
            assert_eq!(value, serde_json::from_str::<Value>(stored).unwrap());
            assert!(object.is_stored_as(stored.as_bytes()) && !object.is_stored_as(b"{}"));
        }
    }

    #[test]
    fn annotations_and_changes_are_read_without_the_rest() {
        let object = |note, status| {
            let stored = format!(r#"{{"metadata":{{"annotations":{{"a":"{note}"}}}},"spec":1,"status":{status}}}"#);
            Object::new(CONFIG_MAPS.key("n", "x"), Revision(status), stored.as_bytes()).unwrap()
        };
        assert_eq!(object("x", 1).annotations()["a"], "x");
        assert!(object("x", 1).differs_only_in_status(&object("x", 2)));
        assert!(!object("x", 1).differs_only_in_status(&object("y", 1)));
    }

    /// Each optional part is there or not, and has one of two values.
    fn shapes() -> impl Strategy<Value = Value> {
        let paths: [&[&str]; 7] = [
            &["data"],
            &["metadata", "annotations", "a"],
            &["metadata", "managedFields"],
            &["metadata", "name"],
            &["spec", "status"],
            &["status", "a:b"],
            &["type"],
        ];
        proptest::array::uniform7(0..3_usize).prop_map(move |choices| {
            let mut value = serde_json::json!({"metadata": {"creationTimestamp": "t"}});
            for (path, choice) in paths.into_iter().zip(choices) {
                value.set(path, [None, Some("x"), Some("\"status\":é")][choice]);
            }
            value
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn parts_read_as_they_do_in_the_parsed_object(old in shapes(), other in shapes(), take in 0..3) {
            let object = |value: &Value, at| Object::new(CONFIG_MAPS.key("n", "x"), Revision(at), value.to_string().as_bytes()).unwrap();
            let mut new = if take == 0 { other.clone() } else { old.clone() };
            new.set(&["status"], other["status"].clone());
            new.set(&["metadata", "managedFields"], other["metadata"]["managedFields"].clone());
            let content = |value: &Value| {
                let mut content = value.clone();
                content.unset(&["status"]);
                content.unset(&["metadata", "managedFields"]);
                content
            };
            let held = object(&old, 9);
            prop_assert_eq!(held.differs_only_in_status(&object(&new, 10)), content(&old) == content(&new));
            prop_assert_eq!(&held.status::<Value>().unwrap(), &old["status"]);
            prop_assert_eq!(held.annotation("a"), old.annotation("a").map(String::from));
            let mut lean = held.value();
            lean.unset(&["metadata", "managedFields"]);
            prop_assert_eq!(held.value_without_managers(), lean);
            let mut head = held.value();
            head.unset(&["status"]);
            prop_assert_eq!(held.parse_without_status::<Value>().unwrap(), head);
            let mut restated = old;
            restated.set(&["status"], 7);
            prop_assert_eq!(held.stored_with_status("7"), restated.to_string().into_bytes());
        }
    }

    #[test]
    fn damaged_json_is_an_error() {
        for stored in ["", "{}", r#"{"metadata":[]}"#, r#"{"metadata":{"labels":{"a":1}}}"#] {
            assert!(Object::new(CONFIG_MAPS.key("n", "x"), Revision(1), stored.as_bytes()).is_err(), "{stored}");
        }
    }
}
