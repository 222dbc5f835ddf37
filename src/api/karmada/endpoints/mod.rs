//! How a member's endpoints reach the hub: the hub asks with a Work that carries no copy, and the agent answers in
//! that Work's status. So an agent needs no further rights, and its word on a Service counts only if it was asked.
//!
//! A [`Report`] is made only by [`Report::new`], on both sides, so it holds nothing that an API server would refuse.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::work::{ManifestStatus, ResourceIdentifier, WorkStatus};
use crate::json::Json;
use crate::selector::{is_dns_subdomain, is_label_key};

/// A label on a Work: the Service whose endpoints it asks for. Its namespace is in [`NAMESPACE_LABEL`].
pub const COLLECT_LABEL: &str = "flotilla.io/collect";
/// A label on a Work: the Service whose endpoints it carries.
pub const CARRIES_LABEL: &str = "flotilla.io/endpoints-of";
/// A label on a Work: the namespace of the object that it carries.
pub const NAMESPACE_LABEL: &str = "flotilla.io/template-namespace";

/// For one Service in one cluster. It keeps a report well under the store's limit on one object.
pub const MAX_ENDPOINTS: usize = 5000;
const MAX_GROUPS: usize = 32;
const MAX_SOURCES: usize = 100;
pub const MAX_PORTS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    groups: Vec<Group>,
    /// How many endpoints were over the limits.
    omitted: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sources: Vec<Source>,
}

/// One of the member's own slices, whose name Kubernetes made up from the Service's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    /// What follows the Service's name and a dash.
    pub suffix: String,
    pub address_type: String,
}

/// The endpoints that share a way in and a list of ports. It reads from an EndpointSlice too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Group {
    pub via: Via,
    pub address_type: String,
    #[serde(deserialize_with = "null_as_empty")]
    pub ports: Vec<Port>,
    #[serde(deserialize_with = "null_as_empty")]
    pub endpoints: Vec<Endpoint>,
}

/// In the order in which they count against the limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Via {
    LoadBalancer,
    NodePort,
    #[default]
    Pods,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub port: i64,
    pub protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<String>,
}

/// Without the node and the hints, which would name other things in another cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    pub addresses: Vec<String>,
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The suffix of the [`Source`] that it came from. It is no part of an EndpointSlice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Its pod's name, unless that is the host name. Nor is this part of an EndpointSlice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminating: Option<bool>,
}

impl Report {
    /// Drops what is invalid, merges like groups, and sorts, so that it changes only when the endpoints do.
    pub fn new(groups: impl IntoIterator<Item = Group>) -> Self {
        let mut merged = BTreeMap::<_, Vec<Endpoint>>::new();
        for Group { via, address_type, mut ports, endpoints } in groups {
            ports.retain(Port::is_valid);
            ports.sort();
            ports.dedup_by(|a, b| a.name == b.name);
            ports.truncate(MAX_PORTS);
            let valid = Vec::from_iter(endpoints.into_iter().filter_map(|one| one.vetted(via, &address_type)));
            if !valid.is_empty() {
                merged.entry((via, address_type, ports)).or_default().extend(valid);
            }
        }
        let (mut report, mut room) = (Self::default(), MAX_ENDPOINTS);
        for ((via, address_type, ports), mut endpoints) in merged {
            // An endpoint is in two slices while it moves from one to the other.
            endpoints.sort_by(|a, b| (&a.addresses, !a.is_ready(), a).cmp(&(&b.addresses, !b.is_ready(), b)));
            endpoints.dedup_by(|a, b| a.addresses == b.addresses);
            let kept = endpoints.len().min(if report.groups.len() < MAX_GROUPS { room } else { 0 });
            if kept < endpoints.len() {
                report.omitted += endpoints.len() - kept;
                endpoints.sort_by_key(|one| !one.is_ready());
                endpoints.truncate(kept);
                endpoints.sort();
            }
            room -= kept;
            report.groups.extend((kept > 0).then_some(Group { via, address_type, ports, endpoints }));
        }
        report
    }

    /// From the EndpointSlices of the Service `name`, and the other ways into it.
    pub fn of_slices(name: &str, slices: &[Value], others: Vec<Group>) -> Self {
        let (mut groups, mut sources) = (others, Vec::new());
        for (slice, mut group) in slices.iter().filter_map(|slice| Some((slice, Group::deserialize(slice).ok()?))) {
            let suffix = slice.name().strip_prefix(name).and_then(|rest| rest.strip_prefix('-')).map(String::from);
            for (endpoint, written) in group.endpoints.iter_mut().zip(slice.items(&["endpoints"])) {
                endpoint.source.clone_from(&suffix);
                let pod = written["targetRef"]["name"].as_str();
                endpoint.pod = pod.filter(|pod| Some(*pod) != endpoint.hostname.as_deref()).map(String::from);
            }
            sources.extend(suffix.map(|suffix| Source { suffix, address_type: group.address_type.clone() }));
            groups.push(group);
        }
        Self::new(groups).with_sources(sources)
    }

    fn with_sources(self, mut sources: Vec<Source>) -> Self {
        sources.retain(|source| is_suffix(&source.suffix) && ["IPv4", "IPv6"].contains(&&*source.address_type));
        sources.sort_by(|a, b| a.suffix.cmp(&b.suffix));
        sources.dedup_by(|a, b| a.suffix == b.suffix);
        sources.truncate(MAX_SOURCES);
        Self { sources, ..self }
    }

    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// The answer in a Work's status. One that cannot be read counts as none.
    pub fn read(status: &WorkStatus) -> Option<Self> {
        #[derive(Deserialize)]
        struct Claimed {
            groups: Vec<Group>,
            omitted: u32,
            #[serde(default)]
            sources: Vec<Source>,
        }
        let Claimed { groups, omitted, sources } =
            Claimed::deserialize(status.manifest_statuses.first()?.status.as_ref()?).ok()?;
        let report = Self::new(groups).with_sources(sources);
        Some(Self { omitted: report.omitted + omitted as usize, ..report })
    }

