//! What a rehearsal finds for each sort of workload and policy, and that it never promises the same room twice.

use flotilla_api::karmada::binding::APPLIED_PLACEMENT;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::{SHARE, Vitals};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value, json};

use super::*;

/// Clusters `c0`, `c1` and so on. Each replica takes one core.
struct Hub {
    clusters: Vec<Value>,
    taint_policies: Value,
    bindings: Vec<ResourceBinding>,
    works: BTreeMap<(String, String), Value>,
}

impl Hub {
    fn new(free_cores: &[usize]) -> Self {
        let cluster = |(n, cores): (usize, &usize)| {
            json!({"metadata": {"name": format!("c{n}")}, "spec": {"syncMode": "Push"}, "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]}],
                "resourceSummary": {"allocatable": {"cpu": cores.to_string(), "pods": "10000"}},
            }})
        };
        let when = json!([{"conditionType": "Ready", "operator": "In", "statusValues": ["False"]}]);
        Self {
            clusters: free_cores.iter().enumerate().map(cluster).collect(),
            taint_policies: json!([{"spec": {"addOnConditions": when, "taints": [{"key": "down", "effect": "NoExecute"}]}}]),
            bindings: Vec::new(),
            works: BTreeMap::new(),
        }
    }

    /// A healthy Deployment with these shares by cluster, divided by room unless `patch` to its binding's spec differs.
    fn run(&mut self, shares: &[(usize, i32)], patch: Value) {
        let name = format!("w{}", self.bindings.len());
        let clusters =
            Vec::from_iter(shares.iter().map(|(n, count)| json!({"name": format!("c{n}"), "replicas": count})));
        let mut spec = json!({
            "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": name},
            "replicas": shares.iter().map(|share| share.1).sum::<i32>(), "clusters": clusters,
            "replicaRequirements": {"resourceRequest": {"cpu": "1"}},
            "placement": {"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}},
        });
        json_patch::merge(&mut spec, &patch);
        let metadata = json!({"namespace": "shop", "name": name, "annotations": {APPLIED_PLACEMENT: spec["placement"].to_string()}});
        let binding: ResourceBinding = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        for (n, count) in shares {
            let manifest = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": count}});
            let work = json!({
                "metadata": {"annotations": {SHARE: count.to_string()}}, "spec": {"workload": {"manifests": [manifest]}},
                "status": {"manifestStatuses": [{"health": "Healthy"}]},
            });
            self.works.insert((format!("c{n}"), Identity::of(&binding.spec.resource).work_name()), work);
        }
        self.bindings.push(binding);
    }

    fn edit_works(&mut self, cluster: &str, pointer: &str, patch: Value) {
        for (_, work) in self.works.iter_mut().filter(|((own, _), _)| own == cluster) {
            json_patch::merge(work.pointer_mut(pointer).unwrap(), &patch);
        }
    }

    fn rehearse<T>(&self, play: impl FnOnce(&Rehearsal) -> T) -> T {
        let works =
            |cluster: &str, name: &str| from_value(self.works.get(&(cluster.into(), name.into()))?.clone()).ok();
        let facts = Facts {
            taint_policies: from_value(self.taint_policies.clone()).unwrap(),
            tenancy: Tenancy::default(),
            works: &works,
            vitals: Arc::new(|_, status| Vitals { is_finished: status["done"] == true, ..Vitals::default() }),
            config: Config::default(),
            now: "2026-01-01T00:00:00Z".parse().unwrap(),
        };
        let mut rehearsal = Rehearsal::new(self.clusters.iter().map(|it| from_value(it.clone()).unwrap()), facts);
        for binding in &self.bindings {
            rehearsal.note(binding);
        }
        play(&rehearsal)
    }

    fn lose(&self, lost: &[usize]) -> Vec<Finding> {
        self.rehearse(|rehearsal| rehearsal.lose(&lost.iter().map(|n| format!("c{n}")).collect(), &self.bindings))
    }
}

fn tolerating(seconds: Option<i64>) -> Value {
    json!({"placement": {"clusterTolerations": [{"key": "down", "operator": "Exists", "tolerationSeconds": seconds}]}})
}

fn evenly() -> Value {
    json!({"placement": {"replicaScheduling": {"replicaDivisionPreference": "Weighted"}}})
}

