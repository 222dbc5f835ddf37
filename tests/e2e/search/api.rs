//! Lists, watches and writes through the search cache and the global proxy.

use std::process::Command;

use super::*;
use crate::harness::scene::namespace;
use crate::harness::{Hub, Members, Process, PullAgent, StreamingPod, collection_of, path_of, run, scratch};

#[test]
fn a_registry_that_would_do_nothing_is_refused() {
    let hub = Hub::start();
    let pods = json!([{"apiVersion": "v1", "kind": "Pod"}]);
    let open_search = json!({"openSearch": {"addresses": ["https://127.0.0.1:9200"]}});
    for (spec, field) in [
        (json!({"resourceSelectors": pods, "backendStore": open_search}), "spec.backendStore"),
        (json!({"resourceSelectors": []}), "spec.resourceSelectors"),
        (json!({"resourceSelectors": [{"apiVersion": "a/b/c", "kind": "Pod"}]}), "[0].apiVersion"),
        (json!({"resourceSelectors": [{"apiVersion": "v1"}]}), "[0].kind"),
        (json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Pod", "namespace": "../x"}]}), "[0].namespace"),
    ] {
        let registry = registry(spec);
        let reply = hub.send("POST", &collection_of(&registry), JSON, registry.to_string());
        assert!(reply.code == 422 && reply.text.contains(field), "{field}: {reply:?}");
    }
    hub.apply(&registry(json!({"targetCluster": {}, "resourceSelectors": pods})).to_string());
}

#[test]
fn lists_and_watches_span_the_clusters_and_go_on_at_another_replica() {
    let f = Fleet::new(Backend::Etcd);
    let copy = scratch("replica").join("data");
    run(Command::new("cp").arg("-r").arg(&f.hub.data_dir).arg(&copy), "").ok();
    let other = Hub::start_in(copy, f.hub.flags.clone());

    let unregistered = ask(&f.hub, &f.maps(CACHE));
    assert!(identities(&unregistered.body).is_empty() && warnings(&unregistered).contains("no ResourceRegistry"));
    let first = f.register(&["ConfigMap"], &["cluster-1"]);
    let mut growing = other.watch(&f.maps(PROXY));
    assert_eq!([(); 2].map(|()| change(&mut growing).0), ["ADDED cluster-1/both", "ADDED cluster-1/one"]);
    f.register(&["ConfigMap"], &["cluster-2"]);
    assert_eq!([(); 2].map(|()| change(&mut growing).0), ["ADDED cluster-2/both", "ADDED cluster-2/two"]);

    // A namespace that no registry selects stays out.
    let elsewhere = unique("elsewhere");
    f.members[0].create(&namespace(&elsewhere));
    let hidden = json!({"metadata": {"namespace": elsewhere, "labels": {"set": f.ns}}});
    f.members[0].create(&merged(f.config_map("hidden"), hidden));
    for prefix in [CACHE, PROXY] {
        let reply = ask(&other, &f.maps(prefix));
        assert_eq!((identities(&reply.body), warnings(&reply)), (Fleet::ALL.map(String::from).into(), String::new()));
        assert_eq!([&reply.body["kind"], &reply.body["items"][0]["kind"]], ["ConfigMapList", "ConfigMap"]);
    }
    assert_eq!(identities(&ask(&f.hub, &f.map(CACHE, "both")).ok()), ["cluster-1/both", "cluster-2/both"]);
    assert_eq!(ask(&f.hub, &format!("{CACHE}/api/v1/configmaps?fieldSelector=no%3D1")).code, 400);
    assert_eq!(f.hub.send("DELETE", &f.map(CACHE, "one"), JSON, "").code, 405);

    // All pages are of the moment of the first, and the watch takes over from that moment.
    let mut page = ask(&f.hub, &format!("{}&limit=1", f.maps(PROXY))).ok();
    let (start, mut seen) = (version(&page).to_owned(), identities(&page));
    let late = f.add(1, "late");
    while let Some(token) = page["metadata"]["continue"].as_str() {
        page = ask(&other, &format!("{}&limit=1&continue={token}", f.maps(PROXY))).ok();
        seen.extend(identities(&page));
    }
    assert_eq!(seen, Fleet::ALL);
    let (event, object) = change(&mut f.hub.watch(&format!("{}&resourceVersion={start}", f.maps(PROXY))));
    assert_eq!(event, "ADDED cluster-2/late");
    f.members[0].patch(&f.map("", "one"), &json!({"data": {"a": "2"}}));
    let mut resumed = other.watch(&format!("{}&resourceVersion={}", f.maps(PROXY), version(&object)));
    assert_eq!(change(&mut resumed).0, "MODIFIED cluster-1/one");
    f.members[1].delete(&path_of(&late));
    assert_eq!(change(&mut resumed).0, "DELETED cluster-2/late");

    let streaming = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let initial = f.hub.watch(&format!("{}&{streaming}", f.maps(PROXY)));
    let initial = Vec::from_iter(initial.take(5));
    assert!(initial[..4].iter().all(|event| event["type"] == "ADDED"), "{initial:?}");
    assert_eq!(initial[4]["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");

    // The client must list again to learn that a cluster's objects are gone from its view.
    f.hub.delete(&path_of(&first));
    assert_eq!(resumed.next().unwrap()["object"]["code"], 410);
    for stale in [&*start, "12345"] {
        let mut events = f.hub.watch(&format!("{}&resourceVersion={stale}", f.maps(PROXY)));
        assert_eq!(events.next().unwrap()["object"]["code"], 410);
    }
}

#[test]
fn kubectl_reads_and_changes_objects_through_the_global_proxy() {
    let f = Fleet::new(Backend::Embedded);
    f.register(&["ConfigMap", "Pod"], &[]);
    let table = f.global(&["get", "cm", "-l", "set", "--chunk-size=3"]).ok();
    let expected = ["NAME CLUSTER", "both cluster-1", "one cluster-1", "both cluster-2", "two cluster-2"];
    assert_eq!(columns(&table, &[0, 3]), expected);
    assert_eq!(columns(&f.global(&["get", "cm", "two"]).ok(), &[0, 3]), ["NAME CLUSTER", "two cluster-2"]);
    assert!(f.global(&["get", "cm", "none"]).err().contains("NotFound"));
    assert!(f.global(&["get", "clusters"]).ok().contains("cluster-2"));

    let (config, server) = (f.hub.kubeconfig.to_str().unwrap(), format!("{}{PROXY}", f.hub.url()));
    let mut watcher =
        Process::start("kubectl", ["--kubeconfig", config, "-s", &server, "-n", &f.ns, "get", "cm", "-w"]);
    watcher.wait_until(|watcher| watcher.log().contains("two"));
    f.add(1, "late");
    watcher.wait_until(|watcher| columns(&watcher.log(), &[0, 3]).contains(&"late cluster-2".into()));

    // What the search added to the object does not reach the member, and a stale copy is refused.
    let read = merged(ask(&f.hub, &f.map(PROXY, "two")).ok(), json!({"data": {"a": "2"}}));
    f.hub.send("PUT", &f.map(PROXY, "two"), JSON, read.to_string()).ok();
    let stored = f.members[1].get(&f.map("", "two")).unwrap();
    assert!(stored["data"]["a"] == "2" && stored["metadata"]["annotations"].is_null(), "{stored}");
    let stale = merged(read, json!({"data": {"a": "3"}}));
    assert_eq!(f.hub.send("PUT", &f.map(PROXY, "two"), JSON, stale.to_string()).code, 409);
    f.global(&["label", "cm", "one", "seen=yes"]).ok();
    assert_eq!(f.members[0].get(&f.map("", "one")).unwrap()["metadata"]["labels"]["seen"], "yes");
    f.global(&["delete", "cm", "one"]).ok();
    assert_eq!(f.members[0].get(&f.map("", "one")), None);

    assert!(f.global(&["delete", "cm", "both"]).err().contains("cluster-1, cluster-2"));
    assert!(f.global(&["create", "cm", "new"]).err().contains("only an object that exists"));
    assert_eq!(f.hub.send("DELETE", f.map(PROXY, "").trim_end_matches('/'), JSON, "").code, 405);
    assert!(f.members.iter().all(|member| member.get(&f.map("", "both")).is_some()));

    let pod = StreamingPod::start(&f.members[1], &f.ns);
    assert_eq!(f.global(&["logs", &pod.name]).ok(), StreamingPod::LOG);
    assert_eq!(f.global(&["exec", &pod.name, "--", "echo", "hi"]).ok(), "echo hi\n");
}

#[test]
fn a_pull_member_is_searched_through_its_agent() {
    let (members, hub) = (Members::lease(), Hub::start());
    let mut agent = PullAgent::start(&hub, "edge", &members[0]);
    hub.create(&registry(json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Namespace"}]})));
    let path = format!("{PROXY}/api/v1/namespaces/default");
    let found = eventually("the tunnel is open", || Some(ask(&hub, &path)).filter(|reply| reply.code == 200));
    assert_eq!(identity(&found.body), "edge/default");
    assert_eq!(columns(&hub.flotilla(&["get", "ns", "default"]).ok(), &[0, 1]), ["NAME CLUSTER", "default edge"]);
    let mut events = hub.watch(&format!("{PROXY}/api/v1/namespaces?fieldSelector=metadata.name%3Ddefault"));
    assert_eq!(change(&mut events).0, "ADDED edge/default");
    agent.process.kill();
    assert_eq!(events.next().unwrap()["object"]["code"], 503);
}

#[test]
fn a_list_of_more_than_one_page_is_whole() {
    const COUNT: usize = 2_050;
    let (hub, member) = (Hub::start(), Hub::start());
    std::thread::scope(|scope| {
        for writer in 0..10 {
            let member = Api::clone(&member);
            scope.spawn(move || {
                for number in (writer..COUNT).step_by(10) {
                    let metadata =
                        json!({"namespace": "default", "name": format!("map-{number:04}"), "labels": {"many": ""}});
                    member.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
                }
            });
        }
    });
    let _agent = PullAgent::start(&hub, "edge", &member);
    hub.create(&registry(json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}]})));
    let path = format!("{CACHE}/api/v1/configmaps?labelSelector=many");
    let reply = eventually("the tunnel is open", || Some(ask(&hub, &path)).filter(|reply| reply.code == 200));
    let all = Vec::from_iter((0..COUNT).map(|number| format!("edge/map-{number:04}")));
    assert!(identities(&reply.body) == all);
    assert!(hub.watch(&path).take(COUNT).map(|event| identity(&event["object"])).eq(all));
    assert_eq!(hub.flotilla(&["get", "cm", "-A", "-l", "many", "-o", "name"]).ok().lines().count(), COUNT);
}
