//! Traffic and placement as one: removals that wait for requests, and rollouts that count them.
//!
//! The members are real, and so are their endpoints. Each one's own ingress is a server on loopback.

use std::thread;

use serde_json::{Value, json};

use super::origin::{Load, Origin, Wire};
use super::{Ingress, annotated, route, warns};
use crate::harness::scene::{CLUSTERS, Scene, arrives, leaves, merged, on};
use crate::harness::{Backend, Hub, eventually, path_of};
use crate::proxy::Proxy;

const URL: &str = "shop.example/";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/flotilla-traffic/leases";

/// Routes `URL` to the Service `web` in any member, where a server answers with the member's name. Returns the
/// Service's policy too.
fn open_shop(s: &Scene) -> (Value, Vec<Origin>) {
    let service = merged(s.service("web"), json!({"spec": {"ports": [{"port": 81}]}}));
    let policy = s.propagate(&[&service], json!({}));
    let exposed = json!({"spec": {"types": ["LoadBalancer"]}});
    s.hub.create(&s.object("networking.karmada.io/v1alpha1", "MultiClusterService", "web", exposed));
    let route = annotated(route("web", URL, "web"), json!({"flotilla.io/via": "Ingress"}));
    s.hub.create(&merged(route, json!({"metadata": {"namespace": s.ns}})));
    let open = |name: &str| {
        let origin = Origin::start(name);
        let marks = json!({"flotilla.io/ingress-address": origin.address, "flotilla.io/ingress-hosts": "shop.example"});
        s.hub.patch(&format!("{CLUSTERS}/{name}"), &json!({"metadata": {"annotations": marks}}));
        origin
    };
    (policy, s.members.iter().map(|member| open(&member.name)).collect())
}

/// Those of the front doors that route to something.
fn reports(hub: &Hub) -> Vec<Value> {
    let leases = hub.get(LEASES).unwrap();
    let texts =
        leases["items"].as_array().unwrap().iter().map(|it| &it["metadata"]["annotations"]["flotilla.io/report"]);
    let all = texts.filter_map(|text| serde_json::from_str::<Value>(text.as_str()?).ok());
    all.filter(|report| report["routed"].is_string()).collect()
}

/// A request whose body and response go on until [`finish`].
fn begin_long_request(port: u16) -> Wire {
    let mut wire = Wire::open(port);
    wire.send("POST /echo HTTP/1.1\r\nHost: shop.example\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n");
    wire.until("first");
    wire
}

fn finish(mut wire: Wire) {
    assert!(wire.send("4\r\nlast\r\n0\r\n\r\n").until("0\r\n\r\n").contains("last"));
}

#[track_caller]
fn says(s: &Scene, command: &[&str], words: &str) {
    eventually(&format!("{command:?} says {words:?}"), || {
        Some(s.hub.flotilla(command).ok()).filter(|said| !said.contains(words)).map_or(Ok(()), Err)
    });
}

/// As the hub shows them to the front doors.
fn ready_addresses(hub: &Hub, cluster: &str) -> Vec<Value> {
    let its_own = format!("labelSelector=multicluster.kubernetes.io/source-cluster%3D{cluster}");
    let slices = hub.get(&format!("/apis/discovery.k8s.io/v1/endpointslices?{its_own}")).unwrap();
    let all = slices["items"].as_array().unwrap().iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
    all.filter(|it| it["conditions"]["ready"] == true).map(|it| it["addresses"][0].clone()).collect()
}

fn ready_pods(hub: &Hub, cluster: &str) -> usize {
    ready_addresses(hub, cluster).len()
}

#[track_caller]
fn leaves_with_its_cluster_in_use(s: &Scene, workload: &Value) {
    eventually("the copy leaves cluster-2, and waits for no request", || {
        assert!(ready_pods(&s.hub, "cluster-2") > 0, "those that stay have lost their traffic");
        s.members[1].get(&path_of(workload)).is_none()
    });
}

