//! The planner with the real scheduler, on a clock that the test moves. Each turn is checked to be a fixed point.

use std::collections::BTreeMap;

use serde_json::{Value, from_value, json};

use super::*;
use crate::api::karmada::binding::APPLIED_PLACEMENT;
use crate::api::karmada::taint::DRAIN;
use crate::api::time;
use crate::scheduler;

struct World {
    binding: ResourceBinding,
    clusters: BTreeMap<&'static str, Value>,
    replicas: BTreeMap<String, Replica>,
    clocks: Clocks,
    suspicion: Suspicion,
    now: Timestamp,
    leading_since: Timestamp,
    wake: Option<Timestamp>,
}

fn divided(names: &[&str]) -> Value {
    let scheduling = json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"});
    json!({"clusterAffinity": {"clusterNames": names}, "replicaScheduling": scheduling})
}

fn duplicated(names: &[&str]) -> Value {
    json!({"clusterAffinity": {"clusterNames": names}})
}

fn one_of(names: &[&str]) -> Value {
    json!({"clusterAffinity": {"clusterNames": names}, "spreadConstraints": [{"spreadByField": "cluster", "maxGroups": 1}]})
}

impl World {
    /// Six replicas, placed and healthy, in a fleet of `a`, `b` and `c`.
    fn new(placement: Value, failover: Value) -> Self {
        let apis = json!([{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
        let status = json!({"apiEnablements": apis, "resourceSummary": {"allocatable": {"pods": "99"}}});
        let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = json!({"resource": resource, "replicas": 6, "placement": placement, "failover": failover});
        let mut world = Self {
            binding: from_value(json!({"spec": spec})).unwrap(),
            clusters: ["a", "b", "c"].map(|name| (name, json!({"metadata": {"name": name}, "status": status}))).into(),
            replicas: BTreeMap::new(),
            clocks: Clocks::default(),
            suspicion: Suspicion::None,
            now: Timestamp::UNIX_EPOCH,
            leading_since: Timestamp::UNIX_EPOCH,
            wake: None,
        };
        world.after(0);
        world.binding.spec.clusters.clone().iter().for_each(|target| world.report(&target.name, true));
        world
    }

    fn taint(&mut self, cluster: &str, key: Option<&str>) {
        let taint = key.map(|key| json!({"key": key, "effect": "NoExecute", "timeAdded": time::format(self.now)}));
        self.clusters.get_mut(cluster).unwrap()["spec"] = json!({"taints": Vec::from_iter(taint)});
    }

    fn set_ready(&mut self, cluster: &str, status: &str) {
        self.clusters.get_mut(cluster).unwrap()["status"]["conditions"] = json!([{"type": "Ready", "status": status}]);
    }

    fn place(&mut self, placement: Value) {
        self.binding.spec.placement = from_value(placement).unwrap();
    }

    /// A member reports on the share that it has now.
    fn report(&mut self, cluster: &str, is_healthy: bool) {
        let share = share(&self.binding.spec.clusters, cluster).unwrap();
        let replica = Replica { share, is_current: true, is_healthy: Some(is_healthy), status: json!({"job": "j1"}) };
        self.replicas.insert(cluster.into(), replica);
    }

    /// The shares, each task as `(CLUSTER)`, and the reason for being blocked.
    fn after(&mut self, seconds: i64) -> String {
        self.now += SignedDuration::from_secs(seconds);
        let first = self.turn();
        let settled = self.binding.clone();
        assert_eq!((self.turn(), &self.binding), (first.clone(), &settled), "a second turn changed something");
        first
    }

    /// The hub is down for so long, and then a new leader starts.
    fn outage(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        (self.leading_since, self.clocks, self.suspicion) = (self.now, Clocks::default(), Suspicion::None);
    }

    fn turn(&mut self) -> String {
        let fleet: Fleet = self.clusters.values().map(|cluster| from_value(cluster.clone()).unwrap()).collect();
        let (binding, config, now) = (self.binding.clone(), &Config::default(), self.now);
        self.suspicion = self.suspicion.after(&fleet, config, now);
        let replica = &|cluster: &str| self.replicas.get(cluster).cloned();
        let (suspicion, leading_since) = (self.suspicion, self.leading_since);
        let facts = Facts { binding: &binding, fleet: &fleet, replica, config, suspicion, now, leading_since };
        let decide = |binding: &ResourceBinding| {
            let decision = scheduler::schedule(binding, &fleet, &mut |_| None);
            (decision.is_placed(), decision.clusters(), decision.affinity_name().to_owned())
        };
        let (mut planner, trials) = Planner::new(facts, &mut self.clocks);
        let taken = trials.into_iter().find_map(|trial| {
            let decided = decide(&trial.binding);
            planner.offer(trial, if decided.0 { Ok(&decided.1) } else { Err("No place.") }).then_some(decided)
        });
        let (_, clusters, affinity_name) = taken.unwrap_or_else(|| decide(&binding));
        let plan = planner.finish(&clusters);

        let shares = clusters.iter().map(|target| format!("{}={}", target.name, target.replicas));
        let tasks = plan.tasks.iter().map(|task| format!("({})", task.from_cluster));
        let words: Vec<_> = shares.chain(tasks).chain(plan.blocked.map(|(reason, _)| reason.into())).collect();
        let ResourceBinding { metadata, spec, status, .. } = &mut self.binding;
        metadata.annotations = [(APPLIED_PLACEMENT.into(), json!(spec.placement).to_string())].into();
        metadata.annotations.extend(plan.home.map(|home| (HOME.into(), home)));
        (spec.clusters, spec.graceful_eviction_tasks) = (clusters, plan.tasks);
        (status.scheduler_observed_affinity_name, self.wake) = (affinity_name, plan.wake);
        words.join(" ")
    }
}

#[test]
fn a_taint_evicts_only_to_a_cluster_that_is_fit_to_take_over() {
    let directly = || json!({"cluster": {"purgeMode": "Directly"}});
    for (placement, failover, tainted, down, after) in [
        (divided(&["a", "b"]), json!(null), "", "a", "a=3 b=3"),
        (divided(&["a", "b"]), json!(null), "a", "", "b=6 (a)"),
        (divided(&[]), json!(null), "a b", "", "c=6 (a) (b)"),
        (divided(&["a", "b"]), json!(null), "a b", "", "a=3 b=3 NoReplacement"),
        (divided(&["a", "b"]), json!(null), "a", "b", "a=3 b=3 NoReplacement"),
        (duplicated(&["a", "b"]), json!(null), "a", "", "b=6"),
        (duplicated(&["a", "b"]), json!(null), "a b", "", "a=6 b=6 NoReplacement"),
        (duplicated(&["a", "b"]), directly(), "a", "b", "a=6 b=6 NoReplacement"),
        (duplicated(&["a"]), directly(), "a", "", "a=6 NoReplacement"),
        (one_of(&[]), directly(), "a", "", "b=6 (a)"),
        (one_of(&[]), directly(), "a", "a", "b=6 (a) RemovalUnconfirmed"),
    ] {
        let mut world = World::new(placement.clone(), failover);
        tainted.split_whitespace().for_each(|cluster| world.taint(cluster, Some("x")));
        down.split_whitespace().for_each(|cluster| world.set_ready(cluster, "False"));
        assert_eq!(world.after(0), after, "{placement} tainted: {tainted}, down: {down}");
    }
}

#[test]
fn a_toleration_counts_from_the_taint_and_lets_nothing_back_in() {
    let mut placement = duplicated(&["a", "b"]);
    placement["clusterTolerations"] = json!([
        {"key": "brief", "operator": "Exists", "tolerationSeconds": 60},
        {"key": "endless", "operator": "Exists", "tolerationSeconds": i64::MAX},
        {"key": "always", "operator": "Exists"},
    ]);
    for (key, after) in [("brief", "b=6"), ("endless", "a=6 b=6"), ("always", "a=6 b=6")] {
        let mut world = World::new(placement.clone(), json!(null));
        world.taint("a", Some(key));
        assert_eq!(world.after(59), "a=6 b=6");
        assert_eq!(world.wake.map(Timestamp::as_second), (key == "brief").then_some(60));
        assert_eq!((world.after(1), world.after(9999)), (after.into(), after.into()), "{key}");
    }
}

#[test]
fn the_old_copy_outlasts_the_timeout_only_if_it_is_the_last_that_works_and_no_edit_moved_it() {
    for (is_edit, at_the_timeout) in [(true, "b=6"), (false, "b=6 (a) ReplacementUnhealthy")] {
        let mut world = World::new(one_of(&["a", "b"]), json!(null));
        if is_edit {
            world.place(one_of(&["b"]))
        } else {
            world.taint("a", Some("x"))
        }
        assert_eq!(world.after(0), "b=6 (a)");
        world.report("b", false);
        assert_eq!((world.after(599), world.after(1)), ("b=6 (a)".into(), at_the_timeout.into()));
        world.report("b", true);
        assert_eq!(world.after(0), "b=6");
    }
}

#[test]
fn an_outage_of_the_hub_ends_neither_a_move_nor_a_toleration() {
    let mut world = World::new(one_of(&["a", "b"]), json!(null));
    world.place(one_of(&["b"]));
    assert_eq!(world.after(0), "b=6 (a)");
    world.outage(9999);
    assert_eq!([0, 599, 1].map(|seconds| world.after(seconds)), ["b=6 (a)", "b=6 (a)", "b=6"]);

    let mut placement = duplicated(&["a", "b"]);
    placement["clusterTolerations"] = json!([{"key": "x", "operator": "Exists", "tolerationSeconds": 300}]);
    let mut world = World::new(placement, json!(null));
    world.taint("a", Some("x"));
    world.outage(9999);
    assert_eq!([0, 29, 1].map(|seconds| world.after(seconds)), ["a=6 b=6", "a=6 b=6", "b=6"]);
}

#[test]
fn an_edit_keeps_what_it_moves_until_the_new_share_is_healthy_and_can_be_undone() {
    let mut world = World::new(divided(&["a", "b"]), json!(null));
    world.place(divided(&["b"]));
    assert_eq!(world.after(0), "b=6 (a)", "b is healthy, but with three");
    world.place(divided(&["a", "b"]));
    assert_eq!(world.after(0), "a=3 b=3");
    world.place(divided(&[]));
    assert_eq!(world.after(0), "a=2 b=2 c=2 (a) (b)");
    world.report("c", true);
    assert_eq!(world.after(0), "a=2 b=2 c=2");
    world.report("c", false);
    world.binding.spec.replicas = 3;
    assert_eq!(world.after(0), "a=1 b=1 c=1", "scaling down is no move");
}

#[test]
fn a_direct_task_lasts_until_the_old_copy_is_gone_and_carries_its_state() {
    let terms = |path| {
        let rules = json!({"rules": [{"aliasLabelName": "job", "jsonPath": path}]});
        json!({"cluster": {"purgeMode": "Directly", "statePreservation": rules}})
    };
    let mut world = World::new(one_of(&[]), terms("{.absent}"));
    world.taint("a", Some("x"));
    assert_eq!(world.after(0), "a=6 StateMissing");
    world.binding.spec.failover = from_value(terms("{ .job }")).unwrap();
    assert_eq!((world.after(0), world.after(9999)), ("b=6 (a)".into(), "b=6 (a)".into()));
    let state = |cluster| json!(world.binding.spec.preserved_state(cluster).collect::<BTreeMap<_, _>>());
    assert_eq!((state("a"), state("b")), (json!({}), json!({"job": "j1"})));
    world.replicas.remove("a");
    assert_eq!(world.after(0), "b=6 (a)", "the replacement has yet to start with that state");
    world.report("b", true);
    assert_eq!(world.after(0), "b=6");
}

#[test]
fn an_application_moves_after_an_unbroken_time_of_being_unhealthy() {
    for (placement, mode, moved, finally) in [
        (one_of(&[]), "Gracefully", "b=6 (a)", "b=6"),
        (one_of(&[]), "Never", "b=6 (a)", "b=6 (a)"),
        (duplicated(&["a", "b"]), "Gracefully", "a=6 b=6 NoReplacement", "a=6 b=6 NoReplacement"),
    ] {
        let terms = json!({"decisionConditions": {"tolerationSeconds": 30}, "purgeMode": mode});
        let mut world = World::new(placement, json!({"application": terms}));
        let before = world.after(0);
        for is_healthy in [false, true, false] {
            world.report("a", is_healthy);
            assert_eq!((&world.after(0), &world.after(29)), (&before, &before));
        }
        assert_eq!(world.after(1), moved);
        world.report("b", true);
        assert_eq!(world.after(0), finally);
    }
}

#[test]
fn evictions_wait_while_most_members_look_dead_and_a_minute_longer() {
    let stricken = || {
        let mut world = World::new(one_of(&[]), json!(null));
        ["a", "c"].iter().for_each(|cluster| world.set_ready(cluster, "Unknown"));
        world.taint("a", Some("x"));
        assert_eq!(world.after(9999), "a=6 HubSuspected");
        world
    };
    let mut world = stricken();
    world.set_ready("c", "True");
    assert_eq!([0, 59, 1].map(|seconds| world.after(seconds)), ["a=6 HubSuspected", "a=6 HubSuspected", "b=6 (a)"]);
    let mut world = stricken();
    world.taint("a", Some(DRAIN));
    assert_eq!(world.after(0), "b=6 (a)");
}

#[test]
fn a_workload_goes_back_only_if_it_opted_in_and_its_cluster_has_stayed_fit() {
    let terms = json!({"clusterAffinities": [
        {"affinityName": "main", "clusterNames": ["a"]}, {"affinityName": "spare", "clusterNames": ["b"]},
    ]});
    for (placement, seconds, going, back) in [
        (divided(&["a", "b"]), Some(100), "a=3 b=3 (b)", "a=3 b=3"),
        (one_of(&[]), Some(100), "a=6 (b)", "a=6"),
        (terms, Some(100), "a=6 (b)", "a=6"),
        (divided(&["a", "b"]), None, "b=6", "b=6"),
    ] {
        let mut world = World::new(placement, json!({"cluster": {"failbackAfterSeconds": seconds}}));
        world.taint("a", Some("x"));
        world.after(0);
        world.report("b", true);
        world.replicas.remove("a");
        assert_eq!(world.after(9999), "b=6");
        world.taint("a", None);
        for ready in ["True", "False", "True"] {
            world.set_ready("a", ready);
            assert_eq!([0, 99].map(|seconds| world.after(seconds)), ["b=6", "b=6"]);
        }
        assert_eq!(world.after(1), going);
        if seconds.is_some() {
            world.report("a", true);
        }
        assert_eq!((world.after(0), world.binding.metadata.annotations.get(HOME)), (back.into(), None));
    }
}
