//! What kubectl prints, and the fields that a list can select by. The columns are Kubernetes 1.34's and Karmada's.

mod cell;
mod cluster;
mod custom;
mod fields;
mod karmada;
mod network;
mod pods;
mod settings;
mod storage;
mod workloads;

use serde_json::{Value, json};

use self::cell::{AGE, CREATED_AT, Column, NAME};
pub use self::fields::field;
use super::convert::with_stored_fields;
use super::resource::{Origin, Resource};

/// A Table's `columnDefinitions`.
pub fn columns(resource: &Resource) -> Value {
    if let Some(defined) = &resource.custom {
        return custom::columns(&defined.version().columns);
    }
    let definition = |column: &Column| {
        let format = if [NAME.name, "Attacher"].contains(&column.name) { "name" } else { "" };
        json!({"name": column.name, "type": column.kind, "format": format, "description": "", "priority": u8::from(column.wide)})
    };
    layout(resource).iter().map(definition).collect()
}

/// The row of an object in the version of `resource`.
pub fn cells(resource: &Resource, object: &Value) -> Vec<Value> {
    if let Some(defined) = &resource.custom {
        return custom::cells(&defined.version().columns, object);
    }
    let object = with_stored_fields(resource, object);
    layout(resource).iter().map(|column| (column.cell)(&object)).collect()
}

fn layout(resource: &Resource) -> &'static [Column] {
    match (resource.origin, resource.kind.as_str()) {
        (Origin::Kubernetes, kind) => built_in_layout(kind),
        (Origin::Karmada, "Cluster") => karmada::CLUSTER,
        (Origin::Karmada, "PropagationPolicy" | "ClusterPropagationPolicy") => karmada::POLICY,
        (Origin::Karmada, "ResourceBinding" | "ClusterResourceBinding") => karmada::BINDING,
        (Origin::Karmada, "ResourceInterpreterCustomization") => karmada::CUSTOMIZATION,
        (Origin::Karmada, "FederatedHPA") => karmada::AUTOSCALER,
        (Origin::Karmada, "CronFederatedHPA") => karmada::CRON_AUTOSCALER,
        (Origin::Karmada, "MultiClusterIngress") => network::INGRESS,
        (Origin::Karmada, "Work") => karmada::WORK,
        _ => &[NAME, AGE],
    }
}

fn built_in_layout(kind: &str) -> &'static [Column] {
    match kind {
        "APIService" => settings::API_SERVICE,
        "CSIDriver" => storage::CSI_DRIVER,
        "CSINode" => cluster::CSI_NODE,
        "CertificateSigningRequest" => settings::SIGNING_REQUEST,
        "ClusterRoleBinding" | "RoleBinding" => settings::ROLE_BINDING,
        "ConfigMap" => settings::CONFIG_MAP,
        "ControllerRevision" => workloads::CONTROLLER_REVISION,
        "CronJob" => workloads::CRON_JOB,
        "DaemonSet" => workloads::DAEMON_SET,
        "Deployment" => workloads::DEPLOYMENT,
        "DeviceClass" | "ResourceClaimTemplate" => &[NAME, AGE],
        "EndpointSlice" => network::ENDPOINT_SLICE,
        "Endpoints" => network::ENDPOINTS,
        "Event" => pods::EVENT,
        "FlowSchema" => cluster::FLOW_SCHEMA,
        "HorizontalPodAutoscaler" => workloads::AUTOSCALER,
        "IPAddress" => cluster::ADDRESS,
        "Ingress" => network::INGRESS,
        "IngressClass" => network::INGRESS_CLASS,
        "Job" => workloads::JOB,
        "Lease" => settings::LEASE,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => settings::WEBHOOKS,
        "Namespace" => settings::NAMESPACE,
        "NetworkPolicy" => network::NETWORK_POLICY,
        "Node" => pods::NODE,
        "PersistentVolume" => storage::VOLUME,
        "PersistentVolumeClaim" => storage::CLAIM,
        "Pod" => pods::POD,
        "PodDisruptionBudget" => workloads::DISRUPTION_BUDGET,
        "PodTemplate" => workloads::POD_TEMPLATE,
        "PriorityClass" => settings::PRIORITY_CLASS,
        "PriorityLevelConfiguration" => cluster::PRIORITY_LEVEL,
        "ReplicaSet" | "ReplicationController" => workloads::REPLICA_SET,
        "ResourceClaim" => cluster::DEVICE_CLAIM,
        "ResourceQuota" => settings::QUOTA,
        "ResourceSlice" => cluster::DEVICE_SLICE,
        "RuntimeClass" => cluster::RUNTIME_CLASS,
        "Secret" => settings::SECRET,
        "Service" => network::SERVICE,
        "ServiceAccount" => settings::SERVICE_ACCOUNT,
        "ServiceCIDR" => cluster::SERVICE_CIDR,
        "StatefulSet" => workloads::STATEFUL_SET,
        "StorageClass" => storage::STORAGE_CLASS,
        "ValidatingAdmissionPolicy" => cluster::ADMISSION_POLICY,
        "ValidatingAdmissionPolicyBinding" => cluster::ADMISSION_BINDING,
        "VolumeAttachment" => cluster::ATTACHMENT,
        "VolumeAttributesClass" => storage::ATTRIBUTES_CLASS,
        _ => &[NAME, CREATED_AT],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::Catalog;

    #[test]
    fn every_kind_prints_a_name_and_a_full_row_for_a_bare_object() {
        for resource in Catalog::built_in().all() {
            let cells = cells(resource, &json!({"metadata": {"name": "web"}}));
            assert_eq!(Some(cells.len()), columns(resource).as_array().map(Vec::len));
            assert!(cells.contains(&json!("web")), "{}", resource.kind);
        }
    }
}
