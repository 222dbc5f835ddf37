//! From a Service's collected EndpointSlices and a policy to groups of addresses. No I/O.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::karmada::service::{CLUSTER_LABEL, SERVICE_LABEL, VIA_LABEL};
use flotilla_api::mcs::IMPORT_ONLY;
use flotilla_api::traffic::{AUTH_FOR, INGRESS_ADDRESS, INGRESS_HOSTS};
use serde_json::Value;

use super::{Group, Policy, Port, Via, family};
use crate::compact::{Id, Shared, exactly, shared};

#[derive(PartialEq)]
pub(super) struct Service {
    pub family: Id,
    pub ports: Arc<Ports>,
    pub auth_for: Box<str>,
    /// Whether a ServiceImport has made it.
    pub is_derived: bool,
}

/// Those of TCP.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Ports(Box<[NamedPort]>);

#[derive(PartialEq, Eq, Hash)]
pub(super) struct NamedPort {
    pub name: Box<str>,
    number: u16,
    pub is_http2: bool,
}

#[derive(PartialEq)]
pub(super) struct Slice {
    pub service: Id,
    pub family: Id,
    pub cluster: Arc<str>,
    /// Whether it is from an export that was made in the member.
    pub is_import_only: bool,
    via: Option<Via>,
    ports: Arc<Ports>,
    is_ipv6: bool,
    /// Those that can serve, and whether each is ready. The others among them are shutting down.
    hosts: Box<[(Host, bool)]>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Host {
    Address(IpAddr),
    Name(Box<str>),
}

/// `ingress` gives the addresses of a cluster's own ingress, and `look_up` those of a host.
pub(super) fn groups(
    slices: &[&Slice],
    port: &str,
    policy: &Policy,
    ingress: impl Fn(&str) -> Vec<(String, u16)>,
    look_up: impl Fn(&str) -> Vec<IpAddr>,
) -> Result<Vec<Group>, String> {
    let clusters: BTreeSet<_> = slices.iter().map(|slice| &*slice.cluster).collect();
    // As kube-proxy does, fall back on pods that are shutting down only if none is ready.
    for must_be_ready in [true, false] {
        let (mut groups, mut closed) = (Vec::new(), None);
        for &cluster in &clusters {
            let hosts = |via| hosts(slices, cluster, via, port, must_be_ready);
            let pods = hosts(Via::Pods);
            let weight = match policy.weights.is_empty() {
                true => pods.len() as u32,
                false => policy.weights.get(cluster).copied().unwrap_or(1),
            };
            if pods.is_empty() || weight == 0 {
                continue;
            }
            let hosts = match policy.via {
                Via::Pods => pods,
                Via::Ingress => ingress(cluster).into_iter().map(|(host, port)| (Host::of(&host), port)).collect(),
                via => hosts(via),
            };
            closed = closed.or(hosts.is_empty().then_some(cluster));
            let mut addresses = Vec::with_capacity(hosts.len());
            for (host, port) in hosts {
                match host {
                    Host::Address(ip) => addresses.push(SocketAddr::new(ip, port)),
                    Host::Name(name) => {
                        addresses.extend(look_up(&name).into_iter().map(|ip| SocketAddr::new(ip, port)))
                    }
                }
            }
            if !addresses.is_empty() {
                groups.push(Group {
                    cluster: shared(cluster),
                    weight,
                    standby: policy.standby.contains(cluster),
                    addresses: exactly(addresses),
                });
            }
        }
        match (closed, policy.via) {
            _ if !groups.is_empty() => return Ok(groups),
            (Some(cluster), Via::Ingress) => {
                return Err(format!(
                    "Cluster {cluster} needs the annotation {INGRESS_ADDRESS}, and this host in {INGRESS_HOSTS}"
                ));
            }
            (Some(cluster), via) => return Err(format!("the Service has no {via:?} address in cluster {cluster}")),
            (None, _) => {}
        }
    }
    Ok(Vec::new())
}

/// Each once. A dual-stack Service lists every pod twice, so its IPv4 half stands for it.
fn hosts(slices: &[&Slice], cluster: &str, via: Via, port: &str, must_be_ready: bool) -> Vec<(Host, u16)> {
    let mut families = [BTreeSet::new(), BTreeSet::new()];
    for slice in slices.iter().filter(|slice| *slice.cluster == *cluster && slice.via == Some(via)) {
        let Some(NamedPort { number, .. }) = slice.ports.0.iter().find(|own| *own.name == *port) else { continue };
        let usable = slice.hosts.iter().filter(|(_, is_ready)| *is_ready || !must_be_ready);
        families[usize::from(slice.is_ipv6)].extend(usable.map(|(host, _)| (host.clone(), *number)));
    }
    families.into_iter().find(|family| !family.is_empty()).into_iter().flatten().collect()
}

impl Service {
    pub fn read(service: &Value) -> Self {
        Self {
            family: family(service.namespace(), service.name()),
            ports: Ports::of(service.items(&["spec", "ports"])),
            auth_for: service.annotation(AUTH_FOR).unwrap_or_default().into(),
            is_derived: service.items(&["metadata", "ownerReferences"]).iter().any(|it| it["kind"] == "ServiceImport"),
        }
    }
}

impl Ports {
    fn of(ports: &[Value]) -> Arc<Self> {
        static ALL: Shared<Ports> = Shared::new();
        let tcp = ports.iter().filter(|port| matches!(port.text(&["protocol"]), "" | "TCP"));
        let named = |port: &Value| {
            let number = u16::try_from(port["port"].as_u64()?).ok()?;
            let is_http2 = port["appProtocol"] == "kubernetes.io/h2c";
            Some(NamedPort { name: port.text(&["name"]).into(), number, is_http2 })
        };
        ALL.get(Self(exactly(tcp.filter_map(named))))
    }

