//! FederatedHPA and CronFederatedHPA, and the parts of `autoscaling/v2` that they are made of.

use std::collections::BTreeMap;

use super::binding::ObjectReference;
use crate::condition::Condition;
use crate::key::Collection;
use crate::object::ObjectMeta;
use crate::quantity::Quantity;
use crate::resource::group_and_version;
use crate::selector::LabelSelector;

pub const GROUP: &str = "autoscaling.karmada.io";
pub const FEDERATED_HPAS: Collection = Collection::built_in("federatedhpas.autoscaling.karmada.io");
pub const CRON_FEDERATED_HPAS: Collection = Collection::built_in("cronfederatedhpas.autoscaling.karmada.io");

/// On a FederatedHPA: `METRIC=Sum` or `METRIC=Max`, with commas between them.
pub const COMBINE: &str = "flotilla.io/combine-metrics";
/// On a CronFederatedHPA whose author may not scale everything: the collections, or `COLLECTION/NAME`, that they may.
pub const SCALABLE: &str = "flotilla.io/scalable";
/// On a template, `true` or `false`: whether its count follows the members' autoscalers, whatever the hub's flag says.
pub const SYNC_REPLICAS: &str = "flotilla.io/sync-replicas";

choices! {
    MetricType { Resource, ContainerResource, Pods, Object, External }
    TargetType { Utilization, Value, AverageValue }
    SelectPolicy { Max, Min, Disabled }
    PolicyType { Pods, Percent }
}

wire_structs! {
    FederatedHpa {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: FederatedHpaSpec }
        optional { status: FederatedHpaStatus }
    }

    FederatedHpaSpec {
        required { scale_target_ref: ObjectReference, max_replicas: i32 }
        optional { min_replicas: Option<i32>, metrics: Vec<Metric>, behavior: Option<Behavior> }
    }

    FederatedHpaStatus {
        required { current_replicas: i32, desired_replicas: i32, current_metrics: Vec<Metric> }
        optional { observed_generation: i64, last_scale_time: Option<String>, conditions: Vec<Condition> }
    }

    /// In a spec its source has a `target`, and in a status a `current`.
    Metric {
        required { #[serde(rename = "type")] kind: MetricType }
        optional {
            resource: Option<Source>,
            container_resource: Option<Source>,
            pods: Option<Source>,
            object: Option<Source>,
            external: Option<Source>,
        }
    }

    Source {
        optional {
            /// Of a resource.
            name: String,
            container: String,
            metric: MetricIdentifier,
            described_object: ObjectReference,
            target: Amount,
            current: Amount,
        }
    }

    MetricIdentifier {
        required { name: String }
        optional { selector: Option<LabelSelector> }
    }

    Amount {
        optional {
            #[serde(rename = "type")]
            kind: TargetType,
            value: Option<Quantity>,
            average_value: Option<Quantity>,
            average_utilization: Option<i32>,
        }
    }

    Behavior {
        optional { scale_up: ScalingRules, scale_down: ScalingRules }
    }

    ScalingRules {
        optional {
            stabilization_window_seconds: Option<i32>,
            select_policy: SelectPolicy,
            policies: Vec<ScalingPolicy>,
            tolerance: Option<Quantity>,
        }
    }

    ScalingPolicy {
        required { #[serde(rename = "type")] kind: PolicyType, value: i32, period_seconds: i32 }
    }

    CronFederatedHpa {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: CronFederatedHpaSpec }
        optional { status: CronFederatedHpaStatus }
    }

    CronFederatedHpaSpec {
        required { scale_target_ref: ObjectReference, rules: Vec<CronRule> }
    }

    CronRule {
        required { name: String, schedule: String }
        optional {
            target_replicas: Option<i32>,
            target_min_replicas: Option<i32>,
            target_max_replicas: Option<i32>,
            suspend: Option<bool>,
            time_zone: String,
            successful_history_limit: Option<i32>,
            failed_history_limit: Option<i32>,
        }
    }

    CronFederatedHpaStatus {
        optional { execution_histories: Vec<ExecutionHistory> }
    }

    /// The latest execution is first.
    ExecutionHistory {
        required { rule_name: String }
        optional {
            next_execution_time: Option<String>,
            successful_executions: Vec<Execution>,
            failed_executions: Vec<Execution>,
        }
    }

    Execution {
        required { schedule_time: String, execution_time: String }
        optional {
            applied_replicas: Option<i32>,
            applied_min_replicas: Option<i32>,
            applied_max_replicas: Option<i32>,
            /// Why it failed.
            message: String,
        }
    }
}

/// How the members' readings of an Object or External metric become one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combine {
    /// Each member measures its own part.
    Sum,
    /// All measure the same thing.
    Max,
}

/// Reads the annotation [`COMBINE`].
pub fn combinations(text: &str) -> Option<BTreeMap<&str, Combine>> {
    let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries
        .map(|entry| match entry.rsplit_once('=')? {
            (name, "Sum") => Some((name, Combine::Sum)),
            (name, "Max") => Some((name, Combine::Max)),
            _ => None,
        })
        .collect()
}

pub fn is_federated_hpa(api_version: &str, kind: &str) -> bool {
    group_and_version(api_version).0 == GROUP && kind == "FederatedHPA"
}

impl FederatedHpa {
    /// An external queue is the same from everywhere, while each member has an Ingress of its own.
    pub fn combine(&self, kind: MetricType, name: &str) -> Combine {
        let chosen = self.metadata.annotations.get(COMBINE).and_then(|text| combinations(text)?.remove(name));
        chosen.unwrap_or(if kind == MetricType::External { Combine::Max } else { Combine::Sum })
    }
}

impl Metric {
    /// The source that its type names.
    pub fn source(&self) -> Option<&Source> {
        match self.kind {
            MetricType::Resource => self.resource.as_ref(),
            MetricType::ContainerResource => self.container_resource.as_ref(),
            MetricType::Pods => self.pods.as_ref(),
            MetricType::Object => self.object.as_ref(),
            MetricType::External => self.external.as_ref(),
            MetricType::Unset => None,
        }
    }

    /// Its entry in a status. One that could not be measured keeps its place, with only its type.
    pub fn showing(&self, current: Option<Amount>) -> Self {
        let source = self.source().zip(current);
        let source = source.map(|(source, current)| Source { target: Amount::default(), current, ..source.clone() });
        let of = |kind| source.clone().filter(|_| kind == self.kind);
        Self {
            kind: self.kind,
            resource: of(MetricType::Resource),
            container_resource: of(MetricType::ContainerResource),
            pods: of(MetricType::Pods),
            object: of(MetricType::Object),
            external: of(MetricType::External),
        }
    }
}
