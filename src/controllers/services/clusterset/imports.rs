//! The Works that take an automatic import to the members. Pure.
//!
//! A member gets the import, then the derived Service, then the endpoints, each only once the one before is the hub's own
//! there. Slices find their Service and their import by name, so they would otherwise lead into somebody else's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::digest;
use flotilla_api::json::Json;
use flotilla_api::karmada::work::WorkStatus;
use flotilla_api::key::ObjectKey;
use flotilla_api::mcs::{self, ImportSpec, ImportType};
use flotilla_api::well_known::{WORKS, execution_namespace};
use serde_json::{Value, json};

use super::merge::Merged;
use crate::services::plan::Manifest;
use crate::services::{derived, status};

#[derive(Default)]
pub struct Imports {
    pub works: BTreeMap<ObjectKey, Arc<Manifest>>,
    /// The clusters that are ready for endpoints.
    pub served: BTreeSet<String>,
    /// The first refusal by a member.
    pub problem: Option<String>,
}

impl Imports {
    /// `importers` come with the version that each serves. `status_of` reads a Work that is to stay.
    pub fn new(
        service: &ObjectKey,
        (merged, exporters): (&Merged, &BTreeSet<String>),
        importers: &BTreeMap<String, &'static str>,
        status_of: impl Fn(&ObjectKey) -> Option<WorkStatus>,
    ) -> Self {
        let [alpha, beta] = [mcs::ALPHA, mcs::BETA].map(|it| Manifest::new(import(service, merged, exporters, it)));
        let derived = Manifest::new(derived_service(service, &merged.spec));
        let (stem, identity) = (format!("import-{}", service.name), (&service.namespace, &service.name));
        // No cluster lets a Service change these, so another Work takes over.
        let fixed = (merged.spec.kind, merged.spec.ip_families.first().filter(|_| merged.spec.ip_families.len() == 1));
        let names = [digest::name(&stem, &identity), digest::name(&stem, &(identity, fixed))];
        let mut imports = Self::default();
        for (cluster, version) in importers {
            let manifests = [if *version == mcs::BETA { &beta } else { &alpha }, &derived];
            let has_both = names.iter().zip(manifests).all(|(name, manifest)| {
                let key = WORKS.key(&execution_namespace(cluster), name);
                let status = status_of(&key).unwrap_or_default();
                imports.works.insert(key, manifest.clone());
                imports.problem = imports.problem.take().or_else(|| status::refusal(cluster, &status));
                !status.manifest_statuses.is_empty()
            });
            imports.served.extend(has_both.then(|| cluster.clone()));
        }
        imports
    }
}

fn import(service: &ObjectKey, merged: &Merged, exporters: &BTreeSet<String>, api_version: &str) -> Value {
    // The agent takes the families from the derived Service.
    let mut spec = ImportSpec { ip_families: Vec::new(), ..merged.spec.clone() };
    if api_version == mcs::ALPHA {
        // A definition without v1beta1 may be older than these fields, and would refuse them.
        spec = ImportSpec { internal_traffic_policy: None, traffic_distribution: None, ..spec };
    }
    let mut import = json!({
        "apiVersion": api_version, "kind": "ServiceImport", "spec": spec,
        "metadata": {
            "namespace": service.namespace, "name": service.name,
            "labels": merged.export.labels, "annotations": merged.export.annotations,
        },
    });
    import.set(&["metadata", "labels", mcs::MAKER_LABEL], mcs::MAKER);
    let exporters = Vec::from_iter(exporters.iter().map(String::as_str));
    import.set(&["metadata", "annotations", mcs::EXPORTERS], exporters.join(","));
    import
}

/// Without the traffic policies, which go by an endpoint's node and would leave it none from another cluster.
fn derived_service(service: &ObjectKey, spec: &ImportSpec) -> Value {
    let key = derived::key_of(service);
    let mut derived = json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"namespace": key.namespace, "name": key.name, "labels": {mcs::MAKER_LABEL: mcs::MAKER}},
        "spec": {"sessionAffinity": spec.session_affinity},
    });
    let mut ports = json!(spec.ports);
    for port in ports.items_mut(&[]).iter_mut().filter(|port| port["name"] == "") {
        port.unset(&["name"]);
    }
    derived.set(&["spec", "ports"], ports);
    derived.unset_if_empty(&["spec", "ports"]);
    derived.set(&["spec", "sessionAffinityConfig"], json!(spec.session_affinity_config));
    derived.set(&["spec", "clusterIP"], (spec.kind == ImportType::Headless).then_some("None"));
    let is_single = spec.ip_families.len() == 1;
    derived.set(&["spec", "ipFamilies"], is_single.then(|| json!(spec.ip_families)));
    derived.set(&["spec", "ipFamilyPolicy"], if is_single { "SingleStack" } else { "PreferDualStack" });
    derived
}
