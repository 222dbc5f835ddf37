//! `propagateDeps`: what a workload uses goes where it goes, before it, and leaves after it.

use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::*;

fn using(s: &Scene, name: &str, pod: Value) -> Value {
    merged(s.deployment(name, 1), json!({"spec": {"template": {"spec": pod}}}))
}

fn mounting(s: &Scene, name: &str) -> Value {
    using(s, name, json!({"volumes": [{"name": "conf", "configMap": {"name": "conf"}}]}))
}

fn following(clusters: &[&str]) -> Value {
    merged(on(clusters), json!({"propagateDeps": true}))
}

/// The member's revision at which an object of this collection was first created, and then deleted.
fn lifetime(events: impl Iterator<Item = Value>, name: &str) -> [u64; 2] {
    let mut own = events.filter(|event| event["object"]["metadata"]["name"] == name);
    ["ADDED", "DELETED"].map(|kind| {
        let event = own.find(|event| event["type"] == kind).unwrap();
        event["object"]["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
    })
}

#[test]
fn a_dependency_arrives_first_leaves_last_and_leaks_no_binding() {
    let s = Scene::new(Backend::Embedded);
    let (conf, web) = (s.config_map("conf"), mounting(&s, "web"));
    let [confs, webs] =
        [&conf, &web].map(|one| s.members[0].watch(&format!("{}?resourceVersion=0", collection_of(one))));
    s.hub.create(&conf);
    let policy = s.propagate(&[&web], following(&["cluster-1"]));
    s.replicas_become(&web, [Some(1), None]);
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-2"])}));
    let ([conf_came, conf_went], [web_came, web_went]) = (lifetime(confs, "conf"), lifetime(webs, "web"));
    assert!(conf_came < web_came && web_went < conf_went, "{conf_came} {web_came} {web_went} {conf_went}");

    arrives(&s.members[1], &conf, |_| true);
    s.hub.delete(&path_of(&web));
    leaves(&s.members[1], &conf);
    leaves(&s.hub, &s.binding(&conf));
}

#[test]
fn a_shared_dependency_may_come_late_and_stays_while_anyone_needs_it() {
    let s = Scene::new(Backend::Embedded);
    let (conf, first, second) = (s.config_map("conf"), mounting(&s, "first"), mounting(&s, "second"));
    s.members[0].create(&merged(conf.clone(), json!({"data": {"a": "theirs"}})));
    s.propagate(&[&first], merged(following(&["cluster-1", "cluster-2"]), json!({"conflictResolution": "Overwrite"})));
    s.propagate(&[&second], following(&["cluster-1"]));
    s.replicas_become(&second, [Some(1), None]);
    s.hub.create(&conf);
    s.members.iter().for_each(|member| drop(arrives(member, &conf, |copy| copy["data"] == conf["data"])));

    s.hub.delete(&path_of(&first));
    leaves(&s.members[1], &conf);
    s.hub.patch(&path_of(&conf), &json!({"data": {"a": "2"}}));
    arrives(&s.members[0], &conf, |copy| copy["data"]["a"] == "2");
}

#[test]
fn accounts_claims_secrets_and_on_request_services_follow_too() {
    let s = Scene::new(Backend::Embedded);
    let storage = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let needed = [
        s.object("v1", "ServiceAccount", "runner", json!({})),
        s.object("v1", "PersistentVolumeClaim", "data", storage),
        s.object("v1", "Secret", "pull", json!({})),
        s.object("v1", "Secret", "tls", json!({})),
        s.service("web"),
    ];
    let unrelated = s.service("other");
    needed.iter().chain([&unrelated]).for_each(|one| drop(s.hub.create(one)));
    let web = using(
        &s,
        "web",
        json!({
            "serviceAccountName": "runner", "imagePullSecrets": [{"name": "pull"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        }),
    );
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let ingress = json!({"spec": {"defaultBackend": backend, "tls": [{"secretName": "tls"}]}});
    let policy =
        s.propagate(&[&web, &s.object("networking.k8s.io/v1", "Ingress", "web", ingress)], following(&["cluster-1"]));
    needed[..4].iter().for_each(|one| drop(arrives(&s.members[0], one, |_| true)));
    assert_eq!(s.hub.get(&path_of(&s.binding(&needed[4]))), None);

    s.hub.patch(&path_of(&policy), &json!({"metadata": {"annotations": {"flotilla.io/propagate-services": "true"}}}));
    arrives(&s.members[0], &needed[4], |_| true);
    assert_eq!(s.hub.get(&path_of(&s.binding(&unrelated))), None);
}

#[test]
fn a_crd_and_its_objects_can_be_applied_at_once() {
    let s = Scene::new(Backend::Embedded);
    let group = format!("{}.example.com", s.ns);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("secrets.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": "Secret", "plural": "secrets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    // Two kinds of one name, in different groups, with one object name.
    let (custom, built_in) = (
        s.object(&format!("{group}/v1"), "Secret", "twin", json!({"size": 3})),
        s.object("v1", "Secret", "twin", json!({})),
    );
    arrives(&s.hub, &s.hub.create(&crd), |crd| condition(crd, "Established")["status"] == "True");
    s.propagate(&[&custom, &built_in], json!({}));
    let wide = json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}});
    s.hub.create(&merged(s.policy("crd", &[&crd], json!({})), wide));
    for member in s.members.iter() {
        arrives(member, &custom, |copy| copy["size"] == 3);
        arrives(member, &built_in, |_| true);
    }
    s.hub.delete(&path_of(&crd));
    s.members.iter().for_each(|member| leaves(member, &crd));
    assert!(s.members[0].get(&path_of(&built_in)).is_some());
}
