//! What the hub's objects say of one Service: which clusters offer its endpoints, and which take them.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_api::condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::{Cluster, READY};
use flotilla_api::karmada::endpoints::is_dns_label;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::service::{DERIVED_PREFIX, ExposurePort, GROUP, MultiClusterService};
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;
use flotilla_api::well_known::{
    MULTI_CLUSTER_SERVICES, NAMESPACES, SERVICE_EXPORTS, SERVICES, WORKS, execution_namespace,
};
use flotilla_store::Cache;
use serde_json::Value;

use super::derived;
use crate::{Context, links};

/// Each set holds only clusters that are joined.
#[derive(Default)]
pub struct Exposure {
    /// By way of a ServiceExport.
    pub exporters: BTreeSet<String>,
    /// By way of an export that was made in the member. Their endpoints are only for the import.
    pub volunteers: BTreeSet<String>,
    /// Those that have the derived Service.
    pub importers: BTreeSet<String>,
    /// By way of a MultiClusterService, as are `consumers` and `ports`.
    pub providers: BTreeSet<String>,
    pub consumers: BTreeSet<String>,
    /// The names of the ports that are exposed. `None` is all of them.
    pub ports: Option<BTreeSet<String>>,
    pub live: BTreeSet<String>,
    /// Those that the namespace may use.
    pub usable: BTreeSet<String>,
    pub export: Option<Arc<Object>>,
    pub multi: Option<Multi>,
}

/// A MultiClusterService, with what its status speaks of.
pub struct Multi {
    pub object: Arc<Object>,
    pub parsed: MultiClusterService,
    pub service: Option<Value>,
    pub binding: Option<ResourceBinding>,
    /// The clusters that it names and that are not joined.
    pub strangers: BTreeSet<String>,
}

impl Exposure {
    /// `is_announced` says that a member has an export of its own.
    pub fn read(context: &Context, service: &ObjectKey, is_announced: bool) -> Self {
        let (cache, ObjectKey { namespace, name, .. }) = (context.registry.cache(), service);
        let living =
            |collection: Collection| cache.get(&collection.key(namespace, name)).filter(|it| !it.is_deleting());
        let (export, multi) = (living(SERVICE_EXPORTS), living(MULTI_CLUSTER_SERVICES));
        let is_offered = export.is_some() || multi.is_some() || is_announced;
        // No Service has any other name.
        if !is_offered || !is_dns_label(name) || !context.config.scope.exports_from(namespace) {
            return Self::default();
        }
        let clusters = context.clusters.all();
        let joined = || clusters.values().filter(|cluster| is_joined(cache, cluster));
        let live = joined().filter(|cluster| is_live(cluster)).map(|cluster| cluster.metadata.name.clone()).collect();
        // A cluster that the namespace may no longer use serves, and is served, until its copy of the Service has gone.
        let (tenancy, imported) = (context.tenants.now(), format!("{DERIVED_PREFIX}{name}"));
        let (allowance, own) = (tenancy.of(namespace), [&**name, &imported]);
        let own = own.map(|name| Identity { group: "", kind: "Service", namespace, name }.work_name());
        let is_usable = |cluster: &&Arc<Cluster>| {
            let has =
                |work: &String| cache.get(&WORKS.key(&execution_namespace(&cluster.metadata.name), work)).is_some();
            allowance.bar(cluster).is_none() || own.iter().any(has)
        };
        let joined: BTreeSet<_> = joined().filter(is_usable).map(|cluster| cluster.metadata.name.clone()).collect();
        let mut exposure = Self { live, ..Self::default() };

        if let Some(export) = &export {
            exposure.exporters = &reach(binding(cache, GROUP, "ServiceExport", export)) & &joined;
        }
        let derived = derived::of(cache, service).and_then(|derived| binding(cache, "", "Service", &derived));
        exposure.importers = &reach(derived) & &joined;
        exposure.export = export;
        if let Some((parsed, object)) = multi.and_then(|it| Some((it.parse::<MultiClusterService>().ok()?, it))) {
            exposure.add(object, parsed, (cache, living(SERVICES)), &joined);
        }
        Self { usable: joined, ..exposure }
    }

    fn add(
        &mut self,
        object: Arc<Object>,
        parsed: MultiClusterService,
        (cache, service): (&Cache, Option<Arc<Object>>),
        joined: &BTreeSet<String>,
    ) {
        let spec = &parsed.spec;
        let among = |named: BTreeSet<&String>| -> BTreeSet<String> {
            joined.iter().filter(|cluster| named.is_empty() || named.contains(cluster)).cloned().collect()
        };
        let binding = service.as_ref().and_then(|service| binding(cache, "", "Service", service));
        let service = service.map(|service| service.value());
        if let Some(service) = &service {
            self.providers = among(spec.providers());
            if spec.is_cross_cluster() {
                self.consumers = among(spec.consumers());
            }
            let named = spec.ports.iter().flat_map(|exposed| port_names(service, exposed));
            self.ports = (!spec.ports.is_empty()).then(|| named.collect());
        }
        let named = spec.providers().into_iter().chain(spec.consumers());
        let strangers = named.filter(|name| !joined.contains(*name)).cloned().collect();
        self.multi = Some(Multi { object, parsed, service, binding, strangers });
    }

    /// The clusters that are asked for their endpoints.
    pub fn sources(&self) -> impl Iterator<Item = &String> {
        let is_new = |cluster: &&String| !self.exporters.contains(*cluster) && !self.providers.contains(*cluster);
        self.exporters.union(&self.providers).chain(self.volunteers.iter().filter(is_new))
    }

    /// Those whose answers count.
    pub fn live_sources(&self) -> impl Iterator<Item = &String> {
        self.sources().filter(|cluster| self.live.contains(*cluster))
    }
}

/// One that is being unjoined still serves, and is served, until its workloads have moved.
pub fn is_joined(cache: &Cache, cluster: &Cluster) -> bool {
    let space = || cache.get(&NAMESPACES.key("", &execution_namespace(&cluster.metadata.name)));
    cluster.metadata.deletion_timestamp.is_none() || space().is_some_and(|space| !space.is_deleting())
}

pub fn is_live(cluster: &Cluster) -> bool {
    condition::holds(&cluster.status.conditions, READY)
}

/// The names of the ports of `service` that an entry of a MultiClusterService stands for.
pub fn port_names(service: &Value, exposed: &ExposurePort) -> Vec<String> {
    let numbered = service.items(&["spec", "ports"]).iter().filter(|port| port["port"] == exposed.port);
    let names = numbered.map(|port| port.text(&["name"]));
    names.filter(|name| exposed.name.is_empty() || exposed.name == *name).map(str::to_owned).collect()
}

fn binding(cache: &Cache, group: &str, kind: &str, template: &Object) -> Option<ResourceBinding> {
    let ObjectKey { namespace, name, .. } = &template.key;
    let object =
        links::binding(cache, Identity { group, kind, namespace, name }).ok().filter(|it| !it.is_deleting())?;
    object.parse::<ResourceBinding>().ok().filter(|binding| binding.spec.resource.uid == *template.meta.uid)
}

/// The clusters that have a binding's template, with those that it has yet to leave.
fn reach(binding: Option<ResourceBinding>) -> BTreeSet<String> {
    let Some(ResourceBinding { spec, .. }) = &binding else { return BTreeSet::new() };
    let lingering = spec.lingering().map(|task| task.from_cluster.as_str());
    spec.targets().into_iter().chain(lingering).map(str::to_owned).collect()
}
