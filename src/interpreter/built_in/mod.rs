//! The meaning of Kubernetes' own kinds, one file an operation. Any other kind has no replicas and no dependencies,
//! reports its whole status, and is healthy unless its standard conditions say otherwise.

mod aggregate;
mod dependencies;
mod health;
mod progress;
mod reflect;
mod replicas;
mod retain;
mod strip;
#[cfg(test)]
mod tests;

pub use aggregate::aggregate;
pub use dependencies::dependencies;
use flotilla_api::json::Json;
pub use health::{is_healthy, may_have_finished, vitals};
pub use progress::Obstacle;
pub use reflect::reflect;
pub use replicas::{replicas, revise_replicas};
pub use retain::{is_the_hubs_alone, retain};
use serde_json::Value;
pub use strip::strip;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
    Pod,
    Service,
    ServiceImport,
    Ingress,
    Claim,
    Volume,
    DisruptionBudget,
    Autoscaler,
    ServiceAccount,
    Secret,
    ClusterRole,
    Definition,
    Other,
}

/// The labels that an API server puts on a Job's pods, and selects them by.
const JOB_LABELS: [&str; 4] =
    ["controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name"];
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
const TOKEN_OWNER: [&str; 3] = ["metadata", "annotations", "kubernetes.io/service-account.uid"];

impl Kind {
    fn of(object: &Value) -> Self {
        let group = object.text(&["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
        match (group, object.text(&["kind"])) {
            ("apps", "Deployment") => Self::Deployment,
            ("apps", "ReplicaSet") => Self::ReplicaSet,
            ("apps", "StatefulSet") => Self::StatefulSet,
            ("apps", "DaemonSet") => Self::DaemonSet,
            ("batch", "Job") => Self::Job,
            ("batch", "CronJob") => Self::CronJob,
            ("", "Pod") => Self::Pod,
            ("", "Service") => Self::Service,
            ("multicluster.x-k8s.io", "ServiceImport") => Self::ServiceImport,
            ("networking.k8s.io", "Ingress") => Self::Ingress,
            ("", "PersistentVolumeClaim") => Self::Claim,
            ("", "PersistentVolume") => Self::Volume,
            ("policy", "PodDisruptionBudget") => Self::DisruptionBudget,
            ("autoscaling", "HorizontalPodAutoscaler") => Self::Autoscaler,
            ("", "ServiceAccount") => Self::ServiceAccount,
            ("", "Secret") => Self::Secret,
            ("rbac.authorization.k8s.io", "ClusterRole") => Self::ClusterRole,
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Self::Definition,
            _ => Self::Other,
        }
    }

    /// Where the kind keeps the `spec` of its pods.
    fn pod_spec(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Pod => Some(&["spec"]),
            Self::CronJob => Some(&["spec", "jobTemplate", "spec", "template", "spec"]),
            Self::Deployment | Self::ReplicaSet | Self::StatefulSet | Self::DaemonSet | Self::Job => {
                Some(&["spec", "template", "spec"])
            }
            _ => None,
        }
    }

    /// The counts in the kind's status that add up over members.
    fn counts(self) -> &'static [&'static str] {
        match self {
            Self::Deployment => {
                &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"]
            }
            Self::ReplicaSet => &["replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"],
            Self::StatefulSet => {
                &["replicas", "currentReplicas", "updatedReplicas", "readyReplicas", "availableReplicas"]
            }
            Self::DaemonSet => &[
                "desiredNumberScheduled",
                "currentNumberScheduled",
                "updatedNumberScheduled",
                "numberMisscheduled",
                "numberReady",
                "numberAvailable",
                "numberUnavailable",
            ],
            Self::Job => &["active", "ready", "succeeded", "failed"],
            Self::DisruptionBudget => &["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"],
            Self::Autoscaler => &["currentReplicas", "desiredReplicas"],
            _ => &[],
        }
    }

    /// Whether the kind's controller says which generation it has seen.
    fn observes_generation(self) -> bool {
        matches!(
            self,
            Self::Deployment | Self::ReplicaSet | Self::StatefulSet | Self::DaemonSet | Self::DisruptionBudget
        )
    }
}

/// A number that Go leaves out when it is zero.
fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}
