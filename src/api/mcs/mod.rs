//! The Multi-Cluster Services API (KEP-1645): its definitions, and what the hub and an agent say to each other about it.
//!
//! A member that has exports of its own says so in a condition of its Cluster. The hub then asks for their names with one
//! Work, the inventory, and for each Service with the Work that also asks for its endpoints. The answer is an [`Offer`],
//! and the hub's [`Verdict`] comes back in the question. A member with no exports costs the hub no object.

mod offer;
mod verdict;

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::offer::{Affinity, AffinityConfig, Export, Found, ImportSpec, ImportType, IpFamily, Offer};
pub use self::verdict::{Conflict, Validity, Verdict};
use crate::codec::yaml_documents;
use crate::digest;
use crate::error::ApiError;
use crate::json::Json;
use crate::karmada::endpoints::{COLLECT_LABEL, is_dns_label};
use crate::karmada::work::{ManifestStatus, ResourceIdentifier, Work, WorkStatus};
use crate::object::Object;
use crate::selector::Labels;
use crate::well_known::{SERVICE_EXPORTS, SERVICE_IMPORTS};

pub const ALPHA: &str = "multicluster.x-k8s.io/v1alpha1";
pub const BETA: &str = "multicluster.x-k8s.io/v1beta1";
/// Of the manifests that only ask something. No API server serves it.
pub const QUERY_GROUP: &str = "query.flotilla.io";

/// On a Cluster, `true` leaves the member's own exports, and its imports, to another implementation.
pub const SKIP: &str = "flotilla.io/skip-mcs";
/// A Cluster's condition while its member has exports of its own.
pub const EXPORTING: &str = "ExportsServices";
/// The name of the Work that asks for their names.
pub const INVENTORY: &str = "service-exports";
/// For one member. It keeps the inventory well under the store's limit on one object.
pub const MAX_EXPORTS: usize = 1000;

/// A label on an import that the hub has made for itself.
pub const AUTOMATIC_LABEL: &str = "flotilla.io/automatic";
/// A label on the Works that carry such an import, and its derived Service.
pub const IMPORT_LABEL: &str = "flotilla.io/import";
/// On the import in a member: the names, with commas, for its `status.clusters`.
pub const EXPORTERS: &str = "flotilla.io/exporters";
/// Goes before the way in, on the hub's slices of an export that was made in a member.
pub const IMPORT_ONLY: &str = "Import.";
/// A label with the value [`MAKER`] on what no user wrote. It outlasts an unjoin, unlike the hub's marks.
pub const MAKER_LABEL: &str = "app.kubernetes.io/managed-by";
pub const MAKER: &str = "flotilla";

/// The CRDs of ServiceExport and ServiceImport. v1alpha1 is what is stored and sent, since every member knows it.
pub fn definitions() -> Result<Vec<Value>, ApiError> {
    let mut all = yaml_documents(include_bytes!("definitions.yaml")).map_err(ApiError::internal)?;
    for crd in &mut all {
        let alpha = crd["spec"]["versions"][0].take();
        let mut beta = alpha.clone();
        beta.set(&["name"], "v1beta1");
        beta.set(&["storage"], false);
        crd.set(&["spec", "versions"], vec![alpha, beta]);
    }
    Ok(all)
}

pub fn is_definition(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
        && [SERVICE_EXPORTS, SERVICE_IMPORTS].iter().any(|kind| kind.as_str() == object.name())
}

pub fn is_export_or_import(object: &Value) -> bool {
    [ALPHA, BETA].contains(&object.text(&["apiVersion"]))
        && ["ServiceExport", "ServiceImport"].contains(&object.text(&["kind"]))
}

pub fn is_automatic(object: &Object) -> bool {
    object.key.collection == SERVICE_IMPORTS && object.meta.labels.value_of(AUTOMATIC_LABEL).is_some()
}

/// `annotation` is the value of [`SKIP`].
pub fn is_skipped(annotation: Option<&str>) -> bool {
    annotation.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Of the Work that asks about a Service.
pub fn question_name(namespace: &str, name: &str) -> String {
    digest::name(&format!("endpoints-{name}"), &(COLLECT_LABEL, namespace, name))
}

/// The manifest of that Work. Only a member that has an export of its own needs a verdict.
pub fn service_query(namespace: &str, name: &str, verdict: Option<&Verdict>) -> Value {
    let mut manifest = query("ServiceQuery");
    manifest.set(&["spec"], json!({"namespace": namespace, "name": name}));
    manifest.set(&["spec", "verdict"], json!(verdict));
    manifest
}

pub fn verdict_in(question: &Work) -> Option<Verdict> {
    Verdict::deserialize(question.manifest().at(&["spec", "verdict"])).ok()
}

/// The manifest of the inventory.
pub fn inventory_query() -> Value {
    query("ExportsQuery")
}

fn query(kind: &str) -> Value {
    json!({"apiVersion": format!("{QUERY_GROUP}/v1"), "kind": kind, "metadata": {}})
}

/// The namespaces and names in an inventory, as far as a Service could have them.
pub fn read_inventory(status: &WorkStatus) -> BTreeSet<(&str, &str)> {
    let listed = status.manifest_statuses.first().and_then(|answer| answer.status.as_ref());
    let listed = listed.into_iter().flat_map(|answer| answer.items(&["exports"])).take(MAX_EXPORTS);
    let named = listed.filter_map(|export| export.as_str()?.split_once('/'));
    named.filter(|(namespace, name)| is_dns_label(namespace) && is_dns_label(name)).collect()
}

pub fn write_inventory(status: &mut WorkStatus, exports: &BTreeSet<(&str, &str)>) {
    let exports = Vec::from_iter(exports.iter().map(|(namespace, name)| format!("{namespace}/{name}")));
    status.manifest_statuses = vec![answer(0, INVENTORY, json!({"exports": exports}))];
}

fn answer(ordinal: i64, name: &str, status: Value) -> ManifestStatus {
    let identifier = ResourceIdentifier {
        ordinal,
        group: crate::karmada::service::GROUP.into(),
        version: "v1beta1".into(),
        kind: "ServiceExport".into(),
        resource: "serviceexports".into(),
        name: name.into(),
        ..ResourceIdentifier::default()
    };
    ManifestStatus { identifier, status: Some(status), health: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inventory_yields_only_so_many_names_and_only_those_of_services() {
        let names = Vec::from_iter((0..2 * MAX_EXPORTS).map(|number| format!("web-{number}")));
        let mut status = WorkStatus::default();
        write_inventory(&mut status, &names.iter().map(|name| ("shop", name.as_str())).collect());
        assert_eq!(read_inventory(&status).len(), MAX_EXPORTS);
        write_inventory(&mut status, &[("shop", "web"), ("shop", "a.b"), ("", "web"), ("shop", "a/b")].into());
        assert_eq!(read_inventory(&status), [("shop", "web")].into());
    }
}
