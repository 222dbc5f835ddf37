//! What removes a copy and what keeps it, with real members.

mod applications;
mod brake;
mod containers;
mod orphans;
mod sequences;
mod unjoin;
mod volumes;

use serde_json::{Value, json};

use crate::harness::scene::{Scene, arrives, merged, on};
use crate::harness::{Api, Output, eventually, path_of};

/// Runs a command of the binary, given as one line.
fn run(s: &Scene, line: &str) -> Output {
    s.hub.flotilla(&Vec::from_iter(line.split(' ')))
}

fn lives(api: &Api, object: &Value) -> bool {
    api.get(&path_of(object)).is_some_and(|copy| copy["metadata"]["deletionTimestamp"].is_null())
}

fn is_released(copy: &Value) -> bool {
    copy["metadata"]["labels"]["karmada.io/managed"].is_null() && copy["metadata"]["deletionTimestamp"].is_null()
}

fn runs(s: &Scene, workload: &Value, replicas: i64) {
    arrives(&s.hub, &s.binding(workload), |binding| {
        let copies = binding["status"]["aggregatedStatus"].as_array().into_iter().flatten();
        copies.filter_map(|copy| copy["status"]["readyReplicas"].as_i64()).sum::<i64>() == replicas
    });
}

fn place(s: &Scene, policy: &Value, clusters: &[&str]) {
    s.hub.patch(&path_of(policy), &json!({"spec": on(clusters)}));
}

fn with_pod(workload: Value, spec: Value) -> Value {
    merged(workload, json!({"spec": {"template": {"spec": spec}}}))
}

fn mounting(s: &Scene, conf: &str) -> Value {
    with_pod(s.deployment("web", 1), json!({"volumes": [{"name": "conf", "configMap": {"name": conf}}]}))
}

fn claim(s: &Scene, name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    s.object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

/// Waits until `flotilla removals` lists these for the scene's namespace, each as `STATE CLUSTER KIND/NAME`.
#[track_caller]
fn removals_become(s: &Scene, wanted: &[&str]) {
    eventually(&format!("the removals are {wanted:?}"), || {
        let list: Value = run(s, &format!("removals -n {} -o json", s.ns)).ok().parse().unwrap();
        let line =
            |it: &Value| format!("{} {} {}/{}", it["state"], it["cluster"], it["kind"], it["name"]).replace('"', "");
        let found = Vec::from_iter(list["removals"].as_array().unwrap().iter().map(line));
        if found == wanted { Ok(()) } else { Err(found) }
    });
}
