//! Where a rule or a mirror sends requests.

use std::sync::Arc;

use flotilla_api::karmada::service;
use serde::Deserialize;
use serde_json::Value;

use super::{Fault, Filters, Name, name_near, strictly};

#[derive(PartialEq)]
pub struct BackendRef {
    pub kind: Result<BackendKind, Fault>,
    pub name: Name,
    pub port: u16,
    pub weight: u32,
    pub filters: Option<Box<Filters>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BackendKind {
    Service,
    Import,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenBackend {
    #[serde(default)]
    group: String,
    kind: Option<String>,
    namespace: Option<String>,
    name: String,
    port: Option<u16>,
    weight: Option<u32>,
}

impl BackendKind {
    pub fn of(group: &str, kind: &str) -> Option<Self> {
        [Self::Service, Self::Import].into_iter().find(|known| known.group_and_kind() == (group, kind))
    }

    pub fn group_and_kind(self) -> (&'static str, &'static str) {
        match self {
            Self::Service => ("", "Service"),
            Self::Import => (service::GROUP, "ServiceImport"),
        }
    }
}

impl BackendRef {
    /// Without its filters.
    pub(super) fn read(written: &Value, namespace: &Arc<str>) -> Result<Self, Fault> {
        let written: WrittenBackend = strictly(written, &["filters"]).map_err(Fault::unsupported)?;
        let (group, kind) = (&written.group, written.kind.as_deref().unwrap_or("Service"));
        let kind = match (BackendKind::of(group, kind), written.port) {
            (Some(kind), Some(_)) => Ok(kind),
            (Some(_), None) => Err(Fault::new("BackendNotFound", format!("{kind} {} needs a port", written.name))),
            (None, _) => Err(Fault::new(
                "InvalidKind",
                format!("a back end must be a Service or a ServiceImport, not a {kind} of the group {group:?}"),
            )),
        };
        Ok(Self {
            kind,
            name: name_near(namespace, written.namespace.as_deref().unwrap_or(namespace), &written.name),
            port: written.port.unwrap_or_default(),
            weight: written.weight.unwrap_or(1),
            filters: None,
        })
    }
}
