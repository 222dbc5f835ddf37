//! GatewayClasses and Gateways, with the standard's defaults.

use std::collections::BTreeMap;

use flotilla_api::json::Json;
use flotilla_api::traffic::gateway;
use flotilla_api::traffic::hosts::{Claimant, SINCE};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Fault, Listener, Meta, Protocol, Reference, strictly};

#[derive(PartialEq)]
pub struct Class {
    pub meta: Meta,
    pub is_ours: bool,
    pub fault: Option<Fault>,
}

#[derive(PartialEq)]
pub struct Gateway {
    pub meta: Meta,
    pub class: Box<str>,
    pub claimant: Claimant,
    pub listeners: Vec<Listener>,
    /// Those that it asks for. One with no value asks for any.
    pub addresses: Vec<Address>,
    pub tls: Tls,
    /// Why none of it is served.
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Address {
    #[serde(rename = "type", default = "ip_address")]
    pub kind: String,
    #[serde(default)]
    pub value: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    pub backend: BackendTls,
    frontend: FrontendTls,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct BackendTls {
    pub client_certificate_ref: Option<Reference>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct FrontendTls {
    default: PortTls,
    per_port: Vec<PerPort>,
}

#[derive(PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct PerPort {
    port: u16,
    tls: PortTls,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PortTls {
    validation: Option<Validation>,
}

/// Of clients' certificates.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Validation {
    pub ca_certificate_refs: Vec<Reference>,
    pub mode: ValidationMode,
}

#[derive(Default, PartialEq, Deserialize)]
pub enum ValidationMode {
    #[default]
    AllowValidOnly,
    AllowInsecureFallback,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WrittenSpec {
    addresses: Vec<Address>,
    tls: Tls,
    infrastructure: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
    allowed_listeners: Value,
    default_scope: Option<String>,
}

impl Class {
    pub fn read(class: &Value) -> Self {
        let has_parameters = !class["spec"]["parametersRef"].is_null();
        let fault =
            has_parameters.then(|| Fault::new("InvalidParameters", "the class takes no parameters: remove them"));
        Self { meta: Meta::of(class), is_ours: gateway::is_our_class(class), fault }
    }
}

impl Gateway {
    pub fn read(object: &Value) -> Self {
        let (spec, fault) = match strictly::<WrittenSpec>(&object["spec"], &["gatewayClassName", "listeners"]) {
            Ok(spec) => {
                let fault = spec.fault();
                (spec, fault)
            }
            Err(why) => (WrittenSpec::default(), Some(Fault::new("Invalid", why))),
        };
        let unrecorded = "the hub has yet to record its hosts, which a hub that is older than this ingress never does";
        let fault = fault.or_else(|| object.annotation(SINCE).is_none().then(|| Fault::new("Pending", unrecorded)));
        Self {
            meta: Meta::of(object),
            class: gateway::class_of(object).into(),
            claimant: Claimant::of_gateway(object),
            listeners: object.items(&["spec", "listeners"]).iter().map(Listener::read).collect(),
            addresses: spec.addresses,
            tls: spec.tls,
            fault,
        }
    }

    pub fn referrer(&self) -> (&str, &str) {
        ("Gateway", &self.meta.name.namespace)
    }

    pub fn validation(&self, listener: &Listener) -> Option<&Validation> {
        let FrontendTls { default, per_port } = &self.tls.frontend;
        let tls = per_port.iter().find(|it| it.port == listener.port).map_or(default, |it| &it.tls);
        tls.validation.as_ref().filter(|_| listener.protocol == Some(Protocol::Https))
    }

    pub fn accepts_address(&self, address: &Address) -> bool {
        self.addresses.is_empty() || self.addresses.iter().any(|asked| asked.is_met_by(address))
    }
}

impl WrittenSpec {
    fn fault(&self) -> Option<Fault> {
        if let Some(address) = self.addresses.iter().find(|it| !matches!(&*it.kind, "IPAddress" | "Hostname")) {
            let why = format!("an address must be of the type IPAddress or Hostname, not {}", address.kind);
            return Some(Fault::new("UnsupportedAddress", why));
        }
        if let Some((field, _)) = self.infrastructure.iter().find(|(_, content)| !content.is_empty()) {
            let why =
                format!("infrastructure.{field} is not supported, since nothing is made for a Gateway: remove it");
            return Some(Fault::new("InvalidParameters", why));
        }
        if !matches!(self.allowed_listeners.text(&["namespaces", "from"]), "" | "None") {
            return Some(Fault::new("Invalid", "ListenerSets are not supported: remove allowedListeners"));
        }
        let is_default = self.default_scope.as_ref().is_some_and(|scope| scope != "None");
        is_default.then(|| Fault::new("Invalid", "default Gateways are not supported: remove defaultScope"))
    }
}

impl Address {
    pub fn published(value: &str) -> Self {
        let is_ip = value.parse::<std::net::IpAddr>().is_ok();
        Self { kind: if is_ip { ip_address() } else { "Hostname".into() }, value: value.into() }
    }

    pub fn is_met_by(&self, published: &Self) -> bool {
        self.kind == published.kind && (self.value.is_empty() || self.value == published.value)
    }
}

fn ip_address() -> String {
    "IPAddress".into()
}
