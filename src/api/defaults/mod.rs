//! What the server fills in: Kubernetes 1.34's defaults for built-in kinds, and Karmada's for its own.
//!
//! Both steps can run twice without changing their result, so a write that repeats an object stores nothing.

mod custom;
mod fill;
mod karmada;
mod network;
mod pod;
mod settings;
mod storage;
mod workloads;
pub mod written;

use serde_json::Value;

use self::fill::{Found, Place, Trail};
pub(super) use self::karmada::identity_label;
pub(super) use self::network::is_external;
use super::extension::crd;
use super::resource::{Origin, Resource};

/// Fills in a normalised object's defaults. It runs before field ownership is recorded, and again after admission.
pub fn apply(resource: &Resource, object: &mut Value) {
    if resource.origin == Origin::Kubernetes {
        fill_in(&resource.kind, &resource.version, object);
    }
}

fn fill_in(kind: &str, version: &str, object: &mut Value) -> Vec<Found<'static>> {
    let mut trail = Trail::default();
    let object = &mut Place::new(object, &mut trail);
    match kind {
        "APIService" => object.within("spec", settings::service_port),
        "CSIDriver" => object.within("spec", storage::csi_driver),
        "ClusterRoleBinding" | "RoleBinding" => settings::role_binding(object),
        "CronJob" => object.within("spec", workloads::cron_job),
        "CustomResourceDefinition" => object.within("spec", settings::custom_resource_definition),
        "DaemonSet" => workloads::daemon_set(object),
        "Deployment" => object.within("spec", workloads::deployment),
        "EndpointSlice" => network::endpoint_slice(object),
        "Endpoints" => object.each("subsets", network::port_protocols),
        "FlowSchema" => object.within("spec", |spec| spec.fill_zero("matchingPrecedence", 1000)),
        "HorizontalPodAutoscaler" if version == "v1" => workloads::cpu_autoscaler(object),
        "HorizontalPodAutoscaler" => object.within("spec", workloads::autoscaler),
        "IngressClass" => object.within("spec", network::ingress_class),
        "Job" => workloads::job(object),
        "LimitRange" => object.within("spec", settings::limit_range),
        "MutatingWebhookConfiguration" => object.each("webhooks", settings::mutating_webhook),
        "Namespace" => settings::namespace(object),
        "NetworkPolicy" => object.within("spec", network::network_policy),
        "Node" => object.within("status", settings::node_status),
        "PersistentVolume" => storage::persistent_volume(object),
        "PersistentVolumeClaim" => storage::claim(object),
        "Pod" => pod::pod(object),
        "PodTemplate" => pod::template_of(object),
        "PriorityClass" => object.fill("preemptionPolicy", "PreemptLowerPriority"),
        "PriorityLevelConfiguration" => object.within("spec", settings::priority_level),
        "ReplicaSet" => object.within("spec", workloads::replica_set),
        "ReplicationController" => workloads::replication_controller(object),
        "ResourceClaim" => object.within("spec", settings::device_claim),
        "ResourceClaimTemplate" => object.within("spec", |spec| spec.within("spec", settings::device_claim)),
        "Secret" => settings::secret(object),
        "Service" => network::service(object),
        "StatefulSet" => object.within("spec", workloads::stateful_set),
        "StorageClass" => storage::storage_class(object),
        "ValidatingAdmissionPolicy" => object.within("spec", settings::admission_policy),
        "ValidatingAdmissionPolicyBinding" => {
            object.within("spec", |spec| spec.if_present("matchResources", settings::matched_resources))
        }
        "ValidatingWebhookConfiguration" => object.each("webhooks", settings::validating_webhook),
        _ => {}
    }
    trail.found
}

/// The kind's own last step before validation. Metadata is final by then. `old` is `None` on a create.
pub fn prepare(resource: &Resource, object: &mut Value, old: Option<&Value>) {
    let mut trail = Trail::default();
    let object = &mut Place::new(object, &mut trail);
    match (resource.origin, resource.kind.as_str()) {
        (Origin::Kubernetes, "CustomResourceDefinition") => crd::record_stored_version(object),
        (Origin::Kubernetes, "DaemonSet") => workloads::prepare_daemon_set(object, old),
        (Origin::Kubernetes, "Job") => workloads::prepare_job(object, old),
        (Origin::Kubernetes, "Namespace") => settings::prepare_namespace(object, old),
        (Origin::Kubernetes, "PersistentVolume") => storage::prepare_persistent_volume(object, old),
        (Origin::Kubernetes, "PersistentVolumeClaim") => storage::prepare_claim(object),
        (Origin::Kubernetes, "Pod") => pod::prepare_pod(object, old),
        (Origin::Kubernetes, "Service") => network::prepare_service(object, old),
        (Origin::Kubernetes, "ServiceAccount") => settings::prepare_service_account(object),
        (Origin::Karmada, kind) => karmada::prepare(kind, object, old),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::resource::Catalog;

    #[test]
    fn writing_a_defaulted_object_again_changes_nothing() {
        let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"image": "web"}]}});
        for resource in Catalog::built_in().all() {
            let mut first = json!({"metadata": {"name": "a", "uid": "1"}, "spec": {"template": template}});
            apply(resource, &mut first);
            prepare(resource, &mut first, None);
            let mut second = first.clone();
            apply(resource, &mut second);
            prepare(resource, &mut second, Some(&first));
            assert_eq!(first, second, "{}", resource.kind);
        }
    }
}
