//! Cluster: how to reach a member, where it is, and what it last reported.

use std::collections::BTreeMap;
use std::time::Duration;

pub use super::enablements::Enablements;
use super::resources::ResourceList;
pub use super::taint::Taint;
use crate::condition::Condition;
use crate::object::ObjectMeta;
use crate::quantity::Quantity;

/// On a Cluster whose account in the member has flotilla's own names: that account's.
pub const OWN_ACCOUNT: &str = "flotilla.io/account";
/// Before the account's name, in that of its ClusterRole and ClusterRoleBinding.
pub const OWN_ROLE_PREFIX: &str = "flotilla-hub:";
/// The condition that says whether the member answers.
pub const READY: &str = "Ready";

/// How long every probe must have succeeded, or failed, before [`READY`] turns.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub success: Duration,
    pub failure: Duration,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { success: Duration::from_secs(30), failure: Duration::from_secs(30) }
    }
}

choices! {
    /// Whether the hub reaches a member, or its agent the hub.
    SyncMode { Push, Pull }
}

wire_structs! {
    Cluster {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: ClusterSpec }
        optional { status: ClusterStatus }
    }

    ClusterSpec {
        required {
            sync_mode: SyncMode,
        }
        optional {
            id: String,
            api_endpoint: String,
            secret_ref: Option<LocalSecretReference>,
            impersonator_secret_ref: Option<LocalSecretReference>,
            #[serde(rename = "insecureSkipTLSVerification")]
            insecure_skip_tls_verification: bool,
            #[serde(rename = "proxyURL")]
            proxy_url: String,
            proxy_header: BTreeMap<String, String>,
            provider: String,
            region: String,
            /// The old spelling of `zones`.
            zone: String,
            zones: Vec<String>,
            taints: Vec<Taint>,
            resource_models: Vec<ResourceModel>,
        }
    }

    LocalSecretReference {
        required { namespace: String, name: String }
    }

    ResourceModel {
        required { grade: i64, ranges: Option<Vec<ResourceModelRange>> }
    }

    ResourceModelRange {
        required { name: String, min: Quantity, max: Quantity }
    }

    ClusterStatus {
        optional {
            kubernetes_version: String,
            api_enablements: Enablements,
            conditions: Vec<Condition>,
            node_summary: Option<NodeSummary>,
            resource_summary: Option<ResourceSummary>,
            remedy_actions: Vec<String>,
        }
    }

    #[derive(Hash)]
    APIEnablement {
        required { group_version: String }
        optional { resources: Vec<APIResource> }
    }

    #[derive(Hash)]
    APIResource {
        required { name: String, kind: String }
    }

    NodeSummary {
        optional { total_num: i32, ready_num: i32 }
    }

    ResourceSummary {
        optional {
            allocatable: ResourceList,
            /// What pods that have no node yet ask for.
            allocating: ResourceList,
            allocated: ResourceList,
            allocatable_modelings: Vec<AllocatableModeling>,
        }
    }

    AllocatableModeling {
        required { grade: i64, count: i64 }
    }
}

impl ClusterSpec {
    /// The values of `provider`, `region` or `zone`. Only the last can have several.
    pub fn field(&self, name: &str) -> &[String] {
        let single = match name {
            "provider" => &self.provider,
            "region" => &self.region,
            "zone" if self.zones.is_empty() => &self.zone,
            "zone" => return &self.zones,
            _ => return &[],
        };
        if single.is_empty() { &[] } else { std::slice::from_ref(single) }
    }
}
