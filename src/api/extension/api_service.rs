//! An APIService hands one version of one API group to another server.

use serde::Deserialize;

use super::endpoint::Endpoint;
use super::is_karmada_group;
use crate::condition::{self, Condition};
use crate::resource::Catalog;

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
