//! ResourceBinding and ClusterResourceBinding: one template, its policy's terms, and where the scheduler put it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::placement::Placement;
pub use super::pod::{Component, ReplicaRequirements};
use super::policy::{self, ConflictResolution, DriftPolicy, FailoverBehavior, PurgeMode, VolumePolicy};
use super::rollout::{Rollout, RolloutStatus};
use super::work::Health;
use crate::condition::{self, Condition};
use crate::key::ObjectKey;
use crate::object::ObjectMeta;
use crate::well_known::{BINDINGS, CLUSTER_BINDINGS};

pub const SCHEDULED: &str = "Scheduled";
pub const FULLY_APPLIED: &str = "FullyApplied";
/// A label on a binding whose policy is gone. Its Works stay as they are.
pub const ORPHANED: &str = "flotilla.io/orphaned";
/// On a binding whose replicas all go to one cluster, even under a policy that divides.
pub const INDIVISIBLE: &str = "flotilla.io/indivisible";
/// `true` on a PriorityClass, and so on its bindings: a workload of higher priority may take their room.
pub const PREEMPTIBLE: &str = "flotilla.io/preemptible";
/// On a binding whose PriorityClass lets it take the room of preemptible ones.
pub const PREEMPTS: &str = "flotilla.io/preempts";
/// Holds a binding until its Works have been dealt with.
pub const BINDING_FINALIZER: &str = "karmada.io/binding-controller";
/// On a binding: the digest of the template's content that its spec was made from. One written by hand has none.
pub const TEMPLATE_DIGEST: &str = "flotilla.io/template-digest";
/// The annotation that holds, as JSON, the placement under which `spec.clusters` was decided.
pub const APPLIED_PLACEMENT: &str = "policy.karmada.io/applied-placement";

/// The condition, always false, of a binding whose Works stay at their last good state.
pub const RENDERED: &str = "Rendered";
/// The condition of a binding for which a loop keeps failing.
pub const STALLED: &str = "Stalled";
/// In `requiredBy`, the name that stands for all the workloads when they are too many to list.
pub const MANY: &str = "(many)";

wire_structs! {
    /// Also a ClusterResourceBinding, which has no namespace.
    ResourceBinding {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: ResourceBindingSpec }
        optional { status: ResourceBindingStatus }
    }

    ResourceBindingSpec {
        required { resource: ObjectReference }
        optional {
            propagate_deps: bool,
            replica_requirements: Option<ReplicaRequirements>,
            replicas: i32,
            components: Vec<Component>,
            clusters: Vec<TargetCluster>,
            placement: Option<Placement>,
            graceful_eviction_tasks: Vec<GracefulEvictionTask>,
            required_by: Vec<BindingSnapshot>,
            scheduler_name: String,
            failover: Option<FailoverBehavior>,
            conflict_resolution: ConflictResolution,
            reschedule_triggered_at: Option<String>,
            suspension: Option<Suspension>,
            preserve_resources_on_deletion: Option<bool>,
            schedule_priority: Option<SchedulePriority>,
            workload_affinity_groups: Option<WorkloadAffinityGroups>,
            /// Not in Karmada, nor are those below.
            rollout: Option<Rollout>,
            drift_policy: DriftPolicy,
            adopt_if_identical: bool,
            volume_policy: VolumePolicy,
        }
    }

    ObjectReference {
        required { api_version: String, kind: String, name: String }
        optional { namespace: String, uid: String, resource_version: String }
    }

    TargetCluster {
        required { name: String }
        optional { replicas: i32 }
    }

    GracefulEvictionTask {
        required { from_cluster: String, reason: String, producer: String }
        optional {
            purge_mode: PurgeMode,
            replicas: Option<i32>,
            message: String,
            grace_period_seconds: Option<i32>,
            suppress_deletion: Option<bool>,
            preserved_label_state: BTreeMap<String, String>,
            creation_timestamp: Option<String>,
            clusters_before_failover: Vec<String>,
        }
    }

    BindingSnapshot {
        required { name: String }
        optional { namespace: String, clusters: Vec<TargetCluster> }
    }

    Suspension {
        required { #[serde(flatten)] policy: policy::Suspension }
        optional { scheduling: Option<bool> }
    }

    SchedulePriority {
        optional { priority: i32 }
    }

    WorkloadAffinityGroups {
        optional { affinity_group: String, anti_affinity_group: String }
    }

    ResourceBindingStatus {
        optional {
            scheduler_observed_generation: i64,
            #[serde(rename = "schedulerObservingAffinityName")]
            scheduler_observed_affinity_name: String,
            last_scheduled_time: Option<String>,
            conditions: Vec<Condition>,
            aggregated_status: Vec<AggregatedStatusItem>,
            /// Not in Karmada.
            rollout: Option<RolloutStatus>,
        }
    }

    AggregatedStatusItem {
        required { cluster_name: String }
        optional {
            status: Option<Value>,
            applied: bool,
            applied_message: String,
            health: Option<Health>,
        }
    }
}

