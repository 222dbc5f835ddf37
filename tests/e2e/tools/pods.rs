//! The members' pods, at the hub's own address.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

on_both_stores!(a_watch_follows_pods_and_bindings_and_resumes_where_it_was);

fn names(user: &Api, flags: &[&str]) -> Vec<String> {
    let listed = user.kubectl(&[&["get", "pods", "-o", "name"], flags].concat()).ok();
    listed.lines().map(|line| line.trim_start_matches("pod/").into()).collect()
}

#[track_caller]
fn listed(user: &Api, flags: &[&str], count: usize) -> Vec<String> {
    eventually(&format!("{flags:?} lists {count} pods"), || {
        let names = names(user, flags);
        if names.len() == count { Ok(names) } else { Err(names) }
    })
}

fn pods_of(s: &Scene) -> String {
    format!("/api/v1/namespaces/{}/pods", s.ns)
}

#[test]
fn a_team_reaches_its_own_pods_and_no_others_even_while_a_member_is_down() {
    let mut s = Scene::with_flags(Backend::Embedded, &["--cluster-failure-threshold=1s"]);
    let (web, taken, migrate) = (s.deployment("web", 2), s.deployment("taken", 1), job(&s, "migrate"));
    let db = merged(s.deployment("db", 1), json!({"kind": "StatefulSet"}));
    // The member's own: one with the labels of the hub's, and one with the name of a template.
    let mut twin = merged(web.clone(), json!({"metadata": {"name": "web-local"}, "spec": {"replicas": 1}}));
    twin["spec"]["template"]["metadata"]["labels"]["local"] = "true".into();
    for own in [&twin, &taken] {
        arrives(&s.members[0], &s.members[0].create(own), |it| it["status"]["readyReplicas"] == 1);
    }
    let strangers = names(&s.members[0], &["-n", &s.ns]);
    s.propagate(&[&web, &db, &taken, &migrate], json!({}));
    let (dev, reader) = (team(&s, "edit"), team(&s, "view"));

    let all = listed(&dev, &["--chunk-size=2"], 9);
    assert_eq!(BTreeSet::from_iter(&all).len(), 9);
    assert_eq!(names(&s.hub, &["-A"]).len(), 9);
    assert_eq!(names(&dev, &["-l", "app=db"]), ["db-0.cluster-1", "db-0.cluster-2"]);
    assert!(names(&dev, &["-l", "app=taken"]).iter().all(|name| name.ends_with(".cluster-2")));
    let in_west = names(&dev, &["-l", "app=web,flotilla.io/cluster=cluster-2"]);
    assert!(in_west.len() == 2 && in_west.iter().all(|name| name.ends_with(".cluster-2")), "{in_west:?}");
    let uid = s.hub.get(&path_of(&migrate)).unwrap()["metadata"]["uid"].take();
    listed(&dev, &["-l", &format!("batch.kubernetes.io/controller-uid={}", uid.as_str().unwrap())], 2);
    assert!(dev.kubectl(&["get", "pods", "-A"]).err().contains("forbidden"));
    for stranger in strangers.iter().flat_map(|name| [name.clone(), format!("{name}.cluster-1")]) {
        for (method, tail) in [("GET", ""), ("DELETE", ""), ("GET", "/log"), ("POST", "/exec")] {
            assert_eq!(
                dev.send(method, &format!("{}/{stranger}{tail}", pods_of(&s)), JSON, "").code,
                404,
                "{stranger}"
            );
        }
    }

    let bare = in_west[0].trim_end_matches(".cluster-2");
    assert_eq!(names(&dev, &[bare]), [in_west[0].clone()]);
    assert!(dev.kubectl(&["get", "pod", "db-0"]).err().contains("db-0.cluster-1, db-0.cluster-2"));
    assert!(dev.kubectl(&["label", "pod", "db-0.cluster-1", "a=b"]).err().contains("change its template"));
    let db_pod =
        |cluster: usize| s.members[cluster].get(&format!("{}/db-0", pods_of(&s))).map(|it| it["metadata"].clone());
    let before = [0, 1].map(|cluster| db_pod(cluster).unwrap()["uid"].take());
    assert!(reader.kubectl(&["delete", "pod", "db-0.cluster-1"]).err().contains("forbidden"));
    dev.send("DELETE", &format!("{}/db-0.cluster-2?dryRun=All", pods_of(&s)), JSON, "").ok();
    let mut one = dev.watch(&format!("{}?fieldSelector=metadata.name%3Ddb-0.cluster-1", pods_of(&s)));
    assert_eq!(one.next().unwrap()["type"], "ADDED");
    // kubectl would wait for good if the next pod of this name came before its watch did.
    dev.kubectl(&["delete", "pod", "db-0.cluster-1", "--wait=false"]).ok();
    assert_eq!(one.find(|event| event["type"] == "DELETED").unwrap()["object"]["metadata"]["uid"], before[0]);
    dev.kubectl(&["delete", "pod", bare]).ok();
    eventually("the pod is made anew", || db_pod(0).is_some_and(|it| it["uid"] != before[0]));
    assert!(db_pod(1).is_some_and(|it| it["uid"] == before[1] && it["deletionTimestamp"].is_null()));

    let version = dev.get(&pods_of(&s)).unwrap()["metadata"]["resourceVersion"].take();
    let mut events = dev.watch(&format!("{}?resourceVersion={}", pods_of(&s), version.as_str().unwrap()));
    s.members[1].stop();
    let end = events.find(|event| event["type"] == "ERROR").unwrap();
    assert!(end["object"]["code"] == 410 && end.to_string().contains("cluster-2"), "{end}");
    let partial = dev.kubectl(&["get", "pods", "-l", "app=db"]);
    assert!(partial.stderr.contains("without the pods of cluster cluster-2"), "{}", partial.stderr);
    assert_eq!(partial.ok().matches("db-0.").count(), 1);
    assert!(dev.kubectl(&["delete", "pod", "db-0"]).err().contains("db-0.CLUSTER"));
    assert_eq!(dev.send("GET", &format!("{}/db-0.cluster-2", pods_of(&s)), JSON, "").code, 503);
    assert_eq!(dev.get(&format!("{}/db-test", pods_of(&s))), None, "helm asks this before it makes a pod");
    s.members[1].start();
}

