//! Input that is dear to process is refused or kept aside, and what cannot arrive says why. Each hub has a cap on its memory,
//! and each wait a deadline.

mod rules;
mod sizes;

use std::fs;
use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::*;

const WORKS: &str = "/apis/work.karmada.io/v1alpha1/works";

/// Its clusters have no agents, so a copy ends as a Work. It has the namespaces `busy` and `quiet`.
struct Capped {
    hub: Hub,
    clusters: Vec<String>,
}

impl Capped {
    fn start(clusters: usize) -> Self {
        let (hub, clusters) = (Hub::start(), Vec::from_iter((0..clusters).map(|index| format!("c{index}"))));
        run(
            Command::new("prlimit").args([format!("--pid={}", hub.process.id()), format!("--data={}", 4u64 << 30)]),
            "",
        )
        .ok();
        ["busy", "quiet"].into_iter().for_each(|name| drop(hub.create(&namespace(name))));
        for name in &clusters {
            let head =
                json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}});
            hub.create(&merged(head, json!({"spec": {"syncMode": "Pull"}})));
        }
        clusters.iter().for_each(|name| drop(arrives(&hub, &namespace(&format!("karmada-es-{name}")), |_| true)));
        Self { hub, clusters }
    }

    /// A binding to the first so many clusters, as one would write it by hand.
    fn binding(&self, template: &Value, clusters: usize) -> Value {
        let (kind, metadata) = (template["kind"].as_str().unwrap(), &template["metadata"]);
        let name = format!("{}-{}", metadata["name"].as_str().unwrap(), kind.to_lowercase());
        let resource = json!({"apiVersion": template["apiVersion"], "kind": kind, "namespace": metadata["namespace"], "name": metadata["name"]});
        let clusters = Vec::from_iter(self.clusters[..clusters].iter().map(|name| json!({"name": name})));
        let spec = json!({"spec": {"resource": resource, "clusters": clusters}});
        object("work.karmada.io/v1alpha2", "ResourceBinding", metadata["namespace"].as_str().unwrap(), &name, spec)
    }

    /// Creates a template and its binding, which it returns.
    fn send_to(&self, template: &Value, clusters: usize) -> Value {
        self.create(template);
        self.create(&self.binding(template, clusters))
    }

    fn works_of(&self, template: &Value) -> Vec<Value> {
        let all = self.get(WORKS).unwrap();
        let carries = |work: &&Value| {
            work["spec"]["workload"]["manifests"][0]["metadata"]["name"] == template["metadata"]["name"]
        };
        all["items"].as_array().unwrap().iter().filter(carries).cloned().collect()
    }

    #[track_caller]
    fn serves_the_others(&self) {
        assert_eq!(self.send("GET", "/livez", JSON, "").code, 200);
        let map = object("v1", "ConfigMap", "quiet", &unique("map"), json!({}));
        self.send_to(&map, 1);
        let path = "/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-c0/works";
        eventually("it has its Work", || {
            self.get(path).unwrap().to_string().contains(map["metadata"]["name"].as_str().unwrap())
        });
    }

    fn peak_mebibytes(&self) -> u64 {
        peak_mebibytes(&self.process).unwrap()
    }

    #[track_caller]
    fn warning(&self, namespace: &str, reason: &str) -> String {
        eventually(&format!("there is an event {reason}"), || {
            let events = self.get(&format!("/api/v1/namespaces/{namespace}/events"))?;
            let found = events["items"].as_array()?.iter().find(|event| event["reason"] == reason)?;
            found["message"].as_str().map(String::from)
        })
    }
}

impl Deref for Capped {
    type Target = Hub;

    fn deref(&self) -> &Hub {
        &self.hub
    }
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, fields: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}}), fields)
}

/// `None` once it has ended.
fn peak_mebibytes(process: &Process) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    Some(status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok()? >> 10)
}

fn try_create(api: &Api, object: &Value) -> Reply {
    api.send("POST", &collection_of(object), JSON, object.to_string())
}

/// For all the ConfigMaps of `busy`.
fn overriding(name: &str, rules: Value) -> Value {
    let spec = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "overrideRules": rules});
    object("policy.karmada.io/v1alpha1", "OverridePolicy", "busy", name, json!({"spec": spec}))
}
