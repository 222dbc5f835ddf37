//! What the recorded decisions do not cover: changes to the fleet, and our differences from Karmada.

use flotilla_api::condition::Condition;

use super::*;

fn plain(rooms: &[(&str, u32)]) -> Vec<Cluster> {
    rooms.iter().map(|(name, room)| cluster(name, *room, json!({}))).collect()
}

/// Schedules, and gives the result as `a=1 b=2`.
fn placed(binding: &mut ResourceBinding, clusters: &[Cluster]) -> String {
    settle(binding, &clusters.iter().cloned().collect());
    shares(binding).iter().map(|(name, replicas)| format!("{name}={replicas}")).collect::<Vec<_>>().join(" ")
}

fn with(strategy: Strategy, replicas: i32, mut placement: Value) -> ResourceBinding {
    placement["replicaScheduling"] = divided(strategy);
    deployment(replicas, placement)
}

fn rebalance(binding: &mut ResourceBinding) {
    binding.status.last_scheduled_time = Some("2020-01-01T00:00:00Z".into());
    binding.spec.reschedule_triggered_at = Some("2020-01-01T00:00:01Z".into());
}

fn ordered(first: &str, second: &str) -> Value {
    json!({"clusterAffinities": [
        {"affinityName": "first", "clusterNames": [first]}, {"affinityName": "second", "clusterNames": [second]}
    ]})
}

#[test]
fn every_sort_of_spread_constraint_holds() {
    let mut clusters = vec![
        cluster("a", 9, json!({"provider": "aws", "region": "east", "zones": ["e1"]})),
        cluster("b", 8, json!({"provider": "aws", "region": "west", "zones": ["w1"]})),
        cluster("c", 7, json!({"provider": "gcp", "region": "east", "zones": ["e1", "e2"]})),
        cluster("d", 6, json!({"provider": "aws", "region": "east", "zones": ["e1"]})),
    ];
    for (index, rack) in [(0, "x"), (1, "x"), (3, "y")] {
        clusters[index].metadata.labels.insert("rack".into(), rack.into());
    }
    let by = |field, min, max| json!({"spreadByField": field, "minGroups": min, "maxGroups": max});
    for (constraints, expected) in [
        (json!([by("cluster", 2, 0)]), "a=1 b=1 c=1 d=1"),
        (json!([by("cluster", 5, 0)]), ""),
        (json!([by("cluster", 2, 2), by("provider", 2, 0)]), "a=1 c=1"),
        (json!([by("cluster", 1, 1), by("zone", 2, 0)]), "c=1"),
        (json!([by("cluster", 2, 2), by("zone", 1, 1)]), "a=1 d=1"),
        (json!([by("cluster", 2, 2), by("provider", 2, 2), by("region", 2, 2)]), "b=1 c=1"),
        (json!([by("cluster", 1, 1), by("region", 2, 2)]), "a=1 b=1"),
        (json!([by("cluster", 1, 2), {"spreadByLabel": "rack", "minGroups": 2}]), "a=1 d=1"),
        (json!([{"spreadByLabel": "rack", "maxGroups": 1}]), "a=1 b=1"),
    ] {
        let mut binding = deployment(1, json!({"spreadConstraints": constraints}));
        assert_eq!(placed(&mut binding, &clusters), expected, "{constraints}");
    }
}

#[test]
fn replicas_leave_a_cluster_that_stops_matching_and_a_new_cluster_moves_none() {
    for strategy in [Strategy::StaticWeight, Strategy::AvailableReplicas] {
        let selector = json!({"matchExpressions": [{"key": "off", "operator": "DoesNotExist"}]});
        let mut binding = with(strategy, 4, json!({"clusterAffinity": {"labelSelector": selector}}));
        let mut clusters = plain(&[("a", 9), ("b", 9)]);
        assert_eq!(placed(&mut binding, &clusters), "a=2 b=2");
        clusters[0].metadata.labels.insert("off".into(), "".into());
        assert_eq!(placed(&mut binding, &clusters), "b=4");
        let clusters = plain(&[("a", 9), ("b", 5)]);
        assert_eq!(placed(&mut binding, &clusters), "b=4");
        rebalance(&mut binding);
        assert_eq!(placed(&mut binding, &clusters), "a=2 b=2");
    }
}