fn a_watch_follows_pods_and_bindings_and_resumes_where_it_was(backend: Backend) {
    let s = Scene::new(backend);
    let (dev, web, adopted) = (team(&s, "edit"), s.deployment("web", 1), s.deployment("adopted", 1));
    let follow = |version: &Value| {
        dev.watch(&format!("{}?allowWatchBookmarks=true&resourceVersion={}", pods_of(&s), version.as_str().unwrap()))
    };
    // Applies events to what a client has, until that is as many pods of each workload as wanted.
    let until = |events: &mut dyn Iterator<Item = Value>, has: &mut BTreeSet<String>, wanted: [usize; 2]| {
        while ["web-", "adopted-"].map(|stem| has.iter().filter(|name| name.starts_with(stem)).count()) != wanted {
            let event = events.next().unwrap_or_else(|| panic!("the watch ended with {has:?}, not {wanted:?}"));
            let name = event["object"]["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            match event["type"].as_str().unwrap() {
                "ADDED" => assert!(has.insert(name), "{event}"),
                "MODIFIED" => assert!(has.contains(&name), "{event}"),
                "DELETED" => assert!(has.remove(&name), "{event}"),
                other => assert_eq!(other, "BOOKMARK", "{event}"),
            }
        }
    };
    arrives(&s.members[0], &s.members[0].create(&adopted), |it| it["status"]["readyReplicas"] == 1);
    let (mut has, empty) = (BTreeSet::new(), dev.get(&pods_of(&s)).unwrap());
    let mut events = follow(&empty["metadata"]["resourceVersion"]);
    s.propagate(&[&web], json!({}));
    until(&mut events, &mut has, [2, 0]);
    let terms = json!({"conflictResolution": "Overwrite", "preserveResourcesOnDeletion": true});
    s.propagate(&[&adopted], merged(on(&["cluster-1"]), terms));
    until(&mut events, &mut has, [2, 1]);

    // All of this happens while nobody watches. The adopted pod is let go, and so has no event of its own.
    let list = dev.get(&pods_of(&s)).unwrap();
    s.hub.delete(&path_of(&adopted));
    leaves(&s.hub, &s.binding(&adopted));
    dev.kubectl(&["scale", "deploy/web", "--replicas=2"]).ok();
    listed(&dev, &[], 4);
    let mut events = follow(&list["metadata"]["resourceVersion"]);
    until(&mut events, &mut has, [4, 0]);
    assert_eq!(Vec::from_iter(has.iter().cloned()), names(&dev, &[]));

    let initial = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let first = Vec::from_iter(dev.watch(&format!("{}?{initial}", pods_of(&s))).take(5));
    assert_eq!(
        Value::from_iter(first.iter().map(|it| it["type"].clone())),
        json!(["ADDED", "ADDED", "ADDED", "ADDED", "BOOKMARK"])
    );
    for version in
        [&first[0]["object"], &s.hub.get(&path_of(&web)).unwrap()].map(|it| &it["metadata"]["resourceVersion"])
    {
        assert_eq!(
            follow(version).next().unwrap()["object"]["code"],
            410,
            "{version} does not say what the client has"
        );
    }
    let mut events = follow(&first[4]["object"]["metadata"]["resourceVersion"]);
    s.hub.delete(&path_of(&web));
    until(&mut events, &mut has, [0, 0]);
}

