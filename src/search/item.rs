//! A member's reply is held as text, and parsed one item at a time: a JSON tree takes many times the room of its text.
//!
//! No error here quotes anything, since the text may be a Secret.

use flotilla_api::codec;
use flotilla_api::error::ApiError;
use flotilla_client::JSON;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) const MAX_ITEM_BYTES: usize = 16 << 20;
/// For a server that ignores `limit`, as a metrics server does. Kubernetes allows a cluster 150,000 pods.
const MAX_ITEMS: usize = 200_000;

/// An object or a row, as JSON.
#[derive(Debug)]
pub struct Item(String);

impl Item {
    pub(super) fn new(value: &Value) -> Self {
        Self(value.to_string())
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

/// Reads the fields of an object into a struct that borrows their text.
pub(super) fn outline<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T, ApiError> {
    let outline = serde_json::from_slice(text).ok().filter(|_| text.trim_ascii_start().starts_with(b"{"));
    outline.ok_or_else(|| garbled("its reply is not a JSON object"))
}

/// The text of each item of a list.
pub(super) fn split(list: Option<&RawValue>) -> Result<Vec<&[u8]>, ApiError> {
    let (list, no_list) = (list.map_or("[]", RawValue::get), |_| garbled("the items of its reply are not a list"));
    // Counting takes no memory.
    if serde_json::from_str::<Vec<IgnoredAny>>(list).map_err(no_list)?.len() > MAX_ITEMS {
        return Err(garbled(&format!("one page of its reply has over {MAX_ITEMS} items: use a selector")));
    }
    let items: Vec<&RawValue> = serde_json::from_str(list).map_err(no_list)?;
    Ok(items.into_iter().map(|item| item.get().as_bytes()).collect())
}

pub(super) fn parse(text: &[u8]) -> Result<Value, ApiError> {
    let decoded = (text.len() <= MAX_ITEM_BYTES).then(|| codec::decode(JSON, text).ok()).flatten();
    decoded.map(|decoded| decoded.value).ok_or_else(|| garbled("one of its objects is too large or too deep"))
}

fn garbled(why: &str) -> ApiError {
    ApiError::new(502, "BadGateway", why)
}
