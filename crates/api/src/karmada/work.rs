//! Work: what one member must hold for one binding, and what came of it.

use serde_json::Value;

use super::policy::DriftPolicy;
use crate::condition::Condition;
use crate::object::ObjectMeta;

/// The condition that says whether the member took the manifests.
pub const APPLIED: &str = "Applied";
/// Where drift is not mended, the condition that names the fields which differ. A binding has it too.
pub const DRIFTED: &str = "Drifted";

wire_structs! {
    Work {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: WorkSpec }
        optional { status: WorkStatus }
    }

    WorkSpec {
        required { workload: WorkloadTemplate }
        optional {
            suspend_dispatching: Option<bool>,
            preserve_resources_on_deletion: Option<bool>,
            /// Not in Karmada, nor is the one below.
            drift_policy: DriftPolicy,
            adopt_if_identical: bool,
        }
    }

    WorkloadTemplate {
        optional { manifests: Vec<Value> }
    }

    WorkStatus {
        optional { conditions: Vec<Condition>, manifest_statuses: Vec<ManifestStatus> }
    }

    ManifestStatus {
        required { identifier: ResourceIdentifier }
        optional {
            status: Option<Value>,
            /// `Healthy`, `Unhealthy` or `Unknown`.
            health: String,
        }
    }

    ResourceIdentifier {
        required { ordinal: i64, version: String, kind: String, resource: String, name: String }
        optional { group: String, namespace: String }
    }
}
