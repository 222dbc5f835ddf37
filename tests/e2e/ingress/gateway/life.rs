//! From a hub with no Gateway API to statuses at rest, and a route that is both served and propagated.

use super::*;
use crate::harness::scene::{Scene, arrives, namespace, on};
use crate::harness::{Backend, lasts};
use crate::ingress::origin::Origin;
use crate::ingress::{expose, route};

const TO_WEB: &str = "{backendRefs: [{name: web, port: 81}]}";
const FINE: &str = "Accepted ResolvedRefs";

#[test]
fn gateways_are_served_once_the_hub_has_them_and_their_statuses_come_to_rest() {
    let (hub, origin) = (Hub::start(), Origin::start("ours"));
    expose(&hub, "web", "east", origin.address);
    put(&hub, &route("old", "old.test/", "web"));
    let mut first = Ingress::start(&hub, &["--publish-address=192.0.2.1"]);
    first.answers("old.test/", "ours");

    // With the role of an earlier release, it still starts.
    let mut role = hub.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/flotilla-ingress").unwrap();
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["apiGroups"][0] != GROUP);
    hub.replace(&role);
    install(&hub);
    // Each comes before what it needs.
    let web = http_route("web", "shop.test", TO_WEB);
    let door = gateway("door", "{name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}");
    [&web, &door, &class()].into_iter().for_each(|object| put(&hub, object));
    first.process.restart();
    eventually("it serves again", || first.curl(&["http://old.test/"]).stdout == "ours");
    assert!(first.process.log().contains("no Gateway is served until gatewayclasses can be listed"));
    first.answers("shop.test/", "404");

    let second = Ingress::start(&hub, &["--publish-address=door.example.com"]);
    for ingress in [&second, &first] {
        ingress.answers("shop.test/", "ours");
    }
    let features = shows(&hub, &class(), "", "Accepted")["status"]["supportedFeatures"].take();
    assert!(features.as_array().unwrap().contains(&json!({"name": "HTTPRoute"})), "{features}");
    assert_eq!(shows(&hub, &web, "/parents/0", FINE)["status"]["parents"][0]["controllerName"], "flotilla.io/ingress");
    shows(&hub, &door, "", "Accepted Programmed ResolvedRefs");
    arrives(&hub, &door, |it| {
        it["status"]["addresses"][1].is_object() && it["status"]["listeners"][0]["attachedRoutes"] == 1
    });

    // Neither kind gets a host that the other has, and a route for members has none.
    hub.create(&namespace("other"));
    let theirs = |url| merged(route("theirs", url, "web"), json!({"metadata": {"namespace": "other"}}));
    let apply = |object: &Value| hub.kubectl_with_input(&["apply", "-f", "-"], &object.to_string()).stderr;
    assert!(apply(&theirs("shop.test/login")).contains("the host shop.test belongs to the namespace default"));
    let their_door = gateway("other/door", "{name: http, port: 80, protocol: HTTP, hostname: old.test}");
    assert!(apply(&their_door).contains("the host old.test belongs to the namespace default"));
    shows(&hub, &their_door, "/listeners/0", "HostnameConflict Invalid ResolvedRefs HostnameConflict");
    let forged =
        json!({"metadata": {"annotations": {"flotilla.io/hosts-since": r#"{"old.test":"2001-01-01T00:00:00Z"}"#}}});
    let their_route = merged(http_route("other/web", "old.test", TO_WEB), forged);
    put(&hub, &their_route);
    shows(&hub, &their_route, "/parents/0", "NotAllowedByListeners BackendNotFound");
    first.answers("shop.test/login", "ours");
    first.answers("old.test/", "ours");
    let travelling =
        merged(http_route("far", "far.test", TO_WEB), json!({"spec": {"parentRefs": [{"name": "theirs"}]}}));
    assert!(hub.create(&travelling)["metadata"]["annotations"].is_null());
    assert_eq!(apply(&theirs("far.test/")), "");

    // A grant, a Service and a namespace's labels each take effect as they come and go.
    let across = http_route("other/web", "blog.test", "{backendRefs: [{name: late, namespace: default, port: 81}]}");
    put(&hub, &across);
    shows(&hub, &across, "/parents/0", "Accepted RefNotPermitted");
    let from = format!("from: [{{group: {GROUP}, kind: HTTPRoute, namespace: other}}]");
    let grant = object("ReferenceGrant", "blog", &format!("{from}, to: [{{group: '', kind: Service}}]"));
    put(&hub, &grant);
    shows(&hub, &across, "/parents/0", "Accepted BackendNotFound");
    expose(&hub, "late", "east", origin.address);
    first.answers("blog.test/", "ours");
    hub.delete(&path_of(&grant));
    first.answers("blog.test/", "500");
    let mut choosy = door.clone();
    let selector = json!({"matchExpressions": [{"key": "banned", "operator": "DoesNotExist"}]});
    choosy["spec"]["listeners"][0]["allowedRoutes"]["namespaces"] = json!({"from": "Selector", "selector": selector});
    put(&hub, &choosy);
    hub.kubectl(&["label", "namespace", "other", "banned=yes"]).ok();
    shows(&hub, &across, "/parents/0", "NotAllowedByListeners RefNotPermitted");
    first.answers("blog.test/", "404");

    // A status that somebody has wiped comes back, and then nobody writes.
    hub.patch(&format!("{}/status", path_of(&web)), &json!({"status": {"parents": []}}));
    shows(&hub, &web, "/parents/0", FINE);
    shows(&hub, &door, "", "Accepted Programmed ResolvedRefs");
    arrives(&hub, &door, |it| it["status"]["listeners"][0]["attachedRoutes"] == 1);
    second.answers("blog.test/", "404");
    let all = [&class(), &door, &their_door, &web, &across, &travelling].map(path_of);
    let versions = || all.each_ref().map(|path| hub.get(path).unwrap()["metadata"]["resourceVersion"].take());
    eventually("the statuses come to rest", || {
        let before = versions();
        first.answers("shop.test/", "ours");
        Some(before).filter(|before| *before == versions())
    });
    let before = versions();
    lasts("nothing is written", || versions() == before);
    assert!(hub.get(&path_of(&travelling)).unwrap()["status"].is_null());

    // A route gets a host only once a listener takes its namespace.
    let barred = http_route("other/barred", "barred.test", TO_WEB);
    assert!(hub.create(&barred)["metadata"]["annotations"].is_null());
    hub.kubectl(&["label", "namespace", "other", "banned-"]).ok();
    arrives(&hub, &barred, |it| it["metadata"]["annotations"].to_string().contains("barred.test"));

    put(&hub, &merged(door.clone(), json!({"spec": {"gatewayClassName": "another"}})));
    first.answers("shop.test/", "404");
    arrives(&hub, &web, |it| it["status"]["parents"] == json!([]));
    arrives(&hub, &door, |it| it["status"]["addresses"] == json!([]));
}

#[test]
fn a_route_that_also_travels_shows_both_the_ingress_and_the_member() {
    let scene = Scene::new(Backend::Embedded);
    let (hub, member, routes) = (&scene.hub, &scene.members[0], definition(KINDS[2]));
    install(hub);
    establish(member, &routes);
    let door = gateway(&format!("{}/door", scene.ns), "{name: http, port: 80, protocol: HTTP}");
    let web = object("HTTPRoute", &format!("{}/web", scene.ns), "parentRefs: [{name: door}, {name: local}]");
    put(hub, &class());
    scene.propagate(&[&web], on(&[&member.name]));
    put(hub, &door);
    let _ingress = Ingress::start(hub, &[]);
    shows(hub, &web, "/parents/0", FINE);

    for reason in ["NoMatchingParent", "NotAllowedByListeners"] {
        let generation = arrives(member, &web, |_| true)["metadata"]["generation"].take();
        let condition = json!({
            "type": "Accepted", "status": "False", "reason": reason, "message": "", "observedGeneration": generation,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let entry =
            json!({"controllerName": "example.com/local", "parentRef": {"name": "local"}, "conditions": [condition]});
        member.patch(&format!("{}/status", path_of(&web)), &json!({"status": {"parents": [entry]}}));
        // In one and the same version, so the hub's write has kept the ingress's entry.
        let folded = shows(hub, &web, "/parents/0", reason);
        assert_eq!(folded["status"]["parents"][1]["conditions"][0]["reason"], "Accepted", "{folded}");
    }
    let version = || hub.get(&path_of(&web)).unwrap()["metadata"]["resourceVersion"].take();
    let before = version();
    hub.holds("neither overwrites the other", || version() == before);
    member.delete(&path_of(&routes));
}
