//! How traffic for one Service is shared among the clusters that run it, and by which way it gets there.

pub mod annotations;
pub mod gateway;
pub mod hosts;
pub mod rules;
pub mod template;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

/// On a MultiClusterIngress: `east=3,west=1`.
pub const WEIGHTS: &str = "flotilla.io/cluster-weights";
/// On a MultiClusterIngress: `north,south`.
pub const STANDBY: &str = "flotilla.io/standby-clusters";
/// On a MultiClusterIngress: the name of a [`Via`].
pub const VIA: &str = "flotilla.io/via";
/// On a Cluster: where its own ingress listens, as `HOST:PORT`, or several with commas.
pub const INGRESS_ADDRESS: &str = "flotilla.io/ingress-address";
/// Beside it: the hosts for which that may be asked, with commas. It may serve others that are not for the public.
pub const INGRESS_HOSTS: &str = "flotilla.io/ingress-hosts";
/// On a Service: the other namespaces whose routes may ask it about their visitors, with commas, or `*`.
pub const AUTH_FOR: &str = "flotilla.io/auth-for";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub via: Via,
    /// If empty, a cluster weighs as much as it has ready pods. Otherwise one that is not listed weighs 1.
    pub weights: BTreeMap<String, u32>,
    pub standby: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum Via {
    #[default]
    Pods,
    NodePort,
    LoadBalancer,
    Ingress,
}

impl Policy {
    /// Takes in one annotation, and says whether it is one of a policy's. The error says what it must look like.
    pub fn read(&mut self, annotation: &str, text: &str) -> Result<bool, &'static str> {
        match annotation {
            VIA => self.via = Via::named(text).ok_or("must be Pods, NodePort, LoadBalancer or Ingress")?,
            WEIGHTS => self.weights = weights(text).ok_or("must be like east=3,west=1, with each cluster once")?,
            STANDBY => {
                let names: Option<_> = list(text).map(cluster_name).collect();
                self.standby = names.ok_or("must be names of clusters, with commas between them")?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Via {
    pub fn named(name: &str) -> Option<Self> {
        Self::deserialize(serde_json::Value::from(name)).ok()
    }
}

/// The hosts and ports in a Cluster's [`INGRESS_ADDRESS`].
pub fn ingress_addresses(text: &str) -> Option<Vec<(String, u16)>> {
    let address = |item: &str| {
        if let Ok(address) = item.parse::<std::net::SocketAddr>() {
            return Some((address.ip().to_string(), address.port()));
        }
        let (host, port) = item.split_once(':')?;
        is_host_name(host).then_some((host.to_owned(), port.parse().ok()?))
    };
    list(text).map(|item| address(item).filter(|(_, port)| *port != 0)).collect()
}

/// Whether a Cluster's [`INGRESS_HOSTS`] cover a host. As in an Ingress, `*.` stands for one label. `*` alone is any host.
pub fn lists_host(hosts: &str, host: &str) -> bool {
    let domain = host.split_once('.').map(|(_, domain)| domain);
    list(hosts).any(|item| item == "*" || item == host || item.strip_prefix("*.").is_some_and(|it| Some(it) == domain))
}

pub fn is_host_name(text: &str) -> bool {
    text.split('.').all(|label| cluster_name(label).is_some())
}

fn weights(text: &str) -> Option<BTreeMap<String, u32>> {
    let weight = |item: &str| {
        let (cluster, weight) = item.split_once('=')?;
        Some((cluster_name(cluster.trim())?, weight.trim().parse::<u32>().ok()?))
    };
    let weights: BTreeMap<_, _> = list(text).map(weight).collect::<Option<_>>()?;
    (weights.len() == list(text).count()).then_some(weights)
}

fn cluster_name(text: &str) -> Option<String> {
    let is_name = !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_name.then(|| text.to_owned())
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn annotations_are_read_or_refused() {
        let mut policy = Policy::default();
        for (annotation, text) in [(WEIGHTS, " east = 3, west=0,"), (STANDBY, "north"), (VIA, "NodePort")] {
            assert_eq!(policy.read(annotation, text), Ok(true));
        }
        let wanted = serde_json::json!({"via": "NodePort", "weights": {"east": 3, "west": 0}, "standby": ["north"]});
        assert_eq!(policy, Policy::deserialize(wanted).unwrap());
        for (annotation, text) in
            [(WEIGHTS, "east"), (WEIGHTS, "east=-1"), (WEIGHTS, "a=1,a=2"), (STANDBY, "a b"), (VIA, "pods")]
        {
            assert!(policy.read(annotation, text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_members_ingress_is_asked_only_for_listed_hosts() {
        let hosts = ["a.example", "b.example", "x.shop.example", "x.y.shop.example", "shop.example"];
        assert_eq!(hosts.map(|host| lists_host("a.example, *.shop.example", host)), [true, false, true, false, false]);
        assert_eq!(["", "*"].map(|listed| lists_host(listed, "a.example")), [false, true]);
    }

    #[test]
    fn an_ingress_address_has_a_port() {
        let wanted = vec![("::1".to_owned(), 80), ("in.example.com".to_owned(), 8080)];
        assert_eq!(ingress_addresses("[::1]:80, in.example.com:8080"), Some(wanted));
        for text in ["192.0.2.1", "192.0.2.1:0", "http://a:80", ":80"] {
            assert_eq!(ingress_addresses(text), None, "{text}");
        }
    }
}
