//! `flotilla plan --lose` and its metric, checked against what happens when the member really stops.

use serde_json::{Value, json};

use crate::harness::scene::{CLUSTERS, Scene, arrives, condition, merged, on, weighted};
use crate::harness::{JSON, eventually, path_of};

fn outcomes(s: &Scene) -> (bool, Value) {
    let output = s.hub.flotilla(&["plan", "--lose", "region=eu", "-o", "json"]);
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let entry = |finding: &Value| (finding["name"].as_str().unwrap().to_owned(), finding["outcome"].clone());
    (output.success, report["findings"].as_array().unwrap().iter().map(entry).collect())
}

fn shows(s: &Scene, series: &str) {
    eventually(series, || s.hub.send("GET", "/metrics", JSON, "").text.lines().any(|line| line == series));
}

#[test]
fn what_a_rehearsal_says_is_what_happens() {
    let mut s = Scene::on_empty_nodes(&["--cluster-failure-threshold=1s"]);
    s.hub.patch(&format!("{CLUSTERS}/cluster-1"), &json!({"spec": {"region": "eu"}}));
    let runs = |s: &Scene, workload: &Value, terms: Value, ready: i64| {
        s.propagate(&[workload], terms);
        arrives(&s.hub, workload, |it| it["status"]["readyReplicas"] == ready);
    };
    let [web, twin, pinned, db] = ["web", "twin", "pinned", "db"].map(|name| s.deployment(name, 2));
    runs(&s, &web, weighted([1, 1]), 2);
    runs(&s, &twin, json!({}), 2);
    assert_eq!(outcomes(&s), (false, json!({"web": "Stays", "twin": "RunsElsewhere"})));

    s.hub.create(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "down"},
        "spec": {
            "addOnConditions": [{"conditionType": "Ready", "operator": "NotIn", "statusValues": ["True"]}],
            "taints": [{"key": "down", "effect": "NoExecute"}],
        },
    }));
    let text = s.hub.flotilla(&["plan", "--lose", "cluster-1"]).ok();
    assert!(text.contains("cluster-1 (1) -> cluster-2 (+1)") && text.contains("Nothing would be lost"), "{text}");
    shows(&s, "flotilla_survives_cluster_loss 1");

    runs(&s, &pinned, on(&["cluster-1"]), 2);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let db = merged(db, json!({"spec": {"template": {"spec": {"volumes": volumes}}}}));
    runs(&s, &db, weighted([1, 1]), 2);
    let expected = json!({"web": "Moves", "twin": "RunsElsewhere", "pinned": "NowhereToGo", "db": "LosesData"});
    assert_eq!(outcomes(&s), (false, expected));
    assert!(s.hub.flotilla(&["plan", "--lose", "region=eu"]).err().contains("2 objects would be lost"));
    assert!(s.hub.flotilla(&["plan", "--lose", "region=ue"]).err().contains("no cluster matches region=ue"));
    assert!(s.hub.flotilla(&["plan", "--lose", "region=eu", "-n", "shop"]).err().contains("cannot be used with"));
    shows(&s, r#"flotilla_cluster_loss_objects{member_cluster="cluster-1",outcome="NowhereToGo"} 1"#);
    shows(&s, "flotilla_survives_cluster_loss 0");

    s.members[0].stop();
    arrives(&s.members[1], &web, |copy| copy["spec"]["replicas"] == 2);
    for (workload, reason) in [(&pinned, "NoReplacement"), (&db, "VolumeBound")] {
        arrives(&s.hub, &s.binding(workload), |it| condition(it, "EvictionBlocked")["reason"] == reason);
    }
    assert_eq!(s.members[1].get(&path_of(&twin)).unwrap()["spec"]["replicas"], 2);
}
