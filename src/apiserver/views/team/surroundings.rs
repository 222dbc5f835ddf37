//! The cluster-scoped objects that decide where a namespace's templates go, each cut down to the fields that do.
//!
//! Fields are copied by name, so no address, credential or message gets out.

use flotilla_api::json::Json;
use flotilla_api::karmada::policy::SENDABLE;
use flotilla_api::key::Collection;
use flotilla_api::tenancy::Tenant;
use flotilla_api::well_known::{
    CLUSTER_BINDINGS, CLUSTER_POLICIES, CLUSTERS, CRDS, INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, NAMESPACES,
    PROPAGATE_SERVICES, TENANTS,
};
use flotilla_store::registry::Registry;
use serde_json::{Value, json};

const METADATA: [&str; 6] = ["name", "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"];

/// Cuts an object down for a namespace. `None` if it has no bearing there.
type Cut = fn(&Value, &str) -> Option<Value>;

const SHOWN: [(Collection, Cut); 6] = [
    (CLUSTERS, cluster),
    (CLUSTER_POLICIES, policy),
    (CLUSTER_BINDINGS, |_, _| None),
    (CRDS, definition),
    (INTERPRETER_CUSTOMIZATIONS, |scripts, _| Some(pick(scripts, &["spec"]))),
    (INTERPRETER_WEBHOOKS, webhooks),
];

/// `None` if the collection is not among them.
pub(super) fn of(registry: &Registry, namespace: &str, collection: &str) -> Option<Vec<Value>> {
    if collection == TENANTS.as_str() {
        return Some(tenants(registry, namespace));
    }
    let (collection, cut) = SHOWN.into_iter().find(|(shown, _)| shown.as_str() == collection)?;
    let all = registry.cache().snapshot(&collection);
    let shown = all.range(None, None).filter_map(|object| {
        let whole = object.value_without_managers();
        let mut part = cut(&whole, namespace)?;
        METADATA.iter().for_each(|field| part.set(&["metadata", field], whole["metadata"][field].clone()));
        Some(part)
    });
    Some(shown.collect())
}

/// Those that have the namespace or reserve clusters, each without its other namespaces.
fn tenants(registry: &Registry, namespace: &str) -> Vec<Value> {
    let own = registry.cache().get(&NAMESPACES.key("", namespace));
    let labels = own.map(|own| own.meta.labels.iter().map(|(key, value)| (key.into(), value.into())).collect());
    let all = registry.cache().snapshot(&TENANTS);
    let shown = all.range(None, None).filter_map(|object| {
        let spec = object.parse::<Tenant>().ok()?.spec;
        let names = Vec::from_iter(spec.has(namespace, labels.as_ref()).then_some(namespace));
        let mut part = json!({"metadata": {"name": object.key.name}, "spec": object.value()["spec"]});
        part.set(&["spec", "namespaces"], json!({"names": names}));
        (spec.reserved || !names.is_empty()).then_some(part)
    });
    shown.collect()
}

fn cluster(whole: &Value, _: &str) -> Option<Value> {
    let mut part = json!({
        "metadata": pick(&whole["metadata"], &["labels"]),
        "spec": pick(&whole["spec"], &["syncMode", "provider", "region", "zone", "zones", "taints"]),
        "status": pick(&whole["status"], &["kubernetesVersion", "apiEnablements", "nodeSummary", "resourceSummary"]),
    });
    let conditions = whole.items(&["status", "conditions"]).iter();
    let conditions = conditions.map(|it| pick(it, &["type", "status", "reason", "lastTransitionTime"]));
    part.set(&["status", "conditions"], Vec::from_iter(conditions));
    Some(part)
}

fn policy(whole: &Value, namespace: &str) -> Option<Value> {
    let selectors = whole.items(&["spec", "resourceSelectors"]).iter();
    let here = Vec::from_iter(selectors.filter(|it| ["", namespace].contains(&it.text(&["namespace"]))).cloned());
    let mut part = pick(whole, &["spec"]);
    part.set(&["metadata", "annotations"], pick(&whole["metadata"]["annotations"], &[PROPAGATE_SERVICES, SENDABLE]));
    part.set(&["spec", "resourceSelectors"], Some(here).filter(|here| !here.is_empty())?);
    Some(part)
}

fn definition(whole: &Value, _: &str) -> Option<Value> {
    let mut part = json!({"spec": pick(&whole["spec"], &["group", "names", "scope"]), "status": whole["status"]});
    let versions = whole.items(&["spec", "versions"]).iter().map(|version| {
        let mut version = pick(version, &["name", "served", "storage", "subresources"]);
        version["schema"] = json!({});
        version
    });
    part.set(&["spec", "versions"], Vec::from_iter(versions));
    Some(part)
}

fn webhooks(whole: &Value, _: &str) -> Option<Value> {
    let hooks = whole.items(&["webhooks"]).iter().map(|it| pick(it, &["name", "rules", "interpreterContextVersions"]));
    Some(json!({"webhooks": Vec::from_iter(hooks)}))
}

fn pick(from: &Value, fields: &[&str]) -> Value {
    let mut picked = json!({});
    fields.iter().for_each(|field| picked.set(&[field], from[field].clone()));
    picked
}
