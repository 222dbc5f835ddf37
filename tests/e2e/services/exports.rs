//! ServiceExport and ServiceImport.

use serde_json::{Value, json};

use super::{MCS_API, QUICK, backs_become, nothing_is_left, send_definitions, slices};
use crate::harness::scene::{CLUSTERS, Scene, arrives, leaves, merged, namespace, on};
use crate::harness::{Api, Backend, Hub, JSON, Members, PullAgent, eventually, free_port, path_of, unique};

fn import(s: &Scene) -> Value {
    s.object(MCS_API, "ServiceImport", "web", json!({"spec": {"type": "ClusterSetIP", "ports": [{"port": 81}]}}))
}

/// How many watches of all its EndpointSlices a member is serving.
fn slice_watches(member: &Api) -> u64 {
    let metrics = member.send("GET", "/metrics", JSON, "").text;
    let marks = ["apiserver_longrunning_requests{", "resource=\"endpointslices\"", "scope=\"cluster\"", "\"WATCH\""];
    let lines = metrics.lines().filter(|line| marks.iter().all(|mark| line.contains(mark)));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn an_import_follows_the_exported_pods_and_nothing_outlives_the_export() {
    // cluster-1 is in pull mode, and cluster-2 in push mode.
    let s = Scene { members: Members::lease(), hub: Hub::start(), ns: unique("shop") };
    let _agent = PullAgent::start(&s.hub, "cluster-1", &s.members[0]);
    s.hub.join(&s.members[1]);
    s.hub.create(&namespace(&s.ns));
    send_definitions(&s);
    let (ns, [one, two]) = (&s.ns, &*s.members);
    let idle = [one, two].map(|member| slice_watches(member));
    let watches_become = |added: [u64; 2]| {
        eventually(&format!("the hub adds {added:?} watches to {idle:?}"), || {
            let found = [one, two].map(|member| slice_watches(member));
            if found == [idle[0] + added[0], idle[1] + added[1]] { Ok(()) } else { Err(found) }
        })
    };
    let (web, export, import) =
        (s.deployment("web", 2), s.object(MCS_API, "ServiceExport", "web", json!({})), import(&s));
    let service = merged(s.service("web"), json!({"spec": {"ports": [{"port": 81, "targetPort": 8080}]}}));
    let policy = s.propagate(&[&web, &service, &export], on(&["cluster-1"]));
    s.propagate(&[&import], on(&["cluster-2"]));

    let derived = s.service("derived-web");
    let copy = arrives(two, &derived, |_| true);
    assert_eq!((&copy["spec"]["ports"][0]["port"], &copy["spec"]["selector"]), (&json!(81), &Value::Null));
    backs_become(two, ns, "derived-web", [2, 0]);
    backs_become(&s.hub, ns, "derived-web", [2, 0]);
    assert_eq!(slices(two, ns, "")[0]["ports"], json!([{"name": "", "port": 8080, "protocol": "TCP"}]));
    assert!(one.get(&path_of(&derived)).is_none());
    // The importer's one watch is that of its copies, as for any kind that it is sent.
    watches_become([1, 1]);

    s.hub.patch(&path_of(&web), &json!({"spec": {"replicas": 3}}));
    backs_become(two, ns, "derived-web", [3, 0]);
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1", "cluster-2"])}));
    backs_become(two, ns, "derived-web", [3, 3]);
    watches_become([1, 2]);
    let version =
        || slices(&s.hub, ns, "").iter().map(|it| it["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>();
    let settled = version();
    s.hub.holds("the slices are left alone", || version() == settled);

    // A slice that someone deletes comes back, on the hub and in the importer.
    for api in [&*s.hub, &**two] {
        api.kubectl(&[
            "-n",
            ns,
            "delete",
            "endpointslices",
            "-l",
            "kubernetes.io/service-name=derived-web",
            "--wait=false",
        ])
        .ok();
        backs_become(api, ns, "derived-web", [3, 3]);
    }

    s.hub.patch(&path_of(&import), &json!({"spec": {"type": "Headless"}}));
    arrives(two, &derived, |copy| copy["spec"]["clusterIP"] == "None");
    backs_become(two, ns, "derived-web", [3, 3]);

    s.hub.delete(&path_of(&export));
    nothing_is_left(&s);
    watches_become([0, 1]);
    s.hub.delete(&path_of(&import));
    leaves(&s.hub, &derived);
    leaves(two, &derived);
}

#[test]
fn only_the_word_of_a_live_exporter_counts() {
    let s = Scene::with_flags(Backend::Embedded, QUICK);
    send_definitions(&s);
    let (ns, two) = (&s.ns, &s.members[1]);
    s.propagate(&[&s.deployment("web", 1), &s.service("web")], json!({}));
    s.propagate(&[&s.object(MCS_API, "ServiceExport", "web", json!({}))], on(&["cluster-1"]));
    s.propagate(&[&import(&s)], on(&["cluster-2"]));
    backs_become(two, ns, "derived-web", [1, 0]);

    // cluster-2 has pods of that Service too, and a copy of cluster-1's question has it report them.
    let works = "/apis/work.karmada.io/v1alpha1/works?labelSelector=flotilla.io/collect";
    let asked = s.hub.get(works).unwrap()["items"][0].clone();
    // Karmada's tools take every Work to have a manifest.
    assert_eq!(asked["spec"]["workload"]["manifests"][0]["metadata"], json!({}));
    let metadata =
        json!({"namespace": "karmada-es-cluster-2", "resourceVersion": null, "uid": null, "finalizers": null});
    let head = json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": metadata});
    leaves(&s.hub, &s.hub.create(&merged(asked, head)));
    s.hub.holds("cluster-2 has no slice", || {
        slices(&s.hub, ns, "multicluster.kubernetes.io/source-cluster%3Dcluster-2").is_empty()
    });

    let cluster = format!("{CLUSTERS}/cluster-1");
    let endpoint = s.hub.get(&cluster).unwrap()["spec"]["apiEndpoint"].clone();
    s.hub.patch(&cluster, &json!({"spec": {"apiEndpoint": format!("https://127.0.0.1:{}", free_port())}}));
    backs_become(two, ns, "derived-web", [0, 0]);
    backs_become(&s.hub, ns, "derived-web", [0, 0]);
    s.hub.patch(&cluster, &json!({"spec": {"apiEndpoint": endpoint}}));
    backs_become(two, ns, "derived-web", [1, 0]);

    s.hub.flotilla(&["unjoin", "cluster-1", "--keep-workloads"]).ok();
    nothing_is_left(&s);
    // It is now the member's own, and every later hub would hear of it.
    s.members[0].kubectl(&["-n", ns, "delete", "serviceexport", "web"]).ok();
}

#[test]
fn an_import_that_can_have_no_service_says_why_and_touches_nothing() {
    let hub = Hub::start();
    let import = |name: &str, ports: Value| {
        let (metadata, spec) =
            (json!({"namespace": "default", "name": name}), json!({"type": "ClusterSetIP", "ports": ports}));
        hub.create(&json!({"apiVersion": MCS_API, "kind": "ServiceImport", "metadata": metadata, "spec": spec}))
    };
    hub.kubectl(&["create", "service", "clusterip", "derived-taken", "--tcp=80"]).ok();
    let path = "/api/v1/namespaces/default/services/derived-taken";
    let before = hub.get(path);
    let taken = import("taken", json!([{"port": 81}]));
    import("unnamed", json!([{"port": 81}, {"port": 82}]));
    import(&"n".repeat(56), json!([{"port": 81}]));
    for why in ["is not this import's", "spec.ports[0].name", "metadata.name"] {
        eventually(why, || hub.get("/api/v1/namespaces/default/events").unwrap().to_string().contains(why));
    }
    hub.delete(&path_of(&taken));
    hub.holds("the user's Service is as it was", || hub.get(path) == before);
}

#[test]
fn an_import_adopts_only_a_service_that_karmada_could_have_derived() {
    let hub = Hub::start();
    let create = |api_version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({"namespace": "default", "name": name});
        hub.create(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
    };
    let pair = |name: &str, spec: Value, kind: &str| {
        let service = create("v1", "Service", &format!("derived-{name}"), spec);
        (service, create(MCS_API, "ServiceImport", name, json!({"type": kind, "ports": [{"port": 81}]})))
    };
    let users = [
        pair("headless", json!({"clusterIP": "None", "ports": [{"port": 81}]}), "ClusterSetIP"),
        pair("addressed", json!({"ports": [{"port": 81}]}), "Headless"),
        pair("other", json!({"ports": [{"port": 5432}]}), "ClusterSetIP"),
    ];
    for (service, import) in &users {
        let why = format!("{} exists and is not", service["metadata"]["name"].as_str().unwrap());
        eventually(&why, || hub.get("/api/v1/namespaces/default/events").unwrap().to_string().contains(&why));
        hub.delete(&path_of(import));
    }
    let (karmadas, import) = pair("web", json!({"ports": [{"port": 81}]}), "ClusterSetIP");
    let adopted = arrives(&hub, &karmadas, |it| it["metadata"]["ownerReferences"][0]["name"] == "web");
    assert_eq!(adopted["metadata"]["uid"], karmadas["metadata"]["uid"]);
    hub.delete(&path_of(&import));
    leaves(&hub, &karmadas);
    for (service, _) in &users {
        assert_eq!(hub.get(&path_of(service)).unwrap()["metadata"]["uid"], service["metadata"]["uid"]);
        assert_eq!(hub.get(&path_of(service)).unwrap()["spec"], service["spec"]);
    }
}
