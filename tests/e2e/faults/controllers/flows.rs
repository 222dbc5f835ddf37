//! The life of one workload, as flows that follow one another: what a user does, and what the members then hold.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::harness::scene::{merged, namespace, on, weighted};
use crate::harness::{BAD_IMAGE, unique};

pub const MEMBERS: [&str; 2] = ["cluster-1", "cluster-2"];
pub const BYSTANDER: &str = "bystander";

pub static STORY: LazyLock<Story> = LazyLock::new(|| Story { shop: unique("shop"), yard: unique("yard") });

pub struct Flow {
    pub name: &'static str,
    pub actions: Vec<Action>,
    /// Each member's copies afterwards, as `history::outline` writes them.
    pub copies: [&'static str; 2],
}

/// Doing one twice is as doing it once, so a user who got no answer can try again.
pub enum Action {
    /// Creates an object, or merges into it.
    Apply(Value),
    Delete(Value),
    /// Of the rollout of this Deployment.
    Approve(Value),
    Undo(Value),
    Join(usize),
    Unjoin {
        member: usize,
        keeps_workloads: bool,
    },
    Reachable(usize, bool),
}

/// The names of the workload's namespace, and of the one that outlasts it.
pub struct Story {
    pub shop: String,
    pub yard: String,
}

impl Story {
    pub fn web(&self) -> Value {
        deployment(&self.shop, "web", 4, "nginx:1")
    }

    pub fn web_policy(&self, terms: Value) -> Value {
        policy(&self.web(), merged(json!({"propagateDeps": true}), terms))
    }

    pub fn bystander(&self) -> Value {
        deployment(&self.yard, BYSTANDER, 1, "nginx:1")
    }

    pub fn flows(&self) -> Vec<Flow> {
        use Action::*;
        let (web, bystander) = (self.web(), self.bystander());
        let (conf, notes) = (config_map(&self.shop, "conf"), config_map(&self.shop, "notes"));
        let guest = deployment(&self.yard, "guest", 2, "nginx:1");
        let image = |image| Apply(deployment(&self.shop, "web", 4, image));
        let stages = json!([
            {"name": "canary", "targetCluster": {"clusterNames": [MEMBERS[0]]}},
            {"name": "rest", "requireApproval": true},
        ]);
        let flow = |name, actions, copies| Flow { name, actions, copies };
        let first = ["conf web=1x2", "conf web=1x2"];
        vec![
            flow("join", vec![Join(0), Join(1), Apply(taint_policy()), Apply(namespace(&self.yard))], ["", ""]),
            flow(
                "populate",
                vec![Apply(namespace(&self.shop)), Apply(bystander.clone()), Apply(tolerant(&bystander))],
                ["", ""],
            ),
            flow(
                "create",
                vec![Apply(conf), Apply(web.clone()), Apply(self.web_policy(on(&MEMBERS[..1])))],
                ["conf web=1x4", ""],
            ),
            flow("move", vec![Apply(self.web_policy(on(&MEMBERS[1..])))], ["", "conf web=1x4"]),
            flow("divide", vec![Apply(self.web_policy(merged(weighted([1, 1]), on(&MEMBERS))))], first),
            flow("add stages", vec![Apply(self.web_policy(json!({"rollout": {"stages": stages}})))], first),
            flow("roll out", vec![image("nginx:2")], ["conf web=2x2", "conf web=1x2"]),
            flow("approve", vec![Approve(web.clone())], ["conf web=2x2", "conf web=2x2"]),
            flow("roll out badly", vec![image(BAD_IMAGE)], ["conf web=no-such-tagx2", "conf web=2x2"]),
            flow("undo", vec![Undo(web.clone())], ["conf web=2x2", "conf web=2x2"]),
            flow("fail over", vec![Reachable(0, false)], ["conf web=2x2", "conf web=2x4"]),
            flow("return", vec![Reachable(0, true)], ["", "conf web=2x4"]),
            flow("delete", vec![Delete(web)], ["", ""]),
            flow(
                "create more",
                vec![
                    Apply(notes.clone()),
                    Apply(policy(&notes, json!({}))),
                    Apply(guest.clone()),
                    Apply(policy(&guest, weighted([1, 1]))),
                ],
                ["guest=1x1 notes", "guest=1x1 notes"],
            ),
            flow("delete namespace", vec![Delete(namespace(&self.shop))], ["guest=1x1", "guest=1x1"]),
            flow("unjoin", vec![Unjoin { member: 1, keeps_workloads: false }], ["guest=1x2", ""]),
            flow("unjoin and keep", vec![Unjoin { member: 0, keeps_workloads: true }], ["guest=1x2", ""]),
        ]
    }
}

impl Flow {
    pub fn unjoins(&self) -> bool {
        self.actions.iter().any(|action| matches!(action, Action::Unjoin { .. }))
    }
}

/// A policy that selects `template` and has its name. `terms` go into its spec.
pub fn policy(template: &Value, terms: Value) -> Value {
    let metadata = &template["metadata"];
    let kind = if metadata["namespace"].is_null() { "ClusterPropagationPolicy" } else { "PropagationPolicy" };
    let selector = json!({"apiVersion": template["apiVersion"], "kind": template["kind"], "name": metadata["name"]});
    let spec = merged(json!({"resourceSelectors": [selector], "placement": {}}), terms);
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// Places on the first member, and stays there while that is down.
fn tolerant(template: &Value) -> Value {
    policy(template, merged(on(&MEMBERS[..1]), json!({"placement": {"clusterTolerations": [{"operator": "Exists"}]}})))
}

fn deployment(namespace: &str, name: &str, replicas: i32, image: &str) -> Value {
    let mut container = json!({"name": "main", "image": image});
    if name == "web" {
        container["envFrom"] = json!([{"configMapRef": {"name": "conf"}}]);
    }
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod},
    })
}

fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": {"a": "1"}})
}

fn taint_policy() -> Value {
    let ready_is = |status| json!([{"conditionType": "Ready", "operator": "In", "statusValues": [status]}]);
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "down"},
        "spec": {
            "addOnConditions": ready_is("False"), "removeOnConditions": ready_is("True"),
            "taints": [{"key": "down", "effect": "NoExecute"}],
        },
    })
}
