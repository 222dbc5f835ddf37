//! Follows the hub, and resolves a Service and port to weighted back ends, for the ingress and the proxy.
//!
//! Only a cluster with pods that can serve gets traffic, whichever way it is reached. While the hub is away, the last
//! answer stands.

mod names;
mod resolve;
mod seen;

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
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
use self::resolve::{Service, Slice};
use self::seen::Seen;
use crate::compact::{Id, Shared};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub namespace: Arc<str>,
    pub service: Box<str>,
    pub port: Port,
    pub policy: Arc<Policy>,
    /// What a member's own ingress would be asked for, where a namespace has chosen that.
    pub host: Option<Box<str>>,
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
    pub cluster: Arc<str>,
    /// The share of the whole cluster. Never 0.
    pub weight: u32,
    /// To be used only when no other group works.
    pub standby: bool,
    /// Never empty.
    pub addresses: Box<[SocketAddr]>,
}

#[derive(PartialEq)]
struct Member {
    /// Whether a Remedy has put it under `TrafficControl`.
    is_shunned: bool,
    /// Of its own ingress, as are the hosts.
    addresses: Vec<(String, u16)>,
    hosts: String,
}

/// A mistake that a user must mend.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// For visitors, so it names nothing.
    pub cause: &'static str,
    pub detail: String,
}

/// Whose answers may be other than before.
pub enum Changes {
    All,
    /// By [`family`].
    Services(HashSet<Id>),
}

pub struct Follower {
    services: Mirror<Arc<Service>, Id>,
    slices: Mirror<Arc<Slice>, Id>,
    clusters: Mirror<Member>,
    names: Names,
    /// Hears of Services and slices.
    some_changed: Arc<Notify>,
    /// Hears of clusters and addresses.
    all_changed: Arc<Notify>,
    seen: (Seen<Service>, Seen<Slice>),
    /// In the order of their Services.
    sorted: Vec<Arc<Slice>>,
    is_synced: bool,
}

impl Follower {
    /// The credential must list and watch Services, EndpointSlices and Clusters.
    pub fn start(client: Client) -> Self {
        let (some_changed, all_changed) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let slices = collection_path("discovery.k8s.io/v1", "endpointslices", "");
        let slices = format!("{slices}?labelSelector={}", escape(VIA_LABEL));
        let clusters = collection_path("cluster.karmada.io/v1alpha1", "clusters", "");
        let member = |cluster: &Value| Member {
            is_shunned: cluster.items(&["status", "remedyActions"]).iter().any(|action| action == TRAFFIC_CONTROL),
            addresses: cluster.annotation(INGRESS_ADDRESS).and_then(traffic::ingress_addresses).unwrap_or_default(),
            hosts: cluster.annotation(INGRESS_HOSTS).unwrap_or_default().into(),
        };
        let services = collection_path("v1", "services", "");
        Self {
            services: Mirror::start_keyed(&client, services, &some_changed, Id::of, |service| {
                Service::read(service).into()
            }),
            slices: Mirror::start_keyed(&client, slices, &some_changed, Id::of, |slice| Slice::read(slice).into()),
            clusters: Mirror::start(&client, clusters, &all_changed, member),
            names: Names::new(all_changed.clone()),
            some_changed,
            all_changed,
            seen: Default::default(),
            sorted: Vec::new(),
            is_synced: false,
        }
    }

    /// Returns once everything is listed, and then whenever an answer may have changed. Resolve those targets again
    /// after it. Cancel-safe.
    pub async fn changed(&mut self) -> Changes {
        loop {
            let concerns_all = tokio::select! {
                () = self.some_changed.notified() => !self.is_synced,
                () = self.all_changed.notified() => true,
            };
            if !(self.services.lock().is_synced && self.slices.lock().is_synced && self.clusters.lock().is_synced) {
                continue;
            }
            self.is_synced = true;
            let services = self.catch_up();
            if !concerns_all {
                return Changes::Services(services);
            }
            self.names.forget_unused();
            return Changes::All;
        }
    }

    fn catch_up(&mut self) -> HashSet<Id> {
        let services = self.seen.0.update(self.services.lock().objects.values());
        let slices = self.seen.1.update(self.slices.lock().objects.values());
        let mut changed = HashSet::from_iter(services.gone.iter().chain(&services.new).map(|service| service.family));
        changed.extend(slices.gone.iter().chain(&slices.new).map(|slice| slice.family));
        self.sorted.retain(|slice| slices.gone.binary_search_by_key(&Arc::as_ptr(slice), Arc::as_ptr).is_err());
        self.sorted.extend(slices.new);
        self.sorted.sort_by_key(|slice| slice.service);
        changed
    }

    fn slices_of(&self, namespace: &str, service: &str) -> impl Iterator<Item = &Slice> {
        let id = Id::of(namespace, service);
        let from = &self.sorted[self.sorted.partition_point(|slice| slice.service < id)..];
        from.iter().map(|slice| &**slice).take_while(move |slice| slice.service == id)
    }

    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Those of a host outside the fleet. A name that is new has none yet.
    pub fn outside_addresses(&self, host: &str) -> Vec<IpAddr> {
        self.names.addresses(host).into_iter().filter(names::is_elsewhere).collect()
    }

    /// Whether any cluster reports endpoints for it, ready or not.
    pub fn is_exported(&self, target: &Target) -> bool {
        !self.slices_behind(target).is_empty()
    }

