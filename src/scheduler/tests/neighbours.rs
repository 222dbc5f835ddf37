//! `workloadAffinity`, and a spread that needs more groups than it allows clusters.

use flotilla_api::condition::Condition;

use super::*;

fn fleet() -> Fleet {
    ["a", "b", "c"].into_iter().map(|name| cluster(name, 10, json!({"region": name}))).collect()
}

fn in_one(affinity: Value) -> Value {
    json!({"clusterAffinity": affinity, "spreadConstraints": [{"spreadByField": "cluster", "maxGroups": 1}]})
}

fn grouped(namespace: &str, name: &str, sort: &str) -> ResourceBinding {
    let mut binding = deployment(1, in_one(json!({})));
    (binding.metadata.namespace, binding.metadata.name) = (namespace.into(), name.into());
    binding.spec.workload_affinity_groups = from_value(json!({sort: "app=db"})).unwrap();
    binding
}

/// Its clusters afterwards, with `!` if it could not be placed.
fn place(binding: &mut ResourceBinding, fleet: &mut Fleet) -> String {
    let reason = schedule(binding, fleet, &mut |_| None).reason();
    let is_placed = settle(binding, fleet);
    binding.status.conditions = vec![Condition::new("Scheduled", is_placed, reason, "")];
    fleet.groups.note_binding(binding);
    String::from_iter(shares(binding).into_keys().chain((!is_placed).then(|| "!".into())))
}

#[test]
fn those_that_repel_take_a_cluster_each_until_none_is_left() {
    let mut fleet = fleet();
    let mut all = ["w", "x", "y", "z"].map(|name| grouped("shop", name, "antiAffinityGroup"));
    assert_eq!(all.each_mut().map(|one| place(one, &mut fleet)), ["a", "b", "c", "!"]);
    let message = schedule(&all[3], &fleet, &mut |_| None).message();
    assert!(message.contains("b: has x, which is in the same anti-affinity group"), "{message}");
    assert_eq!(place(&mut grouped("other", "z", "antiAffinityGroup"), &mut fleet), "a");
    assert_eq!(fleet.groups.note("shop", "x", None), ["w", "y", "z"]);
    assert_eq!(place(&mut all[3], &mut fleet), "b");
}

#[test]
fn a_group_moves_together_when_its_cluster_dies_or_its_policy_changes() {
    let mut fleet = fleet();
    let [mut first, mut second] = ["x", "y"].map(|name| grouped("shop", name, "affinityGroup"));
    first.spec.placement = from_value(in_one(json!({"clusterNames": ["b"]}))).unwrap();
    assert_eq!([place(&mut first, &mut fleet), place(&mut second, &mut fleet)], ["b", "b"]);

    for one in [&mut first, &mut second] {
        one.spec.placement = from_value(in_one(json!({"exclude": ["b"]}))).unwrap();
    }
    assert_eq!([place(&mut first, &mut fleet), place(&mut second, &mut fleet)], ["b!", "a"]);
    assert_eq!(place(&mut first, &mut fleet), "a");

    fleet.set(Member::new(cluster("a", 10, json!({"taints": [{"key": "down", "effect": "NoExecute"}]}))).into());
    for one in [&mut first, &mut second] {
        one.spec.clusters.clear();
        assert_eq!(place(one, &mut fleet), "c");
    }
}

#[test]
fn those_that_are_together_already_part_only_under_a_new_placement() {
    let mut fleet = fleet();
    let mut both = ["x", "y"].map(|name| grouped("shop", name, "affinityGroup"));
    assert_eq!(both.each_mut().map(|one| place(one, &mut fleet)), ["a", "a"]);
    for one in &mut both {
        one.spec.workload_affinity_groups = from_value(json!({"antiAffinityGroup": "app=db"})).unwrap();
    }
    assert_eq!(both.each_mut().map(|one| place(one, &mut fleet)), ["a", "a"]);
    both.iter_mut().for_each(|one| one.metadata.annotations.clear());
    assert_eq!(both.each_mut().map(|one| place(one, &mut fleet)), ["b", "a"]);
}

#[test]
fn two_regions_get_a_cluster_each_even_if_one_cluster_was_asked_for() {
    let exactly = |field: &str, count: u32| json!({"spreadByField": field, "minGroups": count, "maxGroups": count});
    let mut binding = deployment(1, json!({"spreadConstraints": [exactly("cluster", 1), exactly("region", 2)]}));
    assert_eq!(place(&mut binding, &mut fleet()), "ab");
}