#[test]
fn a_cluster_that_falls_silent_loses_nothing() {
    let one = json!({"spreadConstraints": [{"maxGroups": 1}]});
    let by = |field| json!({"spreadByField": field, "maxGroups": 1});
    let one_region = json!({"spreadConstraints": [by("region")]});
    let one_of_each = json!({"spreadConstraints": [by("region"), by("zone")]});
    for placement in [one, one_region, one_of_each, ordered("a", "b")] {
        for strategy in [Strategy::Duplicated, Strategy::AvailableReplicas, Strategy::Aggregated] {
            for is_down in [true, false] {
                let site = |name, room| cluster(name, room, json!({"region": name, "zones": [name]}));
                let mut clusters = [site("a", 20), site("b", 10)];
                let mut binding = with(strategy, 3, placement.clone());
                assert_eq!(placed(&mut binding, &clusters), "a=3");
                match is_down {
                    true => clusters[0].status.conditions.push(Condition::new("Ready", false, "Unreachable", "")),
                    false => clusters[0].status = Default::default(),
                }
                assert_eq!(placed(&mut binding, &clusters), "a=3");
                binding.spec.replicas = 5;
                let expected = if strategy == Strategy::Duplicated { "a=5" } else { "a=3" };
                assert_eq!(placed(&mut binding, &clusters), expected, "{strategy:?} {placement}");
            }
        }
    }
}

#[test]
fn a_binding_that_cannot_be_placed_keeps_its_clusters() {
    let mut clusters = plain(&[("a", 9), ("silent", 9)]);
    clusters[1].status = Default::default();
    clusters.push(cluster("tainted", 9, json!({"taints": [{"key": "k", "effect": "NoSchedule"}]})));
    let mut binding = deployment(2, json!({}));
    for (name, expected) in [("a", "a=2"), ("silent", "a=2"), ("tainted", "a=2"), ("absent", "a=2")] {
        binding.spec.placement = from_value(json!({"clusterAffinity": {"clusterNames": [name]}})).unwrap();
        assert_eq!(placed(&mut binding, &clusters), expected, "{name}");
    }
}

#[test]
fn an_earlier_affinity_is_used_again_on_a_rebalance_or_as_the_last_resort() {
    let both = plain(&[("a", 9), ("b", 9)]);
    let mut binding = deployment(1, ordered("a", "b"));
    assert_eq!(placed(&mut binding, &both[1..]), "b=1");
    assert_eq!(placed(&mut binding, &both), "b=1");
    assert_eq!(placed(&mut binding.clone(), &both[..1]), "a=1");
    rebalance(&mut binding);
    assert_eq!(placed(&mut binding, &both), "a=1");
}

#[test]
fn a_copy_stays_in_its_region_when_a_better_one_appears() {
    let site = |name, region| cluster(name, 9, json!({"region": region}));
    let mut binding = deployment(1, json!({"spreadConstraints": [{"spreadByField": "region", "maxGroups": 1}]}));
    assert_eq!(placed(&mut binding, &[site("c", "west")]), "c=1");
    assert_eq!(placed(&mut binding, &[site("a", "east"), site("b", "east"), site("c", "west")]), "c=1");
}

#[test]
fn scaling_to_zero_keeps_the_object_in_its_clusters() {
    let mut binding = with(Strategy::Aggregated, 0, json!({}));
    binding.spec.replica_requirements = Some(Default::default());
    assert_eq!(placed(&mut binding, &plain(&[("a", 0), ("b", 9)])), "a=0 b=0");
}

#[test]
fn bounds_override_weights_and_room() {
    for (strategy, replicas, expected) in [
        (Strategy::StaticWeight, 9, "a=2 b=3 c=4"),
        (Strategy::Aggregated, 9, "b=5 c=4"),
        (Strategy::AvailableReplicas, 4, "c=4"),
        (Strategy::AvailableReplicas, 3, ""),
    ] {
        let mut rules = divided(strategy);
        rules["replicaBounds"] = json!([
            {"targetCluster": {"clusterNames": ["a"]}, "maxReplicas": 2},
            {"targetCluster": {"clusterNames": ["c"]}, "minReplicas": 4}
        ]);
        let mut binding = deployment(replicas, json!({"replicaScheduling": rules}));
        assert_eq!(placed(&mut binding, &plain(&[("a", 99), ("b", 9), ("c", 0)])), expected, "{strategy:?}");
    }
}

