//! A stand-in for a member's scheduler and kubelets: it binds each pod, and reports it running.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Api, JSON, MERGE, path_of};

/// A pod with this image never starts.
pub const BAD_IMAGE: &str = "nginx:no-such-tag";

/// Its thread ends with the first watch that ends after this is dropped.
pub struct Kubelet {
    _alive: Arc<()>,
}

impl Kubelet {
    pub fn start(api: Api, cluster: u8) -> Self {
        // The pods of all tests add up on the first node, and must not fill it.
        let room = json!({"cpu": "16", "memory": "64Gi", "pods": "5000"});
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        for name in ["node-1", "node-2"] {
            if api.get(&format!("/api/v1/nodes/{name}")).is_none() {
                api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}));
            }
        }
        let alive = Arc::new(());
        let watched = Arc::downgrade(&alive);
        thread::spawn(move || follow(&api, cluster, &watched));
        Self { _alive: alive }
    }
}

fn follow(api: &Api, cluster: u8, alive: &Weak<()>) {
    while alive.strong_count() > 0 {
        // From the cache as it is. On an etcd that reports no progress, a watch from "now" can be refused for good.
        for event in api.try_watch("/api/v1/pods?resourceVersion=0").into_iter().flatten() {
            if event["type"] == "ADDED" || event["type"] == "MODIFIED" {
                advance(api, cluster, &event["object"]);
            }
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// Takes a pod one step on. A failure means that the pod has changed, so another event will come.
fn advance(api: &Api, cluster: u8, pod: &Value) {
    let (path, metadata) = (path_of(pod), &pod["metadata"]);
    if metadata["deletionTimestamp"].is_string() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        api.send("DELETE", &path, JSON, options.to_string());
    } else if pod["spec"]["nodeName"].is_null() {
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding", "metadata": {"name": metadata["name"]},
            "target": {"kind": "Node", "name": "node-1"},
        });
        api.send("POST", &format!("{path}/binding"), JSON, binding.to_string());
    } else if pod["status"]["phase"] == "Pending" && pod["spec"]["containers"][0]["image"] != BAD_IMAGE {
        let serial: u64 = metadata["resourceVersion"].as_str().unwrap().parse().unwrap();
        let address = format!("10.{cluster}.{}.{}", serial / 250 % 250, serial % 250 + 2);
        let (phase, ready) =
            if pod["spec"]["restartPolicy"] == "Always" { ("Running", "True") } else { ("Succeeded", "False") };
        let status = json!({"status": {
            "phase": phase, "podIP": address, "podIPs": [{"ip": address}], "startTime": "2020-01-01T00:00:00Z",
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": "2020-01-01T00:00:00Z"}],
        }});
        api.send("PATCH", &format!("{path}/status"), MERGE, status.to_string());
    }
}
