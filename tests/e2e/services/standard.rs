//! Exports that are made in members, and imports that appear by themselves, as KEP-1645 has them.

use serde_json::{Value, json};

use super::front_door::servers;
use super::{QUICK, backs_become, definitions, nothing_is_left, slices};
use crate::harness::scene::{CLUSTERS, Scene, arrives, condition, leaves, merged, namespace, on};
use crate::harness::{Api, Backend, Hub, Members, PullAgent, eventually, path_of, unique};
use crate::proxy::Proxy;

const BETA: &str = "multicluster.x-k8s.io/v1beta1";

fn export(s: &Scene, name: &str) -> Value {
    s.object(BETA, "ServiceExport", name, json!({}))
}

fn import(s: &Scene, name: &str) -> Value {
    s.object(BETA, "ServiceImport", name, json!({"spec": {"type": "ClusterSetIP", "ports": [{"port": 1}]}}))
}

/// Waits for the reasons of an export's `Valid`, `Ready` and `Conflict`, and returns it.
#[track_caller]
fn says(api: &Api, export: &Value, reasons: [&str; 3]) -> Value {
    arrives(api, export, |it| ["Valid", "Ready", "Conflict"].map(|kind| &condition(it, kind)["reason"]) == reasons)
}

#[track_caller]
fn is_refused(api: &Api, export: &Value, why: &str) {
    let is_so = |ready: &Value| ready["status"] == "False" && ready["message"].as_str().unwrap().contains(why);
    arrives(api, export, |it| is_so(condition(it, "Ready")));
}

fn from(clusters: &[&str]) -> Value {
    clusters.iter().map(|cluster| json!({"cluster": cluster})).collect()
}

#[test]
fn members_export_and_import_by_themselves_and_touch_nothing_of_anybody_elses() {
    let members = Members::lease();
    for (member, crd) in members.iter().flat_map(|member| definitions().map(|crd| (member, crd))) {
        if member.get(&path_of(&crd)).is_some() {
            member.delete(&path_of(&crd));
            leaves(member, &crd);
        }
    }
    // cluster-1 is in pull mode, and cluster-2 in push mode.
    let s = Scene { members, hub: Hub::start_with(Backend::Embedded, QUICK), ns: unique("shop") };
    let _agent = PullAgent::start(&s.hub, "cluster-1", &s.members[0]);
    s.hub.join(&s.members[1]);
    s.hub.create(&namespace(&s.ns));
    for member in s.members.iter() {
        arrives(member, &namespace(&s.ns), |_| true);
        for crd in definitions() {
            arrives(member, &crd, |it| condition(it, "Established")["status"] == "True");
        }
    }
    s.propagate(&[&s.service("sent"), &export(&s, "sent")], on(&["cluster-1"]));

    an_export_is_imported_everywhere(&s);
    the_oldest_wins_a_conflict(&s);
    only_a_route_to_the_import_gets_their_endpoints(&s);
    a_policy_may_still_send_the_definitions(&s);
    what_cannot_be_exported_says_why(&s);
    let foreign = names_that_are_taken_stay_so(&s);
    the_hubs_export_is_imported_until_a_user_takes_over(&s);
    a_released_export_stays_inert(&s);
    an_outage_withdraws_only_endpoints(&s);
    a_tenant_shuts_a_cluster_out(&s);

    for api in [&*s.hub, &*s.members[0], &*s.members[1]] {
        api.kubectl(&["delete", "serviceexports", "--all", "--all-namespaces", "--wait=false"]).ok();
    }
    for api in [&*s.hub, &*s.members[0], &*s.members[1]] {
        leaves(api, &import(&s, "web"));
        leaves(api, &s.service("derived-web"));
    }
    nothing_is_left(&s);
    let inventories = "/apis/work.karmada.io/v1alpha1/works?fieldSelector=metadata.name%3Dservice-exports";
    eventually("no member is asked any more", || s.hub.get(inventories).unwrap()["items"] == json!([]));
    for object in foreign {
        assert_eq!(s.members[0].get(&path_of(&object)), Some(object));
    }
}

