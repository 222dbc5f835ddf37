//! ClusterTaintPolicy: taints that come and go with a cluster's conditions.

use super::placement::ClusterAffinity;
use super::taint::Taint;
use crate::condition::{self, Condition};
use crate::object::ObjectMeta;

wire_structs! {
    ClusterTaintPolicy {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: ClusterTaintPolicySpec }
    }

    ClusterTaintPolicySpec {
        required { taints: Vec<Taint> }
        optional {
            target_clusters: Option<ClusterAffinity>,
            add_on_conditions: Vec<MatchCondition>,
            remove_on_conditions: Vec<MatchCondition>,
        }
    }

    MatchCondition {
        required { condition_type: String, operator: String, status_values: Vec<String> }
    }
}

/// An empty list never matches, and nor does a condition that the cluster lacks, even with `NotIn`.
pub fn all_match(wanted: &[MatchCondition], conditions: &[Condition]) -> bool {
    let matches = |wanted: &MatchCondition| {
        condition::find(conditions, &wanted.condition_type)
            .is_some_and(|found| wanted.status_values.contains(&found.status) == (wanted.operator == "In"))
    };
    !wanted.is_empty() && wanted.iter().all(matches)
}
