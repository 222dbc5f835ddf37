//! Members that fail, are drained and come back, and what their workloads do meanwhile.

use serde_json::{Value, json};

use crate::harness::scene::{CLUSTERS, Scene, arrives, condition, leaves, merged, namespace, on, weighted};
use crate::harness::{Backend, Hub, eventually, path_of};

const QUICK: &[&str] = &["--cluster-failure-threshold=1s", "--cluster-success-threshold=1s"];

fn is_ready(replicas: i64) -> impl Fn(&Value) -> bool {
    move |deployment| deployment["status"]["readyReplicas"] == replicas
}

#[test]
fn replicas_leave_a_member_that_stops_and_go_back_when_it_has_returned() {
    let mut s = Scene::with_flags(Backend::Embedded, QUICK);
    let ready_is = |status| json!([{"conditionType": "Ready", "operator": "In", "statusValues": [status]}]);
    s.hub.create(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "down"},
        "spec": {
            "addOnConditions": ready_is("False"), "removeOnConditions": ready_is("True"),
            "taints": [{"key": "down", "effect": "NoExecute"}],
        },
    }));
    let [homing, settling, tolerant] = ["homing", "settling", "tolerant"].map(|name| s.deployment(name, 4));
    let tolerating = |toleration| merged(weighted([1, 1]), json!({"placement": {"clusterTolerations": [toleration]}}));
    s.propagate(&[&homing], merged(weighted([1, 1]), json!({"failover": {"cluster": {"failbackAfterSeconds": 1}}})));
    s.propagate(&[&settling], tolerating(json!({"key": "down", "tolerationSeconds": 2})));
    s.propagate(&[&tolerant], tolerating(json!({"key": "down"})));
    for one in [&homing, &settling, &tolerant] {
        arrives(&s.hub, one, is_ready(4));
    }

    s.members[0].stop();
    for moved in [&homing, &settling] {
        arrives(&s.members[1], moved, is_ready(4));
        arrives(&s.hub, &s.binding(moved), |binding| binding["spec"]["gracefulEvictionTasks"].is_null());
        arrives(&s.hub, moved, is_ready(4));
    }
    let taints = s.hub.get(&format!("{CLUSTERS}/cluster-1")).unwrap()["spec"]["taints"].to_string();
    assert!(taints.contains("cluster.karmada.io/not-ready"), "{taints}");

    s.hub.restart();
    s.members[0].start();
    s.replicas_become(&settling, [None, Some(4)]);
    s.replicas_become(&homing, [Some(2), Some(2)]);
    s.replicas_become(&tolerant, [Some(2), Some(2)]);
}

#[test]
fn a_policy_edit_keeps_the_old_copy_and_its_dependencies_until_the_new_one_is_healthy() {
    let s = Scene::new(Backend::Embedded);
    let (conf, mut web) = (s.config_map("conf"), s.deployment("web", 2));
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "conf"}}]);
    s.hub.create(&conf);
    let policy = s.propagate(&[&web], merged(on(&["cluster-1"]), json!({"propagateDeps": true})));
    arrives(&s.hub, &web, is_ready(2));
    let quota = s.forbid_pods(&s.members[1]);
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-2"])}));
    arrives(&s.members[1], &web, |copy| copy["status"]["observedGeneration"] == 1);
    s.hub.holds("the old copy runs", || [&web, &conf].iter().all(|one| s.members[0].get(&path_of(one)).is_some()));

    s.members[1].delete(&quota);
    leaves(&s.members[0], &web);
    assert!(is_ready(2)(&s.members[1].get(&path_of(&web)).unwrap()));
    leaves(&s.members[0], &conf);
}