#[test]
fn logs_exec_port_forward_and_helm_test_reach_the_kubelet() {
    let s = Scene::new(Backend::Embedded);
    let node = StreamingPod::start(&s.members[0], &s.ns);
    let on_node = json!({"spec": {"nodeName": node.name}});
    let web = merged(s.deployment("web", 1), json!({"spec": {"template": on_node}}));
    s.hub.create(&merged(everything(&s), json!({"spec": on(&["cluster-1"])})));
    let mut test = s.object("v1", "Pod", "probe", merged(job(&s, "")["spec"]["template"].take(), on_node));
    test["metadata"]["annotations"] = json!({"helm.sh/hook": "test"});
    let templates = yaml(&[&web, &s.service("web"), &test]);
    let chart =
        directory(&[("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"), ("templates/all.yaml", &templates)]);
    let (dev, reader) = (team(&s, "edit"), team(&s, "view"));
    dev.helm(&["install", "app", chart.to_str().unwrap(), "--wait", "--timeout=60s"]).ok();

    for whose in [&["deploy/web"][..], &["-l", "app=web"]] {
        assert_eq!(reader.kubectl(&[&["logs"], whose].concat()).ok(), StreamingPod::LOG);
    }
    assert_eq!(dev.kubectl(&["exec", "deploy/web", "--", "echo", "hello"]).ok(), "echo hello\n");
    assert!(reader.kubectl(&["exec", "deploy/web", "--", "echo"]).err().contains("forbidden"));
    assert!(dev.kubectl(&["logs", &node.name]).err().contains("not found"), "the hub did not send that one");
    let (port, config) = (free_port(), dev.kubeconfig.to_str().unwrap());
    let mut forward =
        Process::start("kubectl", ["--kubeconfig", config, "port-forward", "svc/web", &format!("{port}:80")]);
    forward.wait_until(|forward| forward.log().contains("Forwarding from"));
    let (mut connection, mut echo) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), [0; 4]);
    connection.write_all(b"ping").unwrap();
    connection.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"ping");

    // The hub's admission has a say, and what is open ends with the right to it.
    crate::teams::admission::enforce(&s.hub, "no-shell", "CONNECT pods/exec", "!('sh' in object.command)");
    assert!(dev.kubectl(&["exec", "deploy/web", "--", "sh"]).err().contains("denied request"));
    let (guest, port) = (team(&s, "admin"), free_port());
    let config = guest.kubeconfig.to_str().unwrap();
    let mut forward =
        Process::start("kubectl", ["--kubeconfig", config, "port-forward", "svc/web", &format!("{port}:80")]);
    forward.wait_until(|forward| forward.log().contains("Forwarding from"));
    let grants = s.kubectl(&["get", "rolebindings", "-o", "name"]).ok();
    s.kubectl(&["delete", grants.lines().find(|name| name.contains(":admin")).unwrap()]).ok();
    eventually("the port-forward ends", || !forward.is_running());

    // The second run replaces the first one's pod.
    for _ in 0..2 {
        assert!(dev.helm(&["test", "app", "--logs", "--timeout=60s"]).ok().contains(StreamingPod::LOG));
    }
}

