//! Whose turn a Work uses in its agent's queue. All Works of a cluster share a namespace, so it is their workload's.

use std::sync::Arc;

use flotilla_api::karmada::endpoints::NAMESPACE_LABEL;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use serde::Deserialize;

/// That of its first manifest. The hub's own Works say it in a label.
pub(super) fn namespace_of(work: &Object) -> Option<Arc<str>> {
    #[derive(Default, Deserialize)]
    struct Spec {
        workload: Workload,
    }
    #[derive(Default, Deserialize)]
    struct Workload {
        manifests: Vec<Manifest>,
    }
    #[derive(Deserialize)]
    struct Manifest {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        namespace: Option<Arc<str>>,
    }
    let in_manifest = || work.spec::<Spec>().ok()?.workload.manifests.into_iter().next()?.metadata.namespace;
    work.meta.labels.value_of(NAMESPACE_LABEL).map(Arc::from).or_else(in_manifest)
}
