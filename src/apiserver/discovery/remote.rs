//! The entries of discovery for API versions that other servers serve.

use std::sync::Arc;

use flotilla_api::extension::api_service::{ApiService, Spec};
use flotilla_api::json::Json;
use serde_json::{Value, json};

use crate::extension::Aggregator;
use crate::views::pods::top;

/// Each with its APIResourceList, if that is known. The members' metrics are among them.
fn others(aggregator: &Aggregator) -> Vec<(Arc<ApiService>, Option<Arc<Value>>)> {
    let mut all = aggregator.remote();
    if aggregator.owner_of(top::GROUP, top::VERSION).is_none() {
        let spec = Spec { group: top::GROUP.into(), version: top::VERSION.into(), ..Spec::default() };
        all.push((Arc::new(ApiService { spec, ..ApiService::default() }), Some(Arc::new(top::resources()))));
    }
    all
}

/// Adds to the `groups` of an APIGroupList.
pub(super) fn add_summaries(aggregator: &Aggregator, groups: &mut Vec<Value>) {
    for (service, _) in others(aggregator) {
        let Spec { group, version, .. } = &service.spec;
        let entry = json!({"groupVersion": format!("{group}/{version}"), "version": version});
        add_version(groups, json!({"name": group, "preferredVersion": entry}), &["name"], entry);
    }
}

/// Adds to the `items` of an APIGroupDiscoveryList.
pub(super) fn add_details(aggregator: &Aggregator, groups: &mut Vec<Value>) {
    for (service, list) in others(aggregator) {
        let listed = list.as_deref().map(|list| list.items(&["resources"])).unwrap_or_default();
        let resources = listed.iter().filter(|entry| !entry.text(&["name"]).contains('/'));
        let entry = json!({
            "version": service.spec.version,
            "freshness": if list.is_some() { "Current" } else { "Stale" },
            "resources": Vec::from_iter(resources.map(|resource| detail(&service, resource, listed))),
        });
        add_version(groups, json!({"metadata": {"name": service.spec.group}}), &["metadata", "name"], entry);
    }
}

/// Appends a version to its group. `group` is the entry to start from if there is none of that name.
fn add_version(groups: &mut Vec<Value>, mut group: Value, name: &[&str], version: Value) {
    match groups.iter_mut().find(|known| known.at(name) == group.at(name)).map(|known| &mut known["versions"]) {
        Some(Value::Array(versions)) => versions.push(version),
        _ => {
            group["versions"] = json!([version]);
            groups.push(group);
        }
    }
}

/// Copies only values of the right type: one wrong type would make every client's whole discovery fail.
fn detail(service: &ApiService, resource: &Value, listed: &[Value]) -> Value {
    let texts = |entry: &Value, key| Value::from_iter(entry.items(&[key]).iter().filter_map(Value::as_str));
    let kind = |entry: &Value| {
        let group = entry["group"].as_str().unwrap_or(&service.spec.group);
        json!({"group": group, "version": entry["version"].as_str().unwrap_or(&service.spec.version), "kind": entry.text(&["kind"])})
    };
    let name = resource.text(&["name"]);
    let subresources = listed.iter().filter_map(|entry| {
        let subresource = entry.text(&["name"]).strip_prefix(name)?.strip_prefix('/')?;
        Some(json!({"subresource": subresource, "responseKind": kind(entry), "verbs": texts(entry, "verbs")}))
    });
    json!({
        "resource": name,
        "singularResource": resource.text(&["singularName"]),
        "responseKind": kind(resource),
        "scope": if resource["namespaced"] == true { "Namespaced" } else { "Cluster" },
        "verbs": texts(resource, "verbs"),
        "shortNames": texts(resource, "shortNames"),
        "categories": texts(resource, "categories"),
        "subresources": Vec::from_iter(subresources),
    })
}
