//! An APIService hands one version of one API group to another server.

use serde::Deserialize;
use serde_json::Value;

use super::endpoint::{self, Endpoint};
use super::{check_label, is_karmada_group};
use crate::api::condition::{self, Condition};
use crate::api::error::FieldError;
use crate::api::json::Json;
use crate::api::resource::Catalog;
use crate::api::selector::is_dns_subdomain;

pub const AVAILABLE: &str = "Available";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiService {
    pub spec: Spec,
    pub status: Status,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub group: String,
    pub version: String,
    pub group_priority_minimum: i32,
    pub version_priority: i32,
    #[serde(flatten)]
    pub endpoint: Endpoint,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Vec<Condition>,
}

impl ApiService {
    /// Whether its requests go to another server.
    pub fn is_remote(&self, catalog: &Catalog) -> bool {
        self.spec.endpoint.service.is_some() && !is_local(catalog, &self.spec.group, &self.spec.version)
    }

    pub fn is_available(&self) -> bool {
        condition::holds(&self.status.conditions, AVAILABLE)
    }

    /// The path of its discovery document.
    pub fn path(&self) -> String {
        format!("/apis/{}/{}", self.spec.group, self.spec.version)
    }
}

/// The name that the APIService of a version must have.
pub fn name(group: &str, version: &str) -> String {
    format!("{version}.{group}")
}

/// What is served here can never be handed away.
pub fn is_local(catalog: &Catalog, group: &str, version: &str) -> bool {
    group.is_empty() || is_karmada_group(group) || catalog.in_group(group).any(|resource| resource.version == version)
}

pub(super) fn validate(object: &Value, errors: &mut Vec<FieldError>) {
    let spec = &object["spec"];
    let (group, version) = (spec.text(&["group"]), spec.text(&["version"]));
    if object.name() != name(group, version) {
        let why = format!("must be `spec.version+\".\"+spec.group`: \"{version}.{group}\"");
        errors.push(FieldError::invalid("metadata.name", object.name(), why));
    }
    if !is_dns_subdomain(group) && (group, version) != ("", "v1") {
        errors.push(FieldError::invalid("spec.group", group, "must be a DNS subdomain"));
    }
    check_label("spec.version", version, errors);
    for (key, most) in [("groupPriorityMinimum", 20_000), ("versionPriority", 1000)] {
        if !spec[key].as_i64().is_some_and(|priority| (1..=most).contains(&priority)) {
            errors.push(FieldError::invalid(
                format!("spec.{key}"),
                spec[key].clone(),
                format!("must be from 1 to {most}"),
            ));
        }
    }
    let (has_bundle, insecure) = (spec.get("caBundle").is_some(), spec["insecureSkipTLSVerify"] == true);
    match spec.get("service") {
        Some(service) => endpoint::validate_service("spec.service", service, errors),
        None if has_bundle || insecure => {
            errors.push(FieldError::required("spec.service", "a local APIService takes no TLS settings"))
        }
        None => {}
    }
    if has_bundle && insecure {
        errors.push(FieldError::invalid("spec.insecureSkipTLSVerify", true, "may not be true if caBundle is present"));
    }
}