    pub fn write(&self, status: &mut WorkStatus, namespace: &str, service: &str) {
        let identifier = ResourceIdentifier {
            version: "v1".into(),
            kind: "Service".into(),
            resource: "services".into(),
            namespace: namespace.into(),
            name: service.into(),
            ..ResourceIdentifier::default()
        };
        status.manifest_statuses = vec![ManifestStatus { identifier, status: Some(json!(self)), health: None }];
    }

    /// How many pods take new requests. A dual-stack Service lists each twice.
    pub fn ready_pods(&self) -> usize {
        let of_family = |family: &str| {
            let groups = self.groups.iter().filter(|group| group.via == Via::Pods && group.address_type == family);
            let ready = groups.flat_map(|group| &group.endpoints).filter(|endpoint| endpoint.is_ready());
            BTreeSet::from_iter(ready.map(|endpoint| &endpoint.addresses)).len()
        };
        of_family("IPv4").max(of_family("IPv6"))
    }

    /// Each address of a pod, with the pod's name if that is known.
    pub fn pods(&self) -> impl Iterator<Item = (IpAddr, Option<&str>)> {
        let all = self.groups.iter().filter(|group| group.via == Via::Pods).flat_map(|group| &group.endpoints);
        all.filter_map(|one| Some((one.ip()?, one.pod.as_deref().or(one.hostname.as_deref()))))
    }

    /// Shows those of the ready pods as Kubernetes shows pods that are shutting down: only a last resort.
    pub fn wind_down(&mut self, is_leaving: impl Fn(IpAddr) -> bool) {
        let pods = self.groups.iter_mut().filter(|group| group.via == Via::Pods).flat_map(|group| &mut group.endpoints);
        for pod in pods.filter(|pod| pod.is_ready() && pod.ip().is_some_and(&is_leaving)) {
            pod.conditions = Conditions { ready: Some(false), serving: Some(true), terminating: Some(true) };
        }
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn omitted(&self) -> usize {
        self.omitted
    }
}

impl Port {
    /// A Service's port, with the number in its field `number`.
    pub fn of(port: &Value, number: &str) -> Option<Self> {
        Some(Self { port: port[number].as_i64()?, ..Self::deserialize(port).ok()? })
    }

    pub fn is_valid(&self) -> bool {
        (self.name.is_empty() || is_dns_label(&self.name))
            && (1..=65535).contains(&self.port)
            && ["TCP", "UDP", "SCTP"].contains(&&*self.protocol)
            && self.app_protocol.as_deref().is_none_or(is_label_key)
    }
}

impl Endpoint {
    pub fn ready_at(address: impl ToString) -> Self {
        let conditions = Conditions { ready: Some(true), ..Conditions::default() };
        Self { addresses: vec![address.to_string()], conditions, ..Self::default() }
    }

    pub fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }

    fn ip(&self) -> Option<IpAddr> {
        self.addresses.first()?.parse().ok()
    }

    /// Kubernetes gives a meaning only to the first address.
    fn vetted(self, via: Via, address_type: &str) -> Option<Self> {
        let address = self.addresses.first()?;
        let address = match (address_type, address.parse::<IpAddr>()) {
            ("IPv4", Ok(IpAddr::V4(ip))) if is_remote_v4(ip) => ip.to_string(),
            ("IPv6", Ok(IpAddr::V6(ip))) if is_remote_v6(ip) => ip.to_string(),
            ("FQDN", Err(_)) if via == Via::LoadBalancer && is_host_name(address) => address.clone(),
            _ => return None,
        };
        Some(Self {
            addresses: vec![address],
            conditions: self.conditions,
            hostname: self.hostname.filter(|name| is_dns_label(name)),
            zone: self.zone.filter(|zone| crate::selector::is_label_value(zone)),
            source: self.source.filter(|suffix| is_suffix(suffix)),
            // No name that Kubernetes makes up is longer.
            pod: self.pod.filter(|pod| pod.len() <= 63 && is_dns_subdomain(pod)),
        })
    }
}

/// Only what `generateName` adds, so that a member cannot give its slice the name of one in another cluster.
fn is_suffix(text: &str) -> bool {
    text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

/// The others would lead a balancer to its own host, or to its cloud's metadata service.
fn is_remote_v4(ip: Ipv4Addr) -> bool {
    !(ip.octets()[0] == 0 || ip.is_loopback() || ip.is_link_local() || ip.is_multicast() || ip.is_broadcast())
}

fn is_remote_v6(ip: Ipv6Addr) -> bool {
    // `to_ipv4` takes in `::`, `::1` and the two ways to write an IPv4 address.
    !(ip.to_ipv4().is_some() || ip.is_unicast_link_local() || ip.is_multicast())
}

/// A resolver would read `127.1` as an address.
fn is_host_name(name: &str) -> bool {
    let last = name.rsplit_once('.').map(|(_, last)| last);
    is_dns_subdomain(name) && last.is_some_and(|last| last.starts_with(char::is_alphabetic) && last != "localhost")
}

pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_subdomain(name)
}

fn null_as_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

#[cfg(test)]
mod tests;
