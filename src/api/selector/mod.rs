//! Label and field selectors: their structured form, their text form, and what they match.

mod parse;
mod text;

use std::collections::BTreeMap;

pub use parse::{FieldRequirement, FieldSelector};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use text::to_text;

/// Anything that maps label keys to values.
pub trait Labels {
    fn value_of(&self, key: &str) -> Option<&str>;
}

impl Labels for BTreeMap<String, String> {
    fn value_of(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

/// A JSON map of labels. Null has none.
impl Labels for Value {
    fn value_of(&self, key: &str) -> Option<&str> {
        self[key].as_str()
    }
}

/// Matches labels that meet all its terms, so an empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &impl Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.value_of(key) == Some(value))
            && self.match_expressions.iter().all(|term| term.accepts(labels.value_of(&term.key)))
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }
}

/// One term of a label selector, or of a node selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    /// `In`, `NotIn`, `Exists`, `DoesNotExist`, `Gt` or `Lt`. Any other matches nothing.
    pub operator: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Requirement {
    /// Whether the term holds when its key has this value, or none.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|one| one == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(have, bound)| have > bound),
            "Lt" => numbers().is_some_and(|(have, bound)| have < bound),
            _ => false,
        }
    }
}

/// Whether `key` is a valid label key: an optional DNS subdomain and a slash, then a name.
pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || value.len() <= 63 && is_word(value, u8::is_ascii_alphanumeric, b"-_.")
}

pub fn is_dns_subdomain(name: &str) -> bool {
    let plain = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, plain, b"-"))
}

/// Whether `text` starts and ends with a plain byte, and has only those and `inner` ones between.
fn is_word(text: &str, plain: impl Fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&plain)
        && bytes.last().is_some_and(&plain)
        && bytes.iter().all(|byte| plain(byte) || inner.contains(byte))
}
