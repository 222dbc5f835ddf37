//! Real applications on real members: their status, what members own of them, their overrides, and custom kinds.

mod converged;
mod custom_kinds;
mod drift;
mod interpret;
mod known_kinds;
mod member_fields;
mod overrides;
mod rollouts;
mod rollouts_at_scale;
mod safety;
mod status;
mod tools;

use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::{Api, eventually, path_of};

/// A workload of any kind in `apps/v1`.
fn workload(s: &Scene, kind: &str, name: &str) -> Value {
    let workload = merged(s.deployment(name, 2), json!({"kind": kind}));
    if kind != "DaemonSet" {
        return workload;
    }
    // The members' stand-in scheduler puts every pod on this node.
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]});
    let nodes = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    merged(workload, json!({"spec": {"replicas": null, "template": {"spec": {"affinity": {"nodeAffinity": nodes}}}}}))
}

fn job(s: &Scene, name: &str, spec: Value) -> Value {
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1"}]}});
    s.object("batch/v1", "Job", name, json!({"spec": merged(json!({"template": pod}), spec)}))
}

fn claim(s: &Scene, name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    s.object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

fn token(s: &Scene, name: &str, account: &str) -> Value {
    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": account}});
    s.object("v1", "Secret", name, json!({"type": "kubernetes.io/service-account-token", "metadata": metadata}))
}

/// One that scales `target` up to `least`, for which a member needs no metrics.
fn autoscaler(s: &Scene, target: &Value, least: i32) -> Value {
    let name = target["metadata"]["name"].as_str().unwrap();
    let target = json!({"apiVersion": target["apiVersion"], "kind": target["kind"], "name": name});
    let spec = json!({"scaleTargetRef": target, "minReplicas": least, "maxReplicas": 9});
    s.object("autoscaling/v2", "HorizontalPodAutoscaler", name, json!({"spec": spec}))
}

/// A policy that overrides `template` in one cluster.
fn overriding(s: &Scene, name: &str, template: &Value, cluster: &str, overriders: Value) -> Value {
    let selector =
        json!({"apiVersion": template["apiVersion"], "kind": template["kind"], "name": template["metadata"]["name"]});
    let rule = json!({"targetCluster": {"clusterNames": [cluster]}, "overriders": overriders});
    let spec = json!({"resourceSelectors": [selector], "overrideRules": [rule]});
    s.object("policy.karmada.io/v1alpha1", "OverridePolicy", name, json!({"spec": spec}))
}

fn plaintext(operator: &str, path: &str, value: impl Into<Value>) -> Value {
    json!({"plaintext": [{"operator": operator, "path": path, "value": value.into()}]})
}

#[track_caller]
fn fully_applied(s: &Scene, template: &Value) -> Value {
    arrives(&s.hub, &s.binding(template), |binding| condition(binding, "FullyApplied")["status"] == "True")
}

/// Changes a template, so that it is applied again, and returns the first member's copy after that.
#[track_caller]
fn reapplied(s: &Scene, template: &Value) -> Value {
    let mark = crate::harness::unique("again");
    s.hub.patch(&path_of(template), &json!({"metadata": {"labels": {"applied": mark}}}));
    let [first, _] =
        [0, 1].map(|n| arrives(&s.members[n], template, |copy| copy["metadata"]["labels"]["applied"] == mark));
    first
}

/// Waits for a warning about `template`, and returns its message.
#[track_caller]
fn warning(s: &Scene, template: &Value, reason: &str) -> String {
    eventually(&format!("there is a {reason} event"), || {
        let events = s.hub.get(&format!("/api/v1/namespaces/{}/events", s.ns))?;
        let is_about = |event: &Value| {
            event["involvedObject"]["kind"] == template["kind"]
                && event["involvedObject"]["name"] == template["metadata"]["name"]
        };
        let event = events["items"].as_array()?.iter().find(|event| event["reason"] == reason && is_about(event))?;
        event["message"].as_str().map(str::to_owned)
    })
}

/// A member's events for the objects beside `like`. From its cache, which need not have caught up with an idle etcd.
fn events_beside(member: &Api, like: &Value) -> impl Iterator<Item = Value> + use<> {
    let events = member.watch(&format!("{}?resourceVersion=0", crate::harness::collection_of(like)));
    events.inspect(|event| assert_ne!(event["type"], "ERROR", "{event}"))
}

/// How many applies a member has been sent, also those that changed nothing or were refused.
fn applies(member: &Api) -> u64 {
    let metrics = member.send("GET", "/metrics", "", "").text;
    assert!(metrics.contains("apiserver_request_total{"), "{metrics}");
    let counts =
        metrics.lines().filter(|line| line.starts_with("apiserver_request_total{") && line.contains(r#"verb="APPLY""#));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// Whether a Deployment on the hub is done in every member.
fn is_rolled_out(deployment: &Value) -> bool {
    condition(deployment, "Progressing")["reason"] == "NewReplicaSetAvailable"
}

fn image(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]["image"]
}

fn with_image(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}})
}