fn an_export_is_imported_everywhere(s: &Scene) {
    let two = &s.members[1];
    let export = two.create(&merged(export(s, "web"), json!({"spec": {"exportedLabels": {"team": "shop"}}})));
    says(two, &export, ["NoService", "Failed", "NoConflicts"]);
    two.create(&s.deployment("web", 2));
    let spec = json!({"ports": [{"name": "http", "port": 80}], "sessionAffinity": "ClientIP"});
    let service = two.create(&merged(s.service("web"), json!({"spec": spec})));
    says(two, &export, ["Valid", "Exported", "NoConflicts"]);

    for api in [&*s.hub, &*s.members[0], &**two] {
        let found = arrives(api, &import(s, "web"), |it| condition(it, "Ready")["status"] == "True");
        assert_eq!(found["spec"]["type"], "ClusterSetIP");
        assert_eq!(found["spec"]["ports"], json!([{"name": "http", "port": 80, "protocol": "TCP"}]));
        for field in ["sessionAffinity", "sessionAffinityConfig", "internalTrafficPolicy", "ipFamilies"] {
            assert_eq!(found["spec"][field], service["spec"][field], "{field}");
        }
        assert_eq!(found["status"]["clusters"], from(&["cluster-2"]));
        assert_eq!(found["metadata"]["labels"]["team"], "shop");
        backs_become(api, &s.ns, "derived-web", [0, 2]);
        let labels =
            "multicluster.kubernetes.io/service-name%3Dweb,multicluster.kubernetes.io/source-cluster%3Dcluster-2";
        assert_eq!(slices(api, &s.ns, labels).len(), 1);
    }
    // Its address follows a derived Service that is made again.
    s.members[0].delete(&path_of(&s.service("derived-web")));
    for member in s.members.iter() {
        let derived = arrives(member, &s.service("derived-web"), |_| true);
        arrives(member, &import(s, "web"), |it| it["spec"]["ips"] == derived["spec"]["clusterIPs"]);
    }
}

fn the_oldest_wins_a_conflict(s: &Scene) {
    let [one, two] = &*s.members;
    let older = two.get(&path_of(&export(s, "web"))).unwrap();
    let made = older["metadata"]["creationTimestamp"].as_str().unwrap();
    eventually("its second has passed", || *flotilla_api::time::now() > *made);
    let ports = json!([{"name": "http", "port": 81}, {"name": "admin", "port": 9000}]);
    one.create(&s.deployment("web", 1));
    one.create(&merged(s.service("web"), json!({"spec": {"clusterIP": "None", "ports": ports}})));
    let younger = one.create(&export(s, "web"));
    for member in [one, two] {
        let reasons = "PortConflict,TypeConflict,SessionAffinityConflict,LabelsConflict";
        let export = says(member, &younger, ["Valid", "Exported", reasons]);
        assert!(condition(&export, "Conflict")["message"].as_str().unwrap().contains("oldest, in cluster cluster-2"));
        let found =
            arrives(member, &import(s, "web"), |it| it["status"]["clusters"] == from(&["cluster-1", "cluster-2"]));
        let ports = Vec::from_iter(found["spec"]["ports"].as_array().unwrap().iter().map(|port| &port["port"]));
        assert_eq!((ports, &found["spec"]["type"]), (vec![&json!(80), &json!(9000)], &json!("ClusterSetIP")));
        backs_become(member, &s.ns, "derived-web", [1, 2]);
    }
}

fn only_a_route_to_the_import_gets_their_endpoints(s: &Scene) {
    s.hub.create(&merged(s.service("web"), json!({"spec": {"ports": [{"name": "http", "port": 80}]}})));
    // Nothing is sent through it. Its pools are read from the metrics.
    let pool =
        |name: &str, service| format!("{{name: {name}, service: {{namespace: {}, name: {service}, port: 80}}}}", s.ns);
    let head = format!("kubeconfig: {}\n", s.hub.kubeconfig.display());
    let proxy = Proxy::start_with(&head, "", &[pool("main", "web"), pool("import", "derived-web")].join(", "));
    eventually("the import has all pods", || servers(&proxy, "import").len() == 3);
    assert_eq!(servers(&proxy, "main"), [""; 0]);
}

fn a_policy_may_still_send_the_definitions(s: &Scene) {
    let crds = definitions();
    let policy = s.policy("definitions", &[&crds[0], &crds[1]], json!({}));
    s.hub.create(&merged(policy, json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}})));
    for (member, crd) in s.members.iter().zip(&crds) {
        arrives(member, crd, |it| it["metadata"]["annotations"]["flotilla.io/keep"] == "true");
    }
}

