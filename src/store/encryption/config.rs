//! Kubernetes' `EncryptionConfiguration` file. No error quotes the file, since it holds keys.

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use flotilla_api::key::Collection;
use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::UserMessageFormatter;

use super::cipher::{Key, Mode};

/// Names are stored with each value, in the room that `MAX_VALUE_BYTES` leaves.
const MAX_NAME_BYTES: usize = 253;

pub struct Rule {
    /// Groups and resources, either of which may be `*`.
    resources: Vec<(String, String)>,
    pub keys: Vec<Key>,
    /// Whether `identity` is the first provider.
    writes_plain: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    api_version: String,
    kind: String,
    resources: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    resources: Vec<String>,
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Provider {
    aescbc: Option<Keys>,
    aesgcm: Option<Keys>,
    identity: Option<IgnoredAny>,
    secretbox: Option<IgnoredAny>,
    kms: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    keys: Vec<NamedSecret>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedSecret {
    name: String,
    secret: String,
}

/// A configuration with one new key.
pub fn generate() -> String {
    let mut secret = [0; 32];
    aws_lc_rs::rand::fill(&mut secret).expect("the system has a source of randomness");
    format!(
        "\
# Without this key, stored Secrets cannot be read. Back it up, and give each replica a copy.
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - aesgcm:
          keys:
            - name: key1
              secret: \"{}\"
",
        BASE64.encode(secret)
    )
}

pub fn parse(text: &str) -> anyhow::Result<Vec<Rule>> {
    let files: Vec<File> = serde_saphyr::from_str_multiple(text)
        .map_err(|error| anyhow!(redact(&error.without_snippet().render_with_formatter(&UserMessageFormatter))))?;
    let [file] = &files[..] else {
        bail!("it must hold one YAML document, not {}", files.len());
    };
    match (file.api_version.as_str(), file.kind.as_str()) {
        ("apiserver.config.k8s.io/v1", "EncryptionConfiguration") | ("v1", "EncryptionConfig") => {}
        (version, kind) => bail!(
            "it is a {kind} of {version}, not an EncryptionConfiguration of \
             apiserver.config.k8s.io/v1"
        ),
    }
    ensure!(!file.resources.is_empty(), "resources must not be empty");
    let rule = |(index, entry)| Rule::new(entry).with_context(|| format!("resources[{index}]"));
    file.resources.iter().enumerate().map(rule).collect()
}

/// A slip such as `secret:KEY` turns a key into a field name, which the parser's message quotes.
fn redact(message: &str) -> String {
    let base64 = Regex::new("[A-Za-z0-9+/=]{20,}").expect("the pattern is valid");
    base64.replace_all(message, "...").into_owned()
}

impl Rule {
    fn new(entry: &Entry) -> anyhow::Result<Self> {
        ensure!(!entry.resources.is_empty(), "resources must not be empty");
        let first = entry.providers.first().context("providers must not be empty")?;
        let mut keys = Vec::new();
        for (index, provider) in entry.providers.iter().enumerate() {
            keys.extend(provider.keys().with_context(|| format!("providers[{index}]"))?);
        }
        let resources = entry.resources.iter().map(|text| resource(text));
        let resources = resources.collect::<anyhow::Result<_>>()?;
        Ok(Self { resources, keys, writes_plain: first.identity.is_some() })
    }

    pub fn covers(&self, collection: &Collection) -> bool {
        let (resource, group) = split(collection.as_str());
        let matches = |pattern: &str, name| pattern == "*" || pattern == name;
        self.resources.iter().any(|(g, r)| matches(g, group) && matches(r, resource))
    }

    pub fn writing_key(&self) -> Option<&Key> {
        self.keys.first().filter(|_| !self.writes_plain)
    }
}

/// Splits `deployments.apps`, `secrets`, `*.apps`, `*.` or `*.*` into group and resource.
fn resource(text: &str) -> anyhow::Result<(String, String)> {
    let (resource, group) = split(text);
    let is_name = |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    let is_valid = match resource {
        "" => false,
        "*" => text != "*" && (group == "*" || is_name(group)),
        _ => is_name(resource) && is_name(group),
    };
    ensure!(
        is_valid,
        "{text:?} is not a resource: write it in lower case, like secrets, deployments.apps, \
         *.apps or *.*"
    );
    Ok((group.into(), resource.into()))
}

fn split(name: &str) -> (&str, &str) {
    name.split_once('.').unwrap_or((name, ""))
}

impl Provider {
    fn keys(&self) -> anyhow::Result<Vec<Key>> {
        for (name, provider) in [("secretbox", &self.secretbox), ("kms", &self.kms)] {
            ensure!(provider.is_none(), "{name} is not supported: use aesgcm, aescbc or identity");
        }
        let (mode, Keys { keys }) = match (&self.aescbc, &self.aesgcm, &self.identity) {
            (Some(keys), None, None) => (Mode::Cbc, keys),
            (None, Some(keys), None) => (Mode::Gcm, keys),
            (None, None, Some(_)) => return Ok(Vec::new()),
            _ => bail!("it must have exactly one of aesgcm, aescbc and `identity: {{}}`"),
        };
        ensure!(!keys.is_empty(), "keys must not be empty");
        let key = |NamedSecret { name, secret }: &NamedSecret| {
            ensure!((1..=MAX_NAME_BYTES).contains(&name.len()), "a key's name must have 1 to {MAX_NAME_BYTES} bytes");
            let secret = BASE64.decode(secret.replace(['\r', '\n'], "")).ok();
            secret.and_then(|secret| Key::new(mode, name, secret)).with_context(|| {
                format!(
                    "the secret of key {name:?} must be 16, 24 or 32 bytes in base64: make one \
                     with `head -c 32 /dev/urandom | base64`"
                )
            })
        };
        keys.iter().map(key).collect()
    }
}
