use flotilla_api::karmada::binding::{AggregatedStatusItem, TargetCluster};
use flotilla_api::karmada::work::Health;
use serde_json::{Value, json};

use super::*;
use crate::{Share, conditions};

fn object(api_version: &str, kind: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest
}

/// What the hub knows of these copies. Null is one that has not reported.
fn items(copies: &[Value]) -> Vec<AggregatedStatusItem> {
    let item = |(index, copy): (usize, &Value)| AggregatedStatusItem {
        cluster_name: format!("m{index}"),
        applied: true,
        status: reflect(copy),
        health: Some(Health::from(is_healthy(copy))),
        ..Default::default()
    };
    copies.iter().enumerate().map(item).collect()
}

#[test]
fn a_generation_is_observed_only_once_every_member_has_it() {
    let copy = |template_generation: &str, observed: i64, pods: i64| {
        let available = json!({"type": "Available", "status": if pods > 0 { "True" } else { "False" }});
        let annotations = json!({"resourcetemplate.karmada.io/generation": template_generation});
        let status = json!({
            "observedGeneration": observed, "replicas": pods, "updatedReplicas": pods, "availableReplicas": pods,
            "conditions": [available]
        });
        let metadata = json!({"generation": 9, "annotations": annotations});
        object("apps/v1", "Deployment", json!({"metadata": metadata, "spec": {"replicas": 2}, "status": status}))
    };
    let done = copy("5", 9, 2);
    for (copies, observed, available) in [
        (vec![done.clone(), done.clone()], 5, true),
        (vec![done.clone(), copy("4", 9, 2)], 4, true),
        (vec![done.clone(), copy("5", 8, 2)], 4, true),
        (vec![done.clone(), Value::Null], 4, false),
        (vec![done.clone(), copy("5", 9, 0)], 5, false),
        (vec![copy("5", 9, 0), copy("5", 9, 0)], 5, false),
        (vec![], 4, false),
    ] {
        let rest = json!({"metadata": {"generation": 5}, "spec": {"replicas": 2}, "status": {"observedGeneration": 4}});
        let mut template = object("apps/v1", "Deployment", rest);
        let mut status = aggregate(&template, &items(&copies), None).unwrap();
        assert_eq!(status["observedGeneration"], observed, "{copies:?}");
        assert_eq!(conditions::holds(&status, "Available"), available, "{copies:?}");
        for condition in status.items_mut(&["conditions"]) {
            condition["lastTransitionTime"] = "2020-01-01T00:00:00Z".into();
        }
        template["status"] = status.clone();
        assert_eq!(aggregate(&template, &items(&copies), None), Some(status));
    }
}

/// Whether `kubectl rollout status` and kstatus take a template for done.
fn verdicts(template: &Value, status: &Value) -> [bool; 2] {
    let (wanted, count) = (number(&template["spec"]["replicas"]), |field| number(&status[field]));
    let partition = number(&template["spec"]["updateStrategy"]["rollingUpdate"]["partition"]);
    let is_observed = status["observedGeneration"] == template["metadata"]["generation"];
    let (updated, ready) = (count("updatedReplicas"), count("readyReplicas"));
    let (kubectl, has_conditions) = match template["kind"] == "Deployment" {
        true => (
            updated >= wanted && count("replicas") <= updated && count("availableReplicas") >= updated,
            conditions::holds(status, "Available")
                && conditions::find(status, "Progressing").is_some_and(|it| it["reason"] == "NewReplicaSetAvailable"),
        ),
        false if template["spec"]["updateStrategy"]["rollingUpdate"].is_null() => (ready >= wanted, true),
        false => (ready >= wanted && updated >= wanted - partition, true),
    };
    let kstatus = count("replicas") == wanted && ready >= wanted && updated >= wanted - partition && has_conditions;
    let is_flagged = conditions::holds(status, "Reconciling") || conditions::holds(status, "Stalled");
    [is_observed && kubectl, is_observed && kstatus && !is_flagged]
}

