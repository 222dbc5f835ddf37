//! Namespace termination and garbage collection, through kubectl and beside a real cluster that does the same.

use serde_json::{Value, json};

use crate::harness::{Api, Backend, Hub, Members, eventually, on_both_stores, path_of, unique};

on_both_stores!(a_namespace_waits_for_finalizers_even_across_a_crash);

fn namespace(api: &Api) -> String {
    let name = unique("lifecycle");
    api.kubectl(&["create", "namespace", &name]).ok();
    name
}

fn config_map(api: &Api, namespace: &str, name: &str, owners: &[&Value], finalizers: &[&str]) -> Value {
    let reference = |owner: &&Value| {
        let metadata = &owner["metadata"];
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": metadata["name"], "uid": metadata["uid"], "blockOwnerDeletion": true})
    };
    let owners: Vec<_> = owners.iter().map(reference).collect();
    let metadata = json!({"name": name, "namespace": namespace, "ownerReferences": owners, "finalizers": finalizers});
    api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
}

fn release(api: &Api, object: &Value) {
    api.patch(&path_of(object), &json!({"metadata": {"finalizers": null}}));
}

/// Waits for the ConfigMaps to be as described: `name<owner` for each reference, and `!` while being deleted.
#[track_caller]
fn maps_become(api: &Api, namespace: &str, expected: &str) {
    let describe = |map: &Value| {
        let metadata = &map["metadata"];
        let owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        let owners: String = owners.flat_map(|owner| ["<", owner["name"].as_str().unwrap()]).collect();
        let mark = if metadata["deletionTimestamp"].is_null() { "" } else { "!" };
        format!("{}{owners}{mark}", metadata["name"].as_str().unwrap())
    };
    eventually(&format!("the ConfigMaps are {expected:?}"), || {
        let list = api.get(&format!("/api/v1/namespaces/{namespace}/configmaps")).unwrap();
        let found: Vec<_> =
            list["items"].as_array().unwrap().iter().map(describe).filter(|map| map != "kube-root-ca.crt").collect();
        if found.join(" ") == expected { Ok(()) } else { Err(found) }
    });
}

#[test]
fn each_cascade_ends_as_it_does_in_kubernetes() {
    let (members, hub) = (Members::lease(), Hub::start());
    for api in [&*members[0], &*hub] {
        for (cascade, while_held, in_the_end) in [
            ("--cascade=background", "c<b! other shared<other", "other shared<other"),
            ("--cascade=foreground", "a! b<a! c<b! other shared<other", "other shared<other"),
            ("--cascade=orphan", "b c<b other shared<other", "b c<b other shared<other"),
        ] {
            let ns = &namespace(api);
            let [a, other] = ["a", "other"].map(|name| config_map(api, ns, name, &[], &[]));
            let b = config_map(api, ns, "b", &[&a], &[]);
            let c = config_map(api, ns, "c", &[&b], &["example.com/hold"]);
            config_map(api, ns, "shared", &[&a, &other], &[]);
            // Kubernetes' collector follows watches, and must know the whole tree before the deletion.
            config_map(api, ns, "probe", &[&json!({"metadata": {"name": "gone", "uid": unique("uid")}})], &[]);
            maps_become(api, ns, "a b<a c<b other shared<a<other");
            api.kubectl(&["-n", ns, "delete", "configmap", "a", "--wait=false", cascade]).ok();
            maps_become(api, ns, while_held);
            release(api, &c);
            maps_become(api, ns, in_the_end);
        }
    }
}

fn a_namespace_waits_for_finalizers_even_across_a_crash(backend: Backend) {
    let mut hub = Hub::start_with(backend, &[]);
    let (ns, neighbour) = (&namespace(&hub), &namespace(&hub));
    let held = config_map(&hub, ns, "held", &[], &["example.com/hold"]);
    config_map(&hub, ns, "free", &[], &[]);
    config_map(&hub, neighbour, "free", &[], &[]);
    hub.kubectl(&["-n", ns, "create", "deployment", "web", "--image=nginx"]).ok();
    hub.kubectl(&["delete", "namespace", ns, "--wait=false"]).ok();

    let path = format!("/api/v1/namespaces/{ns}");
    eventually("it says what it waits for", || {
        let conditions = hub.get(&path).unwrap()["status"]["conditions"].clone();
        let problems = conditions.as_array().into_iter().flatten().filter(|condition| condition["status"] == "True");
        let messages: Vec<_> = problems.map(|condition| condition["message"].clone()).collect();
        let expected = [
            "Some resources are remaining: configmaps has 1 resource instances",
            "Some content in the namespace has finalizers remaining: example.com/hold in 1 resource instances",
        ];
        if messages == expected { Ok(()) } else { Err(messages) }
    });
    assert!(hub.kubectl(&["-n", ns, "create", "configmap", "late"]).err().contains("being terminated"));
    let waiting = hub.get(&path);
    hub.holds("it stays, and is not written again", || hub.get(&path) == waiting);

    hub.restart();
    release(&hub, &held);
    eventually("it is gone", || hub.get(&path).is_none());
    maps_become(&hub, ns, "");
    maps_become(&hub, neighbour, "free");
}
