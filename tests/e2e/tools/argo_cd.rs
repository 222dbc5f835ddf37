//! Argo CD's controller and repository server, with the hub as their destination. A second hub holds Argo's own objects.

use std::process::Command;
use std::time::Duration;

use super::*;

const ARGO: &str = "argoproj.io/v1alpha1";

fn own(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "default", "labels": {"app.kubernetes.io/part-of": "argocd"}});
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), fields)
}

/// Returns its processes, and the port of its Redis.
fn start(home: &Hub, destination: &Hub) -> ([Process; 3], String) {
    for kind in ["Application", "AppProject", "ApplicationSet"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}]);
        let names = json!({
            "metadata": {"name": format!("{plural}.argoproj.io")},
            "spec": {"names": {"kind": kind, "plural": plural}, "versions": versions},
        });
        establish(home, &merged(definition("argoproj.io", json!({})), names));
    }
    let config: Value =
        serde_json::from_str(&destination.kubectl(&["config", "view", "--raw", "-o", "json"]).ok()).unwrap();
    let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
    let tls = json!({"tlsClientConfig": {
        "caData": cluster["certificate-authority-data"], "certData": user["client-certificate-data"], "keyData": user["client-key-data"],
    }});
    let hub = json!({
        "metadata": {"labels": {"argocd.argoproj.io/secret-type": "cluster"}},
        "stringData": {"name": "hub", "server": destination.url(), "config": tls.to_string()},
    });
    let anywhere = json!({"spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}});
    home.create(&own("v1", "ConfigMap", "argocd-cm", json!({"data": {"cluster.inClusterEnabled": "false"}})));
    home.create(&own("v1", "Secret", "argocd-secret", json!({"stringData": {"server.secretkey": "for-tests"}})));
    home.create(&own("v1", "Secret", "hub", hub));
    home.create(&own(ARGO, "AppProject", "default", anywhere));

    let (files, [redis, repository]) = (scratch("argo"), [free_port(), free_port()]);
    let part = |name: &str, flags: String| {
        let paths = ["TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_PLUGINSOCKFILEPATH"];
        let line = format!(
            "KUBECONFIG={} ARGOCD_GPG_ENABLED=false ARGOCD_BINARY_NAME=argocd-{name} argocd {flags} \
             --redis 127.0.0.1:{redis} --redis-compress none --metrics-port {}",
            home.kubeconfig.display(),
            free_port()
        );
        let paths = paths.map(|name| format!("{name}={}", files.display()));
        Process::start("env", paths.iter().map(String::as_str).chain(line.split(' ')))
    };
    let store = Process::start("redis-server", ["--bind", "127.0.0.1", "--port", &redis.to_string(), "--save", ""]);
    let mut server =
        part("repo-server", format!("--address 127.0.0.1 --metrics-address 127.0.0.1 --port {repository}"));
    server.wait_until(|_| std::net::TcpStream::connect(("127.0.0.1", repository)).is_ok());
    let flags = format!("--namespace default --repo-server 127.0.0.1:{repository} --persist-resource-health");
    ([store, server, part("application-controller", flags)], redis.to_string())
}

#[test]
fn it_is_healthy_only_when_every_member_is_and_its_tree_has_the_pods() {
    let (s, home) = (Scene::new(Backend::Embedded), Hub::start());
    let (web, split) = (s.deployment("web", 1), s.deployment("split", 3));
    let repository = directory(&[("all.yaml", &yaml(&[&web, &split, &s.service("web"), &everything(&s)]))]);
    s.hub.create(&s.policy("split", &[&split], weighted([2, 1])));
    for line in ["init -q -b main", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm first"] {
        run(Command::new("git").current_dir(&repository).args(line.split(' ')), "").ok();
    }
    let (_processes, redis) = start(&home, &s.hub);
    let spec = json!({
        "project": "default", "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
        "source": {"repoURL": format!("file://{}", repository.display()), "targetRevision": "main", "path": "."},
        "destination": {"server": s.hub.url(), "namespace": s.ns},
    });
    let finalizers = json!({"finalizers": ["resources-finalizer.argocd.argoproj.io"]});
    let app = home.create(&own(ARGO, "Application", "shop", json!({"metadata": finalizers, "spec": spec})));
    let becomes = |health: &str, pods: [usize; 2]| {
        eventually_within(Duration::from_secs(120), &format!("it is {health}, with {pods:?} pods"), || {
            let redis = |args: &[&str]| run(Command::new("redis-cli").args(["-p", &redis]).args(args), "").ok();
            let tree = redis(&["get", redis(&["keys", "app|resources-tree|*"]).trim()]);
            let tree: Value = serde_json::from_str(&tree).unwrap_or_default();
            let nodes = || tree["nodes"].as_array().into_iter().flatten().filter(|node| node["kind"] == "Pod");
            let count = |cluster| nodes().filter(|pod| pod["name"].as_str().unwrap().ends_with(cluster)).count();
            let status = home.get(&path_of(&app)).unwrap()["status"].take();
            let found =
                (&status["sync"]["status"], &status["health"]["status"], [".cluster-1", ".cluster-2"].map(count));
            if found == (&json!("Synced"), &json!(health), pods) { Ok(()) } else { Err((found.2, status.to_string())) }
        });
    };
    becomes("Healthy", [3, 2]);
    let broken = s.hub.create(&breaking(&s));
    becomes("Progressing", [3, 3]);
    s.hub.delete(&path_of(&broken));
    becomes("Healthy", [3, 2]);
    home.delete(&path_of(&app));
    eventually_within(Duration::from_secs(120), "the application has gone", || home.get(&path_of(&app)).is_none());
    leaves(&s.members[1], &web);
}
