//! The mistakes that are refused, each at the path where Kubernetes or Karmada reports it.
//!
//! For a built-in kind these are the mistakes that people make, not every rule that Kubernetes has: the member that
//! runs the object has the last word. What Kubernetes accepts is accepted.

mod autoscaling;
mod cluster;
mod container;
mod definitions;
mod exposure;
mod field;
mod interpreter_webhooks;
mod jobs;
mod machinery;
mod metadata;
mod network;
mod overrides;
mod pod;
mod policy;
mod resources;
mod rollout;
mod rule_costs;
mod scheduling;
mod search;
mod service;
mod settings;
mod structural;
pub(crate) mod syntax;
mod teams;
mod unsupported;
mod volumes;
mod webhooks;
mod workloads;

use serde_json::Value;

use self::field::{Field, Report};
use super::convert::with_stored_fields;
use super::defaults::identity_label;
use super::error::{ApiError, FieldError};
use super::json::Json;
use super::karmada::remedy::TRAFFIC_CONTROL;
use super::resource::{Origin, Resource};
use super::schema;

/// Checks an object that is about to be stored. `old` is `None` on a create. `subresource` is empty for the object.
pub fn validate(resource: &Resource, subresource: &str, object: &Value, old: Option<&Value>) -> Result<(), ApiError> {
    let refuse = |faults: Vec<FieldError>| match faults[..] {
        [] => Ok(()),
        _ => Err(ApiError::invalid(&resource.group, &resource.kind, object.name(), &faults)),
    };
    let stored = with_stored_fields(resource, object);
    let report = Report::new(&stored);
    let root = report.root();
    metadata::check(resource, root.get("metadata"));
    // No other subresource can change a spec, and a rule that is newer than an object must not block its status.
    let checks_spec = matches!(subresource, "" | "scale");
    match resource.origin {
        Origin::Kubernetes if checks_spec => {
            built_in(resource, root, old.map(|old| with_stored_fields(resource, old)).as_deref())
        }
        Origin::Kubernetes if resource.kind == "CustomResourceDefinition" => definitions::definition(root, old),
        Origin::Kubernetes => status(root.get("status")),
        Origin::Karmada if checks_spec && resource.kind == "Cluster" => {
            network::ingress_address(root.get("metadata").get("annotations"));
            rollout::cluster_time_zone(root.get("metadata").get("annotations"));
            cluster::check(root.get("spec"))
        }
        Origin::Karmada if checks_spec && resource.kind == "ResourceRegistry" => search::registry(root.get("spec")),
        Origin::Karmada if resource.kind == "ResourceInterpreterWebhookConfiguration" => {
            interpreter_webhooks::configuration(root)
        }
        Origin::Karmada if matches!(&*resource.kind, "MultiClusterIngress" | "MultiClusterService") => {
            status(root.get("status"))
        }
        Origin::Karmada | Origin::Custom => {}
    }
    refuse([report.take(), schema::check(resource.schema(), object, old)].concat())?;
    if resource.origin == Origin::Karmada && checks_spec {
        // Karmada's webhook, which comes after the schema, answers 403.
        webhook(&resource.kind, root, old);
        refuse(report.take()).map_err(|error| ApiError { code: 403, reason: "Forbidden".into(), ..error })?;
        unsupported::check(&resource.kind, root.get("spec"));
    }
    refuse(report.take())
}

