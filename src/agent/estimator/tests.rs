//! Estimates over small made-up members.

use std::sync::Arc;

use flotilla_api::karmada::demand::{Assumed, Demand, Workload};
use flotilla_api::time;
use serde_json::{Value, from_value, json};

use super::pods::Pods;
use super::{Inventory, Part};

fn put(inventory: &mut Inventory, part: Part, object: Value) {
    inventory.update(part, object.to_string().as_bytes(), true).unwrap();
}

fn node(name: &str, spec: Value) -> Value {
    let status =
        json!({"allocatable": {"cpu": "4", "pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"metadata": {"name": name, "labels": {"host": name}}, "spec": spec, "status": status})
}

/// A pod of the ReplicaSet `owner`.
fn pod(name: &str, owner: &str, node: &str, cpu: &str) -> Value {
    let owners = json!([{"kind": "ReplicaSet", "name": owner, "controller": true}]);
    let spec = json!({"nodeName": node, "containers": [{"resources": {"requests": {"cpu": cpu}}}]});
    json!({"metadata": {"namespace": "n", "name": name, "ownerReferences": owners}, "spec": spec})
}

fn two_nodes() -> Inventory {
    let mut inventory = Inventory::default();
    ["a", "b"].into_iter().for_each(|name| put(&mut inventory, Part::Nodes, node(name, json!({}))));
    inventory
}

fn web() -> Workload {
    Workload { namespace: "n".into(), kind: "Deployment".into(), name: "web".into() }
}

fn demand(requirements: Value) -> Demand {
    Demand {
        workload: web(),
        components: from_value(json!([{"replicas": 1, "replicaRequirements": requirements}])).unwrap(),
    }
}

fn cpu(amount: &str) -> Demand {
    demand(json!({"resourceRequest": {"cpu": amount}}))
}

#[test]
fn room_that_is_in_fragments_holds_no_large_pod() {
    let mut inventory = two_nodes();
    put(&mut inventory, Part::Pods, pod("1", "x-1", "a", "2500m"));
    put(&mut inventory, Part::Pods, pod("2", "x-1", "b", "2500m"));
    assert_eq!(["2", "1", "1m"].map(|amount| inventory.room(&cpu(amount), &[])), [0, 2, 18]);
    let mut done = pod("2", "x-1", "b", "2500m");
    done["status"]["phase"] = "Succeeded".into();
    put(&mut inventory, Part::Pods, done);
    assert_eq!(inventory.room(&cpu("2"), &[]), 2);
}

#[test]
fn only_nodes_that_admit_the_pod_count() {
    let mut inventory = two_nodes();
    put(&mut inventory, Part::Nodes, node("gpu", json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]})));
    put(&mut inventory, Part::Nodes, node("cordoned", json!({"unschedulable": true})));
    let terms = |terms: Value| json!({"hardNodeAffinity": {"nodeSelectorTerms": terms}});
    let among = |key, value| json!([{"key": key, "operator": "In", "values": [value]}]);
    for (claim, nodes) in [
        (json!(null), 2),
        (json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]}), 3),
        (json!({"tolerations": [{"operator": "Exists"}]}), 4),
        (json!({"nodeSelector": {"host": "a"}}), 1),
        (json!({"nodeSelector": {"host": "gpu"}}), 0),
        (terms(json!([{"matchExpressions": among("host", "a")}, {"matchFields": among("metadata.name", "b")}])), 2),
        (terms(json!([{"matchExpressions": among("host", "a"), "matchFields": among("metadata.name", "b")}])), 0),
        (terms(json!([{}])), 0),
    ] {
        assert_eq!(inventory.room(&demand(json!({"nodeClaim": claim})), &[]), nodes * 10, "{claim}");
    }
}

#[test]
fn a_quota_binds_the_pods_in_its_namespace_and_scope() {
    let class =
        |name| json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [name]}]});
    for (namespace, spec, room) in [
        ("n", json!({"hard": {"requests.cpu": "5"}}), 3),
        ("other", json!({"hard": {"requests.cpu": "5"}}), 8),
        ("n", json!({"hard": {"requests.cpu": "1"}}), 0),
        ("n", json!({"hard": {"count/pods": "2", "services": "0"}}), 2),
        ("n", json!({"hard": {"pods": "1"}, "scopes": ["BestEffort"]}), 8),
        ("n", json!({"hard": {"cpu": "1"}, "scopeSelector": class("high")}), 1),
        ("n", json!({"hard": {"cpu": "1"}, "scopeSelector": class("low")}), 8),
    ] {
        let mut inventory = two_nodes();
        let (metadata, status) = (json!({"namespace": namespace, "name": "q"}), json!({"used": {"requests.cpu": "2"}}));
        put(&mut inventory, Part::Quotas, json!({"metadata": metadata, "spec": spec, "status": status}));
        let demand = demand(json!({"resourceRequest": {"cpu": "1"}, "priorityClassName": "high"}));
        assert_eq!(inventory.room(&demand, &[]), room, "{spec}");
        let assumed = Assumed { demand: Arc::new(demand.clone()), units: 1, total: 1 };
        assert_eq!(inventory.room(&demand, &[assumed]), room.saturating_sub(1), "{spec}");
    }
}

