//! Which members may export a Service by themselves, and which get its automatic import.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::endpoints::NAMESPACE_LABEL;
use flotilla_api::karmada::work::{CARRIES_NAMESPACE, Work, is_the_hubs_own};
use flotilla_api::key::ObjectKey;
use flotilla_api::mcs;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{CLUSTERS, NAMESPACES, WORKS, cluster_of_namespace};
use flotilla_plan::Role;
use flotilla_store::Change;

use crate::services::exposure::Exposure;
use crate::{Context, karmada_agent, links, namespace_sync};

pub fn takes_part(cluster: &Cluster) -> bool {
    !mcs::is_skipped(cluster.metadata.annotations.get(mcs::SKIP).map(String::as_str))
        && !karmada_agent::runs_in(cluster)
}

/// The newest version in which a member serves imports.
pub fn import_version(cluster: &Cluster) -> Option<&'static str> {
    [mcs::BETA, mcs::ALPHA].into_iter().find(|version| {
        let apis = cluster.status.api_enablements.iter().filter(|api| api.group_version == *version);
        apis.flat_map(|api| &api.resources).any(|resource| resource.kind == "ServiceImport")
    })
}

/// Why nothing is exported from a namespace. Only the hub can say that it is the same team's in every cluster.
pub fn why_closed(context: &Context, namespace: &str) -> Option<String> {
    if !context.config.scope.exports_from(namespace) {
        return Some(format!("nothing in the namespace {namespace} travels between clusters"));
    }
    let is_there = context.registry.cache().get(&NAMESPACES.key("", namespace)).is_some_and(|it| !it.is_deleting());
    (!is_there).then(|| format!("the hub has no namespace {namespace}: create it there"))
}

/// Why one member may not export. It does not name the Tenant, which is not for the member's users to know.
pub fn why_barred(exposure: &Exposure, cluster: &str) -> Option<String> {
    (!exposure.usable.contains(cluster)).then(|| "the hub does not let this namespace use this cluster".into())
}

/// Those that the hub sends the namespace to, and the `exporters`, each with the version to send. One that has the import
/// keeps it for as long as it has a workload in the namespace. `watch` is told of the Work that this rests on.
pub fn importers(
    context: &Context,
    service: &ObjectKey,
    exposure: &Exposure,
    exporters: &BTreeSet<String>,
    existing: &BTreeMap<ObjectKey, Arc<Object>>,
    watch: impl Fn(&ObjectKey),
) -> BTreeMap<String, &'static str> {
    let carriers = context.works.named(&namespace_sync::work_name(&service.namespace));
    let has_namespace = |cluster: &&String| {
        *service.namespace == *"default"
            || exporters.contains(*cluster)
            || carriers.get(*cluster).is_some_and(|work| is_staying(work))
    };
    let version = |name: &str| {
        let cluster = context.clusters.get(&CLUSTERS.key("", name)).filter(|cluster| takes_part(cluster))?;
        Some((name.to_owned(), import_version(&cluster)?))
    };
    let mut importers = BTreeSet::from_iter(exposure.usable.iter().filter(has_namespace).map(String::as_str));
    let sent = existing.values().filter(|it| is_staying(it) && it.meta.labels.value_of(mcs::IMPORT_LABEL).is_some());
    for space in BTreeSet::from_iter(sent.map(|work| &*work.key.namespace)) {
        if let Some(cluster) = cluster_of_namespace(space)
            && !importers.contains(cluster)
            && has_workload(context, space, &service.namespace, &watch)
        {
            importers.insert(cluster);
        }
    }
    importers.into_iter().filter_map(version).collect()
}

/// `space` is the namespace of a cluster's Works.
fn has_workload(context: &Context, space: &str, namespace: &str, watch: impl Fn(&ObjectKey)) -> bool {
    let cache = context.registry.cache();
    let is_workload = |work: &Object| {
        work.meta.labels.value_of(NAMESPACE_LABEL) == Some(namespace)
            && is_staying(work)
            && !is_the_hubs_own(&work.meta.labels)
            && work.parse_without_status::<Work>().is_ok_and(|work| Role::of(&work) == Role::Pods)
    };
    let works = cache.snapshot(&WORKS);
    works.range(Some(space), None).filter(|work| is_workload(work)).any(|work| {
        watch(&work.key);
        // It may have gone before it was watched.
        cache.get(&work.key).is_some_and(|work| is_staying(&work))
    })
}

/// The namespace that a change sends to a member, or begins to take from it.
pub fn namespace_moved_by(change: &Change) -> Option<String> {
    let [old, new] = [&change.old, &change.new].map(Option::as_deref);
    let work = new.or(old).filter(|work| work.key.collection == WORKS)?;
    if old.is_some_and(is_staying) == new.is_some_and(is_staying)
        || work.meta.labels.value_of(NAMESPACE_LABEL).is_some()
    {
        return None;
    }
    if let Some(namespace) = work.meta.labels.value_of(CARRIES_NAMESPACE) {
        return Some(namespace.into());
    }
    // Commits wait for this, so a manifest that may be large is not read.
    Some(links::binding_of(work)?.name.strip_suffix("-namespace")?.into())
}

fn is_staying(work: &Object) -> bool {
    !work.is_deleting()
}