fn built_in(resource: &Resource, object: Field, old: Option<&Value>) {
    let spec = object.get("spec");
    match resource.kind.as_str() {
        "APIService" => webhooks::api_service(object),
        "ClusterRole" | "Role" => settings::role(object, resource.namespaced),
        "ClusterRoleBinding" | "RoleBinding" => settings::role_binding(object, old, resource.namespaced),
        "ConfigMap" => settings::config_map(object, old),
        "ControllerRevision" => workloads::revision(object, old),
        "CronJob" => jobs::cron_job(object),
        "CustomResourceDefinition" => definitions::definition(object, old),
        "DaemonSet" => workloads::daemon_set(spec, old),
        "Deployment" => workloads::deployment(spec, old),
        "EndpointSlice" => service::endpoint_slice(object, old),
        "Endpoints" => service::endpoints(object),
        "Event" => settings::event(object, old, !resource.group.is_empty()),
        "FlowSchema" => machinery::flow_schema(spec),
        "HorizontalPodAutoscaler" => workloads::autoscaler(spec),
        "Ingress" => network::ingress(spec),
        "IngressClass" => network::ingress_class(spec, old),
        "Job" => jobs::job(object, old),
        "Lease" => settings::lease(spec),
        "LimitRange" => resources::limit_range(spec),
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => webhooks::configuration(object),
        "Namespace" => settings::namespace(spec),
        "NetworkPolicy" => network::network_policy(spec),
        "Node" => scheduling::taints(spec.get("taints"), syntax::TAINT_EFFECTS),
        "PersistentVolume" => volumes::persistent_volume(spec, old),
        "PersistentVolumeClaim" => volumes::claim(spec, old),
        "Pod" => pod::pod(object, old),
        "PodDisruptionBudget" => workloads::disruption_budget(spec),
        "PodTemplate" => pod::template(object.get("template"), &[]),
        "PriorityClass" => settings::priority_class(object, old),
        "PriorityLevelConfiguration" => machinery::priority_level(spec),
        "ReplicaSet" => workloads::replica_set(spec, old),
        "ReplicationController" => workloads::replication_controller(spec),
        "ResourceClaim" | "ResourceClaimTemplate" => machinery::device_claim(object, old),
        "ResourceQuota" => resources::quota(spec),
        "RuntimeClass" => machinery::runtime_class(object, old),
        "Secret" => settings::secret(object, old),
        "Service" => service::service(spec, old),
        "StatefulSet" => workloads::stateful_set(spec, old),
        "StorageClass" => volumes::storage_class(object, old),
        "ValidatingAdmissionPolicy" => machinery::admission_policy(spec),
        "ValidatingAdmissionPolicyBinding" => machinery::admission_binding(spec),
        "VolumeAttributesClass" => volumes::attributes_class(object, old),
        _ => {}
    }
}

/// The status of any built-in kind, in which every number at the top level counts something.
fn status(status: Field) {
    status.get("loadBalancer").get("ingress").items().for_each(|point| point.get("ip").optional(syntax::IP_ADDRESS));
    status.entries().for_each(|(name, _)| status.get(name).at_least(0));
    for (part, whole) in
        [("readyReplicas", "replicas"), ("availableReplicas", "replicas"), ("availableReplicas", "readyReplicas")]
    {
        if status.get(part).number() > status.get(whole).number() {
            status.get(part).invalid(format_args!("cannot be greater than status.{whole}"));
        }
    }
}

fn webhook(kind: &str, object: Field, old: Option<&Value>) {
    match kind {
        "MultiClusterIngress" => network::multi_cluster_ingress(object),
        "PropagationPolicy" | "ClusterPropagationPolicy" => policy::propagation(object, old),
        "FederatedHPA" => autoscaling::federated(object),
        "CronFederatedHPA" => autoscaling::cron(object.get("spec")),
        "FederatedResourceQuota" => teams::quota(object),
        "Remedy" => object.get("spec").get("actions").items().for_each(|action| action.among(&[TRAFFIC_CONTROL])),
        "Tenant" => teams::tenant(object.get("spec")),
        "ClusterTaintPolicy" => cluster::taint_policy(object.get("spec")),
        "MultiClusterService" => exposure::multi_cluster_service(object.get("spec"), old),
        "OverridePolicy" | "ClusterOverridePolicy" => overrides::check(object),
        _ => {}
    }
    if let Some((label, old)) = identity_label(kind).zip(old).filter(|(label, old)| old.label(label).is_some()) {
        object.get("metadata").get("labels").key(label).immutable(&old["metadata"]["labels"][label]);
    }
}

/// Reports each of the named fields of `parent` that an update changes. `old` is the parent as it was.
fn unchanged(parent: Field, old: Option<&Value>, names: &[&str]) {
    if let Some(old) = old {
        names.iter().for_each(|name| parent.get(name).immutable(&old[name]));
    }
}

#[cfg(test)]
mod tests;
