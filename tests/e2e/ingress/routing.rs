//! Where requests go, how that follows the hub, and what the hub is told.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::origin::{Load, Origin, Wire};
use super::{Ingress, annotated, backend, dead_end, expose, expose_via, put, route, warns};
use crate::harness::scene::{arrives, merged};
use crate::harness::{Hub, JSON, collection_of, eventually, flotilla, path_of};

#[test]
fn routes_follow_the_hub_under_load_and_outlast_it() {
    let (mut hub, one, two) = (Hub::start(), Origin::start("one"), Origin::start("two"));
    let first = expose(&hub, "one", "east", one.address);
    expose(&hub, "two", "east", two.address);
    put(&hub, &route("main", "*.shop.test/web", "one"));
    let mut ingress = Ingress::start(&hub, &["--access-log=off"]);
    assert_eq!(Wire::open(ingress.http).get("A.shop.test:80/web/x"), (200, "one".into()));
    let load = Load::start(ingress.http, "a.shop.test/web");

    let named =
        json!({"spec": {"rules": null, "defaultBackend": {"service": {"name": "two", "port": {"name": "http"}}}}});
    ingress.answers("a.shop.test/website", "404");
    put(&hub, &merged(route("rest", "/", ""), named));
    ingress.answers("a.shop.test/website", "two");

    // The only pod dies before the hub has heard of the next, so requests have to wait for that.
    let three = Origin::start("three");
    drop(one);
    hub.delete(&path_of(&first));
    expose(&hub, "one", "west", three.address);
    ingress.answers("a.shop.test/web", "three");

    hub.process.kill();
    eventually("the ingress misses the hub", || ingress.process.log().contains("cannot follow the hub"));
    load.goes_on();
    assert_eq!(Wire::open(ingress.metrics).get("ingress/readyz").0, 200);
    hub.restart();
    put(&hub, &route("main", "*.shop.test/web", "two"));
    ingress.answers("a.shop.test/web", "two");
    load.ends_with_no_failure();

    let mut upload = Wire::open(ingress.http);
    upload.send("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nfirst").until("first");
    ingress.process.signal("TERM");
    eventually("it stops listening", || std::net::TcpStream::connect(("127.0.0.1", ingress.http)).is_err());
    assert_eq!(Wire::open(ingress.metrics).get("ingress/readyz").0, 503);
    assert_eq!(upload.send("-last").until_closed(), "-last");
    eventually("it ends", || !ingress.process.is_running());
}

