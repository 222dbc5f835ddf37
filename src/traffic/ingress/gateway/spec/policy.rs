//! ReferenceGrants and BackendTLSPolicies.

use std::collections::BTreeMap;

use flotilla_api::json::Json;
use flotilla_api::traffic::gateway::GROUP;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{BackendKind, Meta, Name, Reference, strictly};

/// One that cannot be read grants nothing.
#[derive(Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    #[serde(skip)]
    pub namespace: String,
    from: Vec<Referrer>,
    to: Vec<Referent>,
}

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Referrer {
    group: String,
    kind: String,
    namespace: String,
}

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Referent {
    #[serde(default)]
    group: String,
    kind: String,
    name: Option<String>,
}

#[derive(PartialEq)]
pub struct TlsPolicy {
    pub meta: Meta,
    pub targets: Vec<PolicyTarget>,
    /// Its targets get no traffic while this is an error.
    pub validation: Result<ServerValidation, String>,
}

#[derive(PartialEq)]
pub struct PolicyTarget {
    pub kind: BackendKind,
    pub name: Name,
    /// The name of a port.
    pub section: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ServerValidation {
    pub hostname: String,
    /// If there are none, the system's CAs are trusted.
    #[serde(default)]
    pub ca_certificate_refs: Vec<Reference>,
    #[serde(default, rename = "wellKnownCACertificates")]
    well_known: String,
    #[serde(default)]
    subject_alt_names: Vec<AltName>,
}

#[derive(PartialEq, Deserialize)]
#[serde(tag = "type")]
enum AltName {
    Hostname {
        hostname: String,
    },
    #[serde(rename = "URI")]
    Uri {
        uri: String,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPolicy {
    validation: ServerValidation,
    #[serde(default)]
    options: BTreeMap<String, IgnoredAny>,
}

impl Grant {
    pub fn read(grant: &Value) -> Self {
        Self { namespace: grant.namespace().into(), ..Self::deserialize(&grant["spec"]).unwrap_or_default() }
    }

    /// `from` is one of Gateway API's kinds and a namespace. `to` is a group, a kind and a name.
    pub fn allows(&self, from: (&str, &str), (group, kind, name): (&str, &str, &str)) -> bool {
        let is_named = |it: &Referent| it.name.as_ref().is_none_or(|only| only == name);
        self.from.iter().any(|it| it.group == GROUP && (&*it.kind, &*it.namespace) == from)
            && self.to.iter().any(|it| it.group == group && it.kind == kind && is_named(it))
    }
}

impl TlsPolicy {
    pub fn read(policy: &Value) -> Self {
        let targets = policy.items(&["spec", "targetRefs"]).iter().filter_map(|target| {
            Some(PolicyTarget {
                kind: BackendKind::of(target.text(&["group"]), target.text(&["kind"]))?,
                name: Name::new(policy.namespace(), target.text(&["name"])),
                section: target["sectionName"].as_str().map(String::from),
            })
        });
        let validation = strictly(&policy["spec"], &["targetRefs"]).and_then(WrittenPolicy::checked);
        Self { meta: Meta::of(policy), targets: targets.collect(), validation }
    }

    pub fn referrer(&self) -> (&str, &str) {
        ("BackendTLSPolicy", &self.meta.name.namespace)
    }
}

impl WrittenPolicy {
    fn checked(self) -> Result<ServerValidation, String> {
        if let Some(option) = self.options.keys().next() {
            return Err(format!("the TLS option {option} is not supported"));
        }
        match (&*self.validation.well_known, self.validation.ca_certificate_refs.is_empty()) {
            ("", false) | ("System", true) => Ok(self.validation),
            _ => Err("it must have either caCertificateRefs or wellKnownCACertificates: System".into()),
        }
    }
}

impl ServerValidation {
    pub fn alt_names(&self) -> Vec<String> {
        let text = |(AltName::Hostname { hostname: name } | AltName::Uri { uri: name }): &AltName| name.clone();
        self.subject_alt_names.iter().map(text).collect()
    }
}