#[test]
fn top_and_describe_read_the_members_and_a_custom_kind_has_its_pods() {
    let s = Scene::new(Backend::Embedded);
    let (dev, east, web) = (team(&s, "view"), &s.members[0], s.deployment("web", 1));
    s.forbid_pods(&s.members[1]);
    s.propagate(&[&web], json!({}));
    let pod = listed(&dev, &[], 1).remove(0);
    eventually("describe has the member's warning", || {
        let told = words(dev.kubectl(&["describe", "deploy/web"]).ok());
        if told.contains("cluster cluster-2: ReplicaSet web-") && told.contains("exceeded quota") {
            Ok(())
        } else {
            Err(told)
        }
    });
    let own = east.get(&format!("{}/{}", pods_of(&s), pod.trim_end_matches(".cluster-1"))).unwrap()["metadata"].take();
    let about = json!({"kind": "Pod", "namespace": s.ns, "name": own["name"], "uid": own["uid"]});
    east.create(&s.object(
        "v1",
        "Event",
        "e",
        json!({"involvedObject": about, "type": "Warning", "message": "probe failed"}),
    ));
    for object in [&format!("pod/{pod}"), "deploy/web"] {
        assert!(dev.kubectl(&["describe", object]).ok().contains("probe failed"), "{object}");
    }

    assert!(dev.kubectl(&["top", "pods"]).stderr.contains("cluster cluster-1 has no metrics"));
    // A definition stands in for metrics-server.
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let metrics = merged(
        definition("metrics.k8s.io", json!({})),
        json!({
            "metadata": {"name": "pods.metrics.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "names": {"kind": "PodMetrics", "plural": "pods"},
                "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": open}}],
            },
        }),
    );
    establish(east, &metrics);
    for name in [own["name"].as_str().unwrap(), "stranger"] {
        let usage = json!({"containers": [{"name": "main", "usage": {"cpu": "7m", "memory": "9Mi"}}]});
        let usage = s.object("metrics.k8s.io/v1beta1", "PodMetrics", name, usage).to_string();
        east.send("POST", &format!("/apis/metrics.k8s.io/v1beta1/namespaces/{}/pods", s.ns), JSON, usage).ok();
    }
    let top = dev.kubectl(&["top", "pods", "--no-headers"]);
    east.delete(&path_of(&metrics));
    assert_eq!(words(top.ok()), format!("{pod} 7m 9Mi"));

    let group = format!("{}.example.com", s.ns);
    let (things, thing) =
        (definition(&group, open), s.object(&format!("{group}/v1"), "Thing", "db", json!({"spec": {}})));
    [&*s.hub, &**east].into_iter().for_each(|api| establish(api, &things));
    s.propagate(&[&thing], on(&["cluster-1"]));
    let copy = arrives(east, &thing, |_| true);
    let owner =
        json!({"apiVersion": copy["apiVersion"], "kind": "Thing", "name": "db", "uid": copy["metadata"]["uid"]});
    east.create(&merged(s.deployment("engine", 1), json!({"metadata": {"ownerReferences": [owner]}})));
    let engine = listed(&dev, &["-l", "app=engine"], 1).remove(0);
    assert_eq!(
        dev.get(&format!("{}/{engine}", pods_of(&s))).unwrap()["metadata"]["ownerReferences"][0]["kind"],
        "Thing"
    );
    east.delete(&path_of(&things));
}
