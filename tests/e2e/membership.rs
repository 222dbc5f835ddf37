//! `join`, `unjoin` and `demo`.

use serde_json::json;

use crate::harness::scene::*;
use crate::harness::*;

fn file(api: &Api) -> &str {
    api.kubeconfig.to_str().unwrap()
}

#[test]
fn join_stores_a_token_of_the_hubs_own_and_the_cluster_reports_its_state() {
    let (members, hub) = (Members::lease(), Hub::start());
    let join =
        ["join", "east", "--cluster-kubeconfig", file(&members[0]), "--cluster-region=eu", "--cluster-zones=a,b"];
    hub.flotilla(&[&join[..], &["--dry-run"]].concat()).ok();
    assert_eq!(hub.get(&format!("{CLUSTERS}/east")), None);
    for _ in 0..2 {
        assert_eq!(hub.flotilla(&join).ok(), "cluster east is joined and ready\n");
    }
    let secret = hub.get("/api/v1/namespaces/flotilla-cluster/secrets/east").unwrap();
    let in_member = members[0].get("/api/v1/namespaces/flotilla-cluster/secrets/flotilla-east").unwrap();
    assert_eq!(secret["data"].as_object().unwrap().keys().collect::<Vec<_>>(), ["caBundle", "token"]);
    assert_eq!(secret["data"]["token"], in_member["data"]["token"]);

    let row = hub.kubectl(&["get", "clusters", "--no-headers"]).ok();
    assert!(
        matches!(row.split_whitespace().collect::<Vec<_>>()[..], ["east", version, "Push", "True", _] if version.starts_with("v1.34")),
        "{row}"
    );
    let cluster = eventually("its nodes are counted", || {
        hub.get(&format!("{CLUSTERS}/east")).filter(|east| east["status"]["nodeSummary"]["readyNum"] == 2)
    });
    assert_eq!((&cluster["spec"]["region"], &cluster["spec"]["zones"]), (&json!("eu"), &json!(["a", "b"])));
    assert!(cluster["status"]["resourceSummary"]["allocatable"]["cpu"].is_string());
    assert!(cluster["status"]["apiEnablements"].to_string().contains("\"Deployment\""));
}

#[test]
fn join_names_each_mix_up_and_changes_nothing() {
    let (members, hub) = (Members::lease(), Hub::start());
    hub.join(&members[0]);
    let (one, two, own) = (file(&members[0]), file(&members[1]), file(&hub));
    let tabbed = scratch("join").join("tabbed.yaml");
    std::fs::write(&tabbed, "users:\n\ttoken: s3cret\n").unwrap();
    let error = hub.flotilla(&["join", "east", "--cluster-kubeconfig", tabbed.to_str().unwrap()]).err();
    assert!(error.contains("line 2") && !error.contains("s3cret"), "{error}");
    for (name, member, as_hub, says) in [
        ("self", own, own, "cannot join itself"),
        ("twin", one, own, "already joined as cluster-1"),
        ("cluster-1", two, own, "another cluster is already joined as cluster-1"),
        ("east", own, two, "the kubeconfigs are swapped"),
        ("east", one, two, "is not a hub"),
        ("East", two, own, "lower-case"),
        ("east", "/no/such/file", own, "cannot read /no/such/file"),
    ] {
        let error = flotilla(&["join", name, "--cluster-kubeconfig", member, "--kubeconfig", as_hub]).err();
        assert!(error.contains(says), "{name}: {error}");
    }
    assert!(
        hub.flotilla(&["join", "east", "--cluster-kubeconfig", two, "--cluster-context=x"])
            .err()
            .contains("choose one of")
    );
    assert_eq!(hub.kubectl(&["get", "clusters", "-o", "name"]).ok().lines().count(), 1);
    assert_eq!(members[0].get("/api/v1/namespaces/flotilla-cluster/serviceaccounts/flotilla-twin"), None);
}

