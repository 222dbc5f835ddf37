//! The text of a node's config files and systemd units.

use flotilla_api::codec::to_yaml;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{CONFIG_DIR, Cluster, DATA_DIR, ETCD_CONFIG, ETCD_DATA_DIR, Init, Node, UNIT_DIR};

const SANDBOX: &str = include_str!("units/sandbox.conf");
pub(super) const HEADING: &str = "# Written by `flotilla init`.\n";

/// Each file's path and text.
pub fn node(init: &Init, node: &Node, etcd_token: &str) -> Vec<(String, String)> {
    let config = |path: String, value| (path, format!("{HEADING}{}", to_yaml(&value)));
    let unit = |name, text: &str| (format!("{UNIT_DIR}/{name}"), format!("{HEADING}{text}\n{SANDBOX}"));
    let mut files = vec![
        config(format!("{CONFIG_DIR}/serve.yaml"), serve(init, node)),
        config(format!("{CONFIG_DIR}/proxy.yaml"), proxy(&init.cluster, node)),
        unit("flotilla.service", include_str!("units/flotilla.service")),
        unit("flotilla-proxy.service", include_str!("units/flotilla-proxy.service")),
    ];
    if init.cluster.runs_etcd {
        files.push(config(ETCD_CONFIG.into(), etcd(&init.cluster, node, etcd_token)));
        files.push(unit("flotilla-etcd.service", include_str!("units/flotilla-etcd.service")));
    }
    files
}

pub fn cluster(cluster: &Cluster) -> String {
    format!("{HEADING}{}", to_yaml(&json!(cluster)))
}

fn serve(init: &Init, node: &Node) -> Value {
    let Init { cluster, outer_etcd, .. } = init;
    let own_etcd = cluster.nodes_from(node).map(|node| node.url(cluster.ports.etcd_client));
    let mut config = json!({
        "data-dir": DATA_DIR,
        "listen": node.at(cluster.ports.replica),
        "advertise-url": Vec::from_iter(init.urls(node).iter().map(ToString::to_string)),
        "tls-san": Vec::from_iter(init.names().iter().map(ToString::to_string)),
        "accept-proxy-protocol-from": Vec::from_iter(cluster.nodes.iter().map(|it| IpNet::from(it.address).to_string())),
        // Long enough for every proxy to have checked twice.
        "shutdown-delay-duration": "3s",
        "etcd-servers": outer_etcd.as_ref().map_or_else(|| own_etcd.collect(), |etcd| etcd.servers.clone()),
    });
    if outer_etcd.as_ref().is_none_or(|etcd| etcd.ca.is_some()) {
        config["etcd-cafile"] = etcd_file("ca.crt");
    }
    if outer_etcd.as_ref().is_none_or(|etcd| etcd.client.is_some()) {
        (config["etcd-certfile"], config["etcd-keyfile"]) = (etcd_file("client.crt"), etcd_file("client.key"));
    }
    if cluster.runs_etcd {
        config["etcd-defragment-interval"] = "20m".into();
    }
    if let Some(prefix) = outer_etcd.as_ref().and_then(|etcd| etcd.prefix.as_deref()) {
        config["etcd-prefix"] = prefix.into();
    }
    config
}

fn proxy(cluster: &Cluster, node: &Node) -> Value {
    let servers = cluster.nodes_from(node).map(|node| json!({"address": node.at(cluster.ports.replica)}));
    json!({
        "threads": 2,
        // Watches never finish by themselves, and their clients have other nodes.
        "drainTimeout": "5s",
        "listeners": [{"name": "api", "listen": cluster.proxy_socket(node), "pool": "replicas"}],
        "pools": [{
            "name": "replicas",
            "balance": "leastConnections",
            "connectTimeout": "1s",
            "sendProxyProtocol": "v2",
            "check": {
                "type": "https",
                "path": "/readyz",
                // Clients verify the replica themselves, and so the proxy reads nothing in the data directory.
                "insecureSkipVerify": true,
                "interval": "1s",
                "timeout": "1500ms",
                // More than an election in etcd takes, during which no replica is ready.
                "fall": 3,
                "rise": 1,
            },
            "servers": Vec::from_iter(servers),
        }],
    })
}

fn etcd(cluster: &Cluster, node: &Node, token: &str) -> Value {
    let (client, peer) = (node.url(cluster.ports.etcd_client), node.url(cluster.ports.etcd_peer));
    let members = cluster.nodes.iter().map(|node| format!("{}={}", node.name, node.url(cluster.ports.etcd_peer)));
    let security = json!({
        "cert-file": etcd_file("member.crt"),
        "key-file": etcd_file("member.key"),
        "trusted-ca-file": etcd_file("ca.crt"),
        "client-cert-auth": true,
    });
    json!({
        "name": node.name,
        "data-dir": ETCD_DATA_DIR,
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": Vec::from_iter(members).join(","),
        "initial-cluster-token": token,
        "initial-cluster-state": "new",
        "client-transport-security": security,
        "peer-transport-security": security,
        // etcd's default is 1000. When its leader dies with ours, recovery waits up to three times this long.
        "heartbeat-interval": 50,
        "election-timeout": 300,
        "pre-vote": true,
        // The most that etcd advises. Its default of 2 GiB is too little for the largest fleets.
        "quota-backend-bytes": 8_u64 << 30,
        // As from 3.6. Before, etcd holds the last 100,000 writes in memory, whatever their size.
        "snapshot-count": 10_000,
        "logger": "zap",
    })
}

fn etcd_file(name: &str) -> Value {
    format!("{DATA_DIR}/pki/etcd/{name}").into()
}