fn what_cannot_be_exported_says_why(s: &Scene) {
    let one = &s.members[0];
    let spec = json!({"type": "ExternalName", "externalName": "example.com", "selector": null});
    one.create(&merged(s.service("far"), json!({"spec": spec})));
    says(one, &one.create(&export(s, "far")), ["InvalidServiceType", "Failed", "NoConflicts"]);
    says(one, &one.create(&export(s, "no.service")), ["NoService", "Failed", "NoConflicts"]);

    let (local, name) = (unique("local"), unique("web"));
    one.create(&namespace(&local));
    s.hub.create(&s.object("v1", "Service", &format!("derived-{name}"), json!({"spec": {"ports": [{"port": 80}]}})));
    let inside = |namespace: &str, object| merged(object, json!({"metadata": {"namespace": namespace}}));
    for (namespace, why) in [("kube-public", "travels"), (&local, "has no namespace"), (&s.ns, "no import's")] {
        one.create(&inside(namespace, s.service(&name)));
        is_refused(one, &one.create(&inside(namespace, export(s, &name))), why);
        assert_eq!(s.hub.get(&path_of(&inside(namespace, import(s, &name)))), None);
    }
    assert_eq!(s.hub.get(&path_of(&import(s, "far"))), None);
    s.hub.create(&namespace(&local));
    arrives(&s.members[1], &inside(&local, import(s, &name)), |_| true);
}

