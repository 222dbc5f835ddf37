//! Services across clusters: MultiClusterService, and the labels that tie collected endpoints to their Service.

use std::collections::BTreeSet;

use serde_json::Value;

use super::policy::{
    ClusterAffinity, ConflictResolution, Placement, Preemption, PropagationPolicy, PropagationSpec, ResourceSelector,
};
use crate::condition::Condition;
use crate::object::ObjectMeta;

pub const MULTI_CLUSTER_SERVICE: &str = "MultiClusterService";
pub const PERMANENT_ID: &str = "multiclusterservice.karmada.io/permanent-id";
pub const CROSS_CLUSTER: &str = "CrossCluster";
/// The group of ServiceExport and ServiceImport.
pub const GROUP: &str = "multicluster.x-k8s.io";
/// Goes before the name of a ServiceImport to name its Service.
pub const DERIVED_PREFIX: &str = "derived-";

/// On a collected EndpointSlice: the Service that was exported.
pub const SERVICE_LABEL: &str = "multicluster.kubernetes.io/service-name";
/// On a collected EndpointSlice: the cluster that its endpoints are in.
pub const CLUSTER_LABEL: &str = "multicluster.kubernetes.io/source-cluster";
/// On a collected EndpointSlice on the hub: `Pods`, `NodePort` or `LoadBalancer`.
pub const VIA_LABEL: &str = "flotilla.io/via";
/// On any EndpointSlice: the Service that it backs.
pub const BACKS_LABEL: &str = "kubernetes.io/service-name";
pub const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
/// The manager of the slices on the hub, and of those behind a derived Service.
pub const COLLECTOR: &str = "endpointslice-controller.karmada.io";
/// The manager of the slices in a MultiClusterService's consumers.
pub const DISPATCHER: &str = "endpointslice-dispatch-controller.karmada.io";

wire_structs! {
    MultiClusterService {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: MultiClusterServiceSpec }
        optional { status: ServiceStatus }
    }

    MultiClusterServiceSpec {
        required { types: Vec<String> }
        optional {
            ports: Vec<ExposurePort>,
            provider_clusters: Vec<ClusterSelector>,
            consumer_clusters: Vec<ClusterSelector>,
            /// The older name of `provider_clusters`.
            service_provision_clusters: Vec<String>,
            /// The older name of `consumer_clusters`.
            service_consumption_clusters: Vec<String>,
            /// The oldest name of `consumer_clusters`.
            range: ExposureRange,
        }
    }

    ExposurePort {
        required { port: i32 }
        optional { name: String }
    }

    ClusterSelector {
        required { name: String }
    }

    ExposureRange {
        optional { cluster_names: Vec<String> }
    }

    ServiceStatus {
        optional { load_balancer: Option<Value>, conditions: Vec<Condition> }
    }
}

impl MultiClusterServiceSpec {
    pub fn is_cross_cluster(&self) -> bool {
        self.types.iter().any(|kind| kind == CROSS_CLUSTER)
    }

    /// Empty stands for every cluster.
    pub fn providers(&self) -> BTreeSet<&String> {
        self.provider_clusters.iter().map(|one| &one.name).chain(&self.service_provision_clusters).collect()
    }

    /// Empty stands for every cluster.
    pub fn consumers(&self) -> BTreeSet<&String> {
        let older = self.service_consumption_clusters.iter().chain(&self.range.cluster_names);
        self.consumer_clusters.iter().map(|one| &one.name).chain(older).collect()
    }
}

impl MultiClusterService {
    /// The policy that it amounts to, for the Service of its name. It keeps its own kind, by which it outranks any other.
    pub fn policy(&self) -> Option<PropagationPolicy> {
        let (providers, consumers) = (self.spec.providers(), self.spec.consumers());
        let cluster_affinity = (!providers.is_empty() && !consumers.is_empty()).then(|| ClusterAffinity {
            cluster_names: providers.union(&consumers).copied().cloned().collect(),
            ..ClusterAffinity::default()
        });
        let service = ResourceSelector {
            api_version: "v1".into(),
            kind: "Service".into(),
            name: self.metadata.name.clone(),
            ..ResourceSelector::default()
        };
        self.spec.is_cross_cluster().then(|| PropagationPolicy {
            api_version: self.api_version.clone(),
            kind: MULTI_CLUSTER_SERVICE.into(),
            metadata: ObjectMeta { resource_version: String::new(), ..self.metadata.clone() },
            spec: PropagationSpec {
                resource_selectors: vec![service],
                placement: Placement { cluster_affinity, ..Placement::default() },
                preemption: Preemption::Always,
                conflict_resolution: ConflictResolution::Overwrite,
                scheduler_name: "default-scheduler".into(),
                ..PropagationSpec::default()
            },
        })
    }
}
