//! The planner with the real scheduler, on a clock that the test moves. Each turn is checked to be a fixed point.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::karmada::removal::LEAVE_VOLUMES;
use flotilla_api::karmada::taint::DRAIN;
use flotilla_api::karmada::work::{Health, Vitals};
use flotilla_api::time;
use flotilla_api::well_known::ON_UNJOIN;
use jiff::SignedDuration;
use serde_json::{Value, from_value, json};

use super::*;
use crate::Role;

struct World {
    binding: ResourceBinding,
    clusters: BTreeMap<&'static str, Value>,
    copies: BTreeMap<String, MemberCopy>,
    /// The clusters in which it has a bound volume.
    volumes: Vec<&'static str>,
    is_rate_limited: bool,
    suspicion: Suspicion,
    now: Timestamp,
    leading_since: Timestamp,
    wake: Option<Timestamp>,
}

impl Copies for World {
    fn copy(&self, cluster: &str) -> Option<MemberCopy> {
        self.copies.get(cluster).cloned()
    }

    fn volume(&self, cluster: &str) -> Option<String> {
        self.volumes.contains(&cluster).then(|| "the claim data".into())
    }

    fn may_evict(&self) -> bool {
        !self.is_rate_limited
    }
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
            copies: BTreeMap::new(),
            volumes: Vec::new(),
            is_rate_limited: false,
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

    fn unjoin(&mut self, cluster: &str, wish: Option<&str>) {
        let metadata = &mut self.clusters.get_mut(cluster).unwrap()["metadata"];
        metadata["deletionTimestamp"] = time::format(self.now).into();
        metadata["annotations"] = wish.map_or(json!({}), |wish| json!({ON_UNJOIN: wish}));
    }

    /// A member reports on the share that it has now.
    fn report(&mut self, cluster: &str, is_healthy: bool) {
        let share = share(&self.binding.spec.clusters, cluster);
        let copy = MemberCopy {
            role: Role::Pods,
            share,
            floor: Memo::of(&self.binding).floors.get(cluster).copied(),
            is_current: true,
            is_reported: true,
            health: Health::from(is_healthy),
            vitals: Vitals { ready: if is_healthy { share } else { Some(0) }, ..Vitals::default() },
            status: json!({"job": "j1"}),
            ..MemberCopy::default()
        };
        self.copies.insert(cluster.into(), copy);
    }

    fn vitals(&mut self, cluster: &str) -> &mut Vitals {
        &mut self.copies.get_mut(cluster).unwrap().vitals
    }

    /// The shares, each task as `(CLUSTER)`, and the reason for being blocked. What may be removed has gone by then,
    /// unless it goes directly, which takes its member's word.
    fn after(&mut self, seconds: i64) -> String {
        self.now += SignedDuration::from_secs(seconds);
        self.turn();
        self.remove();
        let first = self.turn();
        let settled = self.binding.clone();
        assert_eq!((self.turn(), &self.binding), (first.clone(), &settled), "a second turn changed something");
        first
    }

    /// The hub is down for so long, and then a new leader starts.
    fn outage(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        (self.leading_since, self.suspicion) = (self.now, Suspicion::None);
    }

    fn hub(&self) -> crate::world::World {
        let fleet = self.clusters.values().map(|cluster| from_value(cluster.clone()).unwrap()).collect();
        let clock = Clock::new(self.now, self.leading_since);
        let mut hub = crate::world::World::new(fleet, Config::default(), clock, Arc::new(|_, _| Vitals::default()));
        hub.suspicion = self.suspicion.after(&hub.fleet, &hub.config, self.now);
        hub
    }

