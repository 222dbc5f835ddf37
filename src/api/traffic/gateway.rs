//! What the hub and the ingress must agree on about Gateway API: which objects are the ingress's, and what they claim.

use serde::Deserialize;
use serde_json::Value;

use super::hosts::Claimant;
use crate::json::Json;
use crate::key::Collection;
use crate::selector::LabelSelector;

pub const GROUP: &str = "gateway.networking.k8s.io";
/// The `controllerName` of a GatewayClass that `flotilla ingress` serves.
pub const CONTROLLER: &str = "flotilla.io/ingress";

pub const CLASSES: Collection = Collection::built_in("gatewayclasses.gateway.networking.k8s.io");
pub const GATEWAYS: Collection = Collection::built_in("gateways.gateway.networking.k8s.io");
pub const HTTP_ROUTES: Collection = Collection::built_in("httproutes.gateway.networking.k8s.io");
pub const GRPC_ROUTES: Collection = Collection::built_in("grpcroutes.gateway.networking.k8s.io");

/// A listener's `allowedRoutes.namespaces`.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Namespaces {
    from: Origin,
    selector: Option<LabelSelector>,
}

#[derive(Default, PartialEq, Deserialize)]
enum Origin {
    #[default]
    Same,
    All,
    Selector,
}

impl Namespaces {
    /// Whether the listener takes the routes of a namespace, which may be its Gateway's own.
    pub fn include(&self, is_own: bool, is_selected_by: impl FnOnce(&LabelSelector) -> bool) -> bool {
        match self.from {
            Origin::Same => is_own,
            Origin::All => true,
            Origin::Selector => self.selector.as_ref().is_some_and(is_selected_by),
        }
    }
}

pub fn is_our_class(class: &Value) -> bool {
    class["spec"]["controllerName"] == CONTROLLER
}

pub fn class_of(gateway: &Value) -> &str {
    gateway.text(&["spec", "gatewayClassName"])
}

/// Whether an entry of a route's `parents` or a policy's `ancestors` is an ingress's.
pub fn is_our_entry(entry: &Value) -> bool {
    entry["controllerName"] == CONTROLLER
}

/// Makes the ingress's entries in a new status those of the old one. They go last, where the ingress puts them too.
pub fn keep_our_entries(new: &mut Value, old: &Value) {
    for list in ["parents", "ancestors"] {
        let others = new.items(&[list]).iter().filter(|entry| !is_our_entry(entry));
        let ours = old.items(&[list]).iter().filter(|entry| is_our_entry(entry));
        let entries = Vec::from_iter(others.chain(ours).cloned());
        if entries != new.items(&[list]) {
            new.set(&[list], entries);
        }
    }
}

/// The namespace and the name of the Gateway that a parent reference names, unless it names another kind.
pub fn parent<'a>(reference: &'a Value, namespace: &'a str) -> Option<(&'a str, &'a str)> {
    let is = |field: &str, default: &str| reference[field].as_str().is_none_or(|text| text == default);
    let namespace = reference["namespace"].as_str().unwrap_or(namespace);
    (is("group", GROUP) && is("kind", "Gateway")).then(|| (namespace, reference.text(&["name"])))
}

pub fn parents(route: &Value) -> impl Iterator<Item = (&str, &str)> {
    route.items(&["spec", "parentRefs"]).iter().filter_map(|reference| parent(reference, route.namespace()))
}

impl Claimant {
    pub fn of_gateway(gateway: &Value) -> Self {
        let hosts = gateway.items(&["spec", "listeners"]).iter().map(|listener| listener.text(&["hostname"]));
        Self { is_deep: true, ..Self::naming(gateway, hosts) }
    }

    /// Its Gateways' namespaces are its guests, since their certificates and their redirects must reach its hosts.
    pub fn of_route(route: &Value) -> Self {
        let hosts = route.items(&["spec", "hostnames"]).iter().filter_map(Value::as_str);
        let mut claimant = Self { is_deep: true, ..Self::naming(route, hosts) };
        let keepers = parents(route).map(|(namespace, _)| namespace).filter(|it| *it != route.namespace());
        claimant.guests.extend(keepers.map(String::from));
        claimant.guests.dedup();
        claimant
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_folded_status_keeps_the_ingresss_entries_as_they_were() {
        let entry = |controller: &str, version: u8| json!({"controllerName": controller, "version": version});
        let status = |entries: &[Value]| json!({"parents": entries});
        let (ours, theirs) = (entry(CONTROLLER, 1), entry("example.com/member", 2));
        let mut folded = status(&[entry(CONTROLLER, 2), theirs.clone()]);
        keep_our_entries(&mut folded, &status(&[ours.clone(), entry("example.com/member", 1)]));
        assert_eq!(folded, status(&[theirs.clone(), ours]));
        keep_our_entries(&mut folded, &Value::Null);
        assert_eq!(folded, status(&[theirs]));
    }
}
