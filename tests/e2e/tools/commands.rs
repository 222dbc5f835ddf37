//! flotilla's own commands, and `kubectl rollout`.

use super::*;

#[test]
fn a_team_can_explain_plan_and_diff_and_learns_no_secret_of_the_hub() {
    let s = Scene::new(Backend::Embedded);
    let (web, key) = (s.deployment("web", 2), s.object("v1", "Secret", "key", json!({"stringData": {"a": "ours"}})));
    let mut policy =
        merged(everything(&s), json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}}));
    policy["spec"]["resourceSelectors"][0]["namespace"] = s.ns.clone().into();
    policy["spec"]["driftPolicy"] = "Report".into();
    for object in [&policy, &overriding(&s, "fewer", "/spec/replicas", 1), &web, &key] {
        s.hub.create(object);
    }
    arrives(&s.hub, &web, is_rolled_out);
    let (dev, reader) = (team(&s, "edit"), team(&s, "view"));
    let told = words(flotilla_as(&reader, &["explain", "deploy/web"]).ok());
    for part in
        ["ClusterPropagationPolicy all claims it", "cluster-1 kept 2", "1 of 1 pods are ready; overridden by fewer"]
    {
        assert!(told.contains(part), "{part}: {told}");
    }
    let kustomization = "{resources: [web.json], namePrefix: new-}";
    let overlay = directory(&[("kustomization.yaml", kustomization), ("web.json", &web.to_string())]);
    let planned = flotilla_as(&dev, &["plan", "-k", overlay.to_str().unwrap()]).ok();
    assert!(planned.contains("new-web") && planned.contains("cluster-2"), "{planned}");
    assert_eq!(flotilla_as(&dev, &["diff"]).ok(), "4 of 4 copies match.\n");

    s.members[0].patch(&path_of(&key), &json!({"stringData": {"a": "the member's"}}));
    assert!(flotilla_as(&dev, &["diff", "secret/key"]).stdout.contains("data.a"));
    let view = |path: &str| format!("/apis/view.flotilla.io/v1/namespaces/{}/{path}", s.ns);
    let copy = view("copies/key-secret?cluster=cluster-1&live=true");
    assert_ne!(dev.get(&copy).unwrap()["live"]["data"], s.members[0].get(&path_of(&key)).unwrap()["data"]);
    assert_eq!(reader.send("GET", &copy, JSON, "").code, 403);
    let clusters = reader.send("GET", &view("surroundings/clusters.cluster.karmada.io"), JSON, "").text;
    assert!(clusters.contains("cluster-1") && !clusters.contains("127.0.0.1") && !clusters.contains("secretRef"));
    assert_eq!(reader.get(&view("surroundings/secrets")), None);

    s.hub.create(&overriding(&s, "wrong", "/spec/no/such/field", 1));
    arrives(&s.hub, &s.binding(&web), |binding| condition(binding, "Rendered")["status"] == "False");
    let stale = flotilla_as(&dev, &["diff", "deploy/web"]);
    assert!(!stale.success && stale.stdout.contains("in cluster-2: stale: changes are held back"), "{}", stale.stdout);
    assert!(words(flotilla_as(&reader, &["explain", "deploy/web"]).ok()).contains("cluster-2 stale"));
}

#[test]
fn a_statefulset_and_a_daemonset_have_a_history_to_go_back_in() {
    let s = Scene::new(Backend::Embedded);
    for kind in ["StatefulSet", "DaemonSet"] {
        let mut workload = merged(s.deployment("db", 0), json!({"kind": kind, "spec": {"replicas": null}}));
        workload["spec"]["template"]["spec"]["nodeSelector"] = json!({"none": "has-this"});
        s.propagate(&[&workload], json!({}));
        let (name, runs) = (format!("{kind}/db"), |image: &str| {
            arrives(&s.members[0], &workload, |it| it["spec"]["template"]["spec"]["containers"][0]["image"] == image)
        });
        runs("nginx:1.27");
        ["main=nginx:2", "main=nginx:3"].iter().for_each(|image| drop(s.kubectl(&["set", "image", &name, image]).ok()));
        for (flag, image) in [("--to-revision=0", "nginx:2"), ("--to-revision=1", "nginx:1.27")] {
            s.kubectl(&["rollout", "undo", &name, flag]).ok();
            runs(image);
        }
        let history = words(s.kubectl(&["rollout", "history", &name]).ok());
        assert!(history.ends_with("3 <none> 4 <none> 5 <none>"), "{history}");
    }
}

#[test]
fn join_kubeconfig_version_and_get_take_what_their_kubectl_twins_do() {
    let (hub, members) = (Hub::start(), Members::lease());
    let join = ["join", "east", "--cluster-kubeconfig", members[0].kubeconfig.to_str().unwrap()];
    hub.flotilla(&[&join[..], &["--labels", "env=prod,tier=a", "--cordon"]].concat()).ok();
    hub.flotilla(&[&join[..], &["--labels", "tier=b"]].concat()).ok();
    let columns = "custom-columns=NAME:.metadata.name,TAINTS:.spec.taints[*].key,NONE:.gone";
    let shown = words(hub.flotilla(&["get", "clusters", "-o", columns]).ok());
    assert_eq!(shown, "NAME TAINTS NONE east cluster.karmada.io/unschedulable <none>");
    assert!(
        words(hub.flotilla(&["get", "clusters", "-L", "env,tier", "--sort-by=.metadata.name"]).ok())
            .ends_with("prod b")
    );
    let template = r#"jsonpath={range .items[*]}{.metadata.name}{"\n"}{end}"#;
    assert_eq!(
        hub.flotilla(&["get", "nodes", "-o", template, "--field-selector=metadata.name=node-1"]).ok(),
        "node-1\n"
    );

    let version = hub.flotilla(&["version"]).ok();
    assert!(version.starts_with("Client Version: ") && version.contains("Server Version: v1.34"), "{version}");
    assert_eq!(flotilla(&["version"]).ok().lines().count(), 1);
    for (flags, has_nodes) in [(&["--cluster", "east"][..], true), (&["--global-proxy"], false)] {
        let file = scratch("proxied").join("kubeconfig");
        eventually("the proxy answers", || {
            hub.flotilla(&[&["kubeconfig", "--out", file.to_str().unwrap()], flags].concat()).success
        });
        assert!(Api::new(&file).kubectl(&["version"]).ok().contains("Server Version"));
        assert_eq!(Api::new(&file).kubectl(&["get", "nodes"]).ok().contains("node-1"), has_nodes);
    }
}
