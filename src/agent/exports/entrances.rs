//! The ways into a Service from outside its cluster: node ports and load balancers. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::{Endpoint, Group, Port, Via};
use serde_json::Value;

/// For each Service. Any node leads to every pod, so more would only add checks and writes.
const MAX_NODES: usize = 64;
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The nodes that may take traffic, by name.
pub type Nodes = BTreeMap<String, IpAddr>;

/// `None` if the node should take no traffic.
pub fn address_of(node: &Value) -> Option<IpAddr> {
    let is_ready =
        node.items(&["status", "conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
    let is_leaving = !node.at(&["metadata", "deletionTimestamp"]).is_null();
    let first = |kind: &str| {
        let mut addresses = node.items(&["status", "addresses"]).iter().filter(|address| address["type"] == kind);
        addresses.find_map(|address| address.text(&["address"]).parse::<IpAddr>().ok())
    };
    first("InternalIP")
        .or_else(|| first("ExternalIP"))
        .filter(|_| is_ready && !is_leaving && node.label(EXCLUDED).is_none())
}

pub fn node_ports(service: &Value, slices: &[Value], nodes: &Nodes) -> Vec<Group> {
    let endpoints = slices.iter().flat_map(|slice| slice.items(&["endpoints"]));
    let hosts: BTreeSet<_> =
        endpoints.filter(|one| one["conditions"]["ready"] != false).map(|one| one.text(&["nodeName"])).collect();
    let forwards = service["spec"]["externalTrafficPolicy"] != "Local";
    let mut chosen: Vec<_> = nodes.iter().filter(|(name, _)| forwards || hosts.contains(name.as_str())).collect();
    // Each Service draws its own nodes, and keeps them as others come and go.
    chosen.sort_by_cached_key(|(name, _)| {
        let mut hasher = DefaultHasher::new();
        (service.namespace(), service.name(), name).hash(&mut hasher);
        hasher.finish()
    });
    groups(service, Via::NodePort, "nodePort", chosen.into_iter().take(MAX_NODES).map(|(_, ip)| ip.to_string()))
}

pub fn load_balancers(service: &Value) -> Vec<Group> {
    let points = service.items(&["status", "loadBalancer", "ingress"]).iter();
    let addresses = points.filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str()));
    groups(service, Via::LoadBalancer, "port", addresses.map(str::to_owned))
}

/// One for each address. A report merges them.
fn groups(service: &Value, via: Via, number: &str, addresses: impl Iterator<Item = String>) -> Vec<Group> {
    let ports: Vec<_> = service.items(&["spec", "ports"]).iter().filter_map(|port| Port::of(port, number)).collect();
    let group = |address: String| {
        let address_type = match address.parse::<IpAddr>() {
            Ok(IpAddr::V4(_)) => "IPv4",
            Ok(IpAddr::V6(_)) => "IPv6",
            Err(_) => "FQDN",
        };
        Group {
            via,
            address_type: address_type.into(),
            ports: ports.clone(),
            endpoints: vec![Endpoint::ready_at(address)],
        }
    };
    addresses.filter(|_| !ports.is_empty()).map(group).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_local_service_is_entered_only_where_a_pod_is_ready_and_any_other_at_a_steady_few_nodes() {
        let mut nodes: Nodes = (1..=200).map(|n| (format!("node-{n}"), IpAddr::from([10, 0, 0, n]))).collect();
        let endpoint = |node, ready| json!({"nodeName": node, "conditions": {"ready": ready}});
        let slices = [json!({"endpoints": [endpoint("node-1", false), endpoint("node-2", true)]})];
        let entrances = |policy: &str, nodes: &Nodes| {
            let ports = json!([{"port": 80, "nodePort": 30080, "protocol": "TCP"}]);
            let service = json!({"spec": {"externalTrafficPolicy": policy, "ports": ports}});
            let entrance = |group: Group| format!("{}:{}", group.endpoints[0].addresses[0], group.ports[0].port);
            BTreeSet::from_iter(node_ports(&service, &slices, nodes).into_iter().map(entrance))
        };
        assert_eq!(entrances("Local", &nodes), ["10.0.0.2:30080".to_owned()].into());
        let before = entrances("Cluster", &nodes);
        nodes.pop_first();
        assert_eq!(before.len(), MAX_NODES);
        assert!(before.difference(&entrances("Cluster", &nodes)).count() <= 1);
    }
}
