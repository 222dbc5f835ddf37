//! Warns whoever writes a policy that it names a cluster which is not joined, or matches none. It refuses nothing,
//! since a policy may well come before its clusters. It also warns of a missing PriorityClass, and of `resourceModels`.

use std::collections::BTreeSet;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::placement::{ClusterAffinity, Placement};
use flotilla_api::karmada::policy::PropagationSpec;
use flotilla_api::well_known::{CLUSTER_POLICIES, CLUSTERS, POLICIES, PRIORITY_CLASSES};
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::{Admission, Attempt};

pub struct PlacementWarnings(pub crate::Tenants);

impl Admission for PlacementWarnings {
    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move {
            let has_models = |it: &Value| it["spec"]["resourceModels"].as_array().is_some_and(|all| !all.is_empty());
            let is_cluster = attempt.target.resource.collection == CLUSTERS;
            if is_cluster && object.is_some_and(has_models) && !attempt.old.is_some_and(has_models) {
                attempt.request.warn("spec.resourceModels is kept and not used: room is measured node by node".into());
            }
            let is_policy = [POLICIES, CLUSTER_POLICIES].contains(&attempt.target.resource.collection);
            let Some(policy) = object.filter(|_| is_policy) else { return Ok(()) };
            let Ok(spec) = PropagationSpec::deserialize(&policy["spec"]) else { return Ok(()) };
            let class = spec.schedule_priority.as_ref().map(|it| &it.priority_class_name);
            if let Some(name) = class.filter(|it| attempt.registry.cache().get(&PRIORITY_CLASSES.key("", it)).is_none())
            {
                let why = "no new workload is placed until the hub has a PriorityClass";
                attempt.request.warn(format!("spec.schedulePriority: {why} {name:?}"));
            }
            let stored = attempt.registry.cache().snapshot(&CLUSTERS);
            let joined = stored.range(None, None).filter(|cluster| !cluster.is_deleting());
            let joined = Vec::from_iter(joined.filter_map(|cluster| cluster.parse_without_status().ok()));
            let (tenancy, choices) = (self.0.now(), choices(&spec.placement));
            let allowance = tenancy.of(&attempt.target.namespace);
            let is_named = |it: &&Cluster| choices.iter().any(|(_, one)| one.cluster_names.contains(&it.metadata.name));
            let barred = joined.iter().filter(is_named);
            let barred = barred.filter_map(|it| Some(format!("cluster {} {}", it.metadata.name, allowance.bar(it)?)));
            for warning in warnings(&spec, &joined).into_iter().chain(barred) {
                attempt.request.warn(warning);
            }
            Ok(())
        })
    }
}

fn warnings(spec: &PropagationSpec, joined: &[Cluster]) -> Vec<String> {
    let choices = choices(&spec.placement);
    let is_chosen = |cluster| choices.is_empty() || choices.iter().any(|(_, affinity)| affinity.matches(cluster));
    let mut warnings = Vec::new();
    if !joined.iter().any(is_chosen) {
        warnings.push("spec.placement matches no joined cluster".into());
    }
    let names = BTreeSet::from_iter(joined.iter().map(|cluster| &cluster.metadata.name));
    for (path, affinity) in choices.iter().chain(&targets(spec)) {
        for (field, listed) in [("clusterNames", &affinity.cluster_names), ("exclude", &affinity.exclude)] {
            let unknown = Vec::from_iter(listed.iter().filter(|it| !names.contains(it)).map(|it| format!("{it:?}")));
            if !unknown.is_empty() {
                warnings.push(format!("{path}.{field}: no cluster is joined as {}", unknown.join(", ")));
            }
        }
    }
    warnings
}

/// The affinities that may choose a cluster, with their paths.
fn choices(placement: &Placement) -> Vec<(String, &ClusterAffinity)> {
    let mut all =
        Vec::from_iter(placement.cluster_affinity.iter().map(|it| ("spec.placement.clusterAffinity".into(), it)));
    for (index, term) in placement.cluster_affinities.iter().enumerate() {
        let path = format!("spec.placement.clusterAffinities[{index}]");
        all.push((path.clone(), &term.affinity));
        let overflows = term.overflow_affinities.iter().enumerate();
        all.extend(overflows.map(|(index, it)| (format!("{path}.overflowAffinities[{index}]"), &it.affinity)));
    }
    all
}

/// The affinities that say something of the clusters that were chosen, with their paths.
fn targets(spec: &PropagationSpec) -> Vec<(String, &ClusterAffinity)> {
    const RULES: &str = "spec.placement.replicaScheduling";
    let mut all = Vec::new();
    if let Some(rules) = &spec.placement.replica_scheduling {
        for (index, weight) in rules.weight_preference.iter().flat_map(|it| &it.static_weight_list).enumerate() {
            let path = format!("{RULES}.weightPreference.staticWeightList[{index}].targetCluster");
            all.push((path, &weight.target_cluster));
        }
        for (index, bounds) in rules.replica_bounds.iter().enumerate() {
            all.push((format!("{RULES}.replicaBounds[{index}].targetCluster"), &bounds.target_cluster));
        }
    }
    for (index, stage) in spec.rollout.iter().flat_map(|rollout| &rollout.stages).enumerate() {
        all.extend(stage.target_cluster.iter().map(|it| (format!("spec.rollout.stages[{index}].targetCluster"), it)));
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_unknown_name_is_told_with_its_field_and_so_is_a_placement_that_matches_nothing() {
        let joined: [Cluster; 1] = [from_value(json!({"metadata": {"name": "east"}})).unwrap()];
        let [east, typo] = ["east", "est"].map(|name| json!({"clusterNames": [name]}));
        let unknown = |path: &str| format!("spec.placement.{path}: no cluster is joined as \"est\"");
        let nowhere = || "spec.placement matches no joined cluster".to_owned();
        let weights = json!({"staticWeightList": [{"targetCluster": east}, {"targetCluster": typo}]});
        for (placement, expected) in [
            (json!({}), vec![]),
            (json!({"clusterAffinity": east}), vec![]),
            (json!({"clusterAffinity": typo}), vec![nowhere(), unknown("clusterAffinity.clusterNames")]),
            (json!({"clusterAffinity": {"exclude": ["est"]}}), vec![unknown("clusterAffinity.exclude")]),
            (json!({"clusterAffinity": {"exclude": ["east"]}}), vec![nowhere()]),
            (json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"a": "b"}}}}), vec![nowhere()]),
            (json!({"clusterAffinities": [typo, east]}), vec![unknown("clusterAffinities[0].clusterNames")]),
            (
                json!({"clusterAffinities": [{"overflowAffinities": [typo]}]}),
                vec![unknown("clusterAffinities[0].overflowAffinities[0].clusterNames")],
            ),
            (
                json!({"replicaScheduling": {"weightPreference": weights}}),
                vec![unknown("replicaScheduling.weightPreference.staticWeightList[1].targetCluster.clusterNames")],
            ),
            (
                json!({"replicaScheduling": {"replicaBounds": [{"targetCluster": typo}]}}),
                vec![unknown("replicaScheduling.replicaBounds[0].targetCluster.clusterNames")],
            ),
        ] {
            assert_eq!(
                warnings(&from_value(json!({"placement": placement})).unwrap(), &joined),
                expected,
                "{placement}"
            );
        }
        let staged = from_value(json!({"rollout": {"stages": [{"targetCluster": typo}]}})).unwrap();
        let stage = "spec.rollout.stages[0].targetCluster.clusterNames: no cluster is joined as \"est\"";
        assert_eq!(warnings(&staged, &[]), [nowhere(), stage.into()]);
    }
}