#[test]
fn a_copy_stays_until_its_requests_have_ended_but_not_for_ever() {
    let mut s = Scene::new(Backend::Embedded);
    let (web, (services_policy, _origins)) = (s.deployment("web", 1), open_shop(&s));
    let named = |name: &str| merged(web.clone(), json!({"metadata": {"name": name}}));
    let mut ingress = Ingress::start(&s.hub, &["--access-log=off"]);

    // A member's own pods keep their traffic when the hub's copy leaves, and are waited for when their Service does.
    let own = s.members[1].create(&named("own"));
    ingress.answers(URL, "cluster-2");
    let request = begin_long_request(ingress.http);
    let policy = s.propagate(&[&web], on(&["cluster-1", "cluster-2"]));
    eventually("all pods are ready", || [1, 2] == ["cluster-1", "cluster-2"].map(|it| ready_pods(&s.hub, it)));
    eventually("the ingress reports", || reports(&s.hub).len() == 1);
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1"])}));
    leaves_with_its_cluster_in_use(&s, &web);
    s.hub.patch(&path_of(&services_policy), &json!({"spec": on(&["cluster-1"])}));
    says(&s, &["explain", "-n", &s.ns, "service/web"], "to Service web have yet to end");
    assert!(s.members[1].get(&path_of(&s.service("web"))).is_some());
    finish(request);
    leaves(&s.members[1], &s.service("web"));
    s.members[1].delete(&path_of(&own));
    eventually("its pods have gone", || s.members[1].kubectl(&["get", "pods", "-n", &s.ns, "-oname"]).ok().is_empty());
    s.hub.patch(&path_of(&services_policy), &json!({"spec": on(&["cluster-1", "cluster-2"])}));

    let pool = format!("{{name: main, service: {{namespace: {}, name: web, port: 81, via: Ingress}}}}", s.ns);
    ingress.answers(URL, "cluster-1");
    let proxy = Proxy::start_with(&format!("kubeconfig: {}\n", ingress.kubeconfig), "", &pool);
    eventually("both front doors report", || reports(&s.hub).len() == 2);

    let [request, connection] = [ingress.http, proxy.port].map(begin_long_request);
    let load = Load::start(ingress.http, URL);
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-2"])}));
    says(&s, &["explain", "-n", &s.ns, "deployment/web"], "to Service web have yet to end");
    load.ends_with_no_failure();
    let both_have_moved = || {
        for port in [ingress.http, proxy.port].repeat(6) {
            assert_eq!(Wire::open(port).get(URL).1, "cluster-2");
        }
    };
    both_have_moved();
    s.hub.restart();
    finish(connection);
    says(&s, &["removals"], "requests from ingress-");
    s.hub.holds("the copy stays", || s.members[0].get(&path_of(&web)).is_some());
    both_have_moved();
    finish(request);
    leaves(&s.members[0], &web);
    drop(proxy);

    // Another workload stays behind the Service, so only the copy's own pod loses its traffic.
    let mate = named("web-mate");
    let mates_policy = s.propagate(&[&mate], on(&["cluster-2"]));
    eventually("both pods are ready", || ready_pods(&s.hub, "cluster-2") == 2);
    let request = begin_long_request(ingress.http);
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1"])}));
    says(&s, &["removals"], "the front door proxy-");
    let pods = s.members[1].kubectl(&["get", "pods", "-n", &s.ns, "-ojson"]).ok();
    let pods: Value = serde_json::from_str(&pods).unwrap();
    let is_mate = |pod: &&Value| pod["metadata"]["name"].as_str().unwrap().starts_with("web-mate-");
    let staying = &pods["items"].as_array().unwrap().iter().find(is_mate).unwrap()["status"]["podIP"];
    assert_eq!(ready_addresses(&s.hub, "cluster-2"), std::slice::from_ref(staying));
    assert!(s.members[1].get(&path_of(&web)).is_some());
    assert_eq!(s.hub.get("/api/v1/events?fieldSelector=reason%3DTrafficNotDrained").unwrap()["items"], json!([]));

    // Neither the dead proxy nor the endless request holds a copy beyond the limit.
    s.hub.flags.push("--traffic-drain-timeout=4s".into());
    s.hub.restart();
    leaves_with_its_cluster_in_use(&s, &web);
    let anywhere = json!({"spec": {"placement": {"clusterAffinity": null}}});
    s.hub.patch(&path_of(&mates_policy), &anywhere);
    arrives(&s.members[0], &mate, |copy| copy["status"]["readyReplicas"] == 1);
    let drained = s.hub.flotilla(&["drain", "cluster-2", "--timeout=30s"]);
    let said = format!("{}{}", drained.stdout, drained.stderr);
    assert!(said.contains("mate waits: the front door proxy-") && said.contains("is drained"), "{said}");
    let of_mate = "/api/v1/events?fieldSelector=reason%3DTrafficNotDrained,involvedObject.name%3Dweb-mate";
    eventually("its warning names the limit", || s.hub.get(of_mate).unwrap().to_string().contains("has waited 4s"));
    drop(request);

    assert!(ingress.process.terminate().success());
    assert_eq!(reports(&s.hub).len(), 1, "an ingress that stops takes its Lease along");
}

