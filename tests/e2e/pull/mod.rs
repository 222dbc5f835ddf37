//! Members in pull mode: delivery through an agent, with and without its hub, and unjoining.

mod credential;
mod network;
mod outage;

use flotilla_api::condition::Condition;
use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::*;

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "shop"}, "data": {"a": "1"}})
}

/// A hub that sends every ConfigMap and Secret in `shop` to the clusters that `terms` choose.
fn shop(terms: Value) -> Hub {
    let hub = Hub::start();
    hub.create(&namespace("shop"));
    let selectors = ["ConfigMap", "Secret"].map(|kind| json!({"apiVersion": "v1", "kind": kind}));
    hub.create(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
        "metadata": {"name": "all", "namespace": "shop"},
        "spec": merged(json!({"resourceSelectors": selectors, "placement": {}}), terms),
    }));
    hub
}

#[test]
fn the_main_job_runs_through_the_manifests_agent_and_outlasts_the_hub() {
    let mut s = Scene { members: Members::lease(), hub: Hub::start(), ns: unique("shop") };
    s.hub.create(&namespace(&s.ns));
    s.hub.join(&s.members[1]);
    let command = s.hub.flotilla(&["token", "create"]).ok();
    let said = PullAgent::register(&command, &s.members[0], &["--cluster-region=eu"]).ok();
    assert!(said.starts_with("cluster cluster-1 is registered"), "{said}");

    // The member runs no containers, so the agent runs here, as the manifest's service account.
    let manifest = include_str!("../../../deploy/agent.yaml");
    s.members[0].apply(manifest);
    s.members[0].kubectl(&["-n", "karmada-system", "rollout", "status", "deployment/flotilla-agent"]).ok();
    let token = s.members[0].kubectl(&["-n", "karmada-system", "create", "token", "flotilla-agent"]).ok();
    let mut kubeconfig: Value =
        serde_json::from_str(&s.members[0].kubectl(&["config", "view", "--flatten", "-o", "json"]).ok()).unwrap();
    kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
    let file = scratch("pod").join("kubeconfig");
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let mut agent = PullAgent::run(&s.hub, "cluster-1", &Api::new(&file), &[]);
    eventually("its nodes are counted", || {
        let cluster = s.hub.get(&format!("{CLUSTERS}/cluster-1"))?;
        assert_eq!((&cluster["spec"]["syncMode"], &cluster["spec"]["region"]), (&json!("Pull"), &json!("eu")));
        (cluster["status"]["nodeSummary"]["readyNum"] == 2).then_some(())
    });
    let lease = "/apis/coordination.k8s.io/v1/namespaces/karmada-cluster/leases/cluster-1";
    eventually("it holds its Lease", || s.hub.get(lease).is_some_and(|lease| lease["spec"]["renewTime"].is_string()));

    let web = s.deployment("web", 6);
    s.propagate(&[&web], weighted([2, 1]));
    s.replicas_become(&web, [Some(4), Some(2)]);
    arrives(&s.hub, &web, |web| web["status"]["readyReplicas"] == 6);
    let uid = s.members[0].get(&path_of(&web)).unwrap()["metadata"]["uid"].clone();

    s.hub.process.kill();
    eventually("the agent notices", || agent.log().contains("the hub is away"));
    s.members[0].patch(&path_of(&web), &json!({"spec": {"replicas": 1}}));
    s.replicas_become(&web, [Some(4), Some(2)]);
    agent.restart();
    crate::harness::lasts("the copy stays", || s.members[0].get(&path_of(&web)).is_some());
    s.hub.restart();
    s.hub.patch(&path_of(&web), &json!({"spec": {"replicas": 3}}));
    s.replicas_become(&web, [Some(2), Some(1)]);
    arrives(&s.hub, &web, |web| web["status"]["readyReplicas"] == 3);
    assert_eq!(s.members[0].get(&path_of(&web)).unwrap()["metadata"]["uid"], uid);

    s.hub.flotilla(&["unjoin", "cluster-1", "--cluster-kubeconfig", s.members[0].kubeconfig.to_str().unwrap()]).ok();
    leaves(&s.members[0], &web);
    assert_eq!(s.members[0].get(&path_of(&namespace(&s.ns))).unwrap()["status"]["phase"], "Active");
    assert_eq!(s.members[0].get("/api/v1/namespaces/karmada-system/secrets/flotilla-agent"), None);
    assert_eq!(s.hub.get(lease), None);
    assert!(agent.terminate().success());
    s.members[0].kubectl_with_input(&["delete", "-f", "-"], manifest).ok();
}

