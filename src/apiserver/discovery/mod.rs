//! What is served, in the two forms that clients ask for: one document for each group and version, or all in one.

mod remote;

use std::cmp::Reverse;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::resource::{Catalog, Resource, group_and_version};
use http::StatusCode;
use serde_json::{Value, json};

use super::accept::{Accepted, Form};
use super::pipeline::Request;
use super::resources::{self, Subresource};
use super::response::{self, Response};
use crate::extension::Aggregator;
use crate::views::pods::top;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

struct Group<'a> {
    name: &'a str,
    /// The resources of each version, the preferred one first. None is empty.
    versions: Vec<Vec<&'a Resource>>,
}

pub(super) fn serve(
    catalog: &Catalog,
    aggregator: &Aggregator,
    request: &Request,
    path: &str,
) -> Result<Response, ApiError> {
    let segments = Vec::from_iter(path.trim_matches('/').split('/'));
    let offered: &[Form] = if matches!(segments[..], ["api" | "apis"]) { &[Form::AggregatedDiscovery] } else { &[] };
    let accepted = Accepted::negotiate(&request.head.headers, offered)?;
    let (core, named): (Vec<_>, Vec<_>) = groups(catalog).into_iter().partition(|group| group.name.is_empty());
    let summaries = || {
        let mut groups = Vec::from_iter(named.iter().map(Group::summary));
        remote::add_summaries(aggregator, &mut groups);
        groups
    };
    let find = |name| named.iter().find(|group| group.name == name);

    if accepted.form == Form::AggregatedDiscovery {
        let mut items = Vec::from_iter(if segments == ["api"] { &core } else { &named }.iter().map(Group::aggregated));
        if segments == ["apis"] {
            remote::add_details(aggregator, &mut items);
        }
        let list = json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items});
        return Ok(response::whole(StatusCode::OK, AGGREGATED, list.to_string()));
    }
    let document = match segments[..] {
        [""] => Some(json!({"paths": paths(core.iter().chain(&named))})),
        ["api"] => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        ["apis"] => Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": summaries()})),
        ["apis", name] => summaries().into_iter().find(|group| group["name"] == name).map(|mut group| {
            group.set(&["kind"], "APIGroup");
            group.set(&["apiVersion"], "v1");
            group
        }),
        ["api", version] => core.first().and_then(|group| group.resource_list(version)),
        ["apis", top::GROUP, top::VERSION] => Some(top::resources()),
        ["apis", name, version] => find(name).and_then(|group| group.resource_list(version)),
        _ => None,
    };
    Ok(response::document(StatusCode::OK, accepted.encoding, &document.ok_or_else(response::no_such_path)?))
}

/// In the catalog's order, which decides what kubectl takes an ambiguous name to mean.
fn groups(catalog: &Catalog) -> Vec<Group<'_>> {
    let mut groups = Vec::<Group>::new();
    for resource in catalog.all() {
        let Some(group) = groups.iter_mut().find(|group| group.name == resource.group) else {
            groups.push(Group { name: &resource.group, versions: vec![vec![resource]] });
            continue;
        };
        match group.versions.iter_mut().find(|version| version[0].version == resource.version) {
            Some(version) => version.push(resource),
            None => group.versions.push(vec![resource]),
        }
    }
    for group in &mut groups {
        group.versions.sort_by_key(|version| (Reverse(maturity(&version[0].version)), &version[0].version));
    }
    groups
}

/// Stable beats beta beats alpha, and then higher numbers win. A name of any other form comes last.
fn maturity(version: &str) -> Option<(u8, u32, u32)> {
    let version = version.strip_prefix('v')?;
    let stages = [(1, "beta"), (0, "alpha")];
    let early = stages.into_iter().find_map(|(rank, word)| Some((rank, version.split_once(word)?)));
    let (rank, (major, minor)) = early.unwrap_or((2, (version, "0")));
    Some((rank, major.parse().ok()?, minor.parse().ok()?))
}

fn paths<'a>(groups: impl Iterator<Item = &'a Group<'a>>) -> Vec<String> {
    let versions = groups.flat_map(|group| &group.versions).map(|version| match version[0].group.as_str() {
        "" => format!("/api/{}", version[0].version),
        _ => format!("/apis/{}", version[0].api_version),
    });
    let fixed = ["/api", "/apis", "/healthz", "/livez", "/openapi/v2", "/openapi/v3", "/readyz", "/version"];
    let mut paths = Vec::from_iter(versions.chain(fixed.map(String::from)));
    paths.sort();
    paths
}

impl Group<'_> {
    fn summary(&self) -> Value {
        let version = |all: &Vec<&Resource>| json!({"groupVersion": all[0].api_version, "version": all[0].version});
        let versions = Vec::from_iter(self.versions.iter().map(version));
        json!({"name": self.name, "preferredVersion": versions[0], "versions": versions})
    }

    fn resource_list(&self, version: &str) -> Option<Value> {
        let all = self.versions.iter().find(|all| all[0].version == version)?;
        let mut entries = Vec::new();
        for resource in all {
            let Resource { plural, singular, namespaced, kind, .. } = resource;
            let verbs = resources::verbs(resource);
            let entry = json!({"name": plural, "singularName": singular, "namespaced": namespaced, "kind": kind, "verbs": verbs});
            entries.push(with_other_names(entry, resource));
            for Subresource { name, verbs, kind: own_kind } in Subresource::all_of(resource) {
                let mut entry =
                    own_kind.map_or_else(|| json!({"kind": kind}), |(version, kind)| type_of(version, kind));
                entry.set(&["name"], format!("{plural}/{name}"));
                entry.set(&["singularName"], "");
                entry.set(&["namespaced"], *namespaced);
                entry.set(&["verbs"], verbs);
                entries.push(entry);
            }
        }
        Some(
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": all[0].api_version, "resources": entries}),
        )
    }

    fn aggregated(&self) -> Value {
        let versions = self.versions.iter().map(|all| {
            let resources = Vec::from_iter(all.iter().copied().map(aggregated_resource));
            json!({"version": all[0].version, "resources": resources, "freshness": "Current"})
        });
        json!({"metadata": {"name": self.name}, "versions": Vec::from_iter(versions)})
    }
}

fn aggregated_resource(resource: &Resource) -> Value {
    let own = (&*resource.api_version, &*resource.kind);
    let subresources = Vec::from_iter(Subresource::all_of(resource).map(|subresource| {
        let (api_version, kind) = subresource.kind.unwrap_or(own);
        json!({"subresource": subresource.name, "responseKind": type_of(api_version, kind), "verbs": subresource.verbs})
    }));
    let mut entry = json!({
        "resource": resource.plural,
        "singularResource": resource.singular,
        "responseKind": type_of(own.0, own.1),
        "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
        "verbs": resources::verbs(resource),
        "subresources": subresources,
    });
    entry.unset_if_empty(&["subresources"]);
    with_other_names(entry, resource)
}

fn type_of(api_version: &str, kind: &str) -> Value {
    let (group, version) = group_and_version(api_version);
    json!({"group": group, "version": version, "kind": kind})
}

fn with_other_names(mut entry: Value, resource: &Resource) -> Value {
    for (field, names) in [("shortNames", &resource.short_names), ("categories", &resource.categories)] {
        entry.set(&[field], Some(names.clone()).filter(|names| !names.is_empty()));
    }
    entry
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_preferred_in_kubernetes_order() {
        let order = ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta1", "v12alpha1", "v11alpha2", "foo1"];
        assert!(order.is_sorted_by(|better, worse| maturity(better) > maturity(worse)));
    }
}