/// Returns what cluster-1 holds of somebody else's.
fn names_that_are_taken_stay_so(s: &Scene) -> [Value; 3] {
    let [one, two] = &*s.members;
    // Another implementation has answered this export.
    let theirs = one.create(&export(s, "theirs"));
    let valid = json!({"type": "Valid", "status": "True", "reason": "Theirs", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let theirs = one.patch(&format!("{}/status", path_of(&theirs)), &json!({"status": {"conditions": [valid]}}));
    let foreign = [one.create(&import(s, "cache")), one.create(&s.service("derived-db")), theirs];
    for name in ["cache", "db"] {
        let spec = json!({"selector": {"app": "web"}, "clusterIP": "None"});
        two.create(&merged(s.service(name), json!({"spec": spec})));
        two.create(&export(s, name));
    }
    for name in ["cache", "db"] {
        is_refused(&s.hub, &import(s, name), "cluster cluster-1");
        backs_become(two, &s.ns, &format!("derived-{name}"), [0, 2]);
        let headless = arrives(two, &import(s, name), |it| condition(it, "Ready")["status"] == "True");
        assert_eq!((&headless["spec"]["type"], &headless["spec"]["ips"]), (&json!("Headless"), &Value::Null));
        assert_eq!(slices(one, &s.ns, &format!("multicluster.kubernetes.io/service-name%3D{name}")), [Value::Null; 0]);
    }
    assert_eq!(arrives(one, &import(s, "db"), |it| it["status"].is_object())["spec"]["ips"], Value::Null);
    assert_eq!(one.get(&path_of(&foreign[2])).as_ref(), Some(&foreign[2]));
    let [import, service, _] = foreign;
    [import, service, one.get(&path_of(&s.service("web"))).unwrap()]
}

fn the_hubs_export_is_imported_until_a_user_takes_over(s: &Scene) {
    let [one, two] = &*s.members;
    says(&s.hub, &export(s, "sent"), ["Valid", "Exported", "NoConflicts"]);
    for member in [one, two] {
        arrives(member, &import(s, "sent"), |it| it["spec"]["ips"].is_array());
    }
    s.propagate(&[&import(s, "sent")], on(&["cluster-2"]));
    leaves(one, &s.service("derived-sent"));
    arrives(two, &s.service("derived-sent"), |it| it["spec"]["ports"][0]["port"] == 1);
    arrives(&s.hub, &import(s, "sent"), |it| it["status"] == json!({"clusters": from(&["cluster-1"])}));
    two.create(&s.service("sent"));
    is_refused(two, &two.create(&export(s, "sent")), "its policies say who exports");

    // An apply takes over too, and a passing edit does not.
    let warned = s.kubectl(&["--warnings-as-errors", "label", "serviceimport", "db", "a=b"]).err();
    assert!(warned.contains("the edit is undone"), "{warned}");
    arrives(&s.hub, &import(s, "db"), |it| it["metadata"]["labels"]["a"].is_null());
    let apply =
        |how: &str, object: &Value| s.hub.kubectl_with_input(&["apply", how, "-f", "-"], &object.to_string()).stderr;
    let mut copy = s.hub.get(&path_of(&import(s, "db"))).unwrap();
    copy["metadata"].as_object_mut().unwrap().retain(|key, _| ["namespace", "name", "labels"].contains(&&**key));
    let label = s.object(BETA, "ServiceImport", "db", json!({"metadata": {"labels": {"c": "d"}}}));
    for (how, object) in [("--server-side=false", &copy), ("--server-side", &label), ("--server-side", &copy)] {
        let warned = apply(how, object);
        assert!(warned.contains("the edit is undone"), "{how} {object}: {warned}");
        arrives(&s.hub, &copy, |it| {
            it["metadata"]["labels"] == copy["metadata"]["labels"] && it["metadata"]["annotations"].is_null()
        });
    }
    let same = merged(import(s, "cache"), json!({"spec": s.hub.get(&path_of(&import(s, "cache"))).unwrap()["spec"]}));
    for (how, object) in [("--server-side=false", &import(s, "db")), ("--server-side", &same)] {
        let warned = apply(how, object);
        assert!(warned.contains("replaces the automatic import"), "{how}: {warned}");
        leaves(two, object);
    }
}

fn a_released_export_stays_inert(s: &Scene) {
    let (one, released) = (&s.members[0], export(s, "released"));
    one.create(&s.service("released"));
    s.propagate(&[&released], merged(on(&["cluster-1"]), json!({"preserveResourcesOnDeletion": true})));
    says(&s.hub, &released, ["Valid", "Exported", "NoConflicts"]);
    s.hub.delete(&path_of(&released));
    arrives(one, &released, |it| it["metadata"]["annotations"]["flotilla.io/released"] == "true");
    // The same watch brings this one later.
    says(one, &one.create(&export(s, "later")), ["NoService", "Failed", "NoConflicts"]);
    leaves(&s.hub, &import(s, "released"));
    assert_eq!(one.get(&path_of(&released)).unwrap()["status"]["conditions"], Value::Null);
}

fn an_outage_withdraws_only_endpoints(s: &Scene) {
    let (one, cluster) = (&s.members[0], format!("{CLUSTERS}/cluster-2"));
    let before = one.get(&path_of(&import(s, "web")));
    let endpoint = s.hub.get(&cluster).unwrap()["spec"]["apiEndpoint"].clone();
    // The hub's own certificate is not the member's.
    s.hub.patch(&cluster, &json!({"spec": {"apiEndpoint": s.hub.url()}}));
    backs_become(one, &s.ns, "derived-web", [1, 0]);
    s.hub.patch(&cluster, &json!({"spec": {"apiEndpoint": endpoint}}));
    backs_become(one, &s.ns, "derived-web", [1, 2]);
    assert_eq!(one.get(&path_of(&import(s, "web"))), before);
}

fn a_tenant_shuts_a_cluster_out(s: &Scene) {
    let [one, two] = &*s.members;
    let client = s.deployment("client", 1);
    s.propagate(&[&client], on(&["cluster-2"]));
    arrives(two, &client, |_| true);
    let spec = json!({"namespaces": {"names": [s.ns]}, "clusters": {"exclude": ["cluster-2"]}});
    s.hub.create(&json!({"apiVersion": "policy.flotilla.io/v1alpha1", "kind": "Tenant", "metadata": {"name": "shop"}, "spec": spec}));
    is_refused(two, &export(s, "web"), "does not let this namespace use this cluster");
    // Its client has nowhere to go, and is served until it has gone.
    arrives(two, &import(s, "web"), |it| it["status"]["clusters"] == from(&["cluster-1"]));
    backs_become(two, &s.ns, "derived-web", [1, 0]);
    s.hub.delete(&path_of(&client));
    leaves(two, &import(s, "web"));
    // The export that is left now decides.
    says(one, &export(s, "web"), ["Valid", "Exported", "NoConflicts"]);
    arrives(one, &s.service("derived-web"), |it| it["spec"]["clusterIP"] == "None");
    arrives(one, &import(s, "web"), |it| it["spec"]["type"] == "Headless" && it["spec"]["ips"].is_null());
    backs_become(one, &s.ns, "derived-web", [1, 0]);
}
