//! Encryption at rest: which key protects which object.
//!
//! A value is written with the first provider of the first rule that covers it, and can be read
//! with any key that is listed anywhere. A key is made only together with a new, empty store.

mod cipher;
mod config;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use anyhow::{Context, bail};
use bytes::Bytes;
use flotilla_api::codec;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{SECRETS, WORKS};
use serde_json::Value;

use self::cipher::Key;
use self::config::Rule;
pub use self::config::generate;
use super::data_dir::DataDir;

pub const FILE_NAME: &str = "encryption.yaml";

/// The default protects nothing.
#[derive(Default)]
pub(super) struct Keyring {
    rules: Vec<Rule>,
    /// Keys that only read, such as the data directory's own when another file is in use.
    retired: Vec<Rule>,
    source: String,
}

impl Keyring {
    /// Reads `config`, or else the data directory's own file, which is made for a new store.
    pub fn load(data_dir: &DataDir, config: Option<&Path>, store_is_new: bool) -> anyhow::Result<Self> {
        let own = data_dir.file(FILE_NAME);
        let has_own = own.try_exists()?;
        if config.is_none() && !has_own {
            if !store_is_new {
                bail!(
                    "the store has data, but its encryption key {} is missing: copy it from a \
                     backup or from another replica, or pass the --encryption-provider-config \
                     that was used before",
                    own.display()
                );
            }
            data_dir.write(FILE_NAME, generate().as_bytes())?;
        }
        let path = config.unwrap_or(&own);
        Ok(Self {
            rules: read(path)?,
            retired: if config.is_some() && has_own { read(&own)? } else { Vec::new() },
            source: path.display().to_string(),
        })
    }

    /// Only opens values, with the keys in `files` and the data directory's own, if it has any.
    pub fn for_reading(data_dir: &Path, files: &[&Path]) -> anyhow::Result<Self> {
        let (own, mut retired) = (data_dir.join(FILE_NAME), Vec::new());
        for file in files.iter().copied().chain(own.exists().then_some(own.as_path())) {
            retired.extend(read(file)?);
        }
        Ok(Self { rules: Vec::new(), retired, source: "the encryption configuration".into() })
    }

    /// The bytes to store for `json`. With AES-GCM they are valid only at `path`.
    pub fn seal(&self, object: &ObjectKey, path: &str, json: &Bytes) -> Bytes {
        match self.writing_key(object, json) {
            Some(key) => key.seal(path, json).into(),
            None => json.clone(),
        }
    }

    /// Whether [`Self::seal`] would encrypt it.
    pub fn seals(&self, object: &Object) -> bool {
        let json = if object.key.collection == WORKS { object.stored() } else { Vec::new() };
        self.writing_key(&object.key, &json).is_some()
    }

    /// The JSON in `stored`, and whether it would be written differently today.
    pub fn open<'a>(&self, object: &ObjectKey, path: &str, stored: &'a [u8]) -> anyhow::Result<(Cow<'a, [u8]>, bool)> {
        let Some(label) = cipher::label(stored) else {
            return Ok((stored.into(), self.writing_key(object, stored).is_some()));
        };
        let keys = self.rules.iter().chain(&self.retired).flat_map(|rule| &rule.keys);
        let mut candidates = keys.filter(|key| key.is_named_by(stored)).peekable();
        let source = &self.source;
        if candidates.peek().is_none() {
            bail!("{path} is encrypted with the {label}, which {source} lacks: add that key back");
        }
        let Some((key, json)) = candidates.find_map(|key| Some((key, key.open(path, stored)?))) else {
            bail!(
                "the {label} in {source} does not decrypt {path}: put back the secret that this \
                 key had when the object was written"
            );
        };
        let is_stale = self.writing_key(object, &json) != Some(key);
        Ok((json.into(), is_stale))
    }

    fn writing_key(&self, object: &ObjectKey, json: &[u8]) -> Option<&Key> {
        let key_for = |collection: &_| self.rules.iter().find(|rule| rule.covers(collection))?.writing_key();
        key_for(&object.collection)
            .or_else(|| (object.collection == WORKS && mentions_a_secret(json)).then(|| key_for(&SECRETS))?)
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<Rule>> {
    let parse = || {
        let bytes = fs::read(path)?;
        // If it is not even YAML, that reader names the cause better.
        config::parse(&codec::text(&bytes)?)
            .map_err(|error| codec::yaml_documents(&bytes).err().map_or(error, Into::into))
    };
    parse().with_context(|| format!("cannot use the encryption configuration {}", path.display()))
}

/// A manifest may wrap a Secret at any depth. A mere reference to one counts too.
fn mentions_a_secret(json: &[u8]) -> bool {
    fn mentions(value: &Value) -> bool {
        match value {
            Value::Object(fields) => value["kind"] == "Secret" || fields.values().any(mentions),
            Value::Array(items) => items.iter().any(mentions),
            _ => false,
        }
    }
    // Most have neither the word nor an escape that could hide it, and need no parsing.
    let may_have_it = str::from_utf8(json).map_or(true, |text| text.contains(r#""Secret""#) || text.contains(r"\u"));
    may_have_it && serde_json::from_slice(json).map_or(true, |work| mentions(&work))
}