#[test]
fn an_export_stays_until_the_requests_that_it_brought_have_ended() {
    let s = Scene::new(Backend::Embedded);
    let _shop = open_shop(&s);
    s.hub.delete(&path_of(&s.object("networking.karmada.io/v1alpha1", "MultiClusterService", "web", json!({}))));
    // The members' own pods, since a workload of the hub's would keep the export for as long as it is there.
    for member in s.members.iter() {
        arrives(member, &s.service("web"), |_| true);
        member.create(&s.deployment("web", 1));
    }
    let export = s.object("multicluster.x-k8s.io/v1beta1", "ServiceExport", "web", json!({}));
    let (policy, ingress) =
        (s.propagate(&[&export], on(&["cluster-1"])), Ingress::start(&s.hub, &["--access-log=off"]));
    arrives(&s.members[0], &export, |_| true);
    eventually("only the exporter counts", || [1, 0] == ["cluster-1", "cluster-2"].map(|it| ready_pods(&s.hub, it)));
    ingress.answers(URL, "cluster-1");
    eventually("the ingress reports", || reports(&s.hub).len() == 1);

    let request = begin_long_request(ingress.http);
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-2"])}));
    says(&s, &["explain", "-n", &s.ns, "serviceexport/web"], "to Service web have yet to end");
    ingress.answers(URL, "cluster-2");
    assert!(s.members[0].get(&path_of(&export)).is_some());
    finish(request);
    leaves(&s.members[0], &export);
}

