//! The statuses of a GatewayClass and of a Gateway.
//!
//! Many ingresses may serve one class. Each adds its own addresses, and all else follows from what they see alike.

use std::sync::Arc;

use flotilla_api::condition::Condition;
use flotilla_api::traffic::gateway::GROUP;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Finding, restate};
use crate::ingress::gateway::spec::{Address, Class, Fault, Gateway, Listener};

const MAX_ADDRESSES: usize = 16;
/// In the order that the standard asks for. docs/gateway.md lists them too.
pub const FEATURES: &[&str] = &[
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteSchemeRedirect",
    "ReferenceGrant",
];

pub struct GatewayVerdict {
    pub spec: Arc<Gateway>,
    pub refused: Option<Fault>,
    /// Its own certificate, for back ends.
    pub unresolved: Option<Fault>,
    /// In the order of the spec's.
    pub listeners: Vec<ListenerVerdict>,
}

#[derive(Default, Hash)]
pub struct ListenerVerdict {
    pub refused: Option<Fault>,
    pub conflict: Option<Fault>,
    pub unresolved: Option<Fault>,
    /// Why it cannot serve although it is accepted.
    pub idle: Option<Fault>,
    pub overlaps: bool,
    pub attached: usize,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassStatus {
    conditions: Vec<Condition>,
    supported_features: Vec<Value>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayStatus {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
    listeners: Vec<ListenerStatus>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListenerStatus {
    name: String,
    supported_kinds: Vec<GroupKind>,
    attached_routes: usize,
    conditions: Vec<Condition>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct GroupKind {
    group: String,
    kind: String,
}

impl ClassStatus {
    pub fn of(class: &Value) -> Self {
        Self::deserialize(&class["status"]).unwrap_or_default()
    }

    pub fn after(&self, class: &Class) -> Self {
        Self {
            conditions: restate(&self.conditions, [Finding::unless("Accepted", &class.fault)], class.meta.generation),
            supported_features: FEATURES.iter().map(|name| json!({"name": name})).collect(),
        }
    }
}

impl GatewayStatus {
    pub fn of(gateway: &Value) -> Self {
        Self::deserialize(&gateway["status"]).unwrap_or_default()
    }

    pub fn after(&self, verdict: &GatewayVerdict, own: &[Address]) -> Self {
        let (spec, generation) = (&verdict.spec, verdict.spec.meta.generation);
        let all = self.addresses.iter().chain(own.iter().filter(|address| !self.addresses.contains(address)));
        let addresses = Vec::from_iter(all.filter(|it| spec.accepts_address(it)).take(MAX_ADDRESSES).cloned());
        let closed = verdict.refused.as_ref().map(invalid).or_else(|| missing_address(spec, &addresses));
        // A Gateway is served on those of its addresses that there are.
        let is_served = verdict.refused.is_none() && (spec.addresses.is_empty() || !addresses.is_empty());
        let listeners = spec.listeners.iter().zip(&verdict.listeners).map(|(listener, verdict)| {
            let old = self.listeners.iter().find(|old| old.name == listener.name);
            let closed = closed.as_ref().filter(|_| !is_served);
            verdict.status(listener, old.map_or(&[], |old| &old.conditions), closed, generation)
        });

        let invalid = verdict.listeners_with(|it| it.refused.is_some(), "ListenersNotValid", "are not accepted");
        let accepted = match (&verdict.refused, &invalid) {
            (None, Some(invalid)) if verdict.listeners.iter().any(|it| it.refused.is_none()) => {
                Finding::because("Accepted", invalid)
            }
            (None, invalid) => Finding::unless("Accepted", invalid),
            (refused, _) => Finding::unless("Accepted", refused),
        };
        let is_idle = verdict.listeners.iter().all(|it| it.refused.is_some() || it.idle.is_some());
        let idle = closed.clone().or_else(|| is_idle.then(|| Fault::new("Invalid", "none of its listeners can serve")));
        let unresolved = verdict.unresolved.clone().or_else(|| {
            verdict.listeners_with(|it| it.unresolved.is_some(), "ListenersNotResolved", "have unresolved references")
        });
        let findings = [accepted, Finding::unless("Programmed", &idle), Finding::unless("ResolvedRefs", &unresolved)];
        let conditions = restate(&self.conditions, findings, generation);
        Self { addresses, conditions, listeners: listeners.collect() }
    }

    /// For one that has gone over to another class.
    pub fn without(&self, own: &[Address]) -> Self {
        Self { addresses: self.addresses.iter().filter(|it| !own.contains(it)).cloned().collect(), ..self.clone() }
    }
}

impl GatewayVerdict {
    fn listeners_with(&self, has: fn(&ListenerVerdict) -> bool, reason: &'static str, what: &str) -> Option<Fault> {
        let listeners = self.spec.listeners.iter().zip(&self.listeners).filter(|(_, verdict)| has(verdict));
        let names = Vec::from_iter(listeners.map(|(listener, _)| &*listener.name));
        (!names.is_empty()).then(|| Fault::new(reason, format!("these listeners {what}: {}", names.join(", "))))
    }
}

impl ListenerVerdict {
    fn status(
        &self,
        listener: &Listener,
        old: &[Condition],
        closed: Option<&Fault>,
        generation: i64,
    ) -> ListenerStatus {
        let idle = self.refused.as_ref().or(self.idle.as_ref()).or(closed).map(invalid);
        let no_conflict = Finding { kind: "Conflicted", holds: false, reason: "NoConflicts", message: "" };
        let overlap = self.overlaps.then_some(Finding {
            kind: "OverlappingTLSConfig",
            holds: true,
            reason: "OverlappingHostnames",
            message: "another listener on its port fits some of its hosts, so clients may have to connect again",
        });
        let findings = [
            Finding::unless("Accepted", &self.refused),
            Finding::unless("Programmed", &idle),
            Finding::unless("ResolvedRefs", &self.unresolved),
            self.conflict.as_ref().map_or(no_conflict, |fault| Finding::because("Conflicted", fault)),
        ];
        let kinds = listener.kinds.iter().map(|kind| GroupKind { group: GROUP.into(), kind: kind.name().into() });
        ListenerStatus {
            name: listener.name.clone(),
            supported_kinds: kinds.collect(),
            attached_routes: self.attached,
            conditions: restate(old, findings.into_iter().chain(overlap), generation),
        }
    }
}

/// The same cause, as the reason why something is not programmed.
fn invalid(fault: &Fault) -> Fault {
    Fault { reason: if fault.reason == "Pending" { "Pending" } else { "Invalid" }, message: fault.message.clone() }
}

fn missing_address(spec: &Gateway, published: &[Address]) -> Option<Fault> {
    let missing = spec.addresses.iter().find(|asked| !published.iter().any(|address| asked.is_met_by(address)))?;
    Some(match &*missing.value {
        "" => Fault::new("AddressNotAssigned", format!("no ingress has a --publish-address of type {}", missing.kind)),
        value => Fault::new("AddressNotUsable", format!("no ingress has --publish-address {value}")),
    })
}
