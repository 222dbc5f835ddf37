//! Gateway API's objects, each read once into what the ingress needs of it. No I/O.
//!
//! The hub's CRDs may be of any release or channel, so nothing here counts on their defaults or their validation. A
//! field that is not known here is a fault of the part that has it.

mod backend;
mod filters;
mod gateway;
mod headers;
mod listener;
mod matching;
mod others;
mod policy;
mod route;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::json::Json;
use flotilla_api::time;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;

pub use self::backend::{BackendKind, BackendRef};
pub use self::filters::Filters;
pub use self::gateway::{Address, Class, Gateway, ValidationMode};
pub use self::listener::{Listener, Protocol};
pub use self::matching::Match;
pub use self::others::{Import, Namespace};
pub use self::policy::{Grant, PolicyTarget, TlsPolicy};
pub use self::route::{Action, Parent, RouteKind, RouteSpec};
use super::follow::Name;

pub const LONGEST_TIMEOUT: Duration = Duration::from_hours(30 * 24);

/// In the order of precedence: the oldest first, and then by name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Meta {
    born: Timestamp,
    pub name: Name,
    pub generation: i64,
    /// A digest.
    uid: u64,
}

/// Why a condition does not hold, with one of the standard's reasons.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub reason: &'static str,
    pub message: Arc<str>,
}

/// To a Secret or a ConfigMap.
#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    #[serde(default)]
    pub group: String,
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: String,
}

impl Meta {
    pub fn of(object: &Value) -> Self {
        Self {
            born: time::parse(object.text(&["metadata", "creationTimestamp"])).unwrap_or_default(),
            name: Name::of(object),
            generation: object["metadata"]["generation"].as_i64().unwrap_or_default(),
            uid: digest(&object.text(&["metadata", "uid"])),
        }
    }
}

impl Fault {
    pub fn new(reason: &'static str, message: impl AsRef<str>) -> Self {
        // It may quote what a user wrote, and a condition's message has a limit.
        let message = message.as_ref();
        Self { reason, message: message[..message.floor_char_boundary(1024)].into() }
    }

    pub fn unsupported(message: impl AsRef<str>) -> Self {
        Self::new("UnsupportedValue", message)
    }
}

/// Means nothing outside this process.
pub fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Shares the text of an object's own namespace, where it can.
fn name_near(own: &Arc<str>, namespace: &str, name: &str) -> Name {
    Name { namespace: if **own == *namespace { own.clone() } else { namespace.into() }, name: name.into() }
}

/// Reads an object, less the fields that the caller reads apart.
fn strictly<T: DeserializeOwned>(object: &Value, apart: &[&str]) -> Result<T, String> {
    let fields = object.as_object().into_iter().flatten().map(|(field, value)| (field.as_str(), value));
    let fields = MapDeserializer::new(fields.filter(|(field, _)| !apart.contains(field)));
    T::deserialize(fields).map_err(|error: serde_json::Error| error.to_string())
}
