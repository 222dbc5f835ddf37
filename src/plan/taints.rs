//! The taints that a Cluster's conditions call for. One that stays keeps its time, since tolerations count from it.

use std::collections::BTreeMap;

use flotilla_api::condition;
use flotilla_api::karmada::cluster::{Cluster, READY};
use flotilla_api::karmada::taint::{NO_SCHEDULE, NOT_READY, Taint, UNREACHABLE};
use flotilla_api::karmada::taint_policy::{ClusterTaintPolicy, all_match};

/// Where two policies disagree the newer one wins, and within one, removing wins.
pub fn plan(cluster: &Cluster, mut policies: Vec<&ClusterTaintPolicy>, now: &str) -> Vec<Taint> {
    let conditions = &cluster.status.conditions;
    // By key and effect: the value to add a taint with, or None to remove it.
    let mut wishes = BTreeMap::new();
    if let Some(ready) = condition::find(conditions, READY) {
        wishes.insert((NOT_READY, NO_SCHEDULE), (ready.status == "False").then_some(""));
        wishes.insert((UNREACHABLE, NO_SCHEDULE), (ready.status == "Unknown").then_some(""));
    }
    policies.retain(|policy| policy.spec.target_clusters.as_ref().is_none_or(|targets| targets.matches(cluster)));
    policies.sort_by_key(|policy| &policy.metadata.creation_timestamp);
    for spec in policies.into_iter().map(|policy| &policy.spec) {
        let removes = all_match(&spec.remove_on_conditions, conditions);
        for taint in spec.taints.iter().filter(|_| removes || all_match(&spec.add_on_conditions, conditions)) {
            wishes.insert((&*taint.key, &*taint.effect), (!removes).then_some(&*taint.value));
        }
    }
    let kept = cluster.spec.taints.iter().filter(|taint| wishes.remove(&(&*taint.key, &*taint.effect)) != Some(None));
    let mut taints: Vec<_> = kept.cloned().collect();
    taints.extend(wishes.into_iter().filter_map(|((key, effect), value)| {
        Some(Taint { key: key.into(), effect: effect.into(), value: value?.into(), time_added: Some(now.into()) })
    }));
    taints
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn taints_follow_the_conditions_and_planning_again_changes_nothing() {
        let on = |operator, status| json!([{"conditionType": "Ready", "operator": operator, "statusValues": [status]}]);
        let policy = |targets| -> ClusterTaintPolicy {
            let spec = json!({
                "targetClusters": {"clusterNames": [targets]}, "taints": [{"key": "down", "effect": "NoExecute"}],
                "addOnConditions": on("In", "False"), "removeOnConditions": on("NotIn", "False"),
            });
            from_value(json!({"spec": spec})).unwrap()
        };
        let (own, down) = (("own", "NoSchedule"), ("down", "NoExecute"));
        for (ready, before, targets, after) in [
            (None, vec![down], "a", vec!["down"]),
            (Some("False"), vec![own], "b", vec!["own", NOT_READY]),
            (Some("False"), vec![], "a", vec![NOT_READY, "down"]),
            (Some("Unknown"), vec![(NOT_READY, NO_SCHEDULE)], "b", vec![UNREACHABLE]),
            (Some("True"), vec![(UNREACHABLE, NO_SCHEDULE), down, own], "a", vec!["own"]),
            (Some("True"), vec![down, (NOT_READY, "NoExecute")], "b", vec!["down", NOT_READY]),
        ] {
            let taints: Vec<_> = before.iter().map(|(key, effect)| json!({"key": key, "effect": effect})).collect();
            let conditions = Vec::from_iter(ready.map(|status| json!({"type": "Ready", "status": status})));
            let cluster =
                json!({"metadata": {"name": "a"}, "spec": {"taints": taints}, "status": {"conditions": conditions}});
            let (mut cluster, policy): (Cluster, _) = (from_value(cluster).unwrap(), policy(targets));
            cluster.spec.taints = plan(&cluster, vec![&policy], "first");
            assert_eq!(cluster.spec.taints.iter().map(|taint| &*taint.key).collect::<Vec<_>>(), after, "{ready:?}");
            assert_eq!(plan(&cluster, vec![&policy], "second"), cluster.spec.taints);
        }
    }
}
