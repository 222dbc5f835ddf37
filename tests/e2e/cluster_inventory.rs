//! The multi-cluster standards: ClusterProfiles going out, and Cluster API's clusters coming in.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::scene::{CLUSTERS, arrives, condition, establish, leaves, merged, namespace};
use crate::harness::{Api, Hub, KubeApiserver, MERGE, Member, Members, Process, eventually, path_of, scratch, unique};

fn profile(name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "karmada-cluster"});
    json!({"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ClusterProfile", "metadata": metadata})
}

/// With its files inside it, as Cluster API writes one.
fn kubeconfig_of(member: &Member) -> Value {
    serde_json::from_str(&member.kubectl(&["config", "view", "--raw", "--flatten", "-o", "json"]).ok()).unwrap()
}

#[test]
fn a_profile_follows_its_cluster_and_leaves_what_is_others_alone() {
    let (members, hub) = (Members::lease(), Hub::start());
    let foreign = hub.create(&merged(profile("edge"), json!({"spec": {"clusterManager": {"name": "another"}}})));
    let edge = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "edge"}});
    hub.create(&merged(edge, json!({"spec": {"syncMode": "Pull"}})));
    hub.join(&members[0]);
    let (own, cluster) = (profile("cluster-1"), format!("{CLUSTERS}/cluster-1"));
    let found = arrives(&hub, &own, |it| condition(it, "ControlPlaneHealthy")["status"] == "True");
    assert_eq!(found["metadata"]["labels"]["x-k8s.io/cluster-manager"], found["spec"]["clusterManager"]["name"]);
    assert_eq!(found["status"]["version"]["kubernetes"], members[0].get("/version").unwrap()["gitVersion"]);

    // A reader with its own credential gets through with the address that the profile gives.
    let mut kubeconfig = kubeconfig_of(&members[0]);
    kubeconfig["clusters"][0]["cluster"] = found["status"]["accessProviders"][0]["cluster"].clone();
    let file = scratch("profile").join("kubeconfig");
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let id = Api::new(&file).get("/api/v1/namespaces/kube-system").unwrap()["metadata"]["uid"].take();
    assert_eq!(found["status"]["properties"][0], json!({"name": "cluster.clusterset.k8s.io", "value": id}));

    let theirs = json!({"name": "example.com/cost", "value": "3"});
    hub.patch(&format!("{}/status", path_of(&own)), &json!({"status": {"properties": [theirs]}}));
    hub.patch(&cluster, &json!({"metadata": {"labels": {"env": "prod"}}, "spec": {"region": "eu"}}));
    let settled = arrives(&hub, &own, |it| it["metadata"]["labels"]["env"] == "prod");
    let properties = settled["status"]["properties"].as_array().unwrap();
    assert!(properties.contains(&theirs) && properties.iter().any(|it| it["value"] == "eu"), "{settled}");
    // The published status passes the definition's own checks.
    hub.send("PUT", &format!("{}/status?dryRun=All", path_of(&own)), "application/json", settled.to_string()).ok();
    hub.patch(&cluster, &json!({"metadata": {"annotations": {"note": "no news"}}}));
    hub.holds("neither is written", || [&settled, &foreign].iter().all(|it| hub.get(&path_of(it)).unwrap() == **it));
    let renamed = json!({"spec": {"clusterManager": {"name": "mine"}}}).to_string();
    assert_eq!(hub.send("PATCH", &path_of(&own), MERGE, renamed).code, 422);

    hub.delete(&path_of(&own));
    arrives(&hub, &own, |it| condition(it, "Joined")["status"] == "True");
    hub.flotilla(&["unjoin", "cluster-1"]).ok();
    leaves(&hub, &own);
}

fn definition(version: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let served =
        |name| json!({"name": name, "served": name == version, "storage": name == "v1beta1", "schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "clusters.cluster.x-k8s.io"},
        "spec": {
            "group": "cluster.x-k8s.io", "scope": "Namespaced", "names": {"kind": "Cluster", "plural": "clusters"},
            "versions": [served("v1beta1"), served("v1beta2")],
        },
    })
}

