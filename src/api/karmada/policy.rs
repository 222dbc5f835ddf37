//! PropagationPolicy and ClusterPropagationPolicy: which templates travel, and on what terms.

pub use super::placement::{ClusterAffinity, Placement};
use crate::api::object::ObjectMeta;
use crate::api::selector::LabelSelector;

wire_structs! {
    /// Also a ClusterPropagationPolicy, which has no namespace.
    PropagationPolicy {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: PropagationSpec }
    }

    PropagationSpec {
        required { resource_selectors: Vec<ResourceSelector>, placement: Placement }
        optional {
            association: bool,
            propagate_deps: bool,
            priority: Option<i32>,
            /// `Always` or `Never`.
            preemption: String,
            dependent_overrides: Vec<String>,
            scheduler_name: String,
            failover: Option<FailoverBehavior>,
            /// `Abort` or `Overwrite`.
            conflict_resolution: String,
            /// `Lazy`, or empty.
            activation_preference: String,
            suspension: Option<Suspension>,
            preserve_resources_on_deletion: Option<bool>,
            schedule_priority: Option<SchedulePriority>,
        }
    }

    ResourceSelector {
        required { api_version: String, kind: String }
        optional { namespace: String, name: String, label_selector: Option<LabelSelector> }
    }

    Suspension {
        optional { dispatching: Option<bool>, dispatching_on_clusters: Option<SuspendClusters> }
    }

    SuspendClusters {
        optional { cluster_names: Vec<String> }
    }

    SchedulePriority {
        required { priority_class_source: String, priority_class_name: String }
    }

    FailoverBehavior {
        optional { application: Option<ApplicationFailoverBehavior>, cluster: Option<ClusterFailoverBehavior> }
    }

    ApplicationFailoverBehavior {
        required { decision_conditions: DecisionConditions }
        optional {
            purge_mode: String,
            grace_period_seconds: Option<i32>,
            state_preservation: Option<StatePreservation>,
        }
    }

    ClusterFailoverBehavior {
        optional { purge_mode: String, state_preservation: Option<StatePreservation> }
    }

    DecisionConditions {
        optional { toleration_seconds: Option<i32> }
    }

    StatePreservation {
        required { rules: Vec<StatePreservationRule> }
    }

    StatePreservationRule {
        required { alias_label_name: String, json_path: String }
    }
}
