//! `flotilla proxy` with its back ends from the hub.

use std::fs;

use serde_json::json;

use super::multi_cluster_service;
use crate::harness::scene::{CLUSTERS, Scene, arrives, merged, on};
use crate::harness::{Backend, Hub, eventually, flotilla, lasts, path_of, scratch};
use crate::proxy::{Proxy, assert_echoes, echo};

/// The servers of a pool, in order.
pub fn servers(proxy: &Proxy, pool: &str) -> Vec<String> {
    let (page, series) = (proxy.metrics(), format!("flotilla_proxy_server_weight{{pool=\"{pool}\",server=\""));
    page.lines().filter_map(|line| Some(line.strip_prefix(&series)?.split('"').next()?.to_owned())).collect()
}

#[track_caller]
fn servers_become(proxy: &Proxy, pool: &str, wanted: &[String]) {
    eventually(&format!("{pool} has {wanted:?}"), || {
        Some(servers(proxy, pool)).filter(|found| found != wanted).map_or(Ok(()), Err)
    });
}

fn sorted(visits: String) -> String {
    let mut names = Vec::from_iter(visits.chars());
    names.sort();
    names.into_iter().collect()
}

#[test]
fn the_front_door_follows_a_workload_and_outlasts_the_hub() {
    let mut s = Scene::new(Backend::Embedded);
    let (web, service) = (s.deployment("web", 1), merged(s.service("web"), json!({"spec": {"type": "LoadBalancer"}})));
    let policy = s.propagate(&[&web], on(&["cluster-1", "cluster-2"]));
    s.propagate(&[&service], json!({}));
    s.hub.create(&multi_cluster_service(&s, json!({"types": ["LoadBalancer"]})));

    // Only the ingresses are ever connected to. The other pools are read from the metrics.
    let (mut node_ports, mut balancers) = (Vec::new(), Vec::new());
    for (member, (number, name)) in s.members.iter().zip([(1, 'a'), (2, 'b')]) {
        let annotations = json!({"flotilla.io/ingress-address": format!("127.0.0.1:{}", echo(name))});
        s.hub.patch(&format!("{CLUSTERS}/{}", member.name), &json!({"metadata": {"annotations": annotations}}));
        let port = arrives(member, &service, |_| true)["spec"]["ports"][0]["nodePort"].clone();
        let addresses = json!([{"type": "InternalIP", "address": format!("10.200.0.{number}")}]);
        member.patch("/api/v1/nodes/node-1/status", &json!({"status": {"addresses": addresses}}));
        node_ports.push(format!("10.200.0.{number}:{port}"));
        let balancer = json!({"loadBalancer": {"ingress": [{"ip": format!("10.201.0.{number}")}]}});
        member.patch(&format!("{}/status", path_of(&service)), &json!({"status": balancer}));
        balancers.push(format!("10.201.0.{number}:80"));
    }
    let (ns, last_resort) = (s.ns.clone(), echo('z'));
    let pools = |main: &str| {
        let service = |keys: &str| format!("service: {{namespace: {ns}, name: web, port: 80, {keys}}}");
        let others = ["Pods", "NodePort", "LoadBalancer"]
            .map(|via| format!("{{name: {via}, {}}}", service(&format!("via: {via}"))));
        let backup = format!("servers: [{{address: 127.0.0.1:{last_resort}, backup: true}}]");
        format!("{{name: main, {backup}, {}}}, {}", service(&format!("via: Ingress, {main}")), others.join(", "))
    };
    let head = format!("kubeconfig: {}\n", s.hub.kubeconfig.display());
    let proxy = Proxy::start_with(&head, "", &pools("weights: {cluster-1: 3}"));
    servers_become(&proxy, "NodePort", &node_ports);
    servers_become(&proxy, "LoadBalancer", &balancers);
    assert_eq!(Vec::from_iter(servers(&proxy, "Pods").iter().map(|pod| &pod[..5])), ["10.1.", "10.2."]);
    assert_eq!(sorted(proxy.visits(8)), "aaaaaabb");

    let remedy = |spec| json!({"apiVersion": "remedy.karmada.io/v1alpha1", "kind": "Remedy", "metadata": {"name": "dns"}, "spec": spec});
    let refusal =
        s.hub.kubectl_with_input(&["apply", "-f", "-"], &remedy(json!({"actions": ["Reboot"]})).to_string()).err();
    assert!(refusal.contains("TrafficControl"), "{refusal}");
    let remedy = s
        .hub
        .create(&remedy(json!({"clusterAffinity": {"clusterNames": ["cluster-1"]}, "actions": ["TrafficControl"]})));
    servers_become(&proxy, "NodePort", &node_ports[1..]);
    eventually("the cluster is shunned", || proxy.visits(4) == "bbbb");
    // With every cluster shunned, all of them serve.
    s.hub.patch(&path_of(&remedy), &json!({"spec": {"clusterAffinity": null}}));
    servers_become(&proxy, "NodePort", &node_ports);
    s.hub.delete(&path_of(&remedy));
    eventually("the remedy has ended", || {
        let actions = |name| s.hub.get(&format!("{CLUSTERS}/{name}")).unwrap()["status"]["remedyActions"].is_null();
        actions("cluster-1") && actions("cluster-2")
    });

    let standby = pools("standby: [cluster-2]");
    proxy.reload("", &standby);
    lasts("the standby gets nothing", || proxy.visits(2) == "aa");
    let (mut open, _) = proxy.visit();
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-2"])}));
    eventually("traffic has moved", || proxy.visits(2) == "bb");
    servers_become(&proxy, "NodePort", &node_ports[1..]);
    assert_echoes(&mut open);

    s.hub.process.kill();
    proxy.reload("", &standby);
    lasts("the last back ends serve", || proxy.visits(2) == "bb");
    s.hub.restart();
    s.hub.patch(&path_of(&web), &json!({"spec": {"replicas": 0}}));
    eventually("the file's own server is the last resort", || proxy.visits(2) == "zz");
}

#[test]
fn a_check_reads_the_kubeconfig() {
    let (hub, file) = (Hub::start(), scratch("proxy").join("proxy.yaml"));
    let check = |kubeconfig: &str| {
        let pool = "{name: p, service: {namespace: shop, name: web, port: http}}";
        let config =
            format!("listeners: [{{name: l, listen: 1, pool: p}}]\npools: [{pool}]\nkubeconfig: {kubeconfig}\n");
        fs::write(&file, config).unwrap();
        flotilla(&["proxy", "--check", "--config", file.to_str().unwrap()])
    };
    check(hub.kubeconfig.to_str().unwrap()).ok();
    let refusal = check("absent.kubeconfig").err();
    assert!(refusal.contains("line 3") && refusal.contains("absent.kubeconfig"), "{refusal}");
}
