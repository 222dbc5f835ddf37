//! Objects that outgrow the store, and documents that outgrow the memory.

use flotilla_api::karmada::dependencies::DEPENDENCIES;
use flotilla_api::object::MAX_BYTES;

use super::*;

#[test]
fn a_secret_that_many_workloads_share_is_rotated_everywhere() {
    let hub = Capped::start(100);
    let secret = hub.create(&object("v1", "Secret", "busy", "pull", json!({"stringData": {"a": "old"}})));
    let needs = json!([{"apiVersion": "v1", "kind": "Secret", "namespace": "busy", "name": "pull"}]).to_string();
    // Their own templates are absent, which spares the test 45,000 Works.
    let users = Vec::from_iter((0..450).map(|index| {
        let binding = hub.binding(&object("apps/v1", "Deployment", "busy", &format!("web-{index}"), json!({})), 99);
        hub.create(&merged(binding, json!({"metadata": {"annotations": {DEPENDENCIES: needs}}})))
    }));
    hub.patch(&path_of(&users[449]), &json!({"spec": {"clusters": [{"name": "c99"}]}}));
    hub.patch(&path_of(&secret), &json!({"stringData": {"a": "new"}}));
    eventually("every cluster has the new one", || {
        let is_new = |work: &&Value| work["spec"]["workload"]["manifests"][0]["data"]["a"] == "bmV3";
        hub.works_of(&secret).iter().filter(is_new).count() == 100
    });
    assert!(hub.get(&path_of(&hub.binding(&secret, 0))).unwrap().to_string().len() < 20_000);
    assert!(
        hub.flotilla(&["explain", "secret/pull", "-n", "busy"]).ok().contains("It follows many workloads to: c0, c1,")
    );

    users[1..].iter().for_each(|user| drop(hub.delete(&path_of(user))));
    arrives(&hub, &hub.binding(&secret, 0), |binding| binding["spec"]["requiredBy"][0]["name"] == "web-0-deployment");
}

#[test]
fn a_copy_that_is_too_large_says_so_and_holds_up_no_other_cluster() {
    let hub = Capped::start(2);
    let add = json!({"plaintext": [{"operator": "add", "path": "/data/more", "value": "x".repeat(530_000)}]});
    let policy = hub.create(&overriding("o", json!([{"targetCluster": {"clusterNames": ["c1"]}, "overriders": add}])));
    let map = object("v1", "ConfigMap", "busy", "large", json!({"data": {"a": "x".repeat(1_020_000)}}));
    let binding = hub.send_to(&map, 2);
    let held = arrives(&hub, &binding, |binding| condition(binding, "Rendered")["reason"] == "TooLarge");
    assert!(hub.warning("busy", "TooLarge").starts_with("cluster c1: its Work would take"), "{held}");
    assert_eq!(hub.works_of(&map).len(), 1);
    let user = hub.create(&object("v1", "ServiceAccount", "busy", "user", json!({})));
    let needs = json!([{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "busy", "name": "large"}]).to_string();
    let by_hand = json!({"metadata": {"annotations": {DEPENDENCIES: needs}}, "spec": {"clusters": [{"name": "c1"}]}});
    let waiting = hub.create(&merged(hub.binding(&user, 0), by_hand));
    arrives(&hub, &waiting, |binding| condition(binding, "Rendered")["reason"] == "DependencyHeld");
    hub.delete(&path_of(&policy));
    arrives(&hub, &binding, |binding| condition(binding, "Rendered").is_null());
    assert_eq!(hub.works_of(&map).len(), 2);
}

#[test]
fn statuses_that_outgrow_the_binding_are_abridged_there() {
    let hub = Capped::start(3);
    let map = object("v1", "ConfigMap", "busy", "map", json!({}));
    let binding = hub.send_to(&map, 3);
    let identifier =
        json!({"ordinal": 0, "version": "v1", "kind": "ConfigMap", "resource": "configmaps", "name": "map"});
    let report =
        json!({"identifier": identifier, "health": "Healthy", "status": {"ready": 2, "log": ["x".repeat(600_000)]}});
    for work in eventually("it has its Works", || Some(hub.works_of(&map)).filter(|all| all.len() == 3)) {
        hub.patch(&format!("{}/status", path_of(&work)), &json!({"status": {"manifestStatuses": [report]}}));
    }
    let shown =
        arrives(&hub, &binding, |binding| binding["status"]["aggregatedStatus"][2]["status"] == json!({"ready": 2}));
    assert_eq!(condition(&shown, "StatusAbridged")["status"], "True");
    assert!(hub.warning("busy", "StatusAbridged").contains("see the Works"));

    // A Work's own status gives way to its manifest.
    hub.patch(&path_of(&map), &json!({"data": {"a": "x".repeat(1_000_000)}}));
    hub.patch(&path_of(&binding), &json!({"spec": {"resource": {"resourceVersion": "2"}}}));
    eventually("it arrives", || hub.works_of(&map).iter().all(|work| work["spec"].to_string().len() > 1_000_000));
}

#[test]
fn a_template_with_no_room_for_its_marks_says_so_on_its_binding() {
    let hub = Capped::start(0);
    let revision = |bytes| {
        object(
            "apps/v1",
            "ControllerRevision",
            "busy",
            "full",
            json!({"data": {"a": "x".repeat(bytes)}, "revision": 1}),
        )
    };
    let empty = hub.create(&revision(0));
    hub.delete(&path_of(&empty));
    let bare = merged(empty, json!({"metadata": {"managedFields": null}})).to_string().len();
    let template = hub.create(&revision(MAX_BYTES - bare));
    let spec = json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "ControllerRevision"}], "placement": {}});
    hub.create(&object("policy.karmada.io/v1alpha1", "PropagationPolicy", "busy", "all", json!({"spec": spec})));
    arrives(&hub, &hub.binding(&template, 0), |binding| condition(binding, "Stalled")["status"] == "True");
    assert!(hub.warning("busy", "KeepsFailing").contains("larger than the store's limit"));
    assert!(
        hub.flotilla(&["explain", "controllerrevision/full", "-n", "busy"])
            .ok()
            .contains("the binder loop keeps failing")
    );
}

#[test]
fn many_large_definitions_cost_explain_and_openapi_little_memory() {
    let hub = Capped::start(0);
    let fields = Value::from_iter(
        (0..2500).map(|index| (format!("field{index}"), json!({"type": "string", "description": "What it is."}))),
    );
    for index in 0..100 {
        establish(&hub, &definition(&format!("g{index}.example.com"), json!({"type": "object", "properties": fields})));
    }
    let before = hub.peak_mebibytes();
    assert!(hub.send("GET", "/openapi/v2", JSON, "").body["definitions"]["com.example.g99.v1.Thing"].is_object());
    assert!(hub.kubectl(&["explain", "things.g7.example.com", "--output=plaintext-openapiv2"]).ok().contains("Thing"));
    let added = hub.peak_mebibytes() - before;
    assert!(added < 100, "documents of 14 MB took {added} MiB");

    hub.create(&object("v1", "ConfigMap", "busy", "map", json!({})));
    let binary = env!("CARGO_BIN_EXE_flotilla");
    let mut explain =
        Process::start(binary, ["explain", "cm/map", "-n", "busy", "--kubeconfig", hub.kubeconfig.to_str().unwrap()]);
    let mut peak = 0;
    while explain.is_running() {
        peak = peak_mebibytes(&explain).unwrap_or(peak);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert!(explain.log().contains("No policy claims it") && (1..100).contains(&peak), "{peak} MiB: {}", explain.log());
}