    fn remove(&mut self) {
        use crate::removal::{self, Verdict};
        let hub = self.hub();
        let (binding, copies, around) = (Some(&self.binding), &self.copies, &hub.view(String::new()));
        let (config, clock) = (&hub.config, hub.clock);
        let facts = removal::Facts {
            is_awaited: false,
            binding,
            ending: None,
            is_preserved: false,
            is_sent: true,
            copies,
            around,
            config,
            clock,
        };
        for (cluster, verdict) in removal::plan(facts).verdicts {
            match verdict {
                Verdict::Remove(removal) if removal.fate != flotilla_api::karmada::removal::Fate::DeleteAndAwait => {
                    drop(self.copies.remove(&cluster))
                }
                Verdict::Keep(kept) => self.copies.get_mut(&cluster).unwrap().kept = Some(kept),
                _ => self.copies.get_mut(&cluster).unwrap().kept = None,
            }
        }
    }

    fn turn(&mut self) -> String {
        let (hub, mut binding) = (self.hub(), self.binding.clone());
        let plan = hub.schedule_with(&mut binding, self);
        (self.binding, self.suspicion, self.wake) = (binding, hub.suspicion, plan.wake);
        let shares = plan.clusters.iter().map(|target| format!("{}={}", target.name, target.replicas));
        let tasks = plan.tasks.iter().map(|task| format!("({})", task.from_cluster));
        let pinned = matches!(plan.pin, Some(Pin::Volume(_))).then_some(VOLUME_BOUND);
        let why = plan.blocked.map(|(reason, _)| reason).or(pinned);
        Vec::from_iter(shares.chain(tasks).chain(why.map(String::from))).join(" ")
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
fn no_timeout_gives_up_a_copy_that_works_better_than_its_replacement() {
    for is_edit in [true, false] {
        let mut world = World::new(one_of(&["a", "b"]), json!(null));
        if is_edit {
            world.place(one_of(&["b"]))
        } else {
            world.taint("a", Some("x"))
        }
        assert_eq!(world.after(0), "b=6 (a)");
        world.report("b", false);
        assert_eq!([599, 1].map(|seconds| world.after(seconds)), ["b=6 (a)", "b=6 (a) ReplacementUnhealthy"]);
        world.vitals("b").ready = Some(5);
        assert_eq!(world.after(9999), "b=6 (a) ReplacementUnhealthy");
        // Nor does a moment in which the old one is not ready.
        world.vitals("b").ready = Some(0);
        world.copies.get_mut("a").unwrap().health = Health::Unhealthy;
        world.vitals("a").ready = Some(0);
        assert_eq!(world.after(0), "b=6 (a) ReplacementUnhealthy");
        world.report("b", true);
        assert_eq!(world.after(0), "b=6");
    }
}

#[test]
fn a_replacement_that_is_as_short_of_pods_as_the_old_copy_will_do_once_the_time_is_up() {
    let mut world = World::new(one_of(&["a"]), json!(null));
    world.report("a", false);
    world.vitals("a").ready = Some(5);
    world.place(one_of(&["b"]));
    assert_eq!(world.after(0), "b=6 (a)");
    world.report("b", false);
    world.vitals("b").ready = Some(5);
    assert_eq!([599, 1].map(|seconds| world.after(seconds)), ["b=6 (a)", "b=6"]);
}

#[test]
fn a_new_leader_resets_no_timer_but_listens_before_it_acts_on_one_that_it_missed() {
    let mut tolerant = duplicated(&["a", "b"]);
    tolerant["clusterTolerations"] = json!([{"key": "x", "operator": "Exists", "tolerationSeconds": 300}]);
    let failing = json!({"application": {"decisionConditions": {"tolerationSeconds": 300}}});
    for (outage, [taint_left, failure_left]) in [(100, [200, 200]), (9999, [30, 5])] {
        let mut world = World::new(tolerant.clone(), json!(null));
        world.taint("a", Some("x"));
        world.outage(outage);
        assert_eq!([0, taint_left - 1, 1].map(|seconds| world.after(seconds)), ["a=6 b=6", "a=6 b=6", "b=6"]);

        let mut world = World::new(one_of(&[]), failing.clone());
        world.report("a", false);
        world.after(0);
        world.outage(outage);
        assert_eq!([0, failure_left - 1, 1].map(|seconds| world.after(seconds)), ["a=6", "a=6", "b=6 (a)"]);
    }
}

#[test]
fn a_placement_that_matches_nothing_moves_nothing() {
    let mut world = World::new(divided(&["a", "b"]), json!(null));
    world.place(divided(&["z"]));
    assert_eq!(world.after(9999), "a=3 b=3");
}

#[test]
fn the_replicas_that_an_autoscaler_added_move_too() {
    for (from, to, floors) in [
        (divided(&["a", "b"]), divided(&["b"]), json!({"b": 12})),
        (divided(&["a", "b"]), divided(&["b", "c"]), json!({"c": 9})),
        (duplicated(&["a", "b"]), duplicated(&["b"]), json!({"b": 9})),
        (duplicated(&["a"]), duplicated(&["c"]), json!({"c": 9})),
    ] {
        let mut world = World::new(from, json!(null));
        *world.vitals("a") = Vitals { ready: Some(9), is_autoscaled: true, ..Vitals::default() };
        world.place(to.clone());
        assert!(world.after(0).ends_with("(a)"), "{to}");
        assert_eq!(json!(Memo::of(&world.binding).floors), floors, "{to}");
    }
}

#[test]
fn a_workload_stays_with_its_volume_unless_someone_says_otherwise() {
    let tied = || {
        let mut world = World::new(one_of(&["a", "b"]), json!(null));
        world.volumes.push("a");
        world
    };
    let mut world = tied();
    world.place(one_of(&["b"]));
    assert_eq!(world.after(9999), "a=6 VolumeBound");
    world.binding.spec.volume_policy = flotilla_api::karmada::policy::VolumePolicy::LeaveBehind;
    assert_eq!(world.after(0), "b=6 (a)");

    let mut world = tied();
    world.taint("a", Some(DRAIN));
    assert_eq!(world.after(0), "a=6 VolumeBound");
    world.clusters.get_mut("a").unwrap()["metadata"]["annotations"] = json!({LEAVE_VOLUMES: "true"});
    assert_eq!(world.after(0), "b=6 (a)");

    let mut world = tied();
    world.unjoin("a", None);
    assert_eq!(world.after(0), "b=6 (a) LeftRunning");
    world.clusters.remove("a");
    assert_eq!(world.after(9999), "b=6 (a) LeftRunning");
    world.binding.spec.graceful_eviction_tasks[0].suppress_deletion = Some(false);
    assert_eq!(world.after(0), "b=6");
}

#[test]
fn what_has_finished_goes_nowhere_else() {
    let mut world = World::new(duplicated(&["a"]), json!(null));
    world.vitals("a").is_finished = true;
    world.place(duplicated(&[]));
    assert_eq!(world.after(0), "a=6");
    world.taint("a", Some(DRAIN));
    assert_eq!(world.after(0), "a=6");
    world.unjoin("a", None);
    assert_eq!(world.after(0), "");
    world.clusters.remove("a");
    assert_eq!(world.after(9999), "");
}

#[test]
fn what_must_not_run_twice_starts_nowhere_while_an_unjoin_leaves_it_running() {
    for (wish, after) in
        [(None, "b=6 (a)"), (Some("keep-workloads"), "b=6 (a) LeftRunning"), (Some("abandon"), "b=6 (a)")]
    {
        let mut world = World::new(one_of(&[]), json!({"cluster": {"purgeMode": "Directly"}}));
        world.unjoin("a", wish);
        assert_eq!(world.after(0), after, "{wish:?}");
        assert_eq!(
            crate::removal::bars_starts(&world.binding, &world.copies, &Config::default()),
            wish != Some("abandon")
        );
    }
}

#[test]
fn an_eviction_waits_for_the_rate_limit() {
    let mut world = World::new(one_of(&[]), json!(null));
    world.is_rate_limited = true;
    world.taint("a", Some("x"));
    assert_eq!(world.after(0), "a=6");
    world.is_rate_limited = false;
    assert_eq!(world.after(0), "b=6 (a)");
}

#[test]
fn lifting_a_taint_undoes_a_move_whose_old_copy_is_still_there() {
    let mut world = World::new(divided(&["a", "b"]), json!(null));
    world.taint("a", Some("x"));
    assert_eq!(world.after(0), "b=6 (a)");
    world.taint("a", None);
    assert_eq!(world.after(0), "a=3 b=3");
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
    world.copies.remove("a");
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
        world.copies.remove("a");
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

#[test]
fn a_workload_that_stays_with_its_volume_can_still_be_scaled() {
    for (from, to, sizes) in [
        (one_of(&["a"]), one_of(&["c"]), [(9, "a=9"), (0, "a=0"), (1, "a=1")]),
        (divided(&["a", "b"]), divided(&["c"]), [(9, "a=6 b=3"), (5, "a=5 b=0"), (1, "a=1 b=0")]),
        (divided(&["a", "b"]), divided(&["c"]), [(3, "a=3 b=0"), (0, "a=0 b=0"), (2, "a=2 b=0")]),
        (duplicated(&["a", "b"]), duplicated(&["c"]), [(12, "a=12 b=12"), (6, "a=6 b=6"), (1, "a=1 b=1")]),
    ] {
        let mut world = World::new(from, json!(null));
        world.volumes.push("a");
        world.place(to);
        for (replicas, shares) in sizes {
            world.binding.spec.replicas = replicas;
            assert_eq!(world.after(0), format!("{shares} VolumeBound"));
        }
    }
}

#[test]
fn a_copy_of_which_no_controller_has_spoken_replaces_none_that_is_ready() {
    use flotilla_api::karmada::work::Testimony;
    let mut world = World::new(one_of(&["a"]), json!(null));
    world.vitals("a").testimony = Testimony::Readiness;
    world.place(one_of(&["b"]));
    world.after(0);
    world.report("b", true);
    assert_eq!(world.after(9999), "b=6 (a) ReplacementUnhealthy");
    world.vitals("b").testimony = Testimony::Readiness;
    assert_eq!(world.after(0), "b=6");
}

#[test]
fn a_copy_that_ran_before_does_not_stand_in_for_a_replacement() {
    let mut world = World::new(duplicated(&["a", "b"]), json!(null));
    world.binding.spec.replicas = 0;
    world.after(0);
    ["a", "b"].into_iter().for_each(|cluster| world.vitals(cluster).ready = Some(3));
    world.place(duplicated(&["b", "c"]));
    world.after(0);
    world.report("c", false);
    assert_eq!(world.after(9999), "b=0 c=0 (a) ReplacementUnhealthy");
}

#[test]
fn what_must_not_run_twice_is_awaited_through_an_undo_and_by_a_new_binding() {
    let is_barred = |world: &World| crate::removal::bars_starts(&world.binding, &world.copies, &Config::default());
    let mut world = World::new(one_of(&["a"]), json!({"cluster": {"purgeMode": "Directly"}}));
    world.place(one_of(&["b"]));
    world.after(0);
    world.copies.get_mut("a").unwrap().ending = Some(flotilla_api::karmada::removal::Fate::DeleteAndAwait);
    for (cluster, after) in [("a", "a=6"), ("b", "b=6 (a)")] {
        world.place(one_of(&[cluster]));
        assert_eq!(world.after(0), after);
    }
    assert!(is_barred(&world));
    world.binding.spec.graceful_eviction_tasks.clear();
    assert!(!is_barred(&world), "a person has said that it no longer runs");
    world.binding = ResourceBinding { spec: world.binding.spec, ..ResourceBinding::default() };
    world.binding.spec.clusters.clear();
    assert_eq!(world.after(0), "b=6 (a)");
    assert!(is_barred(&world));
}
