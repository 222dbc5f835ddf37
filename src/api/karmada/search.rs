//! ResourceRegistry: which kinds, in which clusters, the search API answers for.

use super::placement::ClusterAffinity;

wire_structs! {
    ResourceRegistry {
        required { spec: ResourceRegistrySpec }
    }

    ResourceRegistrySpec {
        required { target_cluster: ClusterAffinity, resource_selectors: Vec<KindSelector> }
    }

    KindSelector {
        required { api_version: String, kind: String }
        optional {
            /// Empty for all.
            namespace: String,
        }
    }
}