#[test]
fn an_agent_follows_the_hubs_scripts_and_catches_up_after_a_restart_of_the_hub() {
    let (mut hub, member) = (shop(json!({})), Hub::start());
    let _agent = PullAgent::start(&hub, "edge", &member);
    let [conf, old] = ["conf", "old"].map(|name| hub.create(&config_map(name)));
    arrives(&member, &old, |_| true);
    hub.create(&json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": "maps"},
        "spec": {"target": {"apiVersion": "v1", "kind": "ConfigMap"}, "customizations": {"statusReflection": {
            "luaScript": "function ReflectStatus(observed) return {seen = observed.data.a} end",
        }}},
    }));
    let binding = "/apis/work.karmada.io/v1alpha2/namespaces/shop/resourcebindings/conf-configmap";
    let reflects = |hub: &Hub, value: &str| {
        eventually("the script has run", || {
            hub.get(binding).is_some_and(|binding| binding["status"]["aggregatedStatus"][0]["status"]["seen"] == value)
        });
    };
    reflects(&hub, "1");

    hub.restart();
    hub.patch(&path_of(&conf), &json!({"data": {"a": "2"}}));
    hub.delete(&path_of(&old));
    reflects(&hub, "2");
    leaves(&member, &old);
}

#[test]
fn an_unjoin_keeps_the_workloads_if_asked_to_or_if_forced_while_the_agent_is_away() {
    let hub = shop(json!({}));
    let members = [(); 3].map(|()| Hub::start());
    let [_live, mut late, cut] =
        [("live", 0), ("late", 1), ("cut", 2)].map(|(name, index)| PullAgent::start(&hub, name, &members[index]));
    let maps = Vec::from_iter((0..10).map(|n| hub.create(&config_map(&format!("conf-{n}")))));
    members.iter().for_each(|member| maps.iter().for_each(|map| drop(arrives(member, map, |_| true))));

    hub.flotilla(&["unjoin", "live", "--keep-workloads"]).ok();
    late.process.kill();
    assert!(hub.flotilla(&["unjoin", "late", "--keep-workloads", "--wait=0s"]).err().contains("waits for its agent"));
    late.process.restart();
    eventually("it is gone", || hub.get(&format!("{CLUSTERS}/late")).is_none());
    for (member, map) in members[..2].iter().flat_map(|member| maps.iter().map(move |map| (member, map))) {
        assert_eq!(member.get(&path_of(map)).unwrap()["metadata"]["labels"], Value::Null);
    }

    cut.process.signal("STOP");
    hub.flotilla(&["unjoin", "cut", "--force", "--wait=0s"]).ok();
    cut.process.signal("CONT");
    eventually("the agent stands down", || cut.process.log().contains("no longer accepts this agent"));
    assert!(maps.iter().all(|map| members[2].get(&path_of(map)).is_some()));
    members[2].delete(&path_of(&maps[0]));
    hub.holds("the member is left alone", || members[2].get(&path_of(&maps[0])).is_none());
}

#[test]
fn karmadas_agent_gets_the_marks_that_it_goes_by_and_its_reports_hold_up_no_unjoin() {
    let hub = shop(json!({}));
    let cluster = json!({"metadata": {"name": "go"}, "spec": {"syncMode": "Pull"}});
    hub.send("POST", CLUSTERS, JSON, cluster.to_string()).ok();
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]}});
    hub.create(&json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once", "namespace": "shop", "labels": {"a": "b"}},
        "spec": {"template": pod, "ttlSecondsAfterFinished": 5},
    }));
    let selectors = json!({"spec": {"resourceSelectors": [{"apiVersion": "batch/v1", "kind": "Job"}]}});
    hub.patch("/apis/policy.karmada.io/v1alpha1/namespaces/shop/propagationpolicies/all", &selectors);
    let ready = Condition::new("Ready", true, "ClusterReady", "");
    let apis = json!([{"groupVersion": "batch/v1", "resources": [{"name": "jobs", "kind": "Job"}]}]);
    hub.patch(&format!("{CLUSTERS}/go/status"), &json!({"status": {"conditions": [ready], "apiEnablements": apis}}));

    let work = eventually("the Job has its Work", || {
        let works = hub.get("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-go/works")?;
        works["items"]
            .as_array()?
            .iter()
            .find(|work| work["spec"]["workload"]["manifests"][0]["kind"] == "Job")
            .cloned()
    });
    let Value::Object(job) = &work["spec"]["workload"]["manifests"][0] else { panic!("{work}") };
    let [labels, annotations] = ["labels", "annotations"].map(|section| &job["metadata"][section]);
    assert_eq!(
        (&labels["karmada.io/managed"], &job["spec"]["ttlSecondsAfterFinished"]),
        (&json!("true"), &Value::Null)
    );
    for field in ["name", "namespace"] {
        assert_eq!(annotations[format!("work.karmada.io/{field}")], work["metadata"][field]);
    }
    for (section, marks) in [("labels", labels), ("annotations", annotations)] {
        let keys = Vec::from_iter(marks.as_object().unwrap().keys().cloned()).join(",");
        assert_eq!(annotations[format!("resourcetemplate.karmada.io/managed-{section}")], keys);
    }
    assert!(hub.flotilla(&["unjoin", "go", "--keep-workloads"]).err().contains("karmada-agent would delete"));

    let finalizers = ["karmada.io/endpointslice-controller", "karmada.io/mcs-endpointslice-dispatch-controller"];
    hub.create(&json!({
        "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "spec": {"workload": {}, "suspendDispatching": true},
        "metadata": {"name": "report", "namespace": "karmada-es-go", "finalizers": finalizers},
    }));
    hub.flotilla(&["unjoin", "go", "--force", "--wait=0s"]).ok();
}