/// With no namespace, that of a ClusterResourceBinding.
pub fn binding_key(namespace: &str, name: &str) -> ObjectKey {
    if namespace.is_empty() { CLUSTER_BINDINGS } else { BINDINGS }.key(namespace, name)
}

/// What the interpreter reads from a workload's template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replicas {
    pub count: i32,
    pub requirements: Option<ReplicaRequirements>,
    /// For a workload of several pod templates, which is placed whole.
    pub components: Vec<Component>,
}

impl ResourceBinding {
    pub fn is_orphan(&self) -> bool {
        self.metadata.labels.contains_key(ORPHANED)
    }

    pub fn is_hand_written(&self) -> bool {
        !self.metadata.annotations.contains_key(TEMPLATE_DIGEST)
    }

    /// Whether it is there only because workloads need its template, or did.
    pub fn is_only_a_dependency(&self) -> bool {
        self.spec.placement.is_none() && !self.is_hand_written()
    }

    /// Whether `spec.clusters` is the scheduler's answer to the current spec, or the best that it will be.
    pub fn is_scheduled(&self) -> bool {
        let Self { spec, status, metadata, .. } = self;
        spec.placement.is_none()
            || self.is_orphan()
            || status.scheduler_observed_generation >= metadata.generation
            || self.is_unschedulable()
            || spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling == Some(true))
            || !["", "default-scheduler"].contains(&spec.scheduler_name.as_str())
    }

    pub fn is_unschedulable(&self) -> bool {
        condition::find(&self.status.conditions, SCHEDULED).is_some_and(|scheduled| !scheduled.holds())
    }

    /// By cluster, for those that have reported any.
    pub fn ready_replicas(&self) -> HashMap<&str, u32> {
        let ready = |item: &AggregatedStatusItem| item.status.as_ref()?["readyReplicas"].as_u64()?.try_into().ok();
        self.status.aggregated_status.iter().filter_map(|item| Some((&*item.cluster_name, ready(item)?))).collect()
    }
}

impl ResourceBindingSpec {
    /// Where the template must be: where it was scheduled, and wherever a workload needs it.
    pub fn targets(&self) -> BTreeSet<&str> {
        let required = self.required_by.iter().flat_map(|dependent| &dependent.clusters);
        self.clusters.iter().chain(required).map(|target| target.name.as_str()).collect()
    }

    /// Whether nothing is to be sent to a cluster for now.
    pub fn is_suspended(&self, cluster: &str) -> bool {
        self.suspension.as_ref().map(|suspension| &suspension.policy).is_some_and(|suspension| {
            suspension.dispatching == Some(true)
                || suspension
                    .dispatching_on_clusters
                    .iter()
                    .flat_map(|on| &on.cluster_names)
                    .any(|name| name == cluster)
        })
    }

    pub fn priority(&self) -> i32 {
        self.schedule_priority.as_ref().map_or(0, |it| it.priority)
    }

    /// Whether the template is known to run pods.
    pub fn is_workload(&self) -> bool {
        self.replicas > 0 || self.replica_requirements.is_some() || !self.components.is_empty()
    }
}
