//! The Works and EndpointSlices that one Service should have. Pure.
//!
//! A slice's name follows from its cluster and its ports, not from the member's own slices, so that pods can come and
//! go without an object being made or deleted. A MultiClusterService's are the exception: its consumers get each of a
//! provider's slices as `CLUSTER-SLICE`, where Karmada's clients look for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::{Endpoint, Group, Report, Source, Via};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::service::{
    BACKS_LABEL, CLUSTER_LABEL, COLLECTOR, DERIVED_PREFIX, DISPATCHER, MANAGER_LABEL, SERVICE_LABEL, VIA_LABEL,
};
use flotilla_api::key::ObjectKey;
use flotilla_api::selector::is_label_value;
use flotilla_api::well_known::{CONFLICT_RESOLUTION, ENDPOINT_SLICES, SYSTEM_LABEL, WORKS, execution_namespace};
use flotilla_api::{digest, mcs};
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
    WORKS.key(&execution_namespace(cluster), &mcs::question_name(&service.namespace, &service.name))
}

impl Manifest {
    pub fn new(value: Value) -> Arc<Self> {
        Arc::new(Self { text: value.to_string(), value })
    }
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
            let volunteered = Some(whole).filter(|_| exported.is_none() && exposure.volunteers.contains(cluster));
            for group in volunteered.into_iter().flat_map(Report::groups) {
                plan.keep_for_import(slices(service, cluster, group, (&derived, COLLECTOR)), group.via);
            }
            for group in pods(exported.or(volunteered)) {
                plan.deliver(slices(service, cluster, group, (&derived, COLLECTOR)), exposure.importers.iter());
            }
            if let Some(provided) = &provided {
                // A provider's Service has its own pods already.
                let others = exposure.consumers.iter().filter(|consumer| *consumer != cluster);
                plan.deliver(mirrored(service, cluster, provided, whole.sources()), others);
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

    /// With a way in that only a route to the import knows, so that no ingress or proxy of any version takes them for
    /// the hub's Service of that name.
    fn keep_for_import(&mut self, slices: Vec<Value>, via: Via) {
        for mut slice in slices {
            let key = ENDPOINT_SLICES.key(slice.namespace(), &format!("{}-own", slice.name()));
            slice.set(&["metadata", "name"], &*key.name);
            self.keep(vec![slice], via);
            if let Some(kept) = self.slices.get_mut(&key) {
                kept.set(&["metadata", "labels", VIA_LABEL], format!("{}{via:?}", mcs::IMPORT_ONLY));
            }
        }
    }

    fn deliver<'a>(&mut self, slices: Vec<Value>, clusters: impl Iterator<Item = &'a String> + Clone) {
        for mut value in slices {
            // One that was left behind by an unjoin is taken up again.
            value.set(&["metadata", "annotations", CONFLICT_RESOLUTION], "overwrite");
            let (namespace, name) = (value.namespace(), value.name());
            let work = Identity { group: "discovery.k8s.io", kind: "EndpointSlice", namespace, name }.work_name();
            let manifest = Manifest::new(value);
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

/// A slice for each of `sources`, even an empty one, and others for the endpoints that are in none of them.
fn mirrored(service: &ObjectKey, cluster: &str, report: &Report, sources: &[Source]) -> Vec<Value> {
    let (mut rest, mut all) = (Vec::from_iter(pods(Some(report)).cloned()), Vec::new());
    let terms = (&*service.name, DISPATCHER);
    for Source { suffix, address_type } in sources {
        let is_its = |endpoint: &Endpoint| endpoint.source.as_ref() == Some(suffix);
        let mut own = Group { address_type: address_type.clone(), ..Group::default() };
        if let Some(group) = rest.iter_mut().find(|group| group.endpoints.iter().any(is_its)) {
            own.endpoints.extend(group.endpoints.extract_if(.., |it| is_its(it)).take(SLICE_SIZE));
            (own.address_type, own.ports) = (group.address_type.clone(), group.ports.clone());
        }
        let name = format!("{cluster}-{}-{suffix}", service.name);
        all.push(slice(service, (cluster, &name), (&own, &own.endpoints), terms));
    }
    all.extend(rest.iter().flat_map(|group| slices(service, cluster, group, terms)));
    all
}

/// A group's endpoints, as slices of the Service `backs`.
fn slices(service: &ObjectKey, cluster: &str, group: &Group, (backs, manager): (&str, &str)) -> Vec<Value> {
    let Group { via, address_type, ports, endpoints } = group;
    let part = |(index, endpoints): (usize, &[Endpoint])| {
        let identity = (cluster, backs, manager, via, address_type, ports, index);
        let name = digest::name(&format!("imported-{cluster}-{}", service.name), &identity);
        slice(service, (cluster, &name), (group, endpoints), (backs, manager))
    };
    endpoints.chunks(SLICE_SIZE).enumerate().map(part).collect()
}

fn slice(
    service: &ObjectKey,
    (cluster, name): (&str, &str),
    (group, endpoints): (&Group, &[Endpoint]),
    (backs, manager): (&str, &str),
) -> Value {
    let endpoints = Vec::from_iter(endpoints.iter().map(|one| Endpoint { source: None, pod: None, ..one.clone() }));
    let mut slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": {
            "namespace": service.namespace, "name": name,
            "labels": {SERVICE_LABEL: service.name, CLUSTER_LABEL: cluster, MANAGER_LABEL: manager},
        },
        "addressType": group.address_type, "ports": group.ports, "endpoints": endpoints,
    });
    slice.set(&["metadata", "labels", BACKS_LABEL], Some(backs).filter(|name| is_label_value(name)));
    slice
}

#[cfg(test)]
mod tests;
