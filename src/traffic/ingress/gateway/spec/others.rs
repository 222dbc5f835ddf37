//! What Gateway API needs to know of Namespaces and ServiceImports.

use std::collections::BTreeMap;

use flotilla_api::json::Json;
use serde::Deserialize;
use serde_json::Value;

use super::Name;

#[derive(PartialEq)]
pub struct Namespace {
    pub name: Box<str>,
    pub labels: BTreeMap<String, String>,
}

#[derive(PartialEq)]
pub struct Import {
    pub name: Name,
    /// Those of TCP.
    pub ports: Box<[ImportPort]>,
}

#[derive(PartialEq)]
pub struct ImportPort {
    pub name: Box<str>,
    pub number: u16,
    pub is_http2: bool,
}

impl Namespace {
    pub fn read(namespace: &Value) -> Self {
        let labels = BTreeMap::deserialize(&namespace["metadata"]["labels"]).unwrap_or_default();
        Self { name: namespace.name().into(), labels }
    }
}

impl Import {
    pub fn read(import: &Value) -> Self {
        let tcp = import.items(&["spec", "ports"]).iter().filter(|port| matches!(port.text(&["protocol"]), "" | "TCP"));
        let port = |port: &Value| {
            let (name, number) = (port.text(&["name"]).into(), u16::deserialize(&port["port"]).ok()?);
            Some(ImportPort { name, number, is_http2: port["appProtocol"] == "kubernetes.io/h2c" })
        };
        Self { name: Name::of(import), ports: tcp.filter_map(port).collect() }
    }
}