#[test]
fn every_tool_is_done_exactly_when_every_member_is() {
    for (kind, stated) in
        [("Deployment", None), ("StatefulSet", None), ("StatefulSet", Some(0)), ("StatefulSet", Some(1))]
    {
        let (partition, rolling) = (stated.unwrap_or(0), stated.map(|partition| json!({"partition": partition})));
        let spec = |replicas| json!({"replicas": replicas, "updateStrategy": {"rollingUpdate": rolling}});
        // Each with whether it is done.
        let mut members = vec![(Value::Null, false)];
        for (own, generation) in [(0, "5"), (1, "5"), (2, "5"), (7, "5"), (2, "4")] {
            for (old, unready, surplus) in [(0, 0, 0), (1, 0, 0), (2, 0, 0), (0, 1, 0), (0, 0, 1)] {
                let status = json!({
                    "observedGeneration": 1, "replicas": own + surplus, "updatedReplicas": own - old,
                    "readyReplicas": own - unready, "availableReplicas": own - unready,
                    "conditions": [{"type": "Available", "status": "True"}],
                });
                let metadata =
                    json!({"generation": 1, "annotations": {"resourcetemplate.karmada.io/generation": generation}});
                let copy = object("apps/v1", kind, json!({"metadata": metadata, "spec": spec(own), "status": status}));
                let is_done =
                    generation == "5" && old <= partition && unready == 0 && (surplus == 0 || kind != "Deployment");
                members.extend((old.max(unready) <= own).then_some((copy, is_done)));
            }
        }
        let held = Obstacle { is_final: false, reason: "Held".into(), message: "held".into() };
        for (one, other) in members.iter().flat_map(|one| members.iter().map(move |other| (one, other))) {
            for (wanted, obstacle) in [(0, None), (1, None), (2, None), (4, None), (2, Some(&held))] {
                let rest =
                    json!({"metadata": {"generation": 5}, "spec": spec(wanted), "status": {"observedGeneration": 4}});
                let template = object("apps/v1", kind, rest);
                let status = aggregate(&template, &items(&[one.0.clone(), other.0.clone()]), obstacle).unwrap();
                let is_done = one.1 && other.1 && obstacle.is_none();
                assert_eq!(verdicts(&template, &status), [is_done; 2], "{template}\n{one:?}\n{other:?}\n{status}");
            }
        }
    }
}

#[test]
fn a_daemon_set_in_trouble_is_observed_and_not_up_to_date() {
    let metadata = json!({"annotations": {"resourcetemplate.karmada.io/generation": "5"}});
    let counts = json!({"desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 2});
    let copy = object("apps/v1", "DaemonSet", json!({"metadata": metadata, "status": counts}));
    let failed = Obstacle { is_final: true, reason: "RolloutFailed".into(), message: String::new() };
    for (generation, obstacle, updated) in [(5, None, 2), (5, Some(&failed), 1), (6, Some(&failed), 0)] {
        let template = object("apps/v1", "DaemonSet", json!({"metadata": {"generation": generation}}));
        let status = aggregate(&template, &items(std::slice::from_ref(&copy)), obstacle).unwrap();
        assert_eq!([&status["observedGeneration"], &status["updatedNumberScheduled"]], [generation, updated]);
        assert_eq!(conditions::holds(&status, "Stalled"), obstacle.is_some());
    }
}

#[test]
fn only_a_deadline_that_this_generation_missed_is_a_failure() {
    for (generation, has_failed) in [("5", true), ("4", false)] {
        let missed =
            json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": "late"});
        let metadata = json!({"annotations": {"resourcetemplate.karmada.io/generation": generation}});
        let copy = object("apps/v1", "Deployment", json!({"metadata": metadata, "status": {"conditions": [missed]}}));
        let template = object("apps/v1", "Deployment", json!({"metadata": {"generation": 5}}));
        let status = aggregate(&template, &items(&[Value::Null, copy]), None).unwrap();
        let progressing = conditions::find(&status, "Progressing").unwrap();
        assert_eq!(progressing["reason"] == "ProgressDeadlineExceeded", has_failed);
        assert_eq!(progressing["message"] == "in cluster m1: late" && status["observedGeneration"] == 5, has_failed);
        assert_eq!(conditions::holds(&status, "Stalled"), has_failed);
    }
}

#[test]
fn a_job_has_its_completions_only_when_every_member_is_complete() {
    let template = object("batch/v1", "Job", json!({"spec": {"completions": 1, "backoffLimit": 1}}));
    let ended = json!({"succeeded": 1, "failed": 1, "conditions": [{"type": "Complete", "status": "True"}]});
    let [done, running] =
        [ended, json!({"failed": 1})].map(|status| object("batch/v1", "Job", json!({"status": status})));
    let failed = object("batch/v1", "Job", json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}}));
    for (other, succeeded) in [(running, 0), (failed, 0), (done.clone(), 2)] {
        let status = aggregate(&template, &items(&[done.clone(), other]), None).unwrap();
        assert_eq!([&status["succeeded"], &status["failed"]], [succeeded, 1]);
    }
}

