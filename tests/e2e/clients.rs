//! What people do all day with real kubectl and helm, on a hub with no members.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Hub, Output, run, scratch};

const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";

fn deployment(replicas: u32, variables: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      containers: [{{name: main, image: 'nginx:1', env: [{variables}]}}]
"
    )
}

/// Runs kubectl with the words of `line`, and `input` on its standard input.
#[track_caller]
fn kubectl(hub: &Hub, line: &str, input: &str) -> Output {
    hub.kubectl_with_input(&line.split(' ').collect::<Vec<_>>(), input)
}

#[track_caller]
fn assert_has(text: String, parts: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(squeezed.contains(part), "{part:?} is not in:\n{text}"));
}

#[test]
fn apply_keeps_what_others_set_and_upgrades_to_the_server_side() {
    let hub = Hub::start();
    let variables = || kubectl(&hub, "get deploy web -o jsonpath={..containers[0].env[*].name}", "").ok();
    hub.apply(&deployment(2, "{name: A}, {name: B}"));
    kubectl(&hub, "set env deploy/web OTHER=1", "").ok();

    let next = deployment(3, "{name: B}");
    let diff = kubectl(&hub, "diff -f -", &next);
    assert!(!diff.success);
    assert_has(diff.stdout, &["- replicas: 2 + replicas: 3", "- - name: A"]);
    assert_eq!(variables(), "A B OTHER");
    hub.apply(&next);
    assert_eq!(variables(), "B OTHER");
    assert_eq!(kubectl(&hub, "diff -f -", &next).ok(), "");
    let before = hub.get(WEB);
    hub.apply(&next);
    assert_eq!(hub.get(WEB), before);

    kubectl(&hub, "apply --server-side -f -", &deployment(4, "{name: C}")).ok();
    assert_eq!(variables(), "OTHER C");
    kubectl(&hub, "scale deploy/web --replicas=9", "").ok();
    let refusal = kubectl(&hub, "apply --server-side -f -", &deployment(4, "")).err();
    assert_has(refusal, &[r#"conflict with "kubectl" with subresource "scale""#, ".spec.replicas"]);
    kubectl(&hub, "apply --server-side --force-conflicts -f -", &deployment(4, "")).ok();
    assert_eq!(hub.get(WEB).unwrap()["spec"]["replicas"], 4);
}

#[test]
fn a_mistake_is_named_by_its_field() {
    let hub = Hub::start();
    let misspelt = deployment(1, "").replace("replicas", "replica");
    assert_has(kubectl(&hub, "apply -f -", &misspelt).err(), &[r#"unknown field "spec.replica""#]);
    let repeated = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {}, "data": {}}"#;
    let strictly = "create --raw /api/v1/namespaces/default/configmaps?fieldValidation=Strict -f -";
    assert_has(kubectl(&hub, strictly, repeated).err(), &[r#"duplicate field "data""#]);
    assert_has(
        kubectl(&hub, "create --validate=warn --dry-run=server -f -", &misspelt).stderr,
        &["Warning: unknown field"],
    );
    assert_eq!(kubectl(&hub, "create --validate=ignore -f -", &misspelt).stderr, "");

    let unquoted = deployment(1, "{name: PORT, value: 80}");
    assert_has(kubectl(&hub, "apply -f -", &unquoted).err(), &["env[0].value must be a string"]);
    let relabelled = deployment(1, "").replace("app: web", "app: other");
    assert_has(kubectl(&hub, "apply -f -", &relabelled).err(), &["spec.selector", "field is immutable"]);
}

#[test]
fn explain_edit_describe_and_events_work() {
    let hub = Hub::start();
    assert_has(
        kubectl(&hub, "explain deployment.spec.strategy", "").ok(),
        &["rollingUpdate <RollingUpdateDeployment>"],
    );
    assert_has(kubectl(&hub, "explain pp.spec.placement --recursive", "").ok(), &["clusterNames <[]string>"]);

    hub.apply(&deployment(2, ""));
    let mut edit = Command::new("kubectl");
    edit.args(["edit", "deploy/web"])
        .env("KUBECONFIG", &hub.kubeconfig)
        .env("KUBE_EDITOR", "sed -i -e s/nginx:1/nginx:2/");
    run(&mut edit, "").ok();
    kubectl(&hub, "expose deploy/web --port=80", "").ok();
    kubectl(&hub, "autoscale deploy/web --max=5", "").ok();
    assert_has(
        kubectl(&hub, "get all -o wide", "").ok(),
        &[
            "READY UP-TO-DATE AVAILABLE AGE CONTAINERS",
            "main nginx:2 app=web",
            "service/web ClusterIP",
            "cpu: <unknown>/80%",
        ],
    );

    let uid = hub.get(WEB).unwrap()["metadata"]["uid"].take();
    for (name, reason) in [("web", "Mine"), ("other", "Theirs")] {
        hub.create(&json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": name, "namespace": "default"}, "reason": reason,
            "involvedObject": {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "name": name, "uid": uid},
        }));
    }
    for command in ["describe deploy web", "events --for deploy/web"] {
        let text = kubectl(&hub, command, "").ok();
        assert!(text.contains("Mine") && !text.contains("Theirs"), "{text}");
    }
    assert_has(
        kubectl(&hub, "describe svc,hpa,ns,sa", "").ok(),
        &["Type: ClusterIP", "Max replicas: 5", "Status: Active"],
    );
}

#[test]
fn wait_and_rollout_status_follow_the_status() {
    let hub = Hub::start();
    hub.apply(&deployment(1, ""));
    assert_has(kubectl(&hub, "rollout status deploy/web --watch=false", "").ok(), &["Waiting"]);
    let commands =
        ["rollout status deploy/web", "wait deploy/web --for=condition=Available", "wait cm/late --for=create"];
    std::thread::scope(|scope| {
        let waits = commands.map(|command| scope.spawn(|| kubectl(&hub, command, "").ok()));
        let status = json!({
            "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
            "conditions": [{"type": "Available", "status": "True"}],
        });
        hub.patch(&format!("{WEB}/status"), &json!({"status": status}));
        kubectl(&hub, "create configmap late", "").ok();
        for (wait, outcome) in waits.into_iter().zip(["successfully rolled out", "condition met", "condition met"]) {
            assert_has(wait.join().unwrap(), &[outcome]);
        }
    });
    kubectl(&hub, "rollout restart deploy/web", "").ok();
    assert_has(kubectl(&hub, "rollout status deploy/web --watch=false", "").ok(), &["spec update to be observed"]);
    kubectl(&hub, "delete deploy/web --wait", "").ok();
    assert_eq!(hub.get(WEB), None);
}

#[test]
fn helm_installs_upgrades_rolls_back_and_uninstalls() {
    let (hub, chart) = (Hub::start(), scratch("chart"));
    fs::create_dir(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: web\nversion: 1.0.0\n").unwrap();
    fs::write(chart.join("templates/web.yaml"), deployment(1, " {name: {{ .Values.variable }} } ")).unwrap();
    let chart = chart.to_str().unwrap();
    let variables = || hub.get(WEB).map(|web| web["spec"]["template"]["spec"]["containers"][0]["env"].clone());

    for variable in ["A", "B"] {
        hub.helm(&["upgrade", "--install", "web", chart, "--set", &format!("variable={variable}")]).ok();
        assert_eq!(variables(), Some(json!([{"name": variable}])));
    }
    hub.helm(&["rollback", "web", "1"]).ok();
    assert_eq!(variables(), Some(json!([{"name": "A"}])));
    assert_has(hub.helm(&["history", "web"]).ok(), &["Rollback to 1"]);
    hub.helm(&["uninstall", "web"]).ok();
    assert_eq!(variables(), None);
}
