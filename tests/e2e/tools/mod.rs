//! The fleet as one cluster, to the real tools of a team that has rights in one namespace.

mod argo_cd;
mod chart;
mod claims;
mod commands;
mod helm_3;
mod open_tofu;
mod pods;
mod prometheus;

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Someone with this role in the scene's namespace, which is their default, and no other rights.
fn team(s: &Scene, role: &str) -> Api {
    let config = scratch("team").join("kubeconfig");
    let out = config.to_str().unwrap();
    s.hub.flotilla(&["kubeconfig", "--user", &unique(role), "-n", &s.ns, "--role", role, "--out", out]).ok();
    let api = Api::new(&config);
    eventually("the role holds", || api.kubectl(&["auth", "can-i", "list", "pods"]).success);
    api
}

fn flotilla_as(user: &Api, args: &[&str]) -> Output {
    flotilla(&[args, &["--kubeconfig", user.kubeconfig.to_str().unwrap()]].concat())
}

fn directory(files: &[(&str, &str)]) -> PathBuf {
    let root = scratch("files");
    for (name, text) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    }
    root
}

fn yaml(objects: &[&Value]) -> String {
    Vec::from_iter(objects.iter().map(|object| flotilla_api::codec::to_yaml(object))).join("---\n")
}

fn words(text: String) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// A policy for everything in the scene's namespace.
fn everything(s: &Scene) -> Value {
    s.policy("all", &[], json!({"resourceSelectors": [{"apiVersion": "*", "kind": "*"}]}))
}

fn job(s: &Scene, name: &str) -> Value {
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1"}]}});
    s.object("batch/v1", "Job", name, json!({"spec": {"template": pod}}))
}

/// A policy that changes one field of the Deployment `web` in the second cluster.
fn overriding(s: &Scene, name: &str, path: &str, value: impl Into<Value>) -> Value {
    let overriders = json!({"plaintext": [{"operator": "replace", "path": path, "value": value.into()}]});
    let rule = json!({"targetCluster": {"clusterNames": ["cluster-2"]}, "overriders": overriders});
    let selector = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"resourceSelectors": [selector], "overrideRules": [rule]});
    s.object("policy.karmada.io/v1alpha1", "OverridePolicy", name, json!({"spec": spec}))
}

fn breaking(s: &Scene) -> Value {
    overriding(s, "broken", "/spec/template/spec/containers/0/image", BAD_IMAGE)
}

fn is_rolled_out(deployment: &Value) -> bool {
    condition(deployment, "Progressing")["reason"] == "NewReplicaSetAvailable"
}
