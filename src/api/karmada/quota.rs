//! FederatedResourceQuota: what a namespace's workloads may take in the whole fleet, and each member's own share.

use super::resources::ResourceList;
use crate::object::ObjectMeta;

/// The reason of a binding's `Scheduled` condition.
pub const EXCEEDED: &str = "QuotaExceeded";
/// On a binding, as JSON: the limits of one of its pods, for which Karmada's spec has no field.
pub const POD_LIMITS: &str = "flotilla.io/pod-limits";
/// A label on a Work whose overrides have made its copy larger. Its [`CHARGED`] says by how much.
pub const OVERRIDDEN: &str = "flotilla.io/enlarged";
/// On a binding under a quota, as JSON: what the scheduler last let it take.
pub const CHARGED: &str = "flotilla.io/charged";
/// Labels of the Works that carry the members' shares.
pub const NAMESPACE_LABEL: &str = "federatedresourcequota.karmada.io/namespace";
pub const NAME_LABEL: &str = "federatedresourcequota.karmada.io/name";

wire_structs! {
    FederatedResourceQuota {
        required { metadata: ObjectMeta, spec: QuotaSpec }
    }

    QuotaSpec {
        required { overall: ResourceList }
        optional { static_assignments: Vec<Assignment> }
    }

    Assignment {
        required { cluster_name: String, hard: ResourceList }
    }
}

/// The name under which the hub counts one of a quota's resources. `None` if only a member can count it.
pub fn counted_as(name: &str) -> Option<String> {
    let is_of_pods = |name: &str| {
        ["cpu", "memory", "ephemeral-storage"].contains(&name)
            || name.starts_with("hugepages-")
            || name.contains('/') && !name.starts_with("count/") && !name.contains(".k8s.io/")
    };
    match name.split_once('.') {
        _ if ["pods", "count/pods"].contains(&name) => Some("pods".into()),
        Some(("requests" | "limits", resource)) => is_of_pods(resource).then(|| name.into()),
        _ => is_of_pods(name).then(|| format!("requests.{name}")),
    }
}
