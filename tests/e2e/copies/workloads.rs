//! Counts, partitions, indexes, and the ways in which a workload ends.

use super::*;

#[test]
fn the_hubs_count_applies_when_it_is_set_and_when_the_autoscaler_goes() {
    let s = Scene::new(Backend::Embedded);
    let counted = s.deployment("counted", 2);
    let uncounted = merged(s.deployment("uncounted", 0), json!({"spec": {"replicas": null}}));
    let label = |value: Value| json!({"metadata": {"labels": {"resourcetemplate.karmada.io/retain-replicas": value}}});
    let labelled = merged(s.deployment("labelled", 2), label("true".into()));
    let templates = [&counted, &uncounted, &labelled];
    let autoscalers = templates.map(|web| {
        let name = web["metadata"]["name"].as_str().unwrap();
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        s.object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            name,
            json!({"spec": {"scaleTargetRef": target, "maxReplicas": 9}}),
        )
    });
    s.propagate(&Vec::from_iter(templates.into_iter().chain(&autoscalers)), on(&["cluster-1"]));
    let scale = |web: &Value, replicas: i32| {
        let scale = format!("{}/scale?fieldManager=kube-controller-manager", path_of(web));
        s.members[0].patch(&scale, &json!({"spec": {"replicas": replicas}}));
    };
    let autoscale = |web: &Value| {
        arrives(&s.members[0], web, |copy| copy["metadata"]["annotations"]["flotilla.io/autoscaled"].is_string());
        scale(web, 4);
        assert_eq!(released(&s, web)["spec"]["replicas"], 4);
    };
    templates.into_iter().for_each(autoscale);
    s.kubectl(&["scale", "deployment/counted", "--replicas=3"]).ok();
    s.replicas_become(&counted, [Some(3), None]);

    autoscale(&counted);
    for autoscaler in &autoscalers {
        s.hub.delete(&path_of(autoscaler));
        leaves(&s.members[0], autoscaler);
    }
    s.replicas_become(&counted, [Some(3), None]);
    assert_eq!(released(&s, &uncounted)["spec"]["replicas"], 4, "nobody asked for 1");
    assert!(s.hub.flotilla(&["diff", "-n", &s.ns]).stdout.contains("spec.replicas"));
    s.kubectl(&["scale", "deployment/uncounted", "--replicas=1"]).ok();
    s.replicas_become(&uncounted, [Some(1), None]);

    assert_eq!(released(&s, &labelled)["spec"]["replicas"], 4);
    s.hub.patch(&path_of(&labelled), &label(Value::Null));
    s.replicas_become(&labelled, [Some(2), None]);
    // A write that was on its way when the autoscaler went.
    scale(&labelled, 5);
    s.replicas_become(&labelled, [Some(2), None]);
    scale(&labelled, 5);
    assert_eq!(released(&s, &labelled)["spec"]["replicas"], 5, "the member has an autoscaler of its own");
}

#[test]
fn a_divided_stateful_set_holds_back_as_many_pods_as_its_partition_says() {
    let s = Scene::new(Backend::Embedded);
    let db = merged(s.deployment("db", 4), json!({"kind": "StatefulSet"}));
    s.propagate(&[&db], weighted([1, 1]));
    let finishes = || s.kubectl(&["rollout", "status", "statefulset/db", "--timeout=60s"]).ok();
    arrives(&s.hub, &db, |db| db["status"]["readyReplicas"] == 4);
    for (partition, updated) in [(3, 1), (1, 3), (0, 4)] {
        let spec = json!({"updateStrategy": {"rollingUpdate": {"partition": partition}}, "template": {"spec": {"hostname": "new"}}});
        s.hub.patch(&path_of(&db), &json!({"spec": spec}));
        finishes();
        assert_eq!(s.hub.get(&path_of(&db)).unwrap()["status"]["updatedReplicas"], updated);
    }
}

#[test]
fn an_indexed_job_runs_each_index_once() {
    let s = Scene::new(Backend::Embedded);
    let shards = job(&s, "shards", json!({"completions": 4, "parallelism": 4, "completionMode": "Indexed"}));
    s.propagate(&[&shards], weighted([1, 2]));
    s.kubectl(&["wait", "job/shards", "--for=condition=Complete", "--timeout=60s"]).ok();
    let done = [0, 1].map(|index| Some(s.members[index].get(&path_of(&shards))?["status"]["completedIndexes"].take()));
    assert_eq!(done, [None, Some(json!("0-3"))]);
}

#[test]
fn a_job_leaves_the_hub_and_the_members_by_its_ttl_or_by_a_plain_delete() {
    let s = Scene::new(Backend::Embedded);
    let [expiring, deleted, orphaned] = [
        job(&s, "expiring", json!({"ttlSecondsAfterFinished": 0})),
        job(&s, "deleted", json!({"suspend": true})),
        job(&s, "orphaned", json!({"suspend": true})),
    ];
    s.propagate(&[&expiring, &deleted, &orphaned], json!({}));
    leaves(&s.hub, &expiring);
    leaves(&s.hub, &s.binding(&expiring));
    for job in [&deleted, &orphaned] {
        arrives(&s.members[0], job, |_| true);
    }
    s.hub.delete(&path_of(&deleted));
    leaves(&s.members[0], &deleted);

    s.kubectl(&["delete", "job/orphaned", "--cascade=orphan"]).ok();
    eventually("it is listed", || s.hub.flotilla(&["get", "orphans", "-n", &s.ns]).ok().contains("Job/orphaned"));
    assert!(s.members[0].get(&path_of(&orphaned)).is_some());
    s.hub.flotilla(&["prune", "-n", &s.ns, "orphaned-job", "--delete-copies", "--yes"]).ok();
    leaves(&s.members[0], &orphaned);
}

#[test]
fn a_deletion_in_the_foreground_waits_for_the_copies_until_it_is_told_not_to() {
    let s = Scene::new(Backend::Embedded);
    let [awaited, given_up] = ["awaited", "given-up"].map(|name| s.config_map(name));
    s.propagate(&[&awaited, &given_up], json!({}));
    let hold = |conf: &Value, finalizers: Value| {
        s.members[0].patch(&path_of(conf), &json!({"metadata": {"finalizers": finalizers}}))
    };
    for conf in [&awaited, &given_up] {
        s.members.iter().for_each(|member| drop(arrives(member, conf, |_| true)));
        hold(conf, json!(["example.com/clean-up"]));
        s.hub.delete(&format!("{}?propagationPolicy=Foreground", path_of(conf)));
        leaves(&s.members[1], conf);
    }
    s.hub.holds("the templates wait", || [&awaited, &given_up].iter().all(|conf| s.hub.get(&path_of(conf)).is_some()));
    s.kubectl(&["delete", "configmap/given-up"]).ok();
    leaves(&s.hub, &s.binding(&given_up));
    for conf in [&awaited, &given_up] {
        hold(conf, Value::Null);
    }
    leaves(&s.hub, &awaited);
    assert!(s.members[0].get(&path_of(&awaited)).is_none());
}
