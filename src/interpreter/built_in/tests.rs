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
        (vec![done.clone(), copy("5", 9, 0)], 4, false),
        (vec![copy("5", 9, 0), copy("5", 9, 0)], 5, false),
        (vec![], 4, false),
    ] {
        let rest = json!({"metadata": {"generation": 5}, "spec": {"replicas": 2}, "status": {"observedGeneration": 4}});
        let mut template = object("apps/v1", "Deployment", rest);
        let mut status = aggregate(&template, &items(&copies)).unwrap();
        assert_eq!(status["observedGeneration"], observed, "{copies:?}");
        assert_eq!(conditions::holds(&status, "Available"), available, "{copies:?}");
        for condition in status.items_mut(&["conditions"]) {
            condition["lastTransitionTime"] = "2020-01-01T00:00:00Z".into();
        }
        template["status"] = status.clone();
        assert_eq!(aggregate(&template, &items(&copies)), Some(status));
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
        let status = aggregate(&object("batch/v1", "Job", json!({})), &items(&copies)).unwrap();
        assert_eq!((conditions::holds(&status, "Complete"), conditions::holds(&status, "Failed")), (complete, failed));
    }
    assert_eq!(aggregate(&job("Complete"), &[]), None);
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
