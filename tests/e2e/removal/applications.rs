//! An application moves as one, and loses no ready replica on the way.

use super::*;
use crate::harness::scene::{condition, leaves, weighted};
use crate::harness::{Backend, JSON};

#[test]
fn a_misspelt_cluster_removes_nothing_and_the_binding_names_it() {
    let s = Scene::new(Backend::Embedded);
    let (web, conf) = (s.deployment("web", 1), s.config_map("conf"));
    let policy = s.propagate(&[&web, &conf], on(&["cluster-1"]));
    runs(&s, &web, 1);
    place(&s, &policy, &["cluster1"]);
    for template in [&web, &conf] {
        let binding = arrives(&s.hub, &s.binding(template), |it| condition(it, "Scheduled")["status"] == "False");
        assert!(condition(&binding, "Scheduled")["message"].to_string().contains("No cluster is joined as cluster1"));
        assert_eq!(binding["spec"]["clusters"][0]["name"], "cluster-1");
    }
    s.hub.holds("the copies run on", || lives(&s.members[0], &web) && lives(&s.members[0], &conf));
}

#[test]
fn the_last_working_copy_outlasts_the_timeout_with_all_that_other_policies_sent_for_it() {
    let s = Scene::with_flags(Backend::Embedded, &["--graceful-eviction-timeout=1s"]);
    let [one, two] = &*s.members;
    let web = with_pod(mounting(&s, "conf"), json!({"serviceAccountName": "runner"}));
    let rbac = "rbac.authorization.k8s.io";
    let grant = json!({
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "runner", "namespace": s.ns}],
    });
    let rest = [
        s.config_map("conf"),
        s.object(&format!("{rbac}/v1"), "Role", "reader", json!({})),
        s.object(&format!("{rbac}/v1"), "RoleBinding", "reads", grant),
        s.service("web"),
        s.object("v1", "ServiceAccount", "runner", json!({})),
    ];
    let unrelated = s.config_map("unrelated");
    let others = s.propagate(&Vec::from_iter(rest.iter().chain([&unrelated])), on(&["cluster-1"]));
    let own = s.propagate(&[&web], on(&["cluster-1"]));
    runs(&s, &web, 1);
    let quota = s.forbid_pods(two);

    place(&s, &others, &["cluster-2"]);
    leaves(one, &unrelated);
    place(&s, &own, &["cluster-2"]);
    arrives(&s.hub, &s.binding(&web), |it| condition(it, "EvictionBlocked")["reason"] == "ReplacementUnhealthy");
    let waiting = [
        "ConfigMap/conf",
        "Deployment/web",
        "Role/reader",
        "RoleBinding/reads",
        "Service/web",
        "ServiceAccount/runner",
    ];
    let waiting = waiting.map(|copy| format!("Waiting cluster-1 {copy}"));
    removals_become(&s, &waiting.each_ref().map(String::as_str));
    s.hub.holds("all of it runs on", || rest.iter().chain([&web]).all(|it| lives(one, it)));

    two.delete(&quota);
    rest.iter().chain([&web]).for_each(|it| leaves(one, it));
    removals_become(&s, &[]);
    assert!(
        s.kubectl(&["get", "events", "--field-selector=reason=CopyRemoved"])
            .ok()
            .contains("cluster-1 is deleted: Moved")
    );
    let metrics = s.hub.send("GET", "/metrics", JSON, "").text;
    assert!(metrics.contains(r#"flotilla_removals_total{reason="Moved",fate="Delete"} 7"#), "{metrics}");
}

#[test]
fn a_move_carries_the_replicas_that_an_autoscaler_added() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 4);
    let spec =
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 20});
    let autoscaler = s.object("autoscaling/v2", "HorizontalPodAutoscaler", "web", json!({"spec": spec}));
    let policy = s.propagate(&[&web, &autoscaler], weighted([1, 1]));
    arrives(&s.members[0], &web, |copy| copy["metadata"]["annotations"]["flotilla.io/autoscaled"] == "4");
    s.members[0].patch(&format!("{}/scale", path_of(&web)), &json!({"spec": {"replicas": 7}}));
    runs(&s, &web, 9);
    place(&s, &policy, &["cluster-2"]);
    leaves(&s.members[0], &web);
    assert_eq!(s.members[1].get(&path_of(&web)).unwrap()["status"]["readyReplicas"], 9);
    arrives(&s.members[1], &web, |copy| copy["metadata"]["annotations"]["flotilla.io/at-least"].is_null());
    s.replicas_become(&web, [None, Some(9)]);
}

#[test]
fn a_finished_job_neither_holds_up_a_drain_nor_runs_again() {
    let s = Scene::new(Backend::Embedded);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1"}]}});
    let job = s.object("batch/v1", "Job", "once", json!({"spec": {"template": pod}}));
    run(&s, "cordon cluster-2").ok();
    s.propagate(&[&job], json!({}));
    s.kubectl(&["wait", "job/once", "--for=condition=Complete", "--timeout=60s"]).ok();
    run(&s, "uncordon cluster-2").ok();
    assert!(run(&s, "drain cluster-1 --timeout=20s").ok().contains("/once stays: it has finished"));
    run(&s, "unjoin cluster-1").ok();
    s.hub.holds("it starts nowhere else", || s.members[1].get(&path_of(&job)).is_none());
}

#[test]
fn a_stable_revision_keeps_a_config_map_that_is_deleted_until_it_no_longer_runs() {
    let mut s = Scene::new(Backend::Embedded);
    let (old, new, web) = (s.hub.create(&s.config_map("old")), s.hub.create(&s.config_map("new")), mounting(&s, "old"));
    let canary = json!({"name": "canary", "targetCluster": {"clusterNames": ["cluster-1"]}});
    let rollout = json!({"stages": [canary, {"name": "prod", "requireApproval": true}]});
    s.propagate(&[&web], json!({"propagateDeps": true, "rollout": rollout}));
    runs(&s, &web, 2);
    s.hub.patch(&path_of(&web), &mounting(&s, "new"));
    arrives(&s.hub, &s.binding(&web), |it| it["status"]["rollout"]["phase"] == "AwaitingApproval");
    s.hub.delete(&path_of(&old));
    removals_become(&s, &["Waiting cluster-1 ConfigMap/old", "Waiting cluster-2 ConfigMap/old"]);
    s.hub.restart();
    run(&s, &format!("rollout approve deployment/web -n {}", s.ns)).ok();
    for member in s.members.iter() {
        leaves(member, &old);
        assert!(lives(member, &new));
    }
}