#[test]
fn an_unhealthy_application_moves_with_its_state_and_never_runs_twice() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    s.forbid_pods(&s.members[0]);
    let hold = |finalizers| s.members[0].patch(&path_of(&web), &json!({"metadata": {"finalizers": finalizers}}));
    let terms = json!([
        {"affinityName": "main", "clusterNames": ["cluster-1"]}, {"affinityName": "spare", "clusterNames": ["cluster-2"]},
    ]);
    let policy = s.propagate(&[&web], json!({"propagateDeps": true, "placement": {"clusterAffinities": terms}}));
    arrives(&s.members[0], &web, |copy| copy["status"]["unavailableReplicas"] == 1);
    hold(json!(["example.com/slow"]));
    let application = json!({
        "decisionConditions": {"tolerationSeconds": 1}, "purgeMode": "Directly",
        "statePreservation": {"rules": [{"aliasLabelName": "lacking", "jsonPath": "{ .unavailableReplicas }"}]},
    });
    let mut in_spare = s.members[1].watch(&format!("/apis/apps/v1/namespaces/{}/deployments?resourceVersion=0", s.ns));
    s.hub.patch(&path_of(&policy), &json!({"spec": {"failover": {"application": application}}}));
    arrives(&s.members[0], &web, |copy| copy["metadata"]["deletionTimestamp"].is_string());
    s.hub.holds("the replacement waits", || s.members[1].get(&path_of(&web)).is_none());

    hold(json!(null));
    s.replicas_become(&web, [None, Some(1)]);
    assert_eq!(in_spare.next().unwrap()["object"]["metadata"]["labels"]["lacking"], "1");
}

#[test]
fn drain_moves_what_can_move_and_says_why_the_rest_stays() {
    let s = Scene::new(Backend::Embedded);
    let [web, only, late] = ["web", "only", "late"].map(|name| s.deployment(name, 2));
    s.propagate(&[&web], weighted([1, 1]));
    let pinned = s.propagate(&[&only], on(&["cluster-1"]));
    for one in [&web, &only] {
        arrives(&s.hub, one, is_ready(2));
    }
    let run = |line: &str| s.hub.flotilla(&line.split(' ').collect::<Vec<_>>());
    let taints = || s.hub.get(&format!("{CLUSTERS}/cluster-1")).unwrap()["spec"]["taints"].clone();

    assert!(
        run("drain cluster-1 --dry-run").ok().contains("/web would be deleted once it is healthy in cluster-2")
            && taints().is_null()
    );
    assert!(run("cordon absent").err().contains("no cluster is joined as absent"));
    assert_eq!(run("cordon cluster-1").ok(), "cluster cluster-1 is cordoned\n");
    s.propagate(&[&late], json!({}));
    s.replicas_become(&late, [None, Some(2)]);
    s.replicas_become(&web, [Some(1), Some(1)]);

    assert!(run("drain cluster-1 --timeout=1s").err().contains("flotilla uncordon cluster-1"));
    s.replicas_become(&web, [None, Some(2)]);
    arrives(&s.hub, &s.binding(&only), |binding| condition(binding, "EvictionBlocked")["reason"] == "NoReplacement");
    s.replicas_become(&only, [Some(2), None]);
    s.hub.patch(&path_of(&pinned), &json!({"spec": on(&["cluster-1", "cluster-2"])}));
    assert!(run("drain cluster-1 --timeout=30s").ok().ends_with("cluster cluster-1 is drained\n"));
    assert_eq!(s.members[0].get(&path_of(&only)), None);

    run("taint clusters cluster-1 team=a:NoSchedule").ok();
    run("uncordon cluster-1").ok();
    assert_eq!(taints(), json!([{"key": "team", "value": "a", "effect": "NoSchedule"}]));
    run("taint cluster-1 team-").ok();
    s.replicas_become(&late, [Some(2), Some(2)]);
}

#[test]
fn a_rotated_credential_is_picked_up_without_a_restart() {
    let (hub, member) = (Hub::start_with(Backend::Embedded, QUICK), Hub::start());
    hub.flotilla(&["join", "east", "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]).ok();
    let ready_becomes = |status: &str| {
        eventually(status, || condition(&hub.get(&format!("{CLUSTERS}/east")).unwrap(), "Ready")["status"] == status);
    };
    member.delete("/api/v1/namespaces/flotilla-cluster/secrets/flotilla-east");
    hub.create(&namespace("shop"));
    ready_becomes("False");
    assert_eq!(member.get(&path_of(&namespace("shop"))), None);

    let token = member.kubectl(&["create", "token", "flotilla-east", "-n", "flotilla-cluster"]).ok();
    hub.patch("/api/v1/namespaces/flotilla-cluster/secrets/east", &json!({"stringData": {"token": token.trim()}}));
    ready_becomes("True");
    arrives(&member, &namespace("shop"), |_| true);
}
