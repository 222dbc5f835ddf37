//! Services and their endpoints. Which addresses and node ports are free is the registry's to check.

use std::collections::HashSet;

use serde_json::Value;

use super::container::{port_number, port_number_or_name};
use super::field::Field;
use super::metadata;
use super::syntax::{CIDR, DNS_LABEL, IP_ADDRESS, PROTOCOLS, QUALIFIED_NAME, SUBDOMAIN};
use crate::defaults::is_external;

pub(super) fn service(spec: Field, old: Option<&Value>) {
    let kind = spec.get("type");
    kind.one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    metadata::labels(spec.get("selector"));
    if kind.is("ExternalName") {
        let name = spec.get("externalName");
        if name.require() {
            name.text_matches(name.text().strip_suffix('.').unwrap_or(name.text()), SUBDOMAIN);
        }
        for name in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.get(name).forbid_if_set("may not be set for ExternalName services");
        }
    } else if !spec.passes(|spec| addresses(spec, old.map_or(&Value::Null, |old| &old["spec"]))) {
        // What else it needs depends on its address.
        return;
    }
    ports(spec);
    traffic(spec);
}

fn addresses(spec: Field, old: &Value) {
    let (address, all) = (spec.get("clusterIP"), spec.get("clusterIPs"));
    if all.value[0] != *address.value {
        all.invalid("its first item must be `clusterIP`");
    }
    for ip in all.items() {
        match (ip.text(), spec.get("type").text()) {
            ("None", kind @ ("NodePort" | "LoadBalancer")) => {
                ip.invalid(format_args!("may not be 'None' for {kind} services"))
            }
            ("None", _) => {}
            _ => ip.matches(IP_ADDRESS),
        }
    }
    if let Some(first) =
        all.items().next().filter(|first| old["clusterIP"].is_string() && old["clusterIP"] != *first.value)
    {
        first.invalid("may not change once set");
    }
    spec.get("ipFamilies").items().for_each(|family| family.among(&["IPv4", "IPv6"]));
    spec.get("ipFamilyPolicy").one_of(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
    spec.get("externalIPs").items().for_each(|ip| ip.matches(IP_ADDRESS));
}

fn ports(spec: Field) {
    let ports = spec.get("ports");
    if !spec.get("clusterIP").is("None") && !spec.get("type").is("ExternalName") {
        ports.require();
    }
    let (mut names, mut numbers, mut node_ports) = (HashSet::new(), HashSet::new(), HashSet::new());
    for port in ports.items() {
        named_port(ports, port);
        if let Some(name) = port.get("name").present() {
            name.unique(&mut names, name.text());
        }
        port_number_or_name(port.get("targetPort"));
        let (number, protocol) = (port.get("port"), port.get("protocol").text());
        port.showing(number.value).unique(&mut numbers, (number.number(), protocol));
        if let Some(node_port) = port.get("nodePort").present() {
            node_port.unique(&mut node_ports, (node_port.number(), protocol));
            if spec.get("type").is("ClusterIP") {
                node_port.forbidden("may not be used when `type` is 'ClusterIP'");
            }
        }
    }
}

/// One of `ports`, which needs a name unless it is alone.
fn named_port(ports: Field, port: Field) {
    if ports.items().nth(1).is_some() {
        port.get("name").required(DNS_LABEL)
    } else {
        port.get("name").optional(DNS_LABEL)
    }
    port_number(port.get("port"));
    port.get("protocol").one_of(PROTOCOLS);
    port.get("appProtocol").optional(QUALIFIED_NAME);
}

fn traffic(spec: Field) {
    spec.get("sessionAffinity").one_of(&["ClientIP", "None"]);
    spec.get("sessionAffinityConfig").get("clientIP").get("timeoutSeconds").between(1, 86400);
    spec.get("internalTrafficPolicy").one_of(&["Cluster", "Local"]);
    spec.get("trafficDistribution").one_of(&["PreferClose", "PreferSameZone", "PreferSameNode"]);
    let (policy, is_balanced) = (spec.get("externalTrafficPolicy"), spec.get("type").is("LoadBalancer"));
    policy.one_of(&["Cluster", "Local"]);
    if !is_external(spec.value) {
        policy.forbid_if_set("may only be set for externally-accessible services");
    }
    if !(is_balanced && policy.is("Local")) {
        spec.get("healthCheckNodePort")
            .forbid_if_set("may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'");
    }
    let ranges = spec.get("loadBalancerSourceRanges");
    ranges.items().for_each(|range| range.text_matches(range.text().trim(), CIDR));
    if !is_balanced {
        for name in ["loadBalancerSourceRanges", "allocateLoadBalancerNodePorts", "loadBalancerClass"] {
            spec.get(name).forbid_if_set("may only be used when `type` is 'LoadBalancer'");
        }
    }
}

pub(super) fn endpoints(endpoints: Field) {
    for subset in endpoints.get("subsets").items() {
        let addresses = ["addresses", "notReadyAddresses"].into_iter().flat_map(|list| subset.get(list).items());
        if addresses.inspect(|address| address.get("ip").matches(IP_ADDRESS)).count() == 0 {
            subset.missing("must specify `addresses` or `notReadyAddresses`");
        }
        subset.get("ports").items().for_each(|port| named_port(subset.get("ports"), port));
    }
}

pub(super) fn endpoint_slice(slice: Field, old: Option<&Value>) {
    let kind = slice.get("addressType");
    kind.required_one_of(&["FQDN", "IPv4", "IPv6"]);
    super::unchanged(slice, old, &["addressType"]);
    slice.get("endpoints").at_most_items(1000);
    for addresses in slice.get("endpoints").items().map(|endpoint| endpoint.get("addresses")) {
        addresses.require();
        addresses.at_most_items(100);
        for address in addresses.items() {
            let fits = match kind.text() {
                "IPv4" => address.text().parse::<std::net::Ipv4Addr>().is_ok(),
                "IPv6" => address.text().parse::<std::net::Ipv6Addr>().is_ok(),
                _ => true,
            };
            if !fits {
                address.invalid(format_args!("must be an {} address", kind.text()));
            }
        }
    }
    let mut names = HashSet::new();
    for port in slice.get("ports").items() {
        port.get("name").optional(DNS_LABEL);
        port.get("name").unique(&mut names, port.get("name").text());
        port.get("protocol").one_of(PROTOCOLS);
    }
}
