//! The ingress in front of real members, whose pods' addresses have real HTTP servers on them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use serde_json::{Value, json};

use super::origin::{Load, Origin};
use super::{Ingress, route};
use crate::harness::scene::{Scene, arrives, merged, on};
use crate::harness::{Api, Backend, JSON, KubeApiserver, Process, eventually, eventually_within, path_of};

const MCS_API: &str = "multicluster.x-k8s.io/v1alpha1";
pub const ISOLATED: &str = "FLOTILLA_TEST_ISOLATED";

#[test]
fn a_workload_moves_between_members_under_load_and_no_request_fails() {
    if env::var_os(ISOLATED).is_none() {
        return run_in_a_network_of_its_own();
    }
    let s = Scene::new(Backend::Embedded);
    crate::services::send_definitions(&s);
    let pods = [0, 1].map(|index| Pods::start(&s.members[index], &s.ns));
    let (web, export) = (s.deployment("web", 2), s.object(MCS_API, "ServiceExport", "web", json!({})));
    let service = merged(s.service("web"), json!({"spec": {"ports": [{"port": 81, "targetPort": 8080}]}}));
    let import = json!({"spec": {"type": "ClusterSetIP", "ports": [{"port": 81, "protocol": "TCP"}]}});
    let (workload, exposure) =
        (s.propagate(&[&web], on(&["cluster-1"])), s.propagate(&[&service, &export], on(&["cluster-1"])));
    s.propagate(&[&s.object(MCS_API, "ServiceImport", "web", import)], on(&["cluster-2"]));
    let demo = json!({"metadata": {"namespace": s.ns}, "spec": {"ingressClassName": "nginx"}});
    let demo = s.hub.create(&merged(route("demo", "demo.localdev.me/web", "web"), demo));
    let ingress = Ingress::start(&s.hub, &["--class=nginx", "--access-log=off"]);
    let located = |cluster: &str| {
        arrives(&s.hub, &demo, |it| {
            it["status"]["serviceLocations"] == json!([{"name": "web", "clusters": [cluster]}])
        });
    };
    let curl = || ingress.curl(&["http://demo.localdev.me/web"]).ok();
    located("cluster-1");
    assert_eq!(curl().get(..24), Some("Hello, world! from 10.1."));

    let load = Load::start(ingress.http, "demo.localdev.me/web");
    s.hub.patch(&path_of(&exposure), &json!({"spec": on(&["cluster-1", "cluster-2"])}));
    arrives(&s.members[1], &export, |_| true);
    s.hub.patch(&path_of(&workload), &json!({"spec": on(&["cluster-2"])}));
    s.replicas_become(&web, [None, Some(2)]);
    eventually("the old servers have stopped", || pods[0].0.lock().is_empty());
    located("cluster-2");
    load.ends_with_no_failure();
    assert_eq!(curl().get(..24), Some("Hello, world! from 10.2."));
}

#[test]
fn a_member_accepts_the_manifest() {
    let (member, manifest) = (KubeApiserver::shared(), include_str!("../../../deploy/ingress/member.yaml"));
    // A pod that breaks the namespace's security standard draws a warning.
    member.kubectl_with_input(&["apply", "--warnings-as-errors", "-f", "-"], manifest).ok();
    let deployment = member.get("/apis/apps/v1/namespaces/flotilla-ingress/deployments/ingress").unwrap();
    let args: Vec<String> =
        serde_json::from_value(deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone()).unwrap();
    let args: Vec<_> = args.iter().map(|arg| arg.replace("/etc/flotilla", "/nowhere")).collect();
    let refusal = crate::harness::flotilla(&Vec::from_iter(args.iter().map(String::as_str))).err();
    assert!(refusal.contains("cannot read /nowhere/kubeconfig"), "{refusal}");
}

/// Kubernetes refuses loopback for a pod. So the test runs again where all of 10.0.0.0/8 is local, and nothing leads out.
pub fn run_in_a_network_of_its_own() {
    let script =
        format!(r#"ip link set lo up && ip address add 10.0.0.1/8 dev lo && {ISOLATED}=1 exec "$0" --exact "$1""#);
    let (binary, test) = (env::current_exe().unwrap(), thread::current().name().unwrap().to_owned());
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    let mut inner =
        Process::start("unshare", ["--net", "--map-root-user", "sh", "-c", &script, binary.to_str().unwrap(), &test]);
    eventually_within(Duration::from_secs(600), "the test ends", || !inner.is_running());
    let log = inner.log();
    assert!(
        log.contains("running 1 test"),
        "this test needs `ip`, and user namespaces for `unshare --net --map-root-user`. On Ubuntu, allow those with \
         `sysctl kernel.apparmor_restrict_unprivileged_userns=0`. It said: {log}"
    );
    assert!(log.contains("1 passed"), "{log}");
}

/// A server on port 8080 of each pod's address, from when the pod has one until it is told to stop.
struct Pods(Arc<parking_lot::Mutex<BTreeMap<String, Origin>>>);

impl Pods {
    fn start(member: &Api, namespace: &str) -> Self {
        let (pods, member, path) =
            (Self(Arc::default()), member.clone(), format!("/api/v1/namespaces/{namespace}/pods"));
        let alive = Arc::downgrade(&pods.0);
        thread::spawn(move || {
            while let Some(servers) = alive.upgrade() {
                if let Some(listed) = member.send("GET", &path, JSON, "").body["items"].as_array() {
                    Self::follow(&mut servers.lock(), listed);
                }
                thread::sleep(Duration::from_millis(20));
            }
        });
        pods
    }

    fn follow(servers: &mut BTreeMap<String, Origin>, pods: &[Value]) {
        let running = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let addresses: Vec<_> = running.filter_map(|pod| pod["status"]["podIP"].as_str()).collect();
        servers.retain(|ip, _| addresses.contains(&ip.as_str()));
        for ip in addresses {
            let start =
                || Origin::start_at(SocketAddr::new(ip.parse().unwrap(), 8080), &format!("Hello, world! from {ip}"));
            servers.entry(ip.into()).or_insert_with(start);
        }
    }
}
