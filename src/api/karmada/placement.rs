//! Placement: which clusters a policy allows, how it spreads over them, and how replicas are shared.

use super::cluster::Cluster;
use super::taint::Toleration;
use crate::selector::{LabelSelector, Requirement};

choices! {
    ReplicaSchedulingType { Duplicated, Divided }

    DivisionPreference { Weighted, Aggregated }
}

wire_structs! {
    Placement {
        optional {
            cluster_affinity: Option<ClusterAffinity>,
            cluster_affinities: Vec<ClusterAffinityTerm>,
            cluster_tolerations: Vec<Toleration>,
            spread_constraints: Vec<SpreadConstraint>,
            replica_scheduling: Option<ReplicaSchedulingStrategy>,
            workload_affinity: Option<WorkloadAffinity>,
        }
    }

    ClusterAffinity {
        optional {
            label_selector: Option<LabelSelector>,
            field_selector: Option<FieldSelector>,
            cluster_names: Vec<String>,
            exclude: Vec<String>,
        }
    }

    FieldSelector {
        optional { match_expressions: Vec<Requirement> }
    }

    ClusterAffinityTerm {
        required { affinity_name: String, #[serde(flatten)] affinity: ClusterAffinity }
        optional { overflow_affinities: Vec<OverflowClusterAffinity> }
    }

    OverflowClusterAffinity {
        required { affinity_name: String, #[serde(flatten)] affinity: ClusterAffinity }
    }

    SpreadConstraint {
        optional {
            spread_by_field: String,
            spread_by_label: String,
            /// Zero means no upper bound.
            max_groups: i64,
            min_groups: i64,
        }
    }

    ReplicaSchedulingStrategy {
        optional {
            replica_scheduling_type: ReplicaSchedulingType,
            replica_division_preference: DivisionPreference,
            weight_preference: Option<ClusterPreferences>,
            /// Not in Karmada.
            replica_bounds: Vec<ReplicaBounds>,
        }
    }

    ClusterPreferences {
        optional { static_weight_list: Vec<StaticClusterWeight>, dynamic_weight: String }
    }

    StaticClusterWeight {
        required { target_cluster: ClusterAffinity, weight: i64 }
    }

    /// The fewest and the most replicas that each matching cluster may be given.
    ReplicaBounds {
        required { target_cluster: ClusterAffinity }
        optional { min_replicas: Option<i32>, max_replicas: Option<i32> }
    }

    WorkloadAffinity {
        optional { affinity: Option<WorkloadAffinityTerm>, anti_affinity: Option<WorkloadAffinityTerm> }
    }

    WorkloadAffinityTerm {
        required { group_by_label_key: String }
    }
}

/// How replicas are shared among the chosen clusters.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Strategy {
    Duplicated,
    StaticWeight,
    AvailableReplicas,
    Aggregated,
}

impl Strategy {
    /// Whether the shares depend on how much room each cluster has.
    pub fn follows_room(self) -> bool {
        matches!(self, Self::AvailableReplicas | Self::Aggregated)
    }
}

impl Placement {
    pub fn strategy(&self) -> Strategy {
        let Some(rules) = self
            .replica_scheduling
            .as_ref()
            .filter(|rules| rules.replica_scheduling_type != ReplicaSchedulingType::Duplicated)
        else {
            return Strategy::Duplicated;
        };
        if rules.replica_division_preference == DivisionPreference::Aggregated {
            Strategy::Aggregated
        } else if rules.weight_preference.as_ref().is_some_and(|weights| !weights.dynamic_weight.is_empty()) {
            Strategy::AvailableReplicas
        } else {
            Strategy::StaticWeight
        }
    }
}

/// The part of an affinity that a cluster fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mismatch {
    Excluded,
    NotNamed,
    Labels,
    Fields,
}

impl ClusterAffinity {
    pub fn matches(&self, cluster: &Cluster) -> bool {
        self.mismatch(cluster).is_none()
    }

    pub fn mismatch(&self, cluster: &Cluster) -> Option<Mismatch> {
        if self.exclude.contains(&cluster.metadata.name) {
            Some(Mismatch::Excluded)
        } else if !self.cluster_names.is_empty() && !self.cluster_names.contains(&cluster.metadata.name) {
            Some(Mismatch::NotNamed)
        } else {
            self.selector_mismatch(cluster)
        }
    }

    /// Looks at the label and field selectors alone, for a caller that has a faster way with names.
    pub fn selector_mismatch(&self, cluster: &Cluster) -> Option<Mismatch> {
        if self.label_selector.as_ref().is_some_and(|selector| !selector.matches(&cluster.metadata.labels)) {
            return Some(Mismatch::Labels);
        }
        let holds = |term: &Requirement| match cluster.spec.field(&term.key) {
            [] => term.accepts(None),
            values if term.operator == "NotIn" => values.iter().all(|value| term.accepts(Some(value))),
            values => values.iter().any(|value| term.accepts(Some(value))),
        };
        let fields = self.field_selector.as_ref();
        fields.is_some_and(|fields| !fields.match_expressions.iter().all(holds)).then_some(Mismatch::Fields)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_cluster_must_meet_every_part_of_an_affinity() {
        let cluster = json!({"metadata": {"name": "a", "labels": {"env": "prod"}}, "spec": {"zones": ["x", "y"]}});
        let cluster: Cluster = from_value(cluster).unwrap();
        let field = |key, operator, value| {
            let term = json!({"key": key, "operator": operator, "values": [value]});
            json!({"fieldSelector": {"matchExpressions": [term]}})
        };
        for (affinity, mismatch) in [
            (json!({}), None),
            (json!({"clusterNames": ["a"], "exclude": ["a"]}), Some(Mismatch::Excluded)),
            (json!({"clusterNames": ["b"]}), Some(Mismatch::NotNamed)),
            (json!({"clusterNames": ["a"], "labelSelector": {"matchLabels": {"env": "test"}}}), Some(Mismatch::Labels)),
            (field("zone", "In", "y"), None),
            (field("zone", "NotIn", "y"), Some(Mismatch::Fields)),
            (field("region", "NotIn", "east"), None),
            (field("provider", "In", ""), Some(Mismatch::Fields)),
        ] {
            assert_eq!(
                from_value::<ClusterAffinity>(affinity.clone()).unwrap().mismatch(&cluster),
                mismatch,
                "{affinity}"
            );
        }
    }
}
