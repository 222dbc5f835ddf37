//! The clusters, and one page of the matrix. Searching and counting happen here, so the size of an answer, and the
//! browser's work, do not grow with the number of workloads.

use std::collections::BTreeMap;

use flotilla_api::condition;
use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::{Cluster, READY};
use flotilla_api::karmada::removal::HELD;
use flotilla_api::karmada::resources::{Amounts, ResourceList};
use flotilla_api::resource::Catalog;
use serde_json::{Value, json};

use super::Dashboard;
use super::index::{Index, Source};
use super::row::State;
use super::serve::Query;
use crate::naming::resolve;

const PAGE_SIZE: usize = 50;

/// The query may hold words to search for (`q`), a `cluster`, `states` with commas between them, and a `page` from 1.
pub fn answer(dashboard: &Dashboard, query: &Query) -> Value {
    let index = dashboard.index.read();
    let (search, cluster, away) = (query.get("q").to_lowercase(), query.get("cluster"), index.away());
    let state = |name: &str| serde_json::from_value::<State>(name.into()).ok();
    let states = Vec::from_iter(query.get("states").split(',').filter_map(state));

    let (mut counts, mut found) = (BTreeMap::<State, usize>::new(), Vec::new());
    let (catalog, mut awaiting) = (Catalog::built_in(), 0);
    let kind_in = |word: &str| Some(&*resolve(&catalog, word.split_once('/')?.0)?.kind);
    let words = Vec::from_iter(search.split_whitespace().map(|word| (word, kind_in(word))));
    for (key, row) in &index.rows {
        if words.iter().all(|(word, kind)| row.matches(word, *kind)) && (cluster.is_empty() || row.reaches(&cluster)) {
            let state = row.state(&away);
            *counts.entry(state).or_default() += 1;
            let awaits = row.staging == State::Approval;
            awaiting += usize::from(awaits);
            let is_wanted = states.is_empty() || states.contains(&state) || awaits && states == [State::Approval];
            found.extend(is_wanted.then_some((key, row)));
        }
    }
    let pages = found.len().div_ceil(PAGE_SIZE).max(1);
    let page = query.get("page").parse().unwrap_or(1).clamp(1, pages);
    let skipped = (page - 1) * PAGE_SIZE;
    let rows = found.iter().skip(skipped).take(PAGE_SIZE).map(|(key, row)| row.shown(&key.0, &key.1, &away));
    let clusters = index.clusters.values().map(|cluster| card(cluster, &index));
    let (denied, trouble) = problems(&index);
    json!({
        "hub": dashboard.hub, "namespace": dashboard.namespace,
        "loading": index.sources.len() < Source::needed(&dashboard.namespace).len(),
        "trouble": trouble, "denied": denied,
        "clusters": Vec::from_iter(clusters),
        "total": index.rows.len(), "counts": counts, "awaiting": awaiting, "found": found.len(),
        "page": page, "pages": pages, "skipped": skipped, "rows": Vec::from_iter(rows),
    })
}

/// What the user may not read, and why the rest may be stale.
fn problems(index: &Index) -> (Vec<&str>, Option<&str>) {
    let errors = index.sources.values().filter_map(|outcome| outcome.as_ref().err()).chain(&index.silence);
    let (denied, others): (Vec<&ApiError>, Vec<&ApiError>) = errors.partition(|error| error.code == 403);
    (denied.into_iter().map(|error| &*error.message).collect(), others.first().map(|&error| &*error.message))
}

/// Leaves out the way to the member, since a proxy's URL or headers may hold a password.
fn card(cluster: &Cluster, index: &Index) -> Value {
    let Cluster { metadata, spec, status, .. } = cluster;
    let ready = condition::find(&status.conditions, READY);
    let state = match ready.map(|ready| &*ready.status) {
        _ if metadata.deletion_timestamp.is_some() => "leaving",
        Some("True") => "ready",
        Some("False") => "down",
        _ => "unknown",
    };
    let capacity = status.resource_summary.iter().flat_map(|summary| {
        summary.allocatable.keys().filter(|name| is_capacity(name)).filter_map(move |name| {
            let amount = |list: &ResourceList| list.get(name).map_or(0, |quantity| Amounts::scale(name, *quantity));
            let (requested, total) =
                (amount(&summary.allocated).saturating_add(amount(&summary.allocating)), amount(&summary.allocatable));
            (total > 0).then(|| json!({"name": name, "requested": requested, "total": total}))
        })
    });
    json!({
        "name": metadata.name, "state": state,
        "message": ready.filter(|ready| !ready.holds()).map(|ready| &ready.message),
        "held": condition::find(&status.conditions, HELD).filter(|held| held.holds()).map(|held| &held.message),
        "version": status.kubernetes_version, "mode": spec.sync_mode,
        "place": Vec::from_iter(["provider", "region", "zone"].into_iter().flat_map(|field| spec.field(field))),
        "taints": Vec::from_iter(spec.taints.iter().map(ToString::to_string)),
        "nodes": status.node_summary.as_ref().map(|nodes| json!({"ready": nodes.ready_num, "total": nodes.total_num})),
        "capacity": Vec::from_iter(capacity),
        "workloads": index.load.get(&*metadata.name).unwrap_or(&0),
    })
}

fn is_capacity(resource: &str) -> bool {
    ["cpu", "memory", "pods"].contains(&resource) || resource.ends_with("/gpu")
}