#[test]
fn a_workload_moves_only_if_the_hub_would_really_move_it() {
    use Outcome::*;
    type Twist = fn(&mut Hub);
    const MANIFEST: &str = "/spec/workload/manifests/0/spec";
    const REPORT: &str = "/status/manifestStatuses/0";
    let plain: Twist = |_| {};
    let with_volume: Twist = |hub| hub.edit_works("c0", MANIFEST, json!({"volumeClaimTemplates": [{}]}));
    let sick_twin: Twist = |hub| hub.edit_works("c1", REPORT, json!({"health": "Unhealthy"}));
    let cramped: Twist = |hub| hub.clusters = Hub::new(&[9, 1, 0]).clusters;
    let only = |names: Value| json!({"placement": {"clusterAffinity": {"clusterNames": names}}});
    let twins = json!({"replicas": 2, "placement": {"replicaScheduling": null, "clusterAffinity": {"clusterNames": ["c0", "c1"]}}});
    let task = json!({"fromCluster": "c0", "replicas": 2, "reason": "Rescheduled", "purgeMode": "Gracefully"});
    let moving = json!({"replicas": 2, "clusters": [{"name": "c1", "replicas": 2}], "gracefulEvictionTasks": [task]});
    let cases: Vec<(Value, Twist, Option<Outcome>, &str)> = vec![
        (json!({}), plain, Some(Moves), ""),
        (tolerating(Some(86400)), plain, Some(Moves), ""),
        (tolerating(None), plain, Some(Stays), "it tolerates down:NoExecute in c0"),
        (json!({}), |hub| hub.taint_policies = json!([]), Some(Stays), "no ClusterTaintPolicy"),
        // The policy names only `False`, and a silent agent's cluster is `Unknown`.
        (json!({}), |hub| hub.clusters[0]["spec"]["syncMode"] = "Pull".into(), Some(Stays), "no ClusterTaintPolicy"),
        (json!({"failover": {"cluster": {"purgeMode": "Directly"}}}), plain, Some(Stays), "could not confirm"),
        (json!({"suspension": {"scheduling": true}}), plain, Some(Stays), "suspended"),
        (
            json!({}),
            |hub| hub.clusters[2]["status"]["conditions"][0]["status"] = "False".into(),
            Some(Stays),
            "look dead",
        ),
        (json!({}), cramped, Some(DoesNotFit), ""),
        (evenly(), cramped, Some(DoesNotFit), "would have no room for"),
        (
            json!({"replicas": 2, "clusters": [{"name": "c0", "replicas": 2}], "placement": only(json!(["c0"]))["placement"]}),
            plain,
            Some(NowhereToGo),
            "It stays in c0",
        ),
        (twins.clone(), plain, Some(RunsElsewhere), ""),
        (twins.clone(), sick_twin, Some(NowhereToGo), "no copy of it works elsewhere"),
        (moving.clone(), plain, Some(RunsElsewhere), ""),
        (moving, sick_twin, Some(Stays), "its replacement does not work yet"),
        (json!({}), with_volume, Some(LosesData), "nothing would replace that copy"),
        (twins, with_volume, Some(LosesData), "its own claims"),
        (json!({"volumePolicy": "LeaveBehind"}), with_volume, Some(LosesData), "it would start empty"),
        (json!({}), |hub| hub.edit_works("c0", REPORT, json!({"status": {"done": true}})), None, ""),
        (json!({}), |hub| hub.edit_works("c0", MANIFEST, json!({"replicas": 0})), None, ""),
    ];
    for (index, (patch, twist, outcome, words)) in cases.into_iter().enumerate() {
        let mut hub = Hub::new(&[9, 9, 9]);
        hub.run(&[(0, 2), (1, 2)], patch);
        twist(&mut hub);
        let found = hub.lose(&[0]).pop();
        assert_eq!(found.as_ref().map(|it| it.outcome), outcome, "case {index}: {found:?}");
        assert!(found.as_ref().is_none_or(|it| it.reason.contains(words)), "case {index}: {found:?}");
    }
}

#[test]
fn the_first_to_be_evicted_takes_the_room() {
    let mut hub = Hub::new(&[0, 5]);
    hub.run(&[(0, 3)], tolerating(Some(300)));
    hub.run(&[(0, 3)], tolerating(Some(60)));
    hub.run(&[(0, 2)], tolerating(Some(600)));
    let found = Vec::from_iter(hub.lose(&[0]).into_iter().map(|it| (it.name, it.outcome, it.after_seconds.unwrap())));
    let expected = [("w1", Outcome::Moves, 60), ("w0", Outcome::DoesNotFit, 300), ("w2", Outcome::Moves, 600)];
    assert_eq!(found, expected.map(|(name, outcome, after)| (name.to_owned(), outcome, after)));
}

#[test]
fn workloads_that_avoid_each_other_are_not_promised_the_same_cluster() {
    let mut hub = Hub::new(&[9, 9, 9, 9]);
    for cluster in [0, 1, 2] {
        hub.run(&[(cluster, 1)], json!({"workloadAffinityGroups": {"antiAffinityGroup": "app=db"}}));
    }
    let found = hub.lose(&[0, 1]);
    assert_eq!((found[0].outcome, &*found[0].to[0].name), (Outcome::Moves, "c3"));
    assert_eq!(found[1].outcome, Outcome::NowhereToGo);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn what_is_said_to_move_arrives_whole_in_room_that_nothing_else_has(
        free in prop::collection::vec(0..12usize, 4..7),
        lost in prop::collection::btree_set(0..4usize, 1..3),
        workloads in prop::collection::vec((prop::collection::btree_map(0..4usize, 1..5i32, 1..4), any::<bool>()), 1..8),
    ) {
        let mut hub = Hub::new(&free);
        for (shares, is_even) in &workloads {
            hub.run(&Vec::from_iter(shares.clone()), if *is_even { evenly() } else { json!({}) });
        }
        let findings = hub.lose(&Vec::from_iter(lost.clone()));
        let hit = workloads.iter().filter(|(shares, _)| lost.iter().any(|n| shares.contains_key(n)));
        prop_assert_eq!(findings.len(), hit.count());
        let mut given = vec![0; free.len()];
        let total = |shares: &[TargetCluster]| shares.iter().map(|share| share.replicas).sum::<i32>();
        for finding in findings.iter().filter(|finding| !finding.outcome.is_a_loss()) {
            prop_assert!(total(&finding.to) >= total(&finding.from), "{:?}", finding);
            for share in &finding.to {
                given[share.name[1..].parse::<usize>().unwrap()] += share.replicas as usize;
            }
        }
        for (n, given) in given.into_iter().enumerate() {
            prop_assert!(given <= if lost.contains(&n) { 0 } else { free[n] }, "c{} is given {}", n, given);
        }
    }
}