#[test]
fn a_job_fails_with_any_member_and_completes_with_all() {
    let job =
        |kind: &str| object("batch/v1", "Job", json!({"status": {"conditions": [{"type": kind, "status": "True"}]}}));
    for (copies, complete, failed) in [
        (vec![job("Complete"), job("Complete")], true, false),
        (vec![job("Complete"), Value::Null], false, false),
        (vec![job("Complete"), job("Failed")], false, true),
        (vec![Value::Null, job("Failed")], false, true),
        (vec![], false, false),
    ] {
        let status = aggregate(&object("batch/v1", "Job", json!({})), &items(&copies), None).unwrap();
        assert_eq!((conditions::holds(&status, "Complete"), conditions::holds(&status, "Failed")), (complete, failed));
    }
    assert_eq!(aggregate(&job("Complete"), &[], None), None);
}

#[test]
fn completions_are_split_only_when_a_job_is_divided() {
    let all = [("a", 2), ("b", 1), ("c", 1)].map(|(name, replicas)| TargetCluster { name: name.into(), replicas });
    for (divided, total, expected) in [(true, 10, [5, 3, 2]), (true, 4, [2, 1, 1]), (false, 10, [10, 10, 10])] {
        let parts = all.each_ref().map(|target| {
            let mut job = object("batch/v1", "Job", json!({"spec": {"completions": total}}));
            revise_replicas(&mut job, Share { cluster: &target.name, replicas: target.replicas, all: &all, divided });
            number(&job["spec"]["completions"])
        });
        assert_eq!(parts, expected);
    }
}

#[test]
fn what_one_cluster_chose_does_not_travel() {
    let allocated = json!({"annotations": {"flotilla.io/allocated-node-ports": "30100"}});
    let ports = json!([{"nodePort": 30100}, {"nodePort": 30001}]);
    let generated = json!({"labels": {"app": "a", "controller-uid": "u", "job-name": "j"}});
    let plain = json!({"labels": {"app": "a"}});
    for (api_version, kind, before, after) in [
        (
            "v1",
            "Service",
            json!({"metadata": allocated, "spec": {"clusterIP": "10.0.0.1", "ipFamilies": ["IPv4"], "ports": ports}}),
            json!({"metadata": {}, "spec": {"ports": [{}, {"nodePort": 30001}]}}),
        ),
        ("v1", "Service", json!({"spec": {"clusterIP": "None"}}), json!({"spec": {"clusterIP": "None"}})),
        (
            "batch/v1",
            "Job",
            json!({"metadata": generated, "spec": {"selector": {}, "template": {"metadata": generated}}}),
            json!({"metadata": plain, "spec": {"template": {"metadata": plain}}}),
        ),
        ("v1", "Secret", json!({"type": TOKEN_TYPE, "data": {"token": "eA=="}}), json!({"type": TOKEN_TYPE})),
        ("example.io/v1", "Service", json!({"spec": {"clusterIP": "x"}}), json!({"spec": {"clusterIP": "x"}})),
    ] {
        let mut template = object(api_version, kind, before);
        strip(&mut template);
        assert_eq!(template, object(api_version, kind, after));
    }
}

#[test]
fn a_members_pull_secrets_stay_and_those_that_the_hub_drops_go() {
    let account = |names: &[&str]| {
        let secrets: Value = names.iter().map(|name| json!({"name": name})).collect();
        object("v1", "ServiceAccount", json!({"imagePullSecrets": secrets}))
    };
    let mut live = account(&["a", "b", "member"]);
    live["metadata"]["managedFields"] = json!([{"manager": "other", "fieldsV1": {"f:imagePullSecrets": {}}}]);
    for (hub, expected) in
        [(&["a", "b"][..], &["a", "b", "member"][..]), (&["a", "c"], &["a", "member", "c"]), (&[], &["member"])]
    {
        let mut desired = account(hub);
        retain(&mut desired, &live);
        assert_eq!(desired["imagePullSecrets"], account(expected)["imagePullSecrets"]);
        live = desired;
    }
}

#[test]
fn a_workload_depends_on_all_that_its_pods_name() {
    let pod = json!({
        "serviceAccountName": "default",
        "imagePullSecrets": [{"name": "pull"}],
        "initContainers": [{"env": [{"valueFrom": {"configMapKeyRef": {"name": "env"}}}]}],
        "volumes": [
            {"name": "v", "secret": {"secretName": "tls"}},
            {"projected": {"sources": [{"configMap": {"name": "env"}}, {"secret": {"name": "projected"}}]}},
            {"persistentVolumeClaim": {"claimName": "shared"}},
            {"persistentVolumeClaim": {"claimName": "own"}}
        ]
    });
    let spec = json!({"template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "own"}}]});
    let found = dependencies(&object("apps/v1", "StatefulSet", json!({"spec": spec})));
    let found: Vec<_> = found.iter().map(|one| format!("{}/{}", one.kind, one.name)).collect();
    assert_eq!(
        found,
        ["ConfigMap/env", "PersistentVolumeClaim/shared", "Secret/projected", "Secret/pull", "Secret/tls"]
    );
}
