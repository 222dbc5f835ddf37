//! Certificates and CAs from the hub's Secrets and ConfigMaps. One that breaks leaves the last good one in use.
//!
//! Each is followed by its name, so the credential need not reach any other, and no other is ever read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::secret;
use flotilla_client::{Client, Mirror, collection_path, escape, tls};
use rustls::sign::CertifiedKey;
use serde_json::Value;
use tokio::sync::Notify;

use super::backends::fingerprint;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Secret,
    ConfigMap,
}

#[derive(Default)]
pub struct Secrets(BTreeMap<Key, Followed>);

/// What is in use from one. Without `fault`, a part that is `None` is simply not in it.
#[derive(Default)]
pub struct Material {
    /// `tls.crt` and `tls.key`.
    pub identity: Option<Arc<CertifiedKey>>,
    pub authorities: Option<Arc<Authorities>>,
    pub fault: Option<String>,
    pub is_forbidden: bool,
    /// Differs whenever the rest does.
    pub version: u64,
}

/// `ca.crt` and `ca.crl`, in DER.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Authorities {
    pub certificates: Vec<Vec<u8>>,
    pub revocations: Vec<Vec<u8>>,
}

struct Followed {
    object: Mirror<Parsed>,
    material: Material,
    is_settled: bool,
}

struct Parsed {
    version: u64,
    parts: Result<Parts, String>,
}

type Parts = (Option<Arc<CertifiedKey>>, Option<Arc<Authorities>>);

impl Secrets {
    /// Follows these and no others, and takes in what has changed.
    pub fn follow(&mut self, wanted: BTreeSet<&Key>, hub: &Client, changed: &Arc<Notify>) {
        self.0.retain(|key, _| wanted.contains(key));
        for key in wanted {
            if !self.0.contains_key(key) {
                let plural = if key.kind == Kind::Secret { "secrets" } else { "configmaps" };
                let all = collection_path("v1", plural, &key.namespace);
                let path = format!("{all}?fieldSelector=metadata.name%3D{}", escape(&key.name));
                let read = if key.kind == Kind::Secret { read_secret } else { read_config_map };
                let object = Mirror::start(hub, path, changed, read);
                self.0.insert(key.clone(), Followed { object, material: Material::default(), is_settled: false });
            }
        }
        self.0.iter_mut().for_each(|(key, followed)| followed.catch_up(key.kind));
    }

    /// Whether the hub has shown it, said that it has none, or refused.
    pub fn is_settled(&self, key: &Key) -> bool {
        self.0.get(key).is_some_and(|followed| followed.is_settled)
    }

    pub fn get(&self, key: &Key) -> &Material {
        static NOTHING: Material =
            Material { identity: None, authorities: None, fault: None, is_forbidden: false, version: 0 };
        self.0.get(key).map_or(&NOTHING, |followed| &followed.material)
    }

    /// Differs whenever any of them does.
    pub fn version<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> u64 {
        keys.into_iter().fold(0, |sum: u64, key| sum.rotate_left(7) ^ self.get(key).version)
    }
}

impl Followed {
    fn catch_up(&mut self, kind: Kind) {
        let (mirror, material) = (self.object.lock(), &mut self.material);
        // Any other failure passes, and must not take the place of what works.
        let refusal = mirror.failure.as_ref().filter(|error| matches!(error.code, 401 | 403));
        self.is_settled = mirror.is_synced || refusal.is_some();
        let absent =
            |why: String| Material { version: fingerprint(why.as_bytes()), fault: Some(why), ..Material::default() };
        match (mirror.objects.values().next(), refusal) {
            (Some(Parsed { version, .. }), _) if *version == material.version => {}
            (Some(Parsed { version, parts: Ok(parts) }), _) => {
                let (identity, authorities) = parts.clone();
                *material = Material { identity, authorities, version: *version, ..Material::default() };
            }
            (Some(Parsed { version, parts: Err(why) }), _) => {
                material.fault = Some(why.clone());
                material.version = *version;
            }
            (None, Some(error)) => {
                *material = Material { is_forbidden: true, ..absent(format!("the ingress cannot read it: {error}")) }
            }
            (None, None) if mirror.is_synced => *material = absent(format!("the hub has no such {kind:?}")),
            (None, None) => {}
        }
    }
}

fn read_secret(object: &Value) -> Parsed {
    parse(["tls.crt", "tls.key", "ca.crt", "ca.crl"].map(|key| secret::text(object, key)))
}

fn read_config_map(object: &Value) -> Parsed {
    parse(["", "", object.text(&["data", "ca.crt"]), object.text(&["data", "ca.crl"])].map(String::from))
}

fn parse(texts: [String; 4]) -> Parsed {
    let [chain, key, authorities, revocations] = &texts;
    let identity = (!chain.is_empty() || !key.is_empty()).then(|| {
        let pair = tls::identity(chain.as_bytes(), key.as_bytes());
        pair.map(Arc::new).map_err(|why| format!("tls.crt and tls.key cannot be used: {why}"))
    });
    let authorities = (!authorities.is_empty()).then(|| {
        let certificates = tls::certificates(authorities.as_bytes()).ok_or("ca.crt is not PEM")?;
        let lists = pem::parse_many(revocations).ok().filter(|lists| lists.is_empty() == revocations.is_empty());
        let revocations = lists.ok_or("ca.crl is not PEM")?.into_iter().map(pem::Pem::into_contents).collect();
        Ok::<_, String>(Arc::new(Authorities { certificates, revocations }))
    });
    let parts = identity.transpose().and_then(|identity| Ok((identity, authorities.transpose()?)));
    Parsed { version: fingerprint(texts.join("\0").as_bytes()), parts }
}

impl Key {
    pub fn secret(namespace: &str, name: &str) -> Self {
        Self { kind: Kind::Secret, namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

impl PartialEq for Parsed {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
    }
}
