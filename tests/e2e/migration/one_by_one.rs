//! `flotilla promote` and `flotilla apply`.

use super::*;

#[test]
fn promote_adopts_one_object_and_what_it_needs() {
    let scene = shop("30064");
    let (hub, source, ns) = (&scene.hub, &scene.members[0], &scene.ns);
    let twice =
        json!({"env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}], "name": "main", "image": "nginx"});
    let odd = merged(scene.deployment("odd", 0), json!({"spec": {"template": {"spec": {"containers": [twice]}}}}));
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": ns}});
    let role = source.create(&role);
    source.create(&odd);
    eventually("its ReplicaSet is there", || inventory(source, ns).keys().any(|title| title.contains("odd-")));
    let before = inventory(source, ns);
    let promote = |args: &[&str]| hub.flotilla(&[&["promote", "-C", "cluster-1", "-n", ns], args].concat());

    assert!(promote(&["pod/db-0"]).err().contains("a controller made it"));
    assert!(promote(&["deploy/absent"]).err().contains("cluster-1 has no Deployment"));
    let printed: Value = promote(&["deployment.v1.apps", "web", "-o", "json"]).ok().parse().unwrap();
    assert_eq!([0, 1].map(|index| printed["items"][index]["kind"].clone()), ["PropagationPolicy", "Deployment"]);
    assert!(hub.get(&path_of(&namespace(ns))).is_none());

    promote(&["deployment", "web", "-d=true"]).ok();
    promote(&["deploy/odd"]).ok();
    promote(&["clusterrole", ns]).ok();
    let bound = scene.kubectl(&["get", "rb", "-o", "jsonpath={.items[*].metadata.name}"]).ok();
    assert_eq!(bound, "odd-deployment password-secret settings-configmap web-deployment web-serviceaccount");
    assert_eq!(arrives(source, &role, is_managed)["metadata"]["uid"], role["metadata"]["uid"]);
    is_untouched(&scene.hub, source, ns, &before);
    assert!(promote(&["cm/settings"]).err().contains("under another policy"));
}

#[test]
fn apply_writes_a_policy_for_each_object() {
    let scene = scene();
    let (hub, ns, file) = (&scene.hub, &scene.ns, scratch("apply").join("shop.yaml"));
    let (web, file) = (scene.deployment("web", 2), file.to_str().unwrap());
    fs::write(file, format!("{web}\n---\n{}", namespace(ns))).unwrap();
    let apply = |args: &[&str]| hub.flotilla(&[&["apply", "-f", file], args].concat());

    assert!(apply(&["--all-clusters", "--dry-run"]).ok().contains("deployment.apps/web created (dry run)"));
    assert!(apply(&["-C", "cluster-9"]).err().contains("no cluster is joined as cluster-9"));
    assert!(hub.get(&path_of(&namespace(ns))).is_none());
    apply(&["--all-clusters"]).ok();
    scene.replicas_become(&web, [Some(2), Some(2)]);
    let again = apply(&["--all-clusters"]).ok();
    assert_eq!(again.lines().filter(|line| line.ends_with(" unchanged")).count(), 3, "{again}");
    assert!(apply(&["-n", "default"]).err().contains("which -n is not"));

    // As a pipeline would, with rights in one namespace.
    let ci = format!("{file}.kubeconfig");
    hub.flotilla(&["kubeconfig", "--user", "ci", "-n", ns, "--role", "admin", "--out", &ci]).ok();
    fs::write(file, scene.deployment("web", 3).to_string()).unwrap();
    crate::harness::flotilla(&["apply", "-f", file, "-C", "cluster-2", "--kubeconfig", &ci]).ok();
    scene.replicas_become(&web, [None, Some(3)]);

    let other = scene.config_map("other");
    scene.propagate(&[&other], json!({}));
    arrives(hub, &other, |template| template["metadata"]["annotations"].is_object());
    let broken = merged(scene.deployment("broken", 1), json!({"spec": {"replica": 1}}));
    fs::write(file, format!("{broken}\n---\n{other}")).unwrap();
    let error = apply(&["--all-clusters"]).err();
    assert!(
        error.contains("Deployment broken") && error.contains("spec.replica") && error.contains("places it"),
        "{error}"
    );
    assert_eq!(scene.kubectl(&["get", "pp", "-o", "name"]).ok().lines().count(), 2);
}