#[test]
fn unjoin_removes_the_copies_unless_told_to_keep_them_and_never_a_namespace() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    s.propagate(&[&conf], json!({}));
    s.members.iter().for_each(|member| drop(arrives(member, &conf, |_| true)));
    let wrong = s.hub.flotilla(&["unjoin", "cluster-1", "--cluster-kubeconfig", file(&s.members[1])]).err();
    assert!(wrong.contains("not the cluster that was joined"), "{wrong}");
    assert!(s.hub.kubectl(&["delete", "namespace", "karmada-es-cluster-1"]).err().contains("flotilla unjoin"));

    s.hub.flotilla(&["unjoin", "cluster-1", "--cluster-kubeconfig", file(&s.members[0])]).ok();
    assert_eq!(s.members[0].get(&path_of(&conf)), None);
    assert_eq!(s.members[0].get(&path_of(&namespace(&s.ns))).unwrap()["status"]["phase"], "Active");
    assert_eq!(s.members[0].get("/api/v1/namespaces/flotilla-cluster/serviceaccounts/flotilla-cluster-1"), None);
    eventually("the token is gone", || s.hub.get("/api/v1/namespaces/flotilla-cluster/secrets/cluster-1").is_none());

    s.hub.flotilla(&["unjoin", "cluster-2", "--keep-workloads"]).ok();
    let kept = s.members[1].get(&path_of(&conf)).unwrap();
    assert_eq!(
        (&kept["data"], &kept["metadata"]["labels"], &kept["metadata"]["annotations"]),
        (&conf["data"], &json!(null), &json!(null))
    );
}

#[test]
fn a_dead_cluster_can_be_unjoined_by_force() {
    let (hub, mut member) = (Hub::start(), Hub::start());
    hub.flotilla(&["join", "dead", "--cluster-kubeconfig", file(&member)]).ok();
    arrives(&member, &hub.create(&namespace("shop")), |_| true);
    member.process.kill();
    assert!(hub.flotilla(&["unjoin", "dead", "--wait=1s"]).err().contains("--force"));
    hub.flotilla(&["unjoin", "dead", "--wait=0s", "--force"]).ok();
    assert_eq!(hub.get("/api/v1/namespaces/karmada-es-dead"), None);
}

#[test]
fn the_demo_spreads_its_example_stays_up_and_leaves_nothing() {
    let mut demo = Process::start(env!("CARGO_BIN_EXE_flotilla"), ["demo"]);
    demo.wait_until(|demo| demo.log().contains("Ctrl-C"));
    let log = demo.log();
    assert!(log.contains("no pods run") && log.contains("6 replicas   4 replicas   2 replicas"), "{log}");
    let kubeconfig =
        std::path::Path::new(log.lines().find_map(|line| line.trim().strip_prefix("export KUBECONFIG=")).unwrap());
    assert_eq!(Api::new(kubeconfig).kubectl(&["get", "clusters"]).ok().matches("True").count(), 2);
    let hub = Api::new(kubeconfig);
    let has_pods = |wanted: [usize; 2]| {
        eventually(&format!("{wanted:?} pods run"), || {
            let pods = hub.kubectl(&["-n", "shop", "get", "pods"]).ok();
            let count =
                |cluster| pods.lines().filter(|line| line.contains(cluster) && line.contains("Running")).count();
            if [".east", ".west"].map(count) == wanted { Ok(()) } else { Err(pods) }
        })
    };
    // Each command that it suggests, in its order.
    let binary = env!("CARGO_BIN_EXE_flotilla");
    let suggested = log.lines().filter(|line| line.starts_with("  kubectl ") || line.starts_with("  flotilla "));
    for line in suggested.map(|line| line.replace("  flotilla ", &format!("{binary} "))) {
        match () {
            () if line.contains(" get pods") => has_pods([4, 2]),
            () if line.contains(" set image") || line.ends_with("=true") => {
                hub.kubectl(&["-n", "shop", "rollout", "status", "deployment/web"]).ok();
                eventually("the stages are at rest", || {
                    flotilla(&[
                        "rollout",
                        "status",
                        "-n",
                        "shop",
                        "deployment/web",
                        "--kubeconfig",
                        kubeconfig.to_str().unwrap(),
                    ])
                    .success
                });
            }
            () if line.contains(" explain") => has_pods([9, 0]),
            () => {}
        }
        let mut shell = std::process::Command::new("sh");
        shell.env("KUBECONFIG", kubeconfig).args(["-c", &line]);
        eventually(&line, || Some(run(&mut shell, "")).filter(|it| it.success));
    }
    eventually("the member is back", || hub.kubectl(&["get", "clusters"]).ok().matches("True").count() == 2);
    assert!(demo.terminate().success());
    assert!(!kubeconfig.exists());
}
