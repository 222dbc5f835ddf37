//! Which clusters and namespaces the ResourceRegistries put in the search for one resource.

use std::collections::BTreeSet;

use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::search::ResourceRegistry;

use super::Source;

/// The sources of a search, in the order of `clusters`.
///
/// `None` if no registry selects the kind, in whichever cluster.
pub fn coverage(registries: &[ResourceRegistry], clusters: &[Cluster], wanted: Wanted) -> Option<Vec<Source>> {
    let Wanted { api_version, kind, namespaced, namespace } = wanted;
    let mut selected = Vec::new();
    for ResourceRegistry { spec, .. } in registries {
        let selectors = spec.resource_selectors.iter().filter(|it| it.api_version == api_version && it.kind == kind);
        selected.extend(selectors.map(|it| (&spec.target_cluster, if namespaced { &*it.namespace } else { "" })));
    }
    let sources = clusters.iter().flat_map(|cluster| {
        let name = &cluster.metadata.name;
        let here = selected.iter().filter(|(target, _)| target.matches(cluster)).map(|(_, namespace)| *namespace);
        let here = BTreeSet::from_iter(here);
        if here.contains("") || here.contains(namespace) {
            vec![Source::new(name, namespace)]
        } else if namespace.is_empty() {
            here.into_iter().map(|namespace| Source::share(name, namespace)).collect()
        } else {
            Vec::new()
        }
    });
    (!selected.is_empty()).then(|| sources.collect())
}

/// What a request asks for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub namespaced: bool,
    /// Empty for all.
    pub namespace: &'a str,
}