    pub fn find(&self, port: &Port) -> Option<&NamedPort> {
        self.0.iter().find(|own| match port {
            Port::Number(wanted) => *wanted == own.number,
            Port::Name(wanted) => **wanted == *own.name,
        })
    }
}

impl Host {
    fn of(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Name(text.into()), Self::Address)
    }
}

impl Slice {
    pub fn read(slice: &Value) -> Self {
        let host = |endpoint: &Value| {
            let is_ready = endpoint["conditions"]["ready"] != false;
            let host = Host::of(endpoint["addresses"][0].as_str()?);
            (is_ready || endpoint["conditions"]["serving"] == true).then_some((host, is_ready))
        };
        let via = slice.label(VIA_LABEL).unwrap_or_default();
        let service = slice.label(SERVICE_LABEL).unwrap_or_default();
        Self {
            service: Id::of(slice.namespace(), service),
            family: family(slice.namespace(), service),
            cluster: shared(slice.label(CLUSTER_LABEL).unwrap_or_default()),
            is_import_only: via.starts_with(IMPORT_ONLY),
            via: Via::named(via.trim_start_matches(IMPORT_ONLY)),
            ports: Ports::of(slice.items(&["ports"])),
            is_ipv6: slice["addressType"] == "IPv6",
            hosts: exactly(slice.items(&["endpoints"]).iter().filter_map(host)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slice(cluster: &str, via: &str, port: u16, hosts: &[&str], conditions: Value) -> Slice {
        let endpoints: Vec<_> =
            hosts.iter().map(|host| json!({"addresses": [host], "conditions": conditions})).collect();
        Slice::read(&json!({
            "metadata": {"labels": {CLUSTER_LABEL: cluster, VIA_LABEL: via}},
            "addressType": if hosts[0].contains(':') { "IPv6" } else { "IPv4" },
            "ports": [{"name": "other", "port": 1}, {"name": "http", "port": port}], "endpoints": endpoints,
        }))
    }

    #[test]
    fn a_policy_chooses_the_shares_and_the_way() {
        let slices = [
            slice("a", "Pods", 8080, &["10.1.0.1", "10.1.0.2"], json!({"ready": true})),
            slice("a", "Pods", 8080, &["10.1.0.2"], json!({})),
            slice("a", "Pods", 8080, &["fd00::1", "fd00::2"], json!({})),
            slice("a", "NodePort", 30001, &["192.0.2.1"], json!({})),
            slice("b", "Pods", 80, &["10.2.0.1"], json!({})),
            slice("b", "Pods", 80, &["10.2.0.2"], json!({"ready": false})),
            slice("c", "Pods", 80, &["10.3.0.1"], json!({"ready": false, "serving": true})),
            slice("c", "NodePort", 30003, &["192.0.2.3"], json!({})),
        ];
        for (policy, wanted) in [
            (json!({}), "a*2[10.1.0.1:8080, 10.1.0.2:8080] b*1[10.2.0.1:80]"),
            (json!({"weights": {"b": 9}, "standby": ["b"]}), "a*1[10.1.0.1:8080, 10.1.0.2:8080] (b)*9[10.2.0.1:80]"),
            (json!({"weights": {"a": 0, "b": 0}}), "c*1[10.3.0.1:80]"),
            (json!({"weights": {"a": 0, "b": 0, "c": 0}}), ""),
            (json!({"via": "NodePort"}), "a*2[192.0.2.1:30001]"),
            (json!({"via": "Ingress"}), "b*1[192.0.2.9:80]"),
            (json!({"via": "LoadBalancer"}), "the Service has no LoadBalancer address in cluster a"),
        ] {
            let ingress = |cluster: &str| Vec::from_iter((cluster == "b").then(|| ("192.0.2.9".to_owned(), 80)));
            let policy = serde_json::from_value(policy).unwrap();
            let found = groups(&Vec::from_iter(&slices), "http", &policy, ingress, |host| vec![host.parse().unwrap()]);
            let spell = |Group { cluster, weight, standby, addresses }| match standby {
                true => format!("({cluster})*{weight}{addresses:?}"),
                false => format!("{cluster}*{weight}{addresses:?}"),
            };
            let text = found.map(|groups| groups.into_iter().map(spell).collect::<Vec<_>>().join(" "));
            assert_eq!(text.unwrap_or_else(|error| error), wanted);
        }
    }
}
