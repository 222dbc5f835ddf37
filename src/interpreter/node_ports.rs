//! The node ports that the hub chose for a Service, as an offer to its members: one number then reaches every cluster.
//!
//! The offer is on the Work and not in the manifest, so a member may decline it, and no port of a live copy changes.

use std::collections::BTreeMap;

use flotilla_api::json::Json;
use flotilla_api::object::Object;
use flotilla_api::well_known::{ALLOCATED_NODE_PORTS, SERVICES};
use serde_json::Value;

/// On a Work, as `80/TCP=31200,53/UDP=30400`.
pub const OFFERED: &str = "flotilla.io/offered-node-ports";

/// The value of [`OFFERED`] for a template's Works.
pub fn offer(template: &Object) -> Option<String> {
    (template.key.collection == SERVICES).then(|| offer_of(&template.value()))?
}

fn offer_of(service: &Value) -> Option<String> {
    let chosen = Vec::from_iter(service.annotation(ALLOCATED_NODE_PORTS)?.split(','));
    let entries = service.items(&["spec", "ports"]).iter().filter_map(|port| {
        let number = port["nodePort"].to_string();
        chosen.contains(&number.as_str()).then(|| format!("{}={number}", label(port)))
    });
    Some(Vec::from_iter(entries).join(",")).filter(|offer| !offer.is_empty())
}

/// `desired` with the offered ports, if it can take any. A copy that is `live` takes only those that it has already.
pub fn accept(offer: &str, desired: &Value, live: Option<&Value>) -> Option<Value> {
    let spec = &desired["spec"];
    // An override may have changed the type.
    let allocates =
        spec["type"] == "NodePort" || spec["type"] == "LoadBalancer" && spec["allocateLoadBalancerNodePorts"] != false;
    let uses = |it: &Value, number: u16| it.items(&["spec", "ports"]).iter().any(|port| port["nodePort"] == number);
    let entries = offer.split(',').filter_map(|entry| entry.split_once('='));
    let numbers: BTreeMap<&str, u16> = entries
        .filter_map(|(label, number)| Some((label, number.parse().ok()?)))
        .filter(|(_, number)| allocates && !uses(desired, *number) && live.is_none_or(|live| uses(live, *number)))
        .collect();
    let mut service = desired.clone();
    for port in service.items_mut(&["spec", "ports"]).iter_mut().filter(|port| port["nodePort"].is_null()) {
        let number = numbers.get(label(port).as_str()).copied();
        port.set(&["nodePort"], number);
    }
    (service != *desired).then_some(service)
}

/// `desired` with the ports that a copy has where none was written. Whether the hub or the member chose them, they are right.
pub fn as_in(live: &Value, desired: &Value) -> Option<Value> {
    let is_service = desired["apiVersion"] == "v1" && desired["kind"] == "Service";
    let ports = live.items(&["spec", "ports"]).iter().filter(|_| is_service);
    let entries = Vec::from_iter(ports.map(|port| format!("{}={}", label(port), port["nodePort"])));
    accept(&entries.join(","), desired, Some(live))
}

fn label(port: &Value) -> String {
    format!("{}/{}", port["port"], port["protocol"].as_str().unwrap_or("TCP"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn service(kind: &str, [tcp, udp]: [Option<u16>; 2]) -> Value {
        let mut ports = [json!({"port": 53}), json!({"port": 53, "protocol": "UDP"})];
        ports[0].set(&["nodePort"], tcp);
        ports[1].set(&["nodePort"], udp);
        json!({"spec": {"type": kind, "ports": ports}})
    }

    #[test]
    fn only_the_ports_that_the_hub_chose_are_offered() {
        let mut template = service("NodePort", [Some(30_001), Some(31_000)]);
        assert_eq!(offer_of(&template), None);
        template.set(&["metadata", "annotations", ALLOCATED_NODE_PORTS], "31000");
        assert_eq!(offer_of(&template).as_deref(), Some("53/UDP=31000"));
    }

    #[test]
    fn an_offer_changes_no_port_that_was_written_or_that_a_copy_has() {
        let (a, b, own) = (Some(31_000), Some(32_000), Some(30_500));
        for (kind, written, live, sent) in [
            ("NodePort", [None, None], None, Some([a, b])),
            ("LoadBalancer", [own, None], None, Some([own, b])),
            ("NodePort", [b, None], None, None),
            ("ClusterIP", [None, None], None, None),
            ("NodePort", [None, None], Some([a, own]), Some([a, None])),
            ("NodePort", [None, None], Some([own, None]), None),
        ] {
            let live = live.map(|ports| service(kind, ports));
            let accepted = accept("53/TCP=31000,53/UDP=32000,junk", &service(kind, written), live.as_ref());
            assert_eq!(accepted, sent.map(|ports| service(kind, ports)), "{kind} {written:?} {live:?}");
        }
    }
}