#[test]
fn clusters_get_their_shares_by_the_way_that_is_asked_for() {
    let hub = Hub::start();
    let [east, west, north, door] = ["east", "west", "north", "door"].map(Origin::start);
    for (cluster, origin) in [("east", &east), ("west", &west), ("north", &north)] {
        expose(&hub, "web", cluster, origin.address);
    }
    let shares = json!({"flotilla.io/cluster-weights": "east=3,west=1", "flotilla.io/standby-clusters": "north"});
    put(&hub, &annotated(route("web", "web.test/", "web"), shares));
    let ingress = Ingress::start(&hub, &["--access-log=off"]);
    let mut wire = Wire::open(ingress.http);
    (0..200).for_each(|_| assert_eq!(wire.get("web.test/").0, 200));
    let hits = [&east, &west, &north].map(|origin| origin.hits.load(Relaxed));
    assert!(hits[0].abs_diff(150) <= 3 && hits[1].abs_diff(50) <= 3 && hits[2] == 0, "{hits:?}");

    // The hub still lists the pods that die. A POST is tried elsewhere too, since it was never sent.
    let load = Load::start(ingress.http, "web.test/");
    drop(east);
    ingress.answers("web.test/", "west");
    drop(west);
    ingress.answers("web.test/", "north");
    load.ends_with_no_failure();
    (0..3).for_each(|_| drop(expose(&hub, "mixed", "east", dead_end())));
    expose(&hub, "mixed", "west", north.address);
    put(&hub, &route("mixed", "mixed.test/", "mixed"));
    let post = "POST /echo HTTP/1.1\r\nHost: mixed.test\r\nContent-Length: 4\r\n\r\nbody";
    eventually("the route is there", || Wire::open(ingress.http).send(post).response().0 != 404);
    let answer = eventually("this thread has it", || Some(wire.send(post).response()).filter(|answer| answer.0 != 404));
    assert_eq!(answer, (200, "body".into()));
    (0..8).for_each(|_| assert_eq!(wire.send(post).response(), (200, "body".into())));

    expose(&hub, "far", "east", dead_end());
    expose_via(&hub, "far", "east", "NodePort", north.address);
    expose_via(&hub, "far", "east", "LoadBalancer", door.address);
    let far = |via: &str| put(&hub, &annotated(route("far", "far.test/", "far"), json!({"flotilla.io/via": via})));
    far("LoadBalancer");
    ingress.answers("far.test/", "door");
    far("NodePort");
    ingress.answers("far.test/", "north");
    far("Ingress");
    warns(&hub, "BackendUnusable", "Cluster east needs the annotation flotilla.io/ingress-address");
    let cluster = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "east"}, "spec": {"syncMode": "Pull"}});
    put(
        &hub,
        &annotated(
            cluster,
            json!({"flotilla.io/ingress-address": door.address, "flotilla.io/ingress-hosts": "far.test"}),
        ),
    );
    ingress.answers("far.test/", "door");
    put(&hub, &annotated(route("inner", "inner.test/", "far"), json!({"flotilla.io/via": "Ingress"})));
    ingress.answers("inner.test/", "503");
    assert!(wire.get("far.test/headers").1.contains("host=\"far.test\""));
}

