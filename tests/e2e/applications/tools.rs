//! What helm, kubectl and Prometheus make of the fleet when they take it for one cluster.

use std::fs;

use super::*;
use crate::harness::{BAD_IMAGE, Backend, Output, flotilla, on_both_stores, scratch};

on_both_stores!(undo_brings_back_earlier_pod_templates_and_nothing_else);

fn helm(s: &Scene, objects: &[&Value], flags: &[&str]) -> Output {
    let chart = scratch("chart");
    fs::create_dir(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: app\nversion: 1.0.0\n").unwrap();
    let documents = Vec::from_iter(objects.iter().map(|object| flotilla_api::codec::to_yaml(object)));
    fs::write(chart.join("templates/all.yaml"), documents.join("---\n")).unwrap();
    s.hub.helm(&[&["upgrade", "--install", "app", chart.to_str().unwrap(), "-n", &s.ns], flags].concat())
}

fn words(text: String) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn helm_waits_for_duplicated_divided_and_overridden_workloads_and_keeps_its_records_on_the_hub() {
    let s = Scene::new(Backend::Embedded);
    let (split, key) = (s.deployment("split", 3), s.object("v1", "Secret", "key", json!({})));
    let [web, db] = [("Deployment", "web"), ("StatefulSet", "db")].map(|(kind, name)| workload(&s, kind, name));
    let mut everywhere = s.policy("everywhere", &[&web, &db, &key], json!({}));
    everywhere["spec"]["resourceSelectors"][2].as_object_mut().unwrap().remove("name");
    s.hub.create(&everywhere);
    s.hub.create(&s.policy("split", &[&split], weighted([2, 1])));
    s.hub.create(&overriding(&s, "fewer", &web, "cluster-2", plaintext("replace", "/spec/replicas", 1)));
    // The second waits as helm 3 does.
    for (wait, version) in [("--wait", "nginx:1.27"), ("--wait=legacy", "nginx:1.28")] {
        let [web, db, split] = [&web, &db, &split].map(|one| merged(one.clone(), with_image(version)));
        helm(&s, &[&web, &db, &split, &key], &[wait, "--timeout=90s"]).ok();
        for (template, wanted) in [(&web, [2, 1]), (&db, [2, 2]), (&split, [2, 1])] {
            for (member, wanted) in s.members.iter().zip(wanted) {
                let copy = member.get(&path_of(template)).unwrap();
                assert_eq!(image(&copy), version);
                assert_eq!([&copy["status"]["updatedReplicas"], &copy["status"]["readyReplicas"]], [wanted; 2]);
            }
        }
    }
    arrives(&s.members[0], &key, |_| true);
    s.hub.holds("a member has the chart's Secret alone", || {
        s.members[0].kubectl(&["get", "secrets", "-n", &s.ns, "-o", "name"]).ok() == "secret/key\n"
    });
    let bindings = words(s.kubectl(&["get", "rb", "web-deployment", "-o", "wide"]).ok());
    assert!(bindings.ends_with("2/2 cluster-1,cluster-2 3"), "{bindings}");
    let story = words(s.kubectl(&["describe", "deployment/split"]).ok());
    for part in [
        "ApplyPolicySucceed",
        "the PropagationPolicy split claims it",
        "cluster-1 (2), cluster-2 (1)",
        "SyncWorkSucceed",
        "GetReplicasSucceed",
        "AggregateStatusSucceed",
    ] {
        assert!(story.contains(part), "{part}: {story}");
    }
    for (object, reason) in
        [("rb/split-deployment", "AggregateStatusSucceed"), ("cluster/cluster-1", "SyncImpersonationConfigSucceed")]
    {
        let story = s.kubectl(&["describe", object]).ok();
        assert!(story.contains(reason), "{story}");
    }
}

#[test]
fn every_tool_notices_a_member_that_is_broken_refuses_or_is_down() {
    let mut s = Scene::with_flags(Backend::Embedded, &["--cluster-failure-threshold=1s"]);
    let [web, taken, fine] = ["web", "taken", "fine"].map(|name| s.deployment(name, 2));
    let bad = plaintext("replace", "/spec/template/spec/containers/0/image", BAD_IMAGE);
    s.hub.create(&overriding(&s, "bad", &web, "cluster-2", bad));
    s.hub.create(&s.policy("web", &[&web], json!({})));
    s.members[1].create(&taken);
    s.propagate(&[&taken, &fine], json!({}));
    helm(&s, &[&web], &[]).ok();
    let names_it = |template: &Value| condition(template, "Reconciling")["message"].to_string().contains("cluster-2");
    for template in [&web, &taken] {
        arrives(&s.hub, template, |it| names_it(it) && it["status"]["readyReplicas"] == 1);
    }
    for wait in ["--wait", "--wait=legacy"] {
        assert!(helm(&s, &[&web], &[wait, "--timeout=3s"]).err().contains("deadline exceeded"));
    }

    let config = scratch("dev").join("kubeconfig");
    let config = config.to_str().unwrap();
    s.hub.flotilla(&["kubeconfig", "--user", "dev", "-n", &s.ns, "--out", config]).ok();
    for (object, line) in
        [("deploy/web", "cluster-2 unhealthy 0 of 2 pods are ready"), ("deploy/taken", "cluster-2 refused")]
    {
        let told = words(flotilla(&["explain", object, "-n", &s.ns, "--kubeconfig", config]).ok());
        assert!(told.contains(line) && told.contains("cluster-1 healthy 2 of 2 pods are ready"), "{told}");
    }

    arrives(&s.hub, &fine, is_rolled_out);
    s.members[1].stop();
    let shown = arrives(&s.hub, &fine, names_it);
    assert_eq!([&shown["status"]["readyReplicas"], &shown["status"]["updatedReplicas"]], [1, 1]);
    assert_ne!(condition(&shown, "Available")["status"], "True");
    arrives(&s.hub, &s.binding(&fine), |binding| binding["status"]["aggregatedStatus"][1]["health"] == "Unknown");
    let told = words(s.hub.flotilla(&["explain", "deploy/fine", "-n", &s.ns]).ok());
    assert!(told.contains("cluster-2 unknown the cluster does not answer: "), "{told}");
    let metrics = s.hub.send("GET", "/metrics", "", "").text;
    for series in [
        r#"cluster_ready_state{member_cluster="cluster-1"} 1"#,
        r#"cluster_ready_state{member_cluster="cluster-2"} 0"#,
        r#"cluster_ready_node_number{member_cluster="cluster-1"} 2"#,
        r#"flotilla_troubled_bindings{trouble="unapplied"} 1"#,
    ] {
        assert!(metrics.contains(series), "{series}: {metrics}");
    }
    s.members[1].start();
}

#[test]
fn a_template_with_no_copy_is_not_available() {
    let s = Scene::new(Backend::Embedded);
    let [web, lost] = ["web", "lost"].map(|name| s.deployment(name, 1));
    let policy = s.propagate(&[&web], json!({}));
    s.propagate(&[&lost], on(&["nowhere"]));
    arrives(&s.hub, &lost, |it| condition(it, "Reconciling")["reason"] == "NoClusterFit");
    assert!(s.hub.flotilla(&["explain", "deploy/lost", "-n", &s.ns]).ok().contains("nowhere, which is not joined"));

    arrives(&s.hub, &web, is_rolled_out);
    s.hub.delete(&path_of(&policy));
    arrives(&s.hub, &s.binding(&web), |binding| binding["metadata"]["labels"]["flotilla.io/orphaned"].is_string());
    s.hub.delete(&path_of(&s.binding(&web)));
    let shown = arrives(&s.hub, &web, |web| condition(web, "Available")["status"] == "False");
    assert_eq!(shown["status"]["readyReplicas"].as_i64().unwrap_or(0), 0);
}

#[test]
fn a_create_only_copy_stays_done_and_replicas_that_nobody_scheduled_are_not() {
    let s = Scene::new(Backend::Embedded);
    let [seed, web] = ["seed", "web"].map(|name| s.deployment(name, 1));
    s.propagate(&[&seed], json!({"driftPolicy": "CreateOnly"}));
    s.propagate(&[&web], json!({}));
    [&seed, &web].into_iter().for_each(|template| drop(arrives(&s.hub, template, is_rolled_out)));
    s.hub.patch(&path_of(&seed), &with_image("nginx:1.28"));
    s.kubectl(&["rollout", "status", "deploy/seed", "--timeout=30s"]).ok();

    s.hub.patch(&path_of(&s.binding(&web)), &json!({"spec": {"suspension": {"scheduling": true}}}));
    s.kubectl(&["scale", "deploy/web", "--replicas=10"]).ok();
    let shown = arrives(&s.hub, &web, |web| condition(web, "Reconciling")["reason"] == "NotScheduled");
    assert_eq!(shown["status"]["readyReplicas"], 2);
}

fn undo_brings_back_earlier_pod_templates_and_nothing_else(backend: Backend) {
    let mut s = Scene::new(backend);
    let web = merged(s.deployment("web", 1), json!({"spec": {"revisionHistoryLimit": 2}}));
    let all_sets = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": null}});
    s.hub.create(&s.policy("sets", &[&all_sets], json!({})));
    s.propagate(&[&web], json!({}));
    arrives(&s.members[0], &web, |_| true);
    for version in ["nginx:2", "nginx:3", "nginx:4"] {
        let cause = json!({"metadata": {"annotations": {"kubernetes.io/change-cause": version}}});
        s.hub.patch(&path_of(&web), &merged(with_image(version), cause));
    }
    s.kubectl(&["set", "image", "deploy/web", "main=nginx:never", "--dry-run=server"]).ok();
    s.kubectl(&["annotate", "deploy/web", "team=new"]).ok();
    s.hub.restart();
    let history = || words(s.kubectl(&["rollout", "history", "deploy/web"]).ok());
    assert!(history().ends_with("CHANGE-CAUSE 2 nginx:2 3 nginx:3 4 nginx:4"), "{}", history());

    for (flag, version) in
        [("--to-revision=0", "nginx:3"), ("--to-revision=0", "nginx:4"), ("--to-revision=2", "nginx:2")]
    {
        s.kubectl(&["rollout", "undo", "deploy/web", flag]).ok();
        arrives(&s.members[1], &web, |copy| image(copy) == version && copy["metadata"]["annotations"]["team"] == "new");
    }
    assert!(history().ends_with("CHANGE-CAUSE 5 nginx:3 6 nginx:4 7 nginx:2"), "{}", history());
    s.hub.holds("no ReplicaSet travels", || !s.kubectl(&["get", "rb"]).ok().contains("replicaset"));
    s.hub.delete(&path_of(&web));
    eventually("its history goes with it", || s.kubectl(&["get", "rs", "-o", "name"]).ok().is_empty());
}