#[test]
fn a_failure_names_every_cluster_with_its_reason() {
    let mut clusters = plain(&[("a", 2), ("b", 9), ("c", 9), ("d", 9)]);
    let mut apis = clusters[3].status.api_enablements.to_vec();
    apis[0].group_version = "apps/v2".into();
    clusters[3].status.api_enablements = apis.into();
    clusters.push(cluster("e", 9, json!({"taints": [{"key": "k", "value": "v", "effect": "NoExecute"}]})));
    let binding = with(Strategy::Aggregated, 5, json!({"clusterAffinity": {"exclude": ["b", "c"]}}));
    let fleet = clusters.into_iter().collect();
    let decision = schedule(&binding, &fleet, &mut |_| Some(1));
    assert_eq!((decision.reason(), decision.waits_for_room()), ("Unschedulable", true));
    assert_eq!(
        decision.message(),
        "The clusters have room for 1 of 5 replicas. a: room for 1 more node by node. b, c: is excluded by name. \
         d: does not serve apps/v1 Deployment. e: has the untolerated taint k=v:NoExecute."
    );
}

#[test]
fn room_is_asked_for_only_while_it_can_change_the_choice() {
    let fleet = plain(&[("a", 1), ("b", 9), ("c", 5)]).into_iter().collect();
    let mut binding = deployment(1, json!({"spreadConstraints": [{"maxGroups": 2}]}));
    let all =
        |names: &[&str]| from_value(names.iter().map(|name| json!({"name": name, "replicas": 1})).collect()).unwrap();
    for (held, chosen, questions) in [
        (&[][..], ["b", "c"], 3),
        (&["a"], ["a", "b"], 3),
        (&["a", "c"], ["a", "c"], 0),
        (&["a", "b", "c"], ["b", "c"], 3),
    ] {
        binding.spec.clusters = all(held);
        let mut asked = 0;
        let decision = schedule(&binding, &fleet, &mut |_| {
            asked += 1;
            None
        });
        assert_eq!((decision.clusters(), asked), (all(&chosen), questions), "{held:?}");
    }
}

#[test]
fn a_selector_follows_the_fleet_as_clusters_come_change_and_go() {
    let mut binding = deployment(1, json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"env": "prod"}}}}));
    let mut fleet = Fleet::default();
    for (name, env, expected) in [
        ("b", Some("prod"), "b"),
        ("a", Some("test"), "b"),
        ("a", Some("prod"), "ab"),
        ("c", Some("prod"), "abc"),
        ("a", None, "bc"),
        ("b", Some("test"), "c"),
    ] {
        let mut changed = cluster(name, 9, json!({}));
        changed.metadata.labels.extend(env.map(|env| ("env".into(), env.into())));
        _ = if env.is_some() { fleet.set(Member::new(changed).into()) } else { fleet.remove(name) };
        settle(&mut binding, &fleet);
        assert_eq!(shares(&binding).into_keys().collect::<String>(), expected);
    }
}

#[test]
fn static_weights_give_a_cluster_that_is_down_no_new_replicas() {
    let (mut clusters, mut binding) = (plain(&[("a", 9), ("b", 9)]), with(Strategy::StaticWeight, 2, json!({})));
    let go_down = |cluster: &mut Cluster| cluster.status.conditions.push(Condition::new("Ready", false, "Down", ""));
    assert_eq!(placed(&mut binding, &clusters), "a=1 b=1");
    go_down(&mut clusters[1]);
    binding.spec.replicas = 6;
    assert_eq!(placed(&mut binding, &clusters), "a=5 b=1");
    rebalance(&mut binding);
    assert_eq!(placed(&mut binding, &clusters), "a=5 b=1");
    go_down(&mut clusters[0]);
    binding.spec.replicas = 8;
    assert_eq!(placed(&mut binding, &clusters), "a=4 b=4", "with nowhere else to go, the weights decide");
}

#[test]
fn what_cannot_be_divided_goes_whole_to_one_cluster_and_stays_there() {
    for (strategy, replicas, expected) in [
        (Strategy::StaticWeight, 4, "a=4"),
        (Strategy::AvailableReplicas, 4, "b=4"),
        (Strategy::Aggregated, 6, ""),
        (Strategy::StaticWeight, 0, "a=0"),
        (Strategy::Duplicated, 0, "a=0 b=0"),
        (Strategy::Duplicated, 4, "a=4 b=4"),
    ] {
        let mut binding = with(strategy, replicas, json!({}));
        binding.metadata.annotations.insert(INDIVISIBLE.into(), "true".into());
        assert_eq!(placed(&mut binding, &plain(&[("a", 3), ("b", 5)])), expected);
        rebalance(&mut binding);
        assert_eq!(placed(&mut binding, &plain(&[("a", 5), ("b", 5)])), expected);
    }
}
