//! Columns of Services and the other networking kinds.

use std::collections::BTreeSet;

use serde_json::Value;

use super::cell::{AGE, Column, NAME, NONE, UNSET, column, first_few, join, or, plain, selector, size, text_or, wide};
use crate::json::Json;

pub(super) const SERVICE: &[Column] = &[
    NAME,
    column("Type", |it| or(&it["spec"]["type"], "")),
    column("Cluster-IP", |it| or(&it["spec"]["clusterIP"], NONE)),
    column("External-IP", external_addresses),
    column("Port(s)", |it| text_or(join(it.items(&["spec", "ports"]).iter().map(service_port), ","), NONE)),
    AGE,
    wide("Selector", |it| selector(&it["spec"]["selector"])),
];

pub(super) const ENDPOINTS: &[Column] = &[NAME, column("Endpoints", endpoints), AGE];

pub(super) const ENDPOINT_SLICE: &[Column] = &[
    NAME,
    column("AddressType", |it| or(&it["addressType"], "")),
    column("Ports", |it| {
        let port = |port: &Value| plain(port.get("port").unwrap_or(&port["name"]));
        text_or(first_few(it.items(&["ports"]).iter().map(port)), UNSET)
    }),
    column("Endpoints", |it| {
        text_or(first_few(it.items(&["endpoints"]).iter().flat_map(|one| one.items(&["addresses"])).map(plain)), UNSET)
    }),
    AGE,
];

pub(super) const INGRESS: &[Column] = &[
    NAME,
    column("Class", |it| or(&it["spec"]["ingressClassName"], NONE)),
    column("Hosts", |it| {
        text_or(first_few(it.items(&["spec", "rules"]).iter().filter_map(|rule| rule.get("host")).map(plain)), "*")
    }),
    column("Address", |it| join(balancer_addresses(it), ",").into()),
    column("Ports", |it| if size(&it["spec"]["tls"]) > 0 { "80, 443" } else { "80" }.into()),
    AGE,
];

pub(super) const INGRESS_CLASS: &[Column] = &[
    NAME,
    column("Controller", |it| or(&it["spec"]["controller"], "")),
    column("Parameters", |it| {
        it["spec"].get("parameters").map_or(NONE.into(), |parameters| {
            let kind = join(["kind", "apiGroup"].iter().filter_map(|key| parameters.get(key)).map(plain), ".");
            format!("{kind}/{}", parameters.text(&["name"])).into()
        })
    }),
    AGE,
];

pub(super) const NETWORK_POLICY: &[Column] =
    &[NAME, column("Pod-Selector", |it| selector(&it["spec"]["podSelector"])), AGE];

fn external_addresses(service: &Value) -> Value {
    let written = service.items(&["spec", "externalIPs"]).iter().map(plain);
    match service.text(&["spec", "type"]) {
        "ExternalName" => or(&service["spec"]["externalName"], ""),
        "LoadBalancer" => text_or(join(balancer_addresses(service).into_iter().chain(written), ","), "<pending>"),
        _ => text_or(join(written, ","), NONE),
    }
}

fn balancer_addresses(object: &Value) -> BTreeSet<String> {
    let points = object.items(&["status", "loadBalancer", "ingress"]).iter();
    points.filter_map(|point| point.get("ip").or(point.get("hostname"))).map(plain).collect()
}

fn service_port(port: &Value) -> String {
    let numbers = ["port", "nodePort"].iter().filter_map(|key| port.get(key)).map(plain);
    format!("{}/{}", join(numbers, ":"), port.text(&["protocol"]))
}

fn endpoints(object: &Value) -> Value {
    let subsets = object.items(&["subsets"]);
    let reachable = subsets.iter().flat_map(|subset| {
        let ports = Some(subset.items(&["ports"])).filter(|ports| !ports.is_empty()).unwrap_or(&[Value::Null]);
        ports.iter().flat_map(move |port| {
            subset.items(&["addresses"]).iter().map(move |address| (address.text(&["ip"]), &port["port"]))
        })
    });
    // Only the first few are spelt out, since a small object can hold millions of pairs.
    let texts = reachable.enumerate().map(|(at, (ip, port))| match port {
        _ if at >= 3 => String::new(),
        Value::Null => ip.to_owned(),
        port if ip.contains(':') => format!("[{ip}]:{port}"),
        port => format!("{ip}:{port}"),
    });
    if subsets.is_empty() { NONE.into() } else { first_few(texts).into() }
}
