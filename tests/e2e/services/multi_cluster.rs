//! MultiClusterService.

use serde_json::{Value, json};

use super::{backs_become, multi_cluster_service, nothing_is_left, slices};
use crate::harness::scene::{Scene, arrives, condition, leaves, merged, on};
use crate::harness::{Backend, Hub, JSON, MERGE, collection_of, path_of};

fn clusters(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name})).collect()
}

#[test]
fn consumers_get_the_service_with_the_providers_endpoints() {
    let s = Scene::new(Backend::Embedded);
    let (ns, [one, two]) = (&s.ns, &*s.members);
    let (providers, consumers) = (clusters(&["cluster-1"]), clusters(&["cluster-2"]));
    let spec = json!({
        "types": ["CrossCluster"], "ports": [{"port": 80}], "providerClusters": providers, "consumerClusters": consumers,
    });
    let multi = s.hub.create(&multi_cluster_service(&s, spec));
    arrives(&s.hub, &multi, |it| condition(it, "ServiceApplied")["message"].to_string().contains("has no Service web"));

    let ports = json!([{"name": "http", "port": 80, "targetPort": 8080}, {"name": "admin", "port": 9000}]);
    let (web, service) = (s.deployment("web", 2), merged(s.service("web"), json!({"spec": {"ports": ports}})));
    let policy = s.propagate(&[&web], on(&["cluster-1"]));
    s.propagate(&[&service], on(&["cluster-1"]));
    arrives(two, &service, |_| true);
    backs_become(two, ns, "web", [2, 0]);
    let imported = slices(two, ns, "multicluster.kubernetes.io/source-cluster");
    assert_eq!(imported[0]["ports"], json!([{"name": "http", "port": 8080, "protocol": "TCP"}]));
    let all_hold = |multi: &Value| {
        let kinds = ["ServiceApplied", "EndpointSliceCollected", "EndpointSliceDispatched"];
        kinds.iter().all(|kind| condition(multi, kind)["status"] == "True")
    };
    let settled = arrives(&s.hub, &multi, all_hold);
    s.hub.holds("its status is left alone", || s.hub.get(&path_of(&multi)).as_ref() == Some(&settled));
    let explained = s.hub.flotilla(&["explain", "service/web", "-n", ns]).ok();
    assert!(explained.contains("a MultiClusterService comes before any policy"), "{explained}");

    // The older names mean the same. Were one ignored, its list would stand for both clusters.
    let lists = |lists: Value| {
        let none = json!({
            "providerClusters": null, "consumerClusters": null,
            "serviceProvisionClusters": null, "serviceConsumptionClusters": null, "range": null,
        });
        s.hub.patch(&path_of(&multi), &json!({"spec": merged(none, lists)}));
    };
    let (first, second) = (["cluster-1"], ["cluster-2"]);
    for consumers in [json!({"serviceConsumptionClusters": first}), json!({"range": {"clusterNames": first}})] {
        lists(merged(json!({"serviceProvisionClusters": first}), consumers));
        leaves(two, &service);
        backs_become(two, ns, "web", [0, 0]);
        lists(json!({"serviceProvisionClusters": first, "serviceConsumptionClusters": second}));
        arrives(two, &service, |_| true);
        backs_become(two, ns, "web", [2, 0]);
    }

    // With no lists, each cluster gives and takes. What one took, it must not give back.
    lists(json!({}));
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1", "cluster-2"])}));
    backs_become(one, ns, "web", [2, 2]);
    backs_become(two, ns, "web", [2, 2]);
    let imported = slices(one, ns, "multicluster.kubernetes.io/source-cluster");
    assert!(imported.len() == 1 && !imported[0]["endpoints"].to_string().contains("\"10.1."), "{imported:?}");

    s.hub.patch(&path_of(&multi), &json!({"spec": {"providerClusters": clusters(&["cluster-2", "typo"])}}));
    backs_become(two, ns, "web", [0, 2]);
    arrives(&s.hub, &multi, |it| {
        condition(it, "EndpointSliceCollected")["message"] == "no cluster named typo has joined"
    });

    // The Service falls back to its policy, but stays for as long as the pods that it leads to.
    s.hub.delete(&path_of(&multi));
    nothing_is_left(&s);
    assert!(two.get(&path_of(&service)).is_some());
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1"])}));
    leaves(two, &service);
    backs_become(one, ns, "web", [2, 0]);
}

#[test]
fn mistakes_in_a_multi_cluster_service_are_refused() {
    let hub = Hub::start();
    let object = |spec: Value| {
        let head = json!({"apiVersion": "networking.karmada.io/v1alpha1", "kind": "MultiClusterService"});
        merged(head, json!({"metadata": {"namespace": "default", "name": "web"}, "spec": spec}))
    };
    for (spec, field) in [
        (json!({"types": []}), "spec.types"),
        (json!({"types": ["NodePort"]}), "spec.types[0]"),
        (json!({"types": ["CrossCluster", "LoadBalancer"]}), "only one type"),
        (json!({"types": ["CrossCluster"], "ports": [{"port": 0}]}), "spec.ports[0].port"),
        (json!({"types": ["CrossCluster"], "providerClusters": [{"name": "East"}]}), "spec.providerClusters[0].name"),
        (json!({"types": ["LoadBalancer"], "consumerClusters": [{"name": "east"}]}), "spec.consumerClusters"),
    ] {
        let wrong = object(spec);
        let reply = hub.send("POST", &collection_of(&wrong), JSON, wrong.to_string());
        assert!(reply.code >= 400 && reply.text.contains(field), "{field}: {}", reply.text);
    }
    hub.create(&object(json!({"types": ["LoadBalancer"]})));
    let changed = hub.kubectl(&["patch", "mcs", "web", "--type=merge", "-p", r#"{"spec":{"types":["CrossCluster"]}}"#]);
    assert!(changed.err().contains("immutable"));
}

#[test]
fn a_balancers_address_is_checked_and_then_left_alone() {
    let hub = Hub::start();
    let multi = hub.create(&json!({
        "apiVersion": "networking.karmada.io/v1alpha1", "kind": "MultiClusterService",
        "metadata": {"namespace": "default", "name": "web"}, "spec": {"types": ["LoadBalancer"]},
    }));
    let publish = |ip: &str| {
        let patch = json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
        hub.send("PATCH", &format!("{}/status", path_of(&multi)), MERGE, patch.to_string()).code
    };
    assert_eq!([publish("here"), publish("203.0.113.7")], [422, 200]);
    hub.patch(&path_of(&multi), &json!({"spec": {"ports": [{"port": 80}]}}));
    let seen = arrives(&hub, &multi, |it| condition(it, "EndpointSliceCollected")["observedGeneration"] == 2);
    assert_eq!(seen["status"]["loadBalancer"], json!({"ingress": [{"ip": "203.0.113.7"}]}));
}
