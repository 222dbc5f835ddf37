//! The nodes of a hub and their ports, as `cluster.yaml` records them. Every address is derived from these.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use flotilla_api::codec;
use flotilla_ops::status::Place;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub ports: Ports,
    /// False if etcd is someone else's.
    pub runs_etcd: bool,
    /// Whose copy of the file this is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub this_node: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub name: String,
    pub address: IpAddr,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Ports {
    pub proxy: u16,
    pub replica: u16,
    pub etcd_client: u16,
    pub etcd_peer: u16,
}

impl Cluster {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let documents = codec::yaml_documents(&fs::read(path)?)?;
            let cluster: Self = serde_json::from_value(documents.into_iter().next().context("it is empty")?)?;
            cluster.validate().map(|()| cluster)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub(super) fn validate(&self) -> Result<()> {
        let count = self.nodes.len();
        ensure!(count > 0, "there must be a node");
        ensure!(
            !self.runs_etcd || count % 2 == 1,
            "etcd needs a majority, so {count} nodes survive no more failures than {}: give an odd number, such as 3",
            count - 1
        );
        let (mut names, mut addresses) = (HashSet::new(), HashSet::new());
        for Node { name, address } in &self.nodes {
            ensure!(names.insert(name), "two nodes are named {name}");
            ensure!(addresses.insert(address), "two nodes have the address {address}");
        }
        let kinds = HashSet::<_>::from_iter(addresses.iter().map(|address| (address.is_ipv4(), address.is_loopback())));
        ensure!(kinds.len() == 1, "the nodes could not reach each other: do not mix IPv4, IPv6 and loopback addresses");
        let Ports { proxy, replica, etcd_client, etcd_peer } = self.ports;
        let ports = HashSet::from([proxy, replica, etcd_client, etcd_peer, 0]);
        ensure!(ports.len() == 5, "the ports must differ from each other, and from 0");
        Ok(())
    }

    pub fn places(&self) -> Vec<Place> {
        let Ports { replica, proxy, .. } = self.ports;
        let place =
            |node: &Node| Place { name: node.name.clone(), url: node.url(replica), proxy: Some(node.url(proxy)) };
        self.nodes.iter().map(place).collect()
    }

    pub(super) fn own_node(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| Some(&node.name) == self.this_node.as_ref())
    }

    /// Each address that `node` listens on, with what it is for.
    pub(super) fn sockets(&self, node: &Node) -> Vec<(&'static str, SocketAddr)> {
        let Ports { replica, etcd_client, etcd_peer, .. } = self.ports;
        let mut sockets = vec![("the replica", node.at(replica)), ("the proxy", self.proxy_socket(node))];
        if self.runs_etcd {
            sockets.extend([("etcd's clients", node.at(etcd_client)), ("etcd's peers", node.at(etcd_peer))]);
        }
        sockets
    }

    /// Every interface, so that a floating address works the moment that it arrives. Nodes on loopback addresses
    /// share one machine, and keep to their own.
    pub(super) fn proxy_socket(&self, node: &Node) -> SocketAddr {
        let address = match node.address {
            address if address.is_loopback() => address,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        (address, self.ports.proxy).into()
    }

    /// Starting with `node`, so that it talks to itself while it can, and the others do not all fall back on one.
    pub(super) fn nodes_from<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().cycle().skip_while(|other| other.name != node.name).take(self.nodes.len())
    }
}

impl Node {
    pub fn at(&self, port: u16) -> SocketAddr {
        (self.address, port).into()
    }

    pub fn url(&self, port: u16) -> String {
        format!("https://{}", self.at(port))
    }
}

impl FromStr for Node {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, address) = text.split_once('=').ok_or("expected NAME=IP, such as a=192.0.2.11")?;
        let (name, address) = (name.trim(), address.trim());
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.len() > 63 {
            return Err("a node's name is up to 63 letters, digits and '-'");
        }
        let address = address.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified() && !ip.is_multicast());
        let address = address.ok_or("expected the node's own IP address, with no port; names go in --tls-san")?;
        Ok(Self { name: name.into(), address })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_that_could_not_work_is_refused() {
        let cases = [
            ("a=192.0.2.1 b=192.0.2.2", "odd number"),
            ("a=192.0.2.1 a=192.0.2.2 c=192.0.2.3", "named a"),
            ("a=192.0.2.1 b=192.0.2.1 c=192.0.2.3", "address 192.0.2.1"),
            ("a=192.0.2.1 b=2001:db8::2 c=192.0.2.3", "do not mix"),
            ("a=127.0.0.1 b=192.0.2.2 c=192.0.2.3", "do not mix"),
            ("192.0.2.1", "NAME=IP"),
            ("../a=192.0.2.1", "a node's name"),
            ("a=192.0.2.1:443", "no port"),
            ("a=0.0.0.0", "own IP address"),
        ];
        for (nodes, cause) in cases {
            let ports = Ports { proxy: 1, replica: 2, etcd_client: 3, etcd_peer: 4 };
            let nodes = nodes.split(' ').map(str::parse).collect::<Result<_, _>>().map_err(anyhow::Error::msg);
            let outcome = nodes.and_then(|nodes| Cluster { nodes, ports, runs_etcd: true, this_node: None }.validate());
            assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