#[test]
fn assumed_replicas_count_once_before_and_after_their_pods_appear() {
    let mut inventory = two_nodes();
    let assumed = [Assumed { demand: Arc::new(cpu("1")), units: 3, total: 3 }];
    assert_eq!(inventory.room(&cpu("1"), &assumed), 5);
    for (name, node) in [("1", ""), ("1", "b"), ("2", "a"), ("3", "b")] {
        put(&mut inventory, Part::Pods, pod(name, "web-5d4f", node, "1"));
        assert_eq!(inventory.room(&cpu("1"), &assumed), 5);
    }
    put(&mut inventory, Part::Pods, pod("3", "web-api-5d4f", "b", "1"));
    assert_eq!(inventory.room(&cpu("1"), &assumed), 4);
}

#[test]
fn a_set_counts_only_if_all_its_components_fit() {
    let part = |replicas, cpu| json!({"replicas": replicas, "replicaRequirements": {"resourceRequest": {"cpu": cpu}}});
    for (components, sets) in [
        (json!([part(1, "3"), part(2, "500m")]), 2),
        (json!([part(1, "3"), part(2, "1500m")]), 1),
        (json!([part(1, "5"), part(1, "1")]), 0),
        (json!([part(3, "1"), part(0, "9")]), 2),
    ] {
        let demand = Demand { workload: web(), components: from_value(components.clone()).unwrap() };
        assert_eq!(two_nodes().room(&demand, &[]), sets, "{components}");
    }
}

#[test]
fn only_the_newest_replica_sets_long_refused_pods_are_unschedulable() {
    let mut inventory = two_nodes();
    let minute = |minute: u32| format!("2020-01-01T00:{minute:02}:00Z");
    for (name, owner, since) in [("1", "web-old", 1), ("2", "web-new", 2), ("3", "web-new", 3), ("4", "web-new", 9)] {
        let mut pod = pod(name, owner, "", "9");
        pod["metadata"]["creationTimestamp"] = minute(since).into();
        pod["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": minute(since)}]);
        put(&mut inventory, Part::Pods, pod);
    }
    assert_eq!(inventory.unschedulable(&web(), time::parse(&minute(5)).unwrap()), 2);
}

#[test]
fn a_new_list_forgets_what_went_away_unseen() {
    let mut inventory = two_nodes();
    put(&mut inventory, Part::Pods, pod("1", "x-1", "a", "3"));
    [Part::Nodes, Part::Pods].into_iter().for_each(|part| inventory.begin_list(part));
    put(&mut inventory, Part::Nodes, node("a", json!({})));
    put(&mut inventory, Part::Pods, pod("2", "x-1", "a", "1"));
    put(&mut inventory, Part::Pods, pod("3", "x-1", "", "500m"));
    [Part::Nodes, Part::Pods].into_iter().for_each(|part| inventory.end_list(part));
    let amounts = |cpu, pods| json!({"cpu": cpu, "pods": pods});
    let resources =
        json!({"allocatable": amounts("4", "10"), "allocated": amounts("1", "1"), "allocating": amounts("500m", "1")});
    assert_eq!(json!(inventory.summary()), json!([{"totalNum": 1, "readyNum": 1}, resources]));
}

#[test]
fn nothing_is_left_of_pods_that_are_gone() {
    let mut pods = Pods::default();
    let mut leaving = pod("3", "x-1", "a", "1");
    leaving["metadata"]["deletionTimestamp"] = time::now().into();
    let mut refused = pod("2", "y-1", "", "2");
    refused["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    for exists in [true, true, false] {
        for pod in [&pod("1", "x-1", "a", "1"), &refused, &leaving] {
            pods.update(pod.to_string().as_bytes(), exists).unwrap();
        }
        assert_eq!(pods.is_empty(), !exists);
    }
}
