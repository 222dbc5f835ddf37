//! One of a Gateway's listeners, with the standard's defaults.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::traffic::gateway::{GROUP, Namespaces};
use flotilla_api::traffic::hosts::host_key;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Fault, Reference, RouteKind, strictly};

#[derive(PartialEq)]
pub struct Listener {
    pub name: String,
    pub host: Arc<str>,
    pub port: u16,
    /// `None` if it is not one of ours.
    pub protocol: Option<Protocol>,
    pub certificates: Vec<Reference>,
    pub kinds: Vec<RouteKind>,
    /// One that it allows, and that cannot be served.
    pub unknown_kind: Option<String>,
    pub namespaces: Namespaces,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Http,
    Https,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WrittenListener {
    tls: Option<ListenerTls>,
    allowed_routes: AllowedRoutes,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ListenerTls {
    mode: Option<String>,
    certificate_refs: Vec<Reference>,
    options: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AllowedRoutes {
    namespaces: Namespaces,
    kinds: Vec<GroupKind>,
}

#[derive(Deserialize)]
struct GroupKind {
    group: Option<String>,
    kind: String,
}

impl Listener {
    pub(super) fn read(listener: &Value) -> Self {
        let protocol = Protocol::deserialize(&listener["protocol"]).ok();
        let written = strictly::<WrittenListener>(listener, &["name", "hostname", "port", "protocol"]);
        let fault = match protocol {
            Some(protocol) => written.as_ref().map_or_else(|why| Some(why.clone()), |it| it.fault(protocol)),
            None => Some(format!("the protocol must be HTTP or HTTPS, not {}", listener["protocol"])),
        };
        let reason = if protocol.is_some() { "UnsupportedValue" } else { "UnsupportedProtocol" };
        let WrittenListener { tls, allowed_routes: AllowedRoutes { namespaces, kinds } } = written.unwrap_or_default();
        let is_allowed = |kind: &RouteKind| kinds.is_empty() || kinds.iter().any(|allowed| allowed.is(*kind));
        let unknown_kind = kinds.iter().find(|allowed| !RouteKind::ALL.into_iter().any(|kind| allowed.is(kind)));
        Self {
            name: listener.text(&["name"]).into(),
            host: host_key(listener.text(&["hostname"])).into(),
            port: u16::deserialize(&listener["port"]).unwrap_or_default(),
            protocol,
            certificates: tls.map(|tls| tls.certificate_refs).unwrap_or_default(),
            kinds: RouteKind::ALL.into_iter().filter(|kind| protocol.is_some() && is_allowed(kind)).collect(),
            unknown_kind: unknown_kind.map(|allowed| allowed.kind.clone()),
            namespaces,
            fault: fault.map(|why| Fault::new(reason, why)),
        }
    }
}

impl WrittenListener {
    fn fault(&self, protocol: Protocol) -> Option<String> {
        let tls = self.tls.as_ref()?;
        if protocol == Protocol::Http {
            return Some("a listener with tls must have the protocol HTTPS".into());
        }
        if let Some(mode) = tls.mode.as_ref().filter(|mode| *mode != "Terminate") {
            return Some(format!("tls.mode must be Terminate, not {mode}"));
        }
        tls.options.keys().next().map(|option| format!("the TLS option {option} is not supported"))
    }
}

impl GroupKind {
    fn is(&self, kind: RouteKind) -> bool {
        self.kind == kind.name() && self.group.as_ref().is_none_or(|group| group == GROUP)
    }
}