#[test]
fn a_stage_passes_on_the_requests_of_all_replicas_and_a_failing_release_is_undone() {
    let s = Scene::new(Backend::Embedded);
    let (web, _shop) = (s.deployment("web", 1), open_shop(&s));
    let gated = |gate: Value| {
        let rollout = json!({"autoUndo": true, "stages": [{"name": "all", "traffic": gate}]});
        merged(on(&["cluster-1"]), json!({"rollout": rollout}))
    };
    for (gate, refusal) in [
        (json!({"service": "web"}), "give maxErrorRate, maxLatencyMilliseconds or both"),
        (json!({"maxErrorRate": "1%"}), "service: Required"),
        (json!({"service": "web", "maxErrorRate": "0.01"}), "such as 0.5%"),
        (json!({"service": "web", "maxLatencyMilliseconds": 200}), "100, 250, 500"),
        (json!({"service": "web", "maxErrorRate": "1%", "latencyPercentile": 95}), "only takes effect with"),
        (json!({"service": "web", "maxErrorRate": "1%", "minRequests": 0}), "minRequests"),
    ] {
        let said = s.hub.kubectl_with_input(&["apply", "-f", "-"], &s.policy("p", &[&web], gated(gate)).to_string());
        assert!(said.stderr.contains(refusal), "{}", said.stderr);
    }
    let policy = s.propagate(&[&web], gated(json!({"service": "web", "maxErrorRate": "1%", "minRequests": 1000})));
    let reaches =
        |check: &dyn Fn(&Value) -> bool| arrives(&s.hub, &s.binding(&web), |it| check(&it["status"]["rollout"]));
    let tells = |words: &str| reaches(&|rollout| rollout["message"].to_string().contains(words));
    let release = |image: &str| s.kubectl(&["set", "image", "deployment/web", &format!("main={image}")]).ok();
    let runs = |image: &str| {
        arrives(&s.members[0], &web, |it| it["spec"]["template"]["spec"]["containers"][0]["image"] == image)
    };
    tells("revision 1 is for every cluster");
    release("nginx:1.28");
    tells("no ingress that reports to the hub sends to Service web");

    let replicas = [(); 2].map(|()| Ingress::start(&s.hub, &["--access-log=off"]));
    let send = |replica: &Ingress, count: usize| {
        let mut wire = Wire::open(replica.http);
        (0..count).for_each(|_| assert_eq!(wire.get(URL).0, 200));
    };
    let fail = |replica: &Ingress| {
        Wire::open(replica.http).send("GET /break-off HTTP/1.1\r\nHost: shop.example\r\n\r\n").until_closed()
    };
    for (number, replica) in replicas.iter().enumerate() {
        eventually("the replica counts", || {
            Wire::open(replica.http).get(URL);
            reports(&s.hub).iter().filter(|report| report["counts"].to_string().contains("requests")).count() > number
        });
    }
    send(&replicas[0], 550);
    reaches(&|it| {
        it["clusters"][0]["traffic"]["counts"]["requests"].as_u64() > Some(500) && it["phase"] == "Progressing"
    });
    send(&replicas[1], 550);
    tells("revision 2 is for every cluster");

    // What failed before a release is not held against it.
    (0..50).for_each(|_| drop(fail(&replicas[0])));
    release("nginx:1.29");
    tells("has had 0 of the 1000 requests");
    thread::scope(|scope| {
        let status = scope.spawn(|| s.hub.flotilla(&["rollout", "status", "-n", &s.ns, "deployment/web"]).err());
        eventually("the release is undone", || {
            send(&replicas[1], 40);
            fail(&replicas[1]);
            status.is_finished()
        });
        assert!(status.join().unwrap().contains("was undone"));
    });
    warns(&s.hub, "RolloutUndone", "requests to Service web failed, and 1% may");
    runs("nginx:1.28");

    let impatient = gated(json!({"service": "web", "maxLatencyMilliseconds": 10, "minRequests": 20}));
    s.hub.patch(&path_of(&policy), &json!({"spec": impatient}));
    arrives(&s.hub, &s.binding(&web), |it| it["spec"]["rollout"].to_string().contains("maxLatencyMilliseconds"));
    release("nginx:1.30");
    runs("nginx:1.30");
    eventually("a slow release is undone too", || {
        Wire::open(replicas[0].http).get("shop.example/slow");
        s.hub.get(&path_of(&s.binding(&web))).unwrap()["status"]["rollout"].to_string().contains("took over 10 ms")
    });
    runs("nginx:1.28");

    // With the rights of the last release, it goes on serving, and follows the hub.
    s.hub.delete("/apis/rbac.authorization.k8s.io/v1/namespaces/flotilla-traffic/rolebindings/flotilla-ingress");
    let origin = Origin::start("news");
    super::expose(&s.hub, "news", "cluster-1", origin.address);
    s.hub.create(&route("news", "news.example/", "news"));
    eventually("it says what it lacks", || replicas[0].process.log().contains("apply deploy/ingress/hub.yaml"));
    replicas[0].answers("news.example/", "news");
}
