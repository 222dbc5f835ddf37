//! An object's metadata: the small part that the cache keeps parsed, and all of it for the typed kinds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::selector::Labels;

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

impl Meta {
    /// Takes in one member of `metadata`, whose key is in its quotes. The labels are read apart.
    pub(super) fn read(&mut self, key: &str, json: &str) -> serde_json::Result<()> {
        match key {
            r#""uid""# => self.uid = serde_json::from_str(json)?,
            r#""generation""# => self.generation = serde_json::from_str(json)?,
            r#""finalizers""# => self.finalizers = serde_json::from_str(json)?,
            r#""ownerReferences""# => self.owner_references = serde_json::from_str(json)?,
            r#""deletionTimestamp""# => self.deletion_timestamp = serde_json::from_str(json)?,
            _ => {}
        }
        Ok(())
    }
}

/// Labels as places in a text, which is mostly the object's own JSON. Strings would take more room than that does.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "BTreeMap<Box<str>, Box<str>>")]
pub struct CompactLabels {
    text: Arc<str>,
    /// Of each key and its value, in the order of the keys.
    places: Box<[[Range<u32>; 2]]>,
}

impl From<BTreeMap<Box<str>, Box<str>>> for CompactLabels {
    fn from(map: BTreeMap<Box<str>, Box<str>>) -> Self {
        let mut text = String::new();
        let mut append = |word: Box<str>| {
            text.push_str(&word);
            (text.len() - word.len()) as u32..text.len() as u32
        };
        let places = map.into_iter().map(|(key, value)| [key, value].map(&mut append)).collect();
        Self { text: text.into(), places }
    }
}

impl CompactLabels {
    /// Those whose JSON is at `place` in `text`.
    pub(super) fn within(text: &Arc<str>, place: Range<usize>) -> serde_json::Result<Self> {
        // A word with an escape does not stand in the text as it is.
        let Ok(map) = serde_json::from_str::<BTreeMap<&str, &str>>(&text[place.clone()]) else {
            return serde_json::from_str(&text[place]);
        };
        let place_of = |word: &str| {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            start as u32..(start + word.len()) as u32
        };
        Ok(Self {
            text: text.clone(),
            places: map.into_iter().map(|(key, value)| [key, value].map(place_of)).collect(),
        })
    }

    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.places.iter().map(|[key, value]| (self.word(key), self.word(value)))
    }

    fn word(&self, place: &Range<u32>) -> &str {
        &self.text[place.start as usize..place.end as usize]
    }
}

impl Labels for CompactLabels {
    fn value_of(&self, key: &str) -> Option<&str> {
        // Few keys have the same length, so most are never read.
        let mut alike = self.places.iter().filter(|[own, _]| own.len() == key.len());
        alike.find(|[own, _]| self.word(own) == key).map(|[_, value]| self.word(value))
    }
}

impl PartialEq for CompactLabels {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.iter().eq(other.iter())
    }
}

/// Leaves out the rest of the text, which may be a Secret's.
impl std::fmt::Debug for CompactLabels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.iter()).finish()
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