#[test]
fn it_serves_its_class_and_reports_back() {
    let (hub, origin) = (Hub::start(), Origin::start("ok"));
    expose(&hub, "web", "east", origin.address);
    let class = |name: &str, class: Value| {
        merged(route(name, &format!("{name}.test/"), "web"), json!({"spec": {"ingressClassName": class}}))
    };
    let ours = annotated(class("ours", "nginx".into()), json!({"nginx.ingress.kubernetes.io/proxy-buffering": "on"}));
    let guarded =
        annotated(class("guarded", "nginx".into()), json!({"nginx.ingress.kubernetes.io/auth-type": "basic"}));
    let legacy = annotated(class("legacy", Value::Null), json!({"kubernetes.io/ingress.class": "nginx"}));
    for each in [&ours, &guarded, &legacy, &class("other", "haproxy".into()), &class("none", Value::Null)] {
        hub.create(each);
    }
    let ingress = Ingress::start(&hub, &["--class=nginx", "--publish-address=192.0.2.1"]);
    let _second = Ingress::start(&hub, &["--class=nginx", "--publish-address=in.shop.test"]);
    for (name, wanted) in [("ours", "ok"), ("legacy", "ok"), ("guarded", "503"), ("other", "404"), ("none", "404")] {
        ingress.answers(&format!("{name}.test/"), wanted);
    }
    let default = json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": "nginx"}, "spec": {"controller": "flotilla.io/ingress"}});
    hub.create(&annotated(default, json!({"ingressclass.kubernetes.io/is-default-class": "true"})));
    ingress.answers("none.test/", "ok");
    warns(&hub, "UnsupportedAnnotation", "proxy-buffering is not supported, and is ignored");
    warns(&hub, "UnsupportedAnnotation", "auth-type is not supported, so every route answers 503");

    let mentions = |name: &str| ingress.process.log().matches(&format!("its class is \"{name}\"")).count();
    assert_eq!(mentions("haproxy"), 1);

    let addresses = |it: &Value| it["status"]["loadBalancer"]["ingress"].as_array().map_or(0, Vec::len);
    let settled = arrives(&hub, &ours, |it| addresses(it) == 2);
    assert_eq!(settled["status"]["serviceLocations"], json!([{"name": "web", "clusters": ["east"]}]));
    hub.holds("nothing more is written", || hub.get(&path_of(&ours)).unwrap() == settled);
    assert!(hub.kubectl(&["get", "mci", "ours"]).ok().contains("192.0.2.1,in.shop.test"));
    hub.patch(&path_of(&ours), &json!({"spec": {"ingressClassName": "haproxy"}}));
    arrives(&hub, &ours, |it| addresses(it) == 0);

    assert_eq!(
        Wire::open(ingress.http)
            .send("GET /a\"b?token=hush HTTP/1.1\r\nHost: legacy.test\r\nUser-Agent: \"x\\\r\n\r\n")
            .response()
            .0,
        200
    );
    let line = eventually("it is logged", || {
        ingress.process.log().lines().find(|line| line.contains("agent")).map(String::from)
    });
    let line: Value = serde_json::from_str(&line).unwrap();
    let wanted = json!({
        "time": line["time"], "micros": line["micros"], "client": "127.0.0.1", "method": "GET", "host": "legacy.test", "path": "/a\"b",
        "agent": "\"x\\", "status": 200, "bytes": 2, "retries": 0, "ingress": "default/legacy", "endpoint": origin.address,
    });
    assert_eq!(line, wanted);
    let metrics = Wire::open(ingress.metrics).get("ingress/metrics").1;
    for wanted in [
        "flotilla_ingress_requests_total{ingress=\"default/legacy\",code=\"2xx\"} 13\n",
        "flotilla_ingress_requests_total{ingress=\"default/guarded\",code=\"5xx\"} 12\n",
        "flotilla_ingress_request_duration_seconds_bucket{ingress=\"default/legacy\",le=\"+Inf\"} 13\n",
        "flotilla_ingress_endpoints{ingress=\"default/legacy\",backend=\"default/web:81\",cluster=\"east\"} 1\n",
    ] {
        assert!(metrics.contains(wanted) && metrics.ends_with("# EOF\n"), "{wanted} is not in {metrics}");
    }
    let taken = format!("--http=127.0.0.1:{}", ingress.http);
    assert!(hub.flotilla(&["ingress", &taken]).err().contains("try another --http"));
}

#[test]
fn mistakes_are_refused_where_they_are_made() {
    let hub = Hub::start();
    let resource = json!({"spec": {"defaultBackend": {"resource": {"kind": "Bucket", "name": "files"}}}});
    let cluster = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "east"}, "spec": {"syncMode": "Pull"}});
    for (object, fault) in [
        (route("a", "a.*.test/", "web"), "spec.rules[0].host"),
        (route("a", "a.test/a/../b", "web"), "paths[0].path"),
        (merged(route("a", "a.test/", "web"), resource), "name a `service`"),
        (
            annotated(route("a", "a.test/", "web"), json!({"flotilla.io/cluster-weights": "east:3"})),
            "like east=3,west=1",
        ),
        (annotated(route("a", "a.test/", "web"), json!({"flotilla.io/via": "Nodes"})), "must be Pods, NodePort"),
        (annotated(cluster, json!({"flotilla.io/ingress-address": "192.0.2.1"})), "must be HOST:PORT"),
    ] {
        let reply = hub.send("POST", &collection_of(&object), JSON, object.to_string());
        assert!(reply.code >= 400 && reply.text.contains(fault), "{fault} is not in {}", reply.text);
    }
    hub.create(&merged(route("a", "a.test/", "web"), json!({"spec": {"defaultBackend": backend("web")}})));
    for (flag, fault) in
        [("--http=80", "such as 0.0.0.0:80"), ("--timeout=0", "more than 0"), ("--publish-address=a:80", "no port")]
    {
        assert!(flotilla(&["ingress", "--kubeconfig=/nowhere", flag]).err().contains(fault), "{flag}");
    }
}
