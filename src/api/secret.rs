//! The types of Secret that hold credentials for this server, and how their values are read and written.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::Value;

use super::json::Json;
use super::time;

pub const SERVICE_ACCOUNT_TOKEN: &str = "kubernetes.io/service-account-token";
pub const BOOTSTRAP_TOKEN: &str = "bootstrap.kubernetes.io/token";

/// The text under a key of a Secret, or `""`.
pub fn text(secret: &Value, key: &str) -> String {
    String::from_utf8_lossy(&BASE64_STANDARD.decode(secret.text(&["data", key])).unwrap_or_default()).into()
}

pub fn set_text(secret: &mut Value, key: &str, text: &str) {
    secret.set(&["data", key], BASE64_STANDARD.encode(text));
}

/// When a bootstrap token ends, if it does. A time that cannot be read is in the past.
pub fn bootstrap_expiry(secret: &Value) -> Option<Timestamp> {
    let text = text(secret, "expiration");
    (!text.is_empty()).then(|| time::parse(&text).unwrap_or(Timestamp::UNIX_EPOCH))
}
