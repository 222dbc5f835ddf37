//! Remedy: what is done about a cluster while its conditions say so.

use super::cluster::Cluster;
use crate::condition;
use crate::object::ObjectMeta;

/// The ingress and the proxy send the cluster nothing that another can serve.
pub const TRAFFIC_CONTROL: &str = "TrafficControl";

wire_structs! {
    Remedy {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: RemedySpec }
    }

    RemedySpec {
        optional { cluster_affinity: Option<ClusterNames>, decision_matches: Vec<DecisionMatch>, actions: Vec<String> }
    }

    ClusterNames {
        optional { cluster_names: Vec<String> }
    }

    DecisionMatch {
        optional { cluster_condition_match: Option<ConditionMatch> }
    }

    ConditionMatch {
        required { condition_type: String, operator: String, condition_status: String }
    }
}

impl RemedySpec {
    /// Any one match is enough, and none is needed. A condition that the cluster lacks never matches.
    pub fn applies_to(&self, cluster: &Cluster) -> bool {
        let matches = |wanted: &ConditionMatch| {
            condition::find(&cluster.status.conditions, &wanted.condition_type)
                .is_some_and(|found| (found.status == wanted.condition_status) == (wanted.operator == "Equal"))
        };
        let mut wanted = self.decision_matches.iter().filter_map(|it| it.cluster_condition_match.as_ref());
        self.cluster_affinity.as_ref().is_none_or(|named| named.cluster_names.contains(&cluster.metadata.name))
            && (self.decision_matches.is_empty() || wanted.any(matches))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_remedy_applies_to_its_clusters_while_any_condition_matches() {
        let status = json!({"conditions": [{"type": "Dns", "status": "False"}]});
        let cluster = from_value(json!({"metadata": {"name": "east"}, "status": status})).unwrap();
        let when = |kind: &str, operator: &str, status: &str| json!({"clusterConditionMatch": {"conditionType": kind, "operator": operator, "conditionStatus": status}});
        for (spec, applies) in [
            (json!({}), true),
            (json!({"clusterAffinity": {"clusterNames": ["east"]}}), true),
            (json!({"clusterAffinity": {"clusterNames": ["west"]}}), false),
            (json!({"decisionMatches": [when("Dns", "Equal", "True"), when("Dns", "NotEqual", "True")]}), true),
            (json!({"decisionMatches": [when("Dns", "NotEqual", "False")]}), false),
            (json!({"decisionMatches": [when("Other", "NotEqual", "True")]}), false),
        ] {
            assert_eq!(from_value::<RemedySpec>(spec.clone()).unwrap().applies_to(&cluster), applies, "{spec}");
        }
    }
}
