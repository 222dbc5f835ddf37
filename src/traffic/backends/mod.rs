//! Follows the hub, and resolves a Service and port to weighted back ends, for the ingress and the proxy.
//!
//! Only a cluster with pods that can serve gets traffic, whichever way it is reached. While the hub is away, the last
//! answer stands.

mod names;
mod resolve;

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::karmada::remedy::TRAFFIC_CONTROL;
use flotilla_api::karmada::service::{DERIVED_PREFIX, VIA_LABEL};
use flotilla_api::traffic::{self, INGRESS_ADDRESS, INGRESS_HOSTS};
pub use flotilla_api::traffic::{Policy, Via};
use flotilla_client::{Client, Mirror, collection_path, escape};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;

use self::names::Names;
use self::resolve::{ServicePorts, Slice};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub namespace: String,
    pub service: String,
    pub port: Port,
    pub policy: Policy,
    /// What a member's own ingress would be asked for, where a namespace has chosen that.
    pub host: Option<String>,
}

/// One of the Service's own ports, not a target port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(untagged, expecting = "it must be a number from 1 to 65535, or the name of a port")]
pub enum Port {
    Number(u16),
    Name(String),
}

/// One cluster's part of a target.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub cluster: String,
    /// The share of the whole cluster. Never 0.
    pub weight: u32,
    /// To be used only when no other group works.
    pub standby: bool,
    /// Never empty.
    pub addresses: Vec<SocketAddr>,
}

#[derive(PartialEq)]
struct Member {
    /// Whether a Remedy has put it under `TrafficControl`.
    is_shunned: bool,
    /// Of its own ingress, as are the hosts.
    addresses: Vec<(String, u16)>,
    hosts: String,
}

pub struct Follower {
    services: Mirror<ServicePorts>,
    slices: Mirror<Slice>,
    clusters: Mirror<Member>,
    names: Names,
    changed: Arc<Notify>,
}

impl Follower {
    /// The credential must list and watch Services, EndpointSlices and Clusters.
    pub fn start(client: Client) -> Self {
        let changed = Arc::new(Notify::new());
        let slices = collection_path("discovery.k8s.io/v1", "endpointslices", "");
        let slices = format!("{slices}?labelSelector={}", escape(VIA_LABEL));
        let clusters = collection_path("cluster.karmada.io/v1alpha1", "clusters", "");
        let member = |cluster: &Value| Member {
            is_shunned: cluster.items(&["status", "remedyActions"]).iter().any(|action| action == TRAFFIC_CONTROL),
            addresses: cluster.annotation(INGRESS_ADDRESS).and_then(traffic::ingress_addresses).unwrap_or_default(),
            hosts: cluster.annotation(INGRESS_HOSTS).unwrap_or_default().into(),
        };
        Self {
            services: Mirror::start(&client, collection_path("v1", "services", ""), &changed, ServicePorts::read),
            slices: Mirror::start(&client, slices, &changed, Slice::read),
            clusters: Mirror::start(&client, clusters, &changed, member),
            names: Names::new(changed.clone()),
            changed,
        }
    }

    /// Returns once everything is listed, and then whenever an answer may have changed. Resolve every target again
    /// after it. Cancel-safe.
    pub async fn changed(&mut self) {
        self.changed.notified().await;
        while !self.is_synced() {
            self.changed.notified().await;
        }
        self.names.forget_unused();
    }

    pub fn is_synced(&self) -> bool {
        self.services.lock().is_synced && self.slices.lock().is_synced && self.clusters.lock().is_synced
    }

    /// The names in a policy that no Cluster has: misspelt, or not joined yet.
    pub fn unknown_clusters(&self, policy: &Policy) -> BTreeSet<String> {
        let clusters = self.clusters.lock();
        let named = policy.weights.keys().chain(&policy.standby).cloned();
        named.filter(|name| !clusters.objects.contains_key(&(String::new(), name.clone()))).collect()
    }

    /// The groups in the order of their clusters' names. An error is a mistake that the user must mend.
    pub fn resolve(&self, target: &Target) -> Result<Vec<Group>, String> {
        let Target { namespace, service, port, policy, host } = target;
        let (services, slices, clusters) = (self.services.lock(), self.slices.lock(), self.clusters.lock());
        let find = |name: String| services.objects.get(&(namespace.clone(), name));
        let ports = find(service.clone()).or_else(|| find(format!("{DERIVED_PREFIX}{service}")));
        let ports = ports.ok_or_else(|| format!("the hub has no Service {namespace}/{service}"))?;
        let name =
            ports.name_of(port).ok_or_else(|| format!("Service {namespace}/{service} has no TCP port {port}"))?;
        let nearby =
            slices.objects.range((namespace.clone(), String::new())..).take_while(|(key, _)| key.0 == *namespace);
        let own: Vec<_> = nearby.map(|(_, slice)| slice).filter(|slice| slice.service == *service).collect();
        let ingress = |cluster: &str| {
            let own = clusters.objects.get(&(String::new(), cluster.into()));
            let open = own.filter(|own| host.as_ref().is_none_or(|host| traffic::lists_host(&own.hosts, host)));
            open.map(|own| own.addresses.clone()).unwrap_or_default()
        };
        let is_shunned = |slice: &&Slice| {
            clusters.objects.get(&(String::new(), slice.cluster.clone())).is_some_and(|member| member.is_shunned)
        };
        let groups = |slices: &[&Slice]| resolve::groups(slices, name, policy, ingress, |it| self.names.addresses(it));
        // A cluster in trouble is better than none.
        let sound = Vec::from_iter(own.iter().copied().filter(|slice| !is_shunned(slice)));
        match groups(&sound) {
            Ok(found) if !found.is_empty() => Ok(found),
            found if sound.len() == own.len() => found,
            _ => groups(&own),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}:{}", self.namespace, self.service, self.port)?;
        self.host.iter().try_for_each(|host| write!(f, " for {host}"))
    }
}
