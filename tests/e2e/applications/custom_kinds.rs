//! Custom kinds, interpreted by their CRD, by Lua scripts and by webhooks.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;
use crate::extensions::mock::{Mock, reply};
use crate::harness::{Backend, Hub, JSON, collection_of, unique};

/// Defines the kind Pool, which scales by `spec.size`, on the hub and in the members. Returns its group.
pub fn define_pools(s: &Scene) -> String {
    let (crd, _) = propagate_definition(s, json!({}));
    for member in s.members.iter() {
        arrives(member, &crd, |crd| condition(crd, "Established")["status"] == "True");
    }
    crd["spec"]["group"].as_str().unwrap().into()
}

/// Returns the CRD and its policy.
fn propagate_definition(s: &Scene, terms: Value) -> (Value, Value) {
    let group = format!("{}.example.com", unique("pools"));
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    let version = json!({
        "name": "v1", "served": true, "storage": true, "subresources": {"status": {}, "scale": scale},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("pools.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"plural": "pools", "kind": "Pool"}, "versions": [version]},
    });
    s.hub.create(&crd);
    let cluster_wide = json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}});
    let policy = s.hub.create(&merged(s.policy("pools", &[&crd], terms), cluster_wide));
    arrives(&s.hub, &crd, |crd| condition(crd, "Established")["status"] == "True");
    (crd, policy)
}

pub fn pool(s: &Scene, group: &str, size: i32) -> Value {
    s.object(&format!("{group}/v1"), "Pool", "main", json!({"spec": {"size": size, "workers": 9, "config": "conf"}}))
}

pub fn customization(name: &str, group: &str, scripts: Value) -> Value {
    let spec = json!({"target": {"apiVersion": format!("{group}/v1"), "kind": "Pool"}, "customizations": scripts});
    json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": name}, "spec": spec})
}

/// Does what the kind's controller in a member would.
pub fn report(member: &Api, pool: &Value, ready: bool) {
    let copy = arrives(member, pool, |_| true);
    let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
    let status = json!({"size": copy["spec"]["size"], "observedGeneration": copy["metadata"]["generation"], "conditions": conditions});
    member.patch(&format!("{}/status", path_of(pool)), &json!({"status": status}));
}

#[track_caller]
fn field_becomes(s: &Scene, pool: &Value, field: &str, wanted: [i64; 2]) {
    for (member, wanted) in s.members.iter().zip(wanted) {
        arrives(member, pool, |copy| copy["spec"][field] == wanted);
    }
}

#[track_caller]
fn health_becomes(s: &Scene, pool: &Value, wanted: [&str; 2]) {
    arrives(&s.hub, &s.binding(pool), |binding| {
        [0, 1].map(|n| &binding["status"]["aggregatedStatus"][n]["health"]) == wanted
    });
}

#[test]
fn a_scale_subresource_and_a_ready_condition_need_no_script() {
    let s = Scene::new(Backend::Embedded);
    let group = define_pools(&s);
    let pool = pool(&s, &group, 6);
    s.propagate(&[&pool], weighted([2, 1]));
    field_becomes(&s, &pool, "size", [4, 2]);
    report(&s.members[0], &pool, true);
    report(&s.members[1], &pool, false);
    health_becomes(&s, &pool, ["Healthy", "Unhealthy"]);
    arrives(&s.hub, &pool, |pool| pool["status"]["size"] == 6 && condition(pool, "Ready")["status"] == "False");
    report(&s.members[1], &pool, true);
    s.kubectl(&["wait", "--for=condition=Ready", &format!("pools.{group}/main"), "--timeout=30s"]).ok();

    let scale = format!("{}/scale?fieldManager=kube-controller-manager", path_of(&pool));
    s.members[0].patch(&scale, &json!({"spec": {"replicas": 7}}));
    s.members[1].patch(&path_of(&pool), &json!({"spec": {"size": 7}}));
    assert_eq!(reapplied(&s, &pool)["spec"]["size"], 7);
    field_becomes(&s, &pool, "size", [7, 2]);
}

#[test]
fn replicas_are_not_divided_before_the_crd_has_reached_every_member() {
    let s = Scene::new(Backend::Embedded);
    let slow = json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["cluster-1"]}}});
    let (crd, policy) = propagate_definition(&s, slow);
    let group = crd["spec"]["group"].as_str().unwrap();
    eventually("one member serves it", || {
        s.hub.get(&format!("{CLUSTERS}/cluster-2")).unwrap().to_string().contains(group)
    });
    let pool = pool(&s, group, 6);
    s.propagate(&[&pool], weighted([2, 1]));
    arrives(&s.hub, &s.binding(&pool), |_| true);
    s.hub.patch(&path_of(&policy), &json!({"spec": {"suspension": null}}));
    field_becomes(&s, &pool, "size", [4, 2]);
}

