//! PropagationPolicy and ClusterPropagationPolicy: which templates travel, and on what terms.

use serde_json::Value;

pub use super::placement::{ClusterAffinity, Placement};
use super::rollout::Rollout;
use crate::json::Json;
use crate::object::ObjectMeta;
use crate::selector::LabelSelector;

/// As both the `apiVersion` and the `kind` of a selector: everything in a namespace that is meant for members.
pub const EVERYTHING: &str = "*";
/// On a policy that selects everything: the collections, with spaces, that its author could send. Absent if any.
pub const SENDABLE: &str = "flotilla.io/sendable";
/// On a template, `true`: it goes to one of its policy's clusters, and to no more.
pub const RUN_ONCE: &str = "flotilla.io/run-once";

choices! {
    /// When the old copy of a workload that moves is removed.
    PurgeMode {
        Gracefully,
        Directly,
        Never,
        /// The older word for `Gracefully`.
        Graciously,
        /// The older word for `Directly`.
        Immediately,
    }

    Preemption { Always, Never }

    ConflictResolution { Abort, Overwrite }

    ActivationPreference { Lazy }
}

impl PurgeMode {
    /// Whether the old copy goes first.
    pub fn is_direct(self) -> bool {
        matches!(self, Self::Directly | Self::Immediately)
    }

    pub fn or(self, default: Self) -> Self {
        if self == Self::Unset { default } else { self }
    }
}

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
            preemption: Preemption,
            dependent_overrides: Vec<String>,
            scheduler_name: String,
            failover: Option<FailoverBehavior>,
            conflict_resolution: ConflictResolution,
            activation_preference: ActivationPreference,
            suspension: Option<Suspension>,
            preserve_resources_on_deletion: Option<bool>,
            schedule_priority: Option<SchedulePriority>,
            /// Not in Karmada, nor are those below.
            rollout: Option<Rollout>,
            drift_policy: DriftPolicy,
            adopt_if_identical: bool,
            volume_policy: VolumePolicy,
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
            purge_mode: PurgeMode,
            grace_period_seconds: Option<i32>,
            state_preservation: Option<StatePreservation>,
        }
    }

    ClusterFailoverBehavior {
        optional {
            purge_mode: PurgeMode,
            state_preservation: Option<StatePreservation>,
            /// Not in Karmada.
            failback_after_seconds: Option<i32>,
        }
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

/// What an agent does about a copy that differs from its manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum DriftPolicy {
    #[default]
    Mend,
    /// Writes only when the manifest changes.
    Report,
    /// Writes only when there is no copy.
    CreateOnly,
}

/// Whether a workload may be moved off a volume that holds its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum VolumePolicy {
    #[default]
    Stay,
    /// It starts on an empty one, and the old one is kept.
    LeaveBehind,
}

/// How closely a selector names a template. The closer one wins between policies of one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closeness {
    Everything,
    Kind,
    Labels,
    Name,
}

impl ResourceSelector {
    pub fn is_everything(&self) -> bool {
        self.kind == EVERYTHING
    }

    /// For a template of the selector's kind. `None` if it does not match.
    pub fn closeness(&self, template: &Value) -> Option<Closeness> {
        if !["", template.namespace()].contains(&self.namespace.as_str()) {
            return None;
        }
        match (&*self.name, &self.label_selector) {
            ("", None) => Some(Closeness::Kind),
            ("", Some(labels)) => labels.matches(template.at(&["metadata", "labels"])).then_some(Closeness::Labels),
            (name, _) => (name == template.name()).then_some(Closeness::Name),
        }
    }
}