    /// What members export by themselves is only for a target that asks for the import, by naming its derived Service.
    fn slices_behind(&self, target: &Target) -> Vec<&Slice> {
        let exported = self.exported_name(target);
        let all = self.slices_of(&target.namespace, exported);
        all.filter(|slice| *exported != *target.service || !slice.is_import_only).collect()
    }

    /// That of the Service in the members. A derived Service stands for the one that it imports.
    pub fn exported_name<'a>(&self, Target { namespace, service, .. }: &'a Target) -> &'a str {
        let is_import = self.services.lock().objects.get(&Id::of(namespace, service)).is_some_and(|it| it.is_derived);
        service.strip_prefix(DERIVED_PREFIX).filter(|_| is_import).unwrap_or(service)
    }

    /// Whether its port has the `appProtocol` of HTTP/2.
    pub fn wants_http2(&self, target: &Target) -> bool {
        self.service(&target.namespace, &target.service)
            .is_some_and(|service| service.ports.find(&target.port).is_some_and(|port| port.is_http2))
    }

    /// Whether a namespace's routes may ask it about their visitors.
    pub fn authenticates_for(&self, target: &Target, namespace: &str) -> bool {
        let is_guest = |service: Arc<Service>| traffic::list(&service.auth_for).any(|it| it == "*" || it == namespace);
        *target.namespace == *namespace || self.service(&target.namespace, &target.service).is_some_and(is_guest)
    }

    fn service(&self, namespace: &str, service: &str) -> Option<Arc<Service>> {
        let services = self.services.lock();
        let find = |name: &str| services.objects.get(&Id::of(namespace, name));
        find(service).or_else(|| find(&format!("{DERIVED_PREFIX}{service}"))).cloned()
    }

    pub fn cluster_names(&self) -> HashSet<String> {
        self.clusters.lock().objects.keys().map(|(_, name)| name.clone()).collect()
    }

    /// The names in a policy that no Cluster has: misspelt, or not joined yet.
    pub fn unknown_clusters(&self, policy: &Policy) -> BTreeSet<String> {
        let clusters = self.clusters.lock();
        let named = policy.weights.keys().chain(&policy.standby).cloned();
        named.filter(|name| !clusters.objects.contains_key(&(String::new(), name.clone()))).collect()
    }

    pub fn name_of_port(&self, namespace: &str, service: &str, port: &Port) -> Result<Box<str>, Fault> {
        let found = self.service(namespace, service).ok_or_else(|| Fault {
            cause: "this route's Service does not exist",
            detail: format!("the hub has no Service {namespace}/{service}"),
        })?;
        found.ports.find(port).map(|port| port.name.clone()).ok_or_else(|| Fault {
            cause: "this route names a port that its Service does not have",
            detail: format!("Service {namespace}/{service} has no TCP port {port}"),
        })
    }

    /// The groups in the order of their clusters' names.
    pub fn resolve(&self, target: &Target) -> Result<Vec<Group>, Fault> {
        let name = self.name_of_port(&target.namespace, &target.service, &target.port)?;
        self.groups(self.slices_behind(target), target, &name)
    }

    /// The same for a ServiceImport, which has every export behind it. The target must name its port.
    pub fn resolve_import(&self, target: &Target) -> Result<Vec<Group>, Fault> {
        let all = self.slices_of(&target.namespace, &target.service);
        self.groups(all.collect(), target, &target.port.to_string())
    }

    pub fn is_imported(&self, target: &Target) -> bool {
        self.slices_of(&target.namespace, &target.service).next().is_some()
    }

    fn groups(&self, own: Vec<&Slice>, Target { policy, host, .. }: &Target, name: &str) -> Result<Vec<Group>, Fault> {
        let clusters = self.clusters.lock();
        let ingress = |cluster: &str| {
            let own = clusters.objects.get(&(String::new(), cluster.into()));
            let open = own.filter(|own| host.as_ref().is_none_or(|host| traffic::lists_host(&own.hosts, host)));
            open.map(|own| own.addresses.clone()).unwrap_or_default()
        };
        let is_shunned = |slice: &&Slice| {
            clusters.objects.get(&(String::new(), slice.cluster.to_string())).is_some_and(|member| member.is_shunned)
        };
        let groups = |slices: &[&Slice]| resolve::groups(slices, name, policy, ingress, |it| self.names.addresses(it));
        // A cluster in trouble is better than none.
        let sound = Vec::from_iter(own.iter().copied().filter(|slice| !is_shunned(slice)));
        let found = match groups(&sound) {
            Ok(found) if !found.is_empty() => Ok(found),
            found if sound.len() == own.len() => found,
            _ => groups(&own),
        };
        found.map_err(|detail| Fault { cause: "no cluster offers the way in that this route asks for", detail })
    }
}

/// Nearly all targets have the same one.
pub fn shared_policy(policy: Policy) -> Arc<Policy> {
    static ALL: Shared<Policy> = Shared::new();
    ALL.get(policy)
}

impl Changes {
    pub fn concern(&self, namespace: &str, service: &str) -> bool {
        match self {
            Self::All => true,
            Self::Services(changed) => changed.contains(&family(namespace, service)),
        }
    }
}

/// The same for a Service and for the one that its import derives, since either may stand in for the other.
fn family(namespace: &str, service: &str) -> Id {
    Id::of(namespace, service.trim_start_matches(DERIVED_PREFIX))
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
