//! Ingresses, their classes, and network policies.

use ipnet::IpNet;
use serde_json::Value;

use super::container::{port_number, port_number_or_name};
use super::field::Field;
use super::metadata;
use super::syntax::{CIDR, HOST_PATTERN, IP_ADDRESS, PORT_NAME, PROTOCOLS, SERVICE_NAME, SUBDOMAIN};
use crate::traffic::{self, INGRESS_ADDRESS, Policy};

pub(super) fn multi_cluster_ingress(object: Field) {
    let spec = object.get("spec");
    ingress(spec);
    let paths = spec.get("rules").items().flat_map(|rule| rule.get("http").get("paths").items());
    for backend in paths.map(|path| path.get("backend")).chain([spec.get("defaultBackend")]) {
        backend.get("resource").forbid_if_set("flotilla does not support this field: name a `service`");
    }
    for (key, value) in object.get("metadata").get("annotations").entries() {
        if let Err(rule) = Policy::default().read(key, value.text()) {
            value.invalid(rule);
        }
    }
}

/// Among a Cluster's annotations.
pub(super) fn ingress_address(annotations: Field) {
    let address = annotations.key(INGRESS_ADDRESS);
    if traffic::ingress_addresses(address.text()).is_none() {
        address.invalid("must be HOST:PORT, or several with commas between them");
    }
}

pub(super) fn ingress(spec: Field) {
    if spec.get("rules").is_empty() && !spec.get("defaultBackend").is_set() {
        spec.invalid("either `defaultBackend` or `rules` must be specified");
    }
    spec.get("defaultBackend").present().into_iter().for_each(backend);
    spec.get("ingressClassName").optional(SUBDOMAIN);
    for tls in spec.get("tls").items() {
        tls.get("hosts").items().for_each(|host| host.matches(HOST_PATTERN));
        tls.get("secretName").optional(SUBDOMAIN);
    }
    for rule in spec.get("rules").items() {
        let (host, paths) = (rule.get("host"), rule.get("http").get("paths"));
        host.optional(HOST_PATTERN);
        if (IP_ADDRESS.accepts)(host.text()) {
            host.invalid("must be a DNS name, not an IP address");
        }
        if rule.get("http").is_set() && paths.require() {
            paths.items().for_each(route);
        }
    }
}

fn route(route: Field) {
    let (kind, path) = (route.get("pathType"), route.get("path"));
    kind.required_one_of(&["Exact", "ImplementationSpecific", "Prefix"]);
    let (text, is_literal) = (path.text(), kind.is("Exact") || kind.is("Prefix"));
    if !text.starts_with('/') && (is_literal || (kind.is("ImplementationSpecific") && path.is_set())) {
        path.invalid("must be an absolute path");
    }
    let is_unclean = ["//", "/./", "/../", "%2f", "%2F"].iter().any(|part| text.contains(part))
        || text.ends_with("/..")
        || text.ends_with("/.");
    if is_literal && is_unclean {
        path.invalid("must not contain '//', '%2f', or a '.' or '..' segment");
    }
    backend(route.get("backend"));
}

fn backend(backend: Field) {
    let service = backend.get("service");
    if service.is_set() == backend.get("resource").is_set() {
        return backend.invalid("must have exactly one of `service` and `resource`");
    }
    if service.is_set() {
        service.get("name").required(SERVICE_NAME);
        match (service.get("port").get("name").present(), service.get("port").get("number").present()) {
            (Some(name), None) => name.matches(PORT_NAME),
            (None, Some(number)) => port_number(number),
            (Some(_), Some(_)) => backend.invalid("cannot set both port name & port number"),
            (None, None) => backend.missing("port name or number is required"),
        }
    }
}

pub(super) fn ingress_class(spec: Field, old: Option<&Value>) {
    let controller = spec.get("controller");
    if controller.require() && !controller.text().split_once('/').is_some_and(|(domain, _)| (SUBDOMAIN.accepts)(domain))
    {
        controller.invalid("must be a domain-prefixed path, such as acme.io/ingress");
    }
    super::unchanged(spec, old.map(|old| &old["spec"]), &["controller"]);
}

pub(super) fn network_policy(spec: Field) {
    metadata::selector(spec.get("podSelector"));
    spec.get("policyTypes").items().for_each(|kind| kind.among(&["Ingress", "Egress"]));
    for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
        for rule in spec.get(direction).items() {
            rule.get("ports").items().for_each(port_range);
            rule.get(peers).items().for_each(peer);
        }
    }
}

fn port_range(range: Field) {
    let first = range.get("port");
    range.get("protocol").one_of(PROTOCOLS);
    port_number_or_name(first);
    if let Some(last) = range.get("endPort").present() {
        match first.value.as_i64() {
            Some(first) => last.between(first.max(1), 65535),
            None => last.invalid("needs a `port` that is a number"),
        }
    }
}

fn peer(peer: Field) {
    metadata::selector(peer.get("podSelector"));
    metadata::selector(peer.get("namespaceSelector"));
    if peer.is_empty() {
        peer.missing("must specify a peer");
    }
    let Some(block) = peer.get("ipBlock").present() else { return };
    if peer.entries().count() > 1 {
        peer.forbidden("may not specify both ipBlock and another peer");
    }
    block.get("cidr").required(CIDR);
    let Ok(whole) = block.get("cidr").text().parse::<IpNet>() else { return };
    for exception in block.get("except").items() {
        if !exception
            .text()
            .parse::<IpNet>()
            .is_ok_and(|part| whole.contains(&part) && part.prefix_len() > whole.prefix_len())
        {
            exception.invalid("must be a CIDR value that is a strict subset of `cidr`");
        }
    }
}