#[test]
fn scripts_that_come_late_take_over_every_question() {
    let s = Scene::new(Backend::Embedded);
    let group = define_pools(&s);
    let (pool, conf) = (pool(&s, &group, 3), s.hub.create(&s.config_map("conf")));
    let elsewhere = json!({"metadata": {"namespace": "default"}});
    s.hub.create(&merged(s.config_map("conf"), elsewhere.clone()));
    s.propagate(&[&pool], merged(weighted([2, 1]), json!({"propagateDeps": true})));
    field_becomes(&s, &pool, "size", [2, 1]);
    s.members.iter().for_each(|member| report(member, &pool, true));
    health_becomes(&s, &pool, ["Healthy", "Healthy"]);

    let scripts = [
        ("replicaResource", "function GetReplicas(pool) return pool.spec.workers, nil end"),
        ("replicaRevision", "function ReviseReplica(pool, count) pool.spec.workers = count return pool end"),
        (
            "retention",
            "function Retain(desired, observed) desired.spec.config = observed.spec.config return desired end",
        ),
        ("healthInterpretation", "function InterpretHealth(pool) return pool.spec.workers == 3 end"),
        ("statusReflection", "function ReflectStatus(pool) return {busy = pool.spec.workers} end"),
        (
            "statusAggregation",
            "function AggregateStatus(pool, items)
               pool.status = {busy = 0}
               for _, item in ipairs(items) do pool.status.busy = pool.status.busy + (item.status.busy or 0) end
               return pool
             end",
        ),
        (
            "dependencyInterpretation",
            "function GetDependencies(pool)
               local function map(namespace)
                 return {apiVersion = 'v1', kind = 'ConfigMap', namespace = namespace, name = pool.spec.config}
               end
               return {map(pool.metadata.namespace), map('default')}
             end",
        ),
    ];
    let scripts = scripts.into_iter().map(|(field, script)| (field, json!({"luaScript": script}))).collect();
    let scripts = s.hub.create(&customization("pools", &group, scripts));
    field_becomes(&s, &pool, "workers", [6, 3]);
    field_becomes(&s, &pool, "size", [3, 3]);
    arrives(&s.members[1], &conf, |_| true);
    assert_eq!(s.hub.get(&path_of(&merged(s.binding(&conf), elsewhere))), None);
    health_becomes(&s, &pool, ["Unhealthy", "Healthy"]);
    arrives(&s.hub, &pool, |pool| pool["status"] == json!({"busy": 9}));
    s.members[0].patch(&path_of(&pool), &json!({"spec": {"config": "own"}}));
    assert_eq!(reapplied(&s, &pool)["spec"]["config"], "own");

    let change = |field: &str, script: &str| {
        s.hub.patch(&path_of(&scripts), &json!({"spec": {"customizations": {field: {"luaScript": script}}}}))
    };
    change("healthInterpretation", "function InterpretHealth(pool) return pool.no.such end");
    health_becomes(&s, &pool, ["Unknown", "Unknown"]);
    fully_applied(&s, &pool);
    change("replicaRevision", "function ReviseReplica() while true do end end");
    assert!(warning(&s, &pool, "InterpreterFailed").ends_with("pools, ReviseReplica: the script ran for more than 1s"));
    field_becomes(&s, &pool, "workers", [6, 3]);
}

#[test]
fn a_webhook_answers_for_the_operations_that_it_names() {
    let s = Scene::new(Backend::Embedded);
    let group = define_pools(&s);
    let mock = Mock::start(None, |_, context| {
        let request = &context["request"];
        let patch = json!([{"op": "replace", "path": "/spec/workers", "value": request["replicas"]}]);
        let response = match request["operation"].as_str().unwrap() {
            _ if request["object"]["spec"]["workers"] == 0 => {
                json!({"successful": false, "status": {"message": "no workers"}})
            }
            "InterpretReplica" => json!({"replicas": request["object"]["spec"]["workers"]}),
            "ReviseReplica" => json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())}),
            _ => json!({"healthy": request["object"]["spec"]["workers"] == 6}),
        };
        reply(context, merged(json!({"successful": true}), response))
    });
    s.hub.create(&webhook(mock.at("/interpret"), &group));
    let pool = pool(&s, &group, 1);
    s.propagate(&[&pool], weighted([2, 1]));
    field_becomes(&s, &pool, "workers", [6, 3]);
    health_becomes(&s, &pool, ["Healthy", "Unhealthy"]);
    let (head, first) = mock.take_seen().remove(0);
    assert_eq!(head.uri, "/interpret?timeout=10s");
    assert_eq!(first["request"]["kind"], json!({"group": group, "version": "v1", "kind": "Pool"}));

    s.hub.patch(&path_of(&pool), &json!({"spec": {"workers": 0}}));
    assert_eq!(
        warning(&s, &pool, "ApplyPolicyFailed"),
        "webhook pools.example.com, InterpretReplica: it refused: no workers"
    );
    field_becomes(&s, &pool, "workers", [6, 3]);
}

#[test]
fn broken_or_overlapping_hooks_are_refused() {
    let hub = Hub::start();
    let retention = |name, script| customization(name, "a.io", json!({"retention": {"luaScript": script}}));
    hub.create(&retention("first", "function Retain(desired) return desired end"));
    for (object, expected) in [
        (customization("typo", "b.io", json!({"retention": {"luaScript": "function Retain(\nend"}})), "script:2:"),
        (retention("second", "function Retain() end"), "first already has a script for Retain"),
        (webhook(json!({"url": "http://127.0.0.1/"}), "a.io"), "webhooks[0].clientConfig.url"),
    ] {
        let reply = hub.send("POST", &collection_of(&object), JSON, object.to_string());
        assert!(reply.code >= 400 && reply.text.contains(expected), "{reply:?}");
    }
}

fn webhook(client: Value, group: &str) -> Value {
    let operations = ["InterpretReplica", "ReviseReplica", "InterpretHealth"];
    let rule = json!({"operations": operations, "apiGroups": [group], "apiVersions": ["*"], "kinds": ["Pool"]});
    let hook = json!({"name": "pools.example.com", "clientConfig": client, "rules": [rule], "interpreterContextVersions": ["v1alpha1"]});
    json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterWebhookConfiguration", "metadata": {"name": "pools"}, "webhooks": [hook]})
}
