//! Scheduling on real members, and `flotilla explain` and `flotilla plan` against what the hub then does.

mod groups;
mod priority;

use std::fs;

use serde_json::{Value, json};

use crate::harness::scene::{CLUSTERS, Scene, condition, namespace};
use crate::harness::{Hub, eventually, path_of, scratch};

#[test]
fn kubectl_warns_of_a_cluster_that_is_not_joined_and_of_a_placement_that_matches_none() {
    let (hub, member) = (Hub::start(), Hub::start());
    hub.flotilla(&["join", "cluster-1", "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]).ok();
    hub.kubectl(&["create", "configmap", "conf"]).ok();
    let unknown = "Warning: spec.placement.clusterAffinity.clusterNames: no cluster is joined as \"cluster1\"\n";
    let nowhere = "Warning: spec.placement matches no joined cluster\n";
    for kind in ["PropagationPolicy", "ClusterPropagationPolicy"] {
        for (names, flag, warnings) in [
            (json!(["cluster1"]), "--dry-run=server", [nowhere, unknown].concat()),
            (json!(["cluster1"]), "--dry-run=none", [nowhere, unknown].concat()),
            (json!(["cluster-1", "cluster1"]), "--dry-run=none", unknown.into()),
            (json!(["cluster-1"]), "--dry-run=none", String::new()),
        ] {
            let spec = json!({
                "resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "conf"}],
                "placement": {"clusterAffinity": {"clusterNames": names}},
            });
            let policy = json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": {"name": "p"}, "spec": spec});
            let applied = hub.kubectl_with_input(&["apply", flag, "-f", "-"], &policy.to_string());
            assert_eq!((applied.success, applied.stderr), (true, warnings), "{kind} {names} {flag}");
        }
    }
}

#[test]
fn the_built_in_estimator_sees_nodes_and_counts_a_burst() {
    let Scene { hub, members: _held, ns: namespace } = Scene::on_empty_nodes(&[]);
    let mut all = policy(&namespace, "all", aggregated());
    all["spec"]["resourceSelectors"][0]["name"].take();
    // Nothing reaches a member, so only the hub's own count can keep the workloads apart.
    all["spec"]["suspension"] = json!({"dispatching": true});
    hub.create(&all);

    // Each member has two nodes of 16 CPUs: three pods of 10 by its summary, two in truth.
    for (name, placed) in [("one", "cluster-1=2"), ("two", "cluster-2=2"), ("three", "")] {
        hub.create(&deployment(&namespace, name, 2, "10"));
        let condition = eventually("it is decided", || scheduled(&hub, &namespace, name));
        assert!(condition["message"].as_str().unwrap().contains("node by node"), "{condition}");
        assert_eq!(shares(&hub, &namespace, name), placed, "{name}: {condition}");
    }
    let explained = hub.flotilla(&["explain", "deploy/three", "-n", &namespace]).ok();
    assert!(explained.contains("Not placed. The clusters have room for 0 of 2 replicas"), "{explained}");
    eventually("the template has an event", || {
        hub.kubectl(&["-n", &namespace, "events", "--for", "deployment/three"]).ok().contains("ScheduleBindingFailed")
    });

    hub.delete(&path_of(&deployment(&namespace, "two", 2, "10")));
    eventually("the freed room is used", || shares(&hub, &namespace, "three") == "cluster-2=2");
}

#[test]
fn explain_accounts_for_every_policy_and_cluster() {
    let hub = hub_with_three_clusters();
    hub.patch(&format!("{CLUSTERS}/c"), &json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}));
    let rival = |name, change: &dyn Fn(&mut Value)| {
        let mut rival = policy("default", name, json!({}));
        rival["spec"]["resourceSelectors"][0]["name"].take();
        change(&mut rival["spec"]);
        hub.create(&rival);
    };
    hub.create(&policy("default", "web", weighted(&[("a", 2), ("b", 1)])));
    hub.create(&deployment("default", "web", 6, "1"));
    eventually("it is placed", || shares(&hub, "default", "web") == "a=4 b=2");
    rival("broad", &|_| ());
    rival("late", &|spec| spec["priority"] = 5.into());
    rival("picky", &|spec| spec["resourceSelectors"][0]["labelSelector"] = json!({"matchLabels": {"tier": "db"}}));

    let expected = "\
Deployment default/web

POLICY                            RESULT      WHY
PropagationPolicy default/web     claims it   selects it by name, at priority 0
PropagationPolicy default/late    lost        ranks higher, but the claim was taken already and its preemption is not Always
PropagationPolicy default/broad   lost        selects its whole kind, and the winner selects it by name
PropagationPolicy default/picky   lost        its label selector does not match

CLUSTER   RESULT    REPLICAS   WHY
a         kept      4          weight 2
b         kept      2          weight 1
c         dropped   -          has the untolerated taint gpu:NoSchedule

6 replicas divided by static weight.
";
    assert_eq!(hub.flotilla(&["explain", "deployment/web"]).ok(), expected);
    let report: Value =
        serde_json::from_str(&hub.flotilla(&["explain", "deployments.apps", "web", "-o", "json"]).ok()).unwrap();
    assert_eq!((&report["policies"][0]["name"], &report["binding"]), (&json!("web"), &json!("web-deployment")));
    assert_eq!(
        report["placement"]["clusters"][0],
        json!({"name": "a", "eligible": true, "kept": true, "replicas": 4, "reason": "weight 2"})
    );

    for (object, complaint) in
        [("web", "name one object"), ("gadget/web", "no kind \"gadget\""), ("deploy/api", "no Deployment default/api")]
    {
        let error = hub.flotilla(&["explain", object]).err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_plan_changes_nothing_and_comes_true() {
    let hub = hub_with_three_clusters();
    let file = scratch("plan").join("app.yaml");
    let file = file.to_str().unwrap();
    let plan = |objects: &[&Value], format| {
        let documents: Vec<_> = objects.iter().map(|object| format!("# A comment\r\n{object}\r\n")).collect();
        fs::write(file, format!("\u{feff}---\r\n{}---\r\n", documents.join("---\r\n"))).unwrap();
        hub.flotilla(&["plan", "-f", file, "-o", format])
    };
    let apply = |expected| {
        hub.kubectl(&["apply", "-f", file]).ok();
        eventually("the plan comes true", || shares(&hub, "shop", "web") == expected);
    };
    let namespace = namespace("shop");
    let settings =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": "settings"}});
    let mut web = deployment("shop", "web", 6, "1");
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    let terms = |placement| {
        let mut policy = policy("shop", "web", placement);
        policy["spec"]["propagateDeps"] = true.into();
        policy
    };

    let mut first = weighted(&[("a", 2), ("b", 1)]);
    first["clusterAffinity"] = json!({"exclude": ["c"]});
    let text = plan(&[&namespace, &settings, &web, &terms(first)], "text").ok();
    assert!(
        text.contains("Deployment shop/web: create, by PropagationPolicy shop/web\n  create   a   replicas 0 -> 4\n"),
        "{text}"
    );
    assert!(text.ends_with("7 to create, 0 to scale, 0 to update, 0 to delete. Nothing was changed.\n"), "{text}");
    assert_eq!(hub.get("/api/v1/namespaces/shop"), None);
    apply("a=4 b=2");
    eventually("the dependency follows", || {
        hub.flotilla(&["explain", "cm/settings", "-n", "shop"]).ok().contains("to: a, b.")
    });
    assert!(hub.flotilla(&["plan", "-f", file]).ok().contains("0 to create, 0 to scale, 0 to update, 0 to delete"));

    // The edit drops a field, which applying would remove.
    let moved = terms(weighted(&[("b", 1), ("c", 1)]));
    let live = hub.get(&path_of(&moved));
    let expected = "\
ConfigMap shop/settings: move
  delete   a
  keep     b
  create   c

Deployment shop/web: move, by PropagationPolicy shop/web
  delete   a   replicas 4 -> 0
  scale    b   replicas 2 -> 3
  create   c   replicas 0 -> 3

Copies in members: 2 to create, 1 to scale, 0 to update, 2 to delete. Nothing was changed.
";
    assert_eq!(plan(&[&moved], "text").ok(), expected);
    assert_eq!(hub.get(&path_of(&moved)), live);
    apply("b=3 c=3");

    let mut lazy = terms(weighted(&[("a", 1)]));
    lazy["spec"]["activationPreference"] = "Lazy".into();
    let changes =
        |objects: &[&Value]| serde_json::from_str::<Value>(&plan(objects, "json").ok()).unwrap()["changes"].take();
    assert_eq!(changes(&[&lazy, &web])[0]["action"], "keep");
    web["spec"]["replicas"] = 7.into();
    assert_eq!(
        changes(&[&lazy, &web])[1]["clusters"][0],
        json!({"name": "a", "action": "create", "before": null, "after": 7})
    );

    web["spec"]["replicas"] = (-1).into();
    for (object, complaint) in
        [(&web, "app.yaml: Deployment shop/web: "), (&json!({"kind": "Pod"}), "object 1 has no apiVersion")]
    {
        let error = plan(&[object], "text").err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_custom_kind_is_planned_and_explained_by_its_scale_subresource() {
    let hub = hub_with_three_clusters();
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}});
    let names = json!({"plural": "widgets", "kind": "Widget", "shortNames": ["wg"]});
    hub.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]},
    }));
    let apis = json!([{"groupVersion": "example.com/v1", "resources": [{"name": "widgets", "kind": "Widget"}]}]);
    hub.patch(&format!("{CLUSTERS}/b/status"), &json!({"status": {"apiEnablements": apis}}));
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "default", "name": "w"}, "spec": {"size": 3}});
    eventually("the kind is served", || hub.get("/apis/example.com/v1/widgets"));
    hub.create(&widget);
    let mut policy = policy("default", "w", aggregated());
    policy["spec"]["resourceSelectors"] = json!([{"apiVersion": "example.com/v1", "kind": "Widget"}]);

    let directory = scratch("plan");
    fs::write(directory.join("list.json"), json!({"kind": "List", "items": [policy]}).to_string()).unwrap();
    let plan = hub.flotilla(&["plan", "-f", directory.to_str().unwrap()]).ok();
    assert!(
        plan.starts_with("Widget default/w: create, by PropagationPolicy default/w\n  create   b   replicas 0 -> 3\n"),
        "{plan}"
    );
    assert!(hub.flotilla(&["explain", "wg/w"]).ok().contains("No policy claims it."));
    hub.create(&policy);
    eventually("it is explained", || {
        hub.flotilla(&["explain", "wg/w"]).ok().contains("b: 3 (room for 100 more by its summary)")
    });
}

