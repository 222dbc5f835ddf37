//! The `resourceVersion` of an answer from many clusters: each one's own, in the encoding that Karmada uses.
//!
//! It holds all that is needed to resume, so any replica can take over a watch or the next page of a list.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use flotilla_api::error::ApiError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Source;

/// Comes before an object's own version while a watch is still sending what its cluster had at the start.
const UNFINISHED: char = '~';

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position(BTreeMap<String, String>);

impl Position {
    pub fn decode(text: &str) -> Option<Self> {
        decode(text)
    }

    pub fn encode(&self) -> String {
        encode(self)
    }

    /// The member's own version of an object that was sent with this position.
    pub fn of_object(&self, cluster: &str, namespace: &str) -> Option<&str> {
        let version = self.0.get(&Source::share(cluster, namespace).key).or_else(|| self.0.get(cluster))?;
        Some(version.trim_start_matches(UNFINISHED))
    }

    /// Whether it is where a list of each of its clusters ended.
    pub fn is_whole(&self) -> bool {
        self.0.values().all(|version| !version.starts_with(UNFINISHED))
    }

    /// Its clusters, if each was asked as one source.
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn of(&self, source: &Source) -> Option<&str> {
        self.0.get(&source.key).map(String::as_str)
    }

    pub(super) fn set(&mut self, source: &Source, version: &str) {
        self.0.insert(source.key.clone(), version.into());
    }

    pub(super) fn set_unfinished(&mut self, source: &Source, version: &str) {
        self.set(source, &format!("{UNFINISHED}{version}"));
    }

    /// A 410 if the client holds objects whose deletion it could no longer be told of.
    pub(super) fn check(&self, sources: &[Source]) -> Result<(), ApiError> {
        for (key, version) in &self.0 {
            if version.starts_with(UNFINISHED) {
                return Err(ApiError::expired(format!("the objects of {key} were not all sent: list again")));
            }
            if sources.iter().all(|source| source.key != *key) {
                return Err(ApiError::expired(format!("{key} is no longer searched: list again")));
            }
        }
        Ok(())
    }
}

pub(super) fn encode(value: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(value).unwrap_or_default())
}

pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()
}