#[test]
fn cluster_apis_clusters_join_when_ready_and_only_a_person_takes_one_out() {
    let (members, hub, management, ns) = (Members::lease(), Hub::start(), KubeApiserver::shared(), unique("capi"));
    let flags = ["join", "--cluster-api", management.kubeconfig.to_str().unwrap(), "-l", "fleet=shops"];
    let once = |more: &str| hub.flotilla(&[&flags[..], &[more]].concat());
    assert!(once("--once").err().contains("serves neither"));
    assert!(hub.flotilla(&["join", "east", "--once"]).err().contains("cannot be used with"));
    establish(management, &definition("v1beta1"));
    management.create(&namespace(&ns));
    let add = |name: &str, fleet: &str, kubeconfig: &Value, status: Value| {
        let metadata = json!({"name": format!("{name}-kubeconfig"), "namespace": ns});
        let data = json!({"value": BASE64_STANDARD.encode(kubeconfig.to_string())});
        management.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}));
        let metadata = json!({"name": name, "namespace": ns, "labels": {"fleet": fleet, "env": "prod"}});
        management.create(&json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Cluster", "metadata": metadata, "status": status}))
    };
    let joined = || {
        let list = hub.get(CLUSTERS).unwrap();
        Vec::from_iter(list["items"].as_array().unwrap().iter().map(|it| it["metadata"]["name"].clone()))
    };
    let ready = json!({"controlPlaneReady": true, "infrastructureReady": true});
    let [first, second] = [0, 1].map(|n| kubeconfig_of(&members[n]));
    let trace = scratch("plugin").join("ran");
    let mut with_plugin = second.clone();
    with_plugin["users"][0]["user"] =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]}});
    add("cluster-1", "shops", &first, ready.clone());
    add("plugin", "shops", &with_plugin, ready.clone());
    add("unselected", "labs", &second, ready.clone());
    let late = add("cluster-2", "shops", &second, json!({}));
    let dry = once("--dry-run");
    assert!(dry.stdout.contains("can be joined as cluster-1") && dry.stderr.contains("\"exec\""), "{dry:?}");
    assert!(!dry.success && joined().is_empty());

    let rest = ["--interval=1s", "--copy-labels=env", "--kubeconfig", hub.kubeconfig.to_str().unwrap()];
    let mut joiner = Process::start(env!("CARGO_BIN_EXE_flotilla"), [&flags[..], &rest].concat());
    joiner.wait_until(|it| it.log().contains("is joined as cluster-1"));
    assert_eq!(joined(), ["cluster-1"]);
    assert_eq!(hub.get(&format!("{CLUSTERS}/cluster-1")).unwrap()["metadata"]["labels"], json!({"env": "prod"}));

    management.patch(&path_of(&definition("v1beta1")), &definition("v1beta2"));
    let late = merged(late, json!({"apiVersion": "cluster.x-k8s.io/v1beta2"}));
    arrives(management, &late, |_| true);
    let initialized = json!({"controlPlaneInitialized": true, "infrastructureProvisioned": true});
    management.patch(&path_of(&late), &json!({"status": {"initialization": initialized}}));
    joiner.wait_until(|it| it.log().contains("is joined as cluster-2"));
    management.delete(&path_of(&late));
    hub.flotilla(&["unjoin", "cluster-1"]).ok();
    eventually("it has seen both", || ["stays joined", "stays out"].iter().all(|words| joiner.log().contains(words)));
    assert!(joiner.terminate().success());

    // As `clusterctl move` does, this gives the same member an object with another UID.
    let moved = merged(late, json!({"metadata": {"name": "cluster-1", "uid": null, "resourceVersion": null}}));
    management.delete(&path_of(&moved));
    management.create(&merged(moved, json!({"status": {"initialization": initialized}})));
    assert!(once("--once").stdout.contains("cluster-1 was unjoined, and stays out"));
    assert_eq!(joined(), ["cluster-2"]);
    assert!(!trace.exists(), "the plugin ran");
    management.delete(&path_of(&definition("v1beta2")));
}