fn hub_with_three_clusters() -> Hub {
    let hub = Hub::start();
    ["a", "b", "c"].into_iter().for_each(|name| reported_cluster(&hub, name, "8"));
    hub
}

/// A pull-mode cluster that is known only by its status, with so many CPUs free.
pub fn reported_cluster(hub: &Hub, name: &str, cpu: &str) {
    let kind = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": {"syncMode": "Pull"}});
    let apis = json!([{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
    let status = json!({"apiEnablements": apis, "resourceSummary": {"allocatable": {"cpu": cpu, "pods": "100"}}});
    hub.create(&kind);
    hub.patch(&format!("{CLUSTERS}/{name}/status"), &json!({"status": status}));
}

pub fn deployment(namespace: &str, name: &str, replicas: u32, cpu: &str) -> Value {
    let (labels, container) =
        (json!({"app": name}), json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// For the Deployment of the same name.
pub fn policy(namespace: &str, name: &str, placement: Value) -> Value {
    let spec = json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}], "placement": placement});
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

pub fn aggregated() -> Value {
    json!({"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}})
}

fn weighted(weights: &[(&str, u32)]) -> Value {
    let rules: Value = weights
        .iter()
        .map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}))
        .collect();
    json!({"replicaScheduling": {"replicaSchedulingType": "Divided", "weightPreference": {"staticWeightList": rules}}})
}

fn binding(hub: &Hub, namespace: &str, name: &str) -> Value {
    hub.get(&format!("/apis/work.karmada.io/v1alpha2/namespaces/{namespace}/resourcebindings/{name}-deployment"))
        .unwrap_or_default()
}

/// A Deployment's shares, as `a=1 b=2`.
pub fn shares(hub: &Hub, namespace: &str, name: &str) -> String {
    let binding = binding(hub, namespace, name);
    let targets = binding["spec"]["clusters"].as_array().into_iter().flatten();
    targets.map(|one| format!("{}={}", one["name"].as_str().unwrap(), one["replicas"])).collect::<Vec<_>>().join(" ")
}

pub fn scheduled(hub: &Hub, namespace: &str, name: &str) -> Option<Value> {
    Some(condition(&binding(hub, namespace, name), "Scheduled").clone()).filter(Value::is_object)
}
