//! What a member says of one Service and its export. [`Offer::read`] lets nothing through that no Service could have.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{MAKER_LABEL, Validity, answer};
use crate::json::{self, Json};
use crate::karmada::endpoints::{MAX_PORTS, Port};
use crate::karmada::work::WorkStatus;
use crate::selector::{is_label_key, is_label_value};
use crate::well_known::is_control_plane_mark;

/// For an export's labels and annotations together, which go to every importer.
const MAX_METADATA_BYTES: usize = 16 << 10;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub service: Found,
    /// The export that was made in the member, if one was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export: Option<Export>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Found {
    Nothing,
    ExternalName,
    Service(ImportSpec),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Export {
    pub created: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// If so, they are left out.
    pub is_too_large: bool,
}

/// A ServiceImport's `spec`, but for the addresses, which are each member's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImportSpec {
    #[serde(rename = "type")]
    pub kind: ImportType,
    pub ports: Vec<Port>,
    pub session_affinity: Affinity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_affinity_config: Option<AffinityConfig>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ip_families: Vec<IpFamily>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub internal_traffic_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_distribution: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ImportType {
    #[default]
    #[serde(rename = "ClusterSetIP")]
    ClusterSetIp,
    Headless,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IpFamily {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Affinity {
    #[default]
    None,
    #[serde(rename = "ClientIP")]
    ClientIp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AffinityConfig {
    #[serde(rename = "clientIP")]
    client_ip: ClientIp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientIp {
    timeout_seconds: u32,
}

impl Offer {
    /// It follows the endpoints in a question's status. One that cannot be read counts as none.
    pub fn read(status: &WorkStatus) -> Option<Self> {
        let offer = Self::deserialize(status.manifest_statuses.get(1)?.status.as_ref()?).ok()?;
        Some(offer).filter(|offer| offer.service.spec().is_none_or(ImportSpec::is_valid))
    }

    /// After the endpoints have been written.
    pub fn write(&self, status: &mut WorkStatus) {
        let name = status.manifest_statuses.first().map(|report| report.identifier.name.clone()).unwrap_or_default();
        status.manifest_statuses.push(answer(1, &name, json!(self)));
    }
}

impl Found {
    /// `service` is null if there is none.
    pub fn of(service: &Value) -> Self {
        let mut spec = service["spec"].clone();
        match spec.unset(&["type"]) {
            None => return Self::Nothing,
            Some(kind) if kind == "ExternalName" => return Self::ExternalName,
            Some(_) => {}
        }
        let kind = if spec["clusterIP"] == "None" { ImportType::Headless } else { ImportType::ClusterSetIp };
        let Ok(mut spec) = ImportSpec::deserialize(spec) else { return Self::Nothing };
        spec.ports.sort();
        spec.ports.truncate(MAX_PORTS);
        Self::Service(ImportSpec { kind, ..spec })
    }

    pub fn spec(&self) -> Option<&ImportSpec> {
        match self {
            Self::Service(spec) => Some(spec),
            Self::Nothing | Self::ExternalName => None,
        }
    }

    pub fn validity(&self, export: &Export) -> Validity {
        match self {
            Self::Nothing => Validity::NoService,
            Self::ExternalName => Validity::InvalidServiceType,
            Self::Service(_) => export.fault().map_or(Validity::Valid, Validity::InvalidMetadata),
        }
    }
}

impl Export {
    pub fn of(export: &Value) -> Self {
        let is_too_large = json::size(&export["spec"]) > MAX_METADATA_BYTES;
        let marks = |field: &str| BTreeMap::deserialize(&export["spec"][field]).ok().filter(|_| !is_too_large);
        Self {
            created: export.text(&["metadata", "creationTimestamp"]).into(),
            labels: marks("exportedLabels").unwrap_or_default(),
            annotations: marks("exportedAnnotations").unwrap_or_default(),
            is_too_large,
        }
    }

    /// The hub acts on its own marks, so a member must not be able to put them on an import.
    fn fault(&self) -> Option<String> {
        let all = || self.labels.iter().chain(&self.annotations);
        if self.is_too_large || all().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_METADATA_BYTES {
            return Some(format!("the exported labels and annotations may take {MAX_METADATA_BYTES} bytes"));
        }
        let is_reserved = |key: &str| is_control_plane_mark(key) || [MAKER_LABEL, LAST_APPLIED].contains(&key);
        if let Some((key, _)) = all().find(|(key, _)| !is_label_key(key) || is_reserved(key)) {
            return Some(format!("the key {key:.100} is invalid or reserved, and cannot be exported"));
        }
        let invalid = self.labels.iter().find(|(_, value)| !is_label_value(value));
        invalid.map(|(key, _)| format!("the exported label {key} has a value that no label may have"))
    }
}

impl ImportSpec {
    fn is_valid(&self) -> bool {
        let is_word = |word: &Option<String>| word.as_deref().is_none_or(is_label_key);
        let timeout = self.session_affinity_config.map(|config| config.client_ip.timeout_seconds);
        self.ports.iter().all(Port::is_valid)
            && self.ports.len() <= MAX_PORTS
            && (self.kind == ImportType::Headless || !self.ports.is_empty())
            && BTreeSet::from_iter(&self.ip_families).len() == self.ip_families.len()
            && timeout.is_none_or(|seconds| (1..=86400).contains(&seconds))
            && is_word(&self.internal_traffic_policy)
            && is_word(&self.traffic_distribution)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(spec: Value) -> Found {
        let mut service =
            json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "protocol": "TCP", "nodePort": 1}]}});
        json_patch::merge(&mut service["spec"], &spec);
        Found::of(&service)
    }

    #[test]
    fn an_export_is_valid_with_a_service_and_with_marks_that_are_its_authors_to_set() {
        let plain = service(json!({}));
        for (found, spec, reason) in [
            (&plain, json!({"exportedLabels": {"team": "a"}, "exportedAnnotations": {"a.io/b": "c d"}}), "Valid"),
            (&Found::of(&Value::Null), json!({}), "NoService"),
            (&service(json!({"type": "ExternalName"})), json!({}), "InvalidServiceType"),
            (&plain, json!({"exportedLabels": {"team": "a b"}}), "InvalidMetadata"),
            (&plain, json!({"exportedLabels": {"a b": ""}}), "InvalidMetadata"),
            (&plain, json!({"exportedAnnotations": {"work.karmada.io/conflict-resolution": "x"}}), "InvalidMetadata"),
            (&plain, json!({"exportedAnnotations": {"a": "b".repeat(MAX_METADATA_BYTES)}}), "InvalidMetadata"),
        ] {
            assert_eq!(found.validity(&Export::of(&json!({"spec": spec}))).reason(), reason, "{spec}");
        }
    }

    #[test]
    fn an_offer_that_no_service_could_make_is_none() {
        let sticky = |seconds| json!({"sessionAffinityConfig": {"clientIP": {"timeoutSeconds": seconds}}});
        for (spec, is_read) in [
            (sticky(10), true),
            (sticky(0), false),
            (json!({"ports": null, "clusterIP": "None"}), true),
            (json!({"ports": null}), false),
            (json!({"ports": [{"port": 70000, "protocol": "TCP"}]}), false),
            (json!({"ipFamilies": ["IPv4", "IPv4"]}), false),
        ] {
            let offer = Offer { service: service(spec.clone()), export: None };
            let mut status = WorkStatus { manifest_statuses: vec![Default::default()], ..WorkStatus::default() };
            offer.write(&mut status);
            assert_eq!(Offer::read(&status), is_read.then_some(offer), "{spec}");
        }
    }
}
