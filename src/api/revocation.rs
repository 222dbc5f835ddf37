//! The credentials that are void though they are well signed. One ConfigMap lists them, with a key for each entry.

use std::collections::{HashMap, HashSet};

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::key::ObjectKey;
use crate::well_known::{CONFIG_MAPS, SYSTEM_NAMESPACE};
use crate::{digest as short, time};

pub const NAME: &str = "flotilla-revoked";
/// Its value is the time of a restore. The backup cannot know which older credentials were revoked since it was taken.
pub const RESTORED: &str = "restored";
const CERTIFICATE: &str = "sha256.";
const USER: &str = "user.";

#[derive(Debug, Default)]
pub struct Revoked {
    fingerprints: HashSet<String>,
    /// In Unix seconds, as all times here.
    users: HashMap<String, i64>,
    restored: Option<i64>,
}

impl Revoked {
    pub fn of(config_map: &Value) -> Self {
        let mut revoked = Self::default();
        for (key, value) in config_map["data"].as_object().into_iter().flatten() {
            let value = value.as_str().unwrap_or_default();
            let (when, name) = value.split_once(' ').unwrap_or((value, ""));
            // An entry that cannot be read voids more, and not less.
            let when = time::parse(when).map_or(i64::MAX, Timestamp::as_second);
            if let Some(fingerprint) = key.strip_prefix(CERTIFICATE) {
                revoked.fingerprints.insert(fingerprint.into());
            } else if key.starts_with(USER) {
                revoked.users.insert(name.into(), when);
            } else if key == RESTORED {
                revoked.restored = Some(when);
            }
        }
        revoked
    }

    pub fn has_certificate(&self, fingerprint: &str, user: &str, issued: i64) -> bool {
        self.fingerprints.contains(fingerprint) || self.users.get(user).is_some_and(|until| issued <= *until)
    }

    pub fn predates_restore(&self, issued: i64) -> bool {
        self.restored.is_some_and(|restored| issued <= restored)
    }
}

pub fn key() -> ObjectKey {
    CONFIG_MAPS.key(SYSTEM_NAMESPACE, NAME)
}

pub fn empty() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME, "namespace": SYSTEM_NAMESPACE}})
}

pub fn fingerprint(certificate: &[u8]) -> String {
    digest(&SHA256, certificate).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The key and the value that void one certificate.
pub fn certificate_entry(certificate: &[u8], now: Timestamp) -> (String, String) {
    (format!("{CERTIFICATE}{}", fingerprint(certificate)), time::format(now))
}

/// Those that void every certificate that a user has by now.
pub fn user_entry(name: &str, now: Timestamp) -> (String, String) {
    (format!("{USER}{}", short::name(name, &name)), format!("{} {name}", time::format(now)))
}
