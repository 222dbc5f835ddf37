//! The search API and the commands that read across clusters, against real members.

mod access;
mod api;
mod commands;
mod partial;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::harness::scene::{CLUSTERS, Scene, merged};
use crate::harness::{Api, Backend, JSON, Output, Reply, eventually, unique};

const CACHE: &str = "/apis/search.karmada.io/v1alpha1/search/cache";
const PROXY: &str = "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy";
const SOURCE: &str = "resource.karmada.io/cached-from-cluster";

/// A scene whose members have the ConfigMaps `both` and `one`, and `both` and `two`, each with the label `set`.
struct Fleet(Scene);

impl Fleet {
    const ALL: [&str; 4] = ["cluster-1/both", "cluster-1/one", "cluster-2/both", "cluster-2/two"];

    fn new(backend: Backend) -> Self {
        let fleet = Self(Scene::new(backend));
        for (index, own) in ["one", "two"].into_iter().enumerate() {
            fleet.add(index, "both");
            fleet.add(index, own);
            // The hub may impersonate once its role has reached the member.
            let nodes = format!("{CLUSTERS}/{}/proxy/api/v1/nodes", fleet.members[index].name);
            eventually("the proxy answers", || fleet.hub.send("GET", &nodes, JSON, "").code == 200);
        }
        fleet
    }

    fn add(&self, member: usize, name: &str) -> Value {
        self.members[member].create(&merged(self.config_map(name), json!({"metadata": {"labels": {"set": self.ns}}})))
    }

    fn register(&self, kinds: &[&str], clusters: &[&str]) -> Value {
        let selector = |kind| json!({"apiVersion": "v1", "kind": kind, "namespace": self.ns});
        let selectors = Vec::from_iter(kinds.iter().map(selector));
        self.hub.create(&registry(json!({"targetCluster": {"clusterNames": clusters}, "resourceSelectors": selectors})))
    }

    /// The path of the labelled ConfigMaps in all namespaces. Its query can be added to.
    fn maps(&self, prefix: &str) -> String {
        format!("{prefix}/api/v1/configmaps?labelSelector=set%3D{}", self.ns)
    }

    fn map(&self, prefix: &str, name: &str) -> String {
        format!("{prefix}/api/v1/namespaces/{}/configmaps/{name}", self.ns)
    }

    /// kubectl, pointed at the global proxy.
    fn global(&self, args: &[&str]) -> Output {
        self.kubectl(&[&[format!("--server={}{PROXY}", self.hub.url()).as_str()], args].concat())
    }

    /// A command of flotilla's in the scene's namespace. Its words are split at spaces.
    fn command(&self, line: &str) -> Output {
        self.command_with_input(line, "")
    }

    fn command_with_input(&self, line: &str, input: &str) -> Output {
        let (command, rest) = line.split_once(' ').unwrap();
        let mut flotilla = std::process::Command::new(env!("CARGO_BIN_EXE_flotilla"));
        flotilla.args([command, "-n", &self.ns]).args(rest.split(' ')).env("KUBECONFIG", &self.hub.kubeconfig);
        crate::harness::run(&mut flotilla, input)
    }
}

impl Deref for Fleet {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}

fn registry(spec: Value) -> Value {
    let metadata = json!({"name": unique("registry")});
    json!({"apiVersion": "search.karmada.io/v1alpha1", "kind": "ResourceRegistry", "metadata": metadata, "spec": spec})
}

fn ask(api: &Api, path: &str) -> Reply {
    api.send("GET", path, JSON, "")
}

/// `CLUSTER/NAME`.
fn identity(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!("{}/{}", metadata["annotations"][SOURCE].as_str().unwrap(), metadata["name"].as_str().unwrap())
}

fn identities(list: &Value) -> Vec<String> {
    list["items"].as_array().unwrap().iter().map(identity).collect()
}

fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

fn warnings(reply: &Reply) -> String {
    reply.headers.get_all("warning").iter().map(|value| value.to_str().unwrap()).collect()
}

/// The chosen words of each line.
fn columns(table: &str, wanted: &[usize]) -> Vec<String> {
    let line = |line: &str| Vec::from_iter(wanted.iter().filter_map(|at| line.split_whitespace().nth(*at))).join(" ");
    table.lines().map(line).collect()
}

/// The next event that is not a bookmark, as `TYPE CLUSTER/NAME`, and its object.
fn change(events: &mut impl Iterator<Item = Value>) -> (String, Value) {
    let event = events.find(|event| event["type"] != "BOOKMARK").unwrap();
    assert_ne!(event["type"], "ERROR", "{event}");
    (format!("{} {}", event["type"].as_str().unwrap(), identity(&event["object"])), event["object"].clone())
}
