//! From a Service's collected EndpointSlices and a policy to groups of addresses. No I/O.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use flotilla_api::json::Json;
use flotilla_api::karmada::service::{CLUSTER_LABEL, SERVICE_LABEL, VIA_LABEL};
use flotilla_api::mcs::IMPORT_ONLY;
use flotilla_api::traffic::{AUTH_FOR, INGRESS_ADDRESS, INGRESS_HOSTS};
use serde_json::Value;

use super::{Group, Policy, Port, ServiceKey, Via};

#[derive(PartialEq)]
pub(super) struct Service {
    pub key: ServiceKey,
    pub ports: Ports,
    pub auth_for: Box<str>,
    /// Whether a ServiceImport has made it.
    pub is_derived: bool,
}

/// Those of TCP.
#[derive(PartialEq)]
pub(super) struct Ports(Box<[NamedPort]>);

#[derive(PartialEq)]
pub(super) struct NamedPort {
    pub name: Box<str>,
    number: u16,
    pub is_http2: bool,
}

#[derive(PartialEq)]
pub(super) struct Slice {
    pub service: ServiceKey,
    pub cluster: String,
    /// Whether it is from an export that was made in the member.
    pub is_import_only: bool,
    via: Option<Via>,
    ports: Ports,
    is_ipv6: bool,
    /// Those that can serve, and whether each is ready. The others among them are shutting down.
    hosts: Box<[(String, bool)]>,
}

/// `ingress` gives the addresses of a cluster's own ingress, and `look_up` those of a host.
pub(super) fn groups(
    slices: &[&Slice],
    port: &str,
    policy: &Policy,
    ingress: impl Fn(&str) -> Vec<(String, u16)>,
    look_up: impl Fn(&str) -> Vec<IpAddr>,
) -> Result<Vec<Group>, String> {
    let clusters: BTreeSet<_> = slices.iter().map(|slice| slice.cluster.as_str()).collect();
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
                Via::Ingress => ingress(cluster),
                via => hosts(via),
            };
            closed = closed.or(hosts.is_empty().then_some(cluster));
            let addresses: Vec<_> = hosts
                .iter()
                .flat_map(|(host, port)| look_up(host).into_iter().map(move |ip| SocketAddr::new(ip, *port)))
                .collect();
            if !addresses.is_empty() {
                groups.push(Group {
                    cluster: cluster.into(),
                    weight,
                    standby: policy.standby.contains(cluster),
                    addresses,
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
fn hosts(slices: &[&Slice], cluster: &str, via: Via, port: &str, must_be_ready: bool) -> Vec<(String, u16)> {
    let mut families = [BTreeSet::new(), BTreeSet::new()];
    for slice in slices.iter().filter(|slice| slice.cluster == cluster && slice.via == Some(via)) {
        let Some(NamedPort { number, .. }) = slice.ports.0.iter().find(|own| *own.name == *port) else { continue };
        let usable = slice.hosts.iter().filter(|(_, is_ready)| *is_ready || !must_be_ready);
        families[usize::from(slice.is_ipv6)].extend(usable.map(|(host, _)| (host.clone(), *number)));
    }
    families.into_iter().find(|family| !family.is_empty()).into_iter().flatten().collect()
}

impl Service {
    pub fn read(service: &Value) -> Self {
        Self {
            key: (service.namespace().into(), service.name().into()),
            ports: Ports::of(service.items(&["spec", "ports"])),
            auth_for: service.annotation(AUTH_FOR).unwrap_or_default().into(),
            is_derived: service.items(&["metadata", "ownerReferences"]).iter().any(|it| it["kind"] == "ServiceImport"),
        }
    }
}

impl Ports {
    fn of(ports: &[Value]) -> Self {
        let tcp = ports.iter().filter(|port| matches!(port.text(&["protocol"]), "" | "TCP"));
        let named = |port: &Value| {
            let number = u16::try_from(port["port"].as_u64()?).ok()?;
            let is_http2 = port["appProtocol"] == "kubernetes.io/h2c";
            Some(NamedPort { name: port.text(&["name"]).into(), number, is_http2 })
        };
        Self(tcp.filter_map(named).collect())
    }

    pub fn find(&self, port: &Port) -> Option<&NamedPort> {
        self.0.iter().find(|own| match port {
            Port::Number(wanted) => *wanted == own.number,
            Port::Name(wanted) => **wanted == *own.name,
        })
    }
}

impl Slice {
    pub fn read(slice: &Value) -> Self {
        let host = |endpoint: &Value| {
            let is_ready = endpoint["conditions"]["ready"] != false;
            let host = endpoint["addresses"][0].as_str()?.to_owned();
            (is_ready || endpoint["conditions"]["serving"] == true).then_some((host, is_ready))
        };
        let via = slice.label(VIA_LABEL).unwrap_or_default();
        Self {
            service: (slice.namespace().into(), slice.label(SERVICE_LABEL).unwrap_or_default().into()),
            cluster: slice.label(CLUSTER_LABEL).unwrap_or_default().into(),
            is_import_only: via.starts_with(IMPORT_ONLY),
            via: Via::named(via.trim_start_matches(IMPORT_ONLY)),
            ports: Ports::of(slice.items(&["ports"])),
            is_ipv6: slice["addressType"] == "IPv6",
            hosts: slice.items(&["endpoints"]).iter().filter_map(host).collect(),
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
