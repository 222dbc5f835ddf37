//! The Works and EndpointSlices that one Service should have. Pure.
//!
//! A slice's name follows from its cluster and its ports, not from the member's own slices, so that pods can come and
//! go without an object being made or deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::digest;
use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::{COLLECT_LABEL, Endpoint, Group, Report, Via};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::service::{
    BACKS_LABEL, CLUSTER_LABEL, COLLECTOR, DERIVED_PREFIX, DISPATCHER, MANAGER_LABEL, SERVICE_LABEL, VIA_LABEL,
};
use flotilla_api::key::ObjectKey;
use flotilla_api::selector::is_label_value;
use flotilla_api::well_known::{CONFLICT_RESOLUTION, ENDPOINT_SLICES, SYSTEM_LABEL, WORKS, execution_namespace};
use serde_json::{Value, json};

use super::exposure::Exposure;

/// What Kubernetes allows in one slice.
const SLICE_SIZE: usize = 1000;

#[derive(Default)]
pub struct Plan {
    /// The Works that ask for endpoints. A dead cluster keeps its own, to answer when it is back.
    pub questions: BTreeSet<ObjectKey>,
    /// The EndpointSlices on the hub.
    pub slices: BTreeMap<ObjectKey, Value>,
    /// The Works that carry a slice to a member.
    pub deliveries: BTreeMap<ObjectKey, Arc<Manifest>>,
}

pub struct Manifest {
    pub value: Value,
    /// As the store writes it.
    pub text: String,
}

/// The Work that asks `cluster` for a Service's endpoints.
pub fn question(service: &ObjectKey, cluster: &str) -> ObjectKey {
    let name =
        digest::name(&format!("endpoints-{}", service.name), &(COLLECT_LABEL, &service.namespace, &service.name));
    WORKS.key(&execution_namespace(cluster), &name)
}

impl Plan {
    /// `reports` are by cluster.
    pub fn new(service: &ObjectKey, exposure: &Exposure, reports: &BTreeMap<String, Report>) -> Self {
        let questions = exposure.sources().map(|cluster| question(service, cluster)).collect();
        let (mut plan, derived) = (Self { questions, ..Self::default() }, format!("{DERIVED_PREFIX}{}", service.name));
        for cluster in exposure.live_sources() {
            let Some(whole) = reports.get(cluster) else { continue };
            let exported = Some(whole).filter(|_| exposure.exporters.contains(cluster));
            let provided = exposure.providers.contains(cluster).then(|| with_ports(whole, exposure.ports.as_ref()));
            for group in exported.or(provided.as_ref()).into_iter().flat_map(Report::groups) {
                plan.keep(slices(service, cluster, group, (&derived, COLLECTOR)), group.via);
            }
            for group in pods(exported) {
                plan.deliver(slices(service, cluster, group, (&derived, COLLECTOR)), exposure.importers.iter());
            }
            for group in pods(provided.as_ref()) {
                // A provider's Service has its own pods already.
                let others = exposure.consumers.iter().filter(|consumer| *consumer != cluster);
                plan.deliver(slices(service, cluster, group, (&service.name, DISPATCHER)), others);
            }
        }
        plan
    }

    pub fn wants(&self, key: &ObjectKey) -> bool {
        self.questions.contains(key) || self.slices.contains_key(key) || self.deliveries.contains_key(key)
    }

    fn keep(&mut self, slices: Vec<Value>, via: Via) {
        for mut slice in slices {
            slice.set(&["metadata", "labels", VIA_LABEL], json!(via));
            // So that no policy sends it anywhere.
            slice.set(&["metadata", "labels", SYSTEM_LABEL], "true");
            if via != Via::Pods {
                slice.unset(&["metadata", "labels", BACKS_LABEL]);
            }
            self.slices.insert(ENDPOINT_SLICES.key(slice.namespace(), slice.name()), slice);
        }
    }

    fn deliver<'a>(&mut self, slices: Vec<Value>, clusters: impl Iterator<Item = &'a String> + Clone) {
        for mut value in slices {
            // One that was left behind by an unjoin is taken up again.
            value.set(&["metadata", "annotations", CONFLICT_RESOLUTION], "overwrite");
            let (namespace, name) = (value.namespace(), value.name());
            let work = Identity { group: "discovery.k8s.io", kind: "EndpointSlice", namespace, name }.work_name();
            let manifest = Arc::new(Manifest { text: value.to_string(), value });
            let works = clusters.clone().map(|cluster| WORKS.key(&execution_namespace(cluster), &work));
            self.deliveries.extend(works.map(|key| (key, manifest.clone())));
        }
    }
}

fn pods(report: Option<&Report>) -> impl Iterator<Item = &Group> {
    report.into_iter().flat_map(Report::groups).filter(|group| group.via == Via::Pods)
}

fn with_ports(report: &Report, names: Option<&BTreeSet<String>>) -> Report {
    let Some(names) = names else { return report.clone() };
    let mut groups = report.groups().to_vec();
    groups.iter_mut().for_each(|group| group.ports.retain(|port| names.contains(&port.name)));
    Report::new(groups.into_iter().filter(|group| !group.ports.is_empty()))
}

/// A group's endpoints, as slices of the Service `backs`.
fn slices(service: &ObjectKey, cluster: &str, group: &Group, (backs, manager): (&str, &str)) -> Vec<Value> {
    let Group { via, address_type, ports, endpoints } = group;
    let slice = |(index, endpoints): (usize, &[Endpoint])| {
        let identity = (cluster, backs, manager, via, address_type, ports, index);
        let mut slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {
                "namespace": service.namespace,
                "name": digest::name(&format!("imported-{cluster}-{}", service.name), &identity),
                "labels": {SERVICE_LABEL: service.name, CLUSTER_LABEL: cluster, MANAGER_LABEL: manager},
            },
            "addressType": address_type, "ports": ports, "endpoints": endpoints,
        });
        slice.set(&["metadata", "labels", BACKS_LABEL], Some(backs).filter(|name| is_label_value(name)));
        slice
    };
    endpoints.chunks(SLICE_SIZE).enumerate().map(slice).collect()
}

#[cfg(test)]
mod tests;
