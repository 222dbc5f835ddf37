//! Whose turn a Work uses in its agent's queue. All Works of a cluster share a namespace, so it is their workload's.

use std::sync::Arc;

use flotilla_api::object::Object;
use serde::Deserialize;

/// Reads only the way to the first manifest's namespace.
pub(super) fn namespace_of(work: &Object) -> Option<Arc<str>> {
    #[derive(Deserialize)]
    struct Work {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        workload: Workload,
    }
    #[derive(Deserialize)]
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
    work.parse::<Work>().ok()?.spec.workload.manifests.into_iter().next()?.metadata.namespace
}
