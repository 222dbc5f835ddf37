//! Moving what runs in real members under a hub: every object keeps its UID, and every pod keeps running.

mod accounts;
mod from_karmada;
mod one_by_one;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::scene::{CLUSTERS, Scene, arrives, leaves, merged, namespace};
use crate::harness::{Api, Hub, Members, Output, Process, eventually, path_of, run, scratch, unique};

const SHOP: &str = include_str!("shop.yaml");
const PODS: usize = 3;
const KINDS: &str = "deploy,sts,rs,controllerrevisions,pods,svc,ing,cm,secrets,sa,pvc,hpa";

/// Both members are joined, and only the first has the namespace.
fn scene() -> Scene {
    let scene = Scene { members: Members::lease(), hub: Hub::start(), ns: unique("legacy") };
    scene.members.iter().for_each(|member| scene.hub.join(member));
    scene.members[0].create(&merged(namespace(&scene.ns), json!({"metadata": {"labels": {"team": "shop"}}})));
    scene
}

/// With the shop running in the first member. The members are shared, so each test brings a node port of its own.
fn shop(port: &str) -> Scene {
    let scene = scene();
    scene.members[0].kubectl_with_input(&["apply", "-n", &scene.ns, "-f", "-"], &SHOP.replace("30061", port)).ok();
    runs(&scene.members[0], &scene.ns, PODS);
    scene
}

#[track_caller]
fn runs(member: &Api, ns: &str, count: usize) {
    eventually(&format!("{count} pods run"), || {
        let pods = member.get(&format!("/api/v1/namespaces/{ns}/pods")).unwrap();
        pods["items"].as_array().unwrap().iter().filter(|pod| pod["status"]["phase"] == "Running").count() == count
    });
}

/// The UID and the content of all that a namespace holds. A rollout would add a ReplicaSet or a revision.
fn inventory(member: &Api, ns: &str) -> BTreeMap<String, Value> {
    let list: Value = member.kubectl(&["get", KINDS, "-n", ns, "-o", "json"]).ok().parse().unwrap();
    let entry = |one: &Value| {
        let title = format!("{} {}", one["kind"], one["metadata"]["name"]);
        (title, json!([one["metadata"]["uid"], one["metadata"]["deletionTimestamp"], one["spec"], one["data"]]))
    };
    list["items"].as_array().unwrap().iter().map(entry).collect()
}

#[track_caller]
fn is_untouched(hub: &Hub, member: &Api, ns: &str, before: &BTreeMap<String, Value>) {
    hub.holds("nothing is replaced, changed or added", || {
        let now = inventory(member, ns);
        let changed: Vec<_> =
            now.iter().chain(before).filter(|(title, _)| now.get(*title) != before.get(*title)).collect();
        if changed.is_empty() { Ok(()) } else { Err(format!("{changed:?}")) }
    });
}

fn migrate(scene: &Scene, args: &[&str]) -> Output {
    scene.hub.flotilla(&[&["migrate", "--from", "cluster-1", "-n", &scene.ns], args].concat())
}

fn is_managed(copy: &Value) -> bool {
    copy["metadata"]["annotations"]["flotilla.io/applied"].is_string()
}

#[test]
fn a_migration_keeps_every_uid_and_pod_and_can_be_undone() {
    let scene = shop("30061");
    let (hub, [source, other], ns) = (&scene.hub, &*scene.members, &scene.ns);
    let before = inventory(source, ns);

    let plan = migrate(&scene, &["--to", "cluster-2", "--dry-run"]);
    for expected in ["adopt in cluster-1, create in cluster-2", "its StatefulSet makes it", "ingress controller"] {
        assert!(plan.stdout.contains(expected) && plan.stderr.contains("start empty"), "{plan:?}");
    }
    assert!(migrate(&scene, &[]).err().contains("give --yes"));
    assert!(migrate(&scene, &["--yes", "--exclude", "secret/typo"]).err().contains("matches nothing"));
    let wrong = ["--yes", "--cluster-kubeconfig", other.kubeconfig.to_str().unwrap()];
    assert!(migrate(&scene, &wrong).err().contains("not the cluster that is joined as cluster-1"));
    assert!(hub.get(&path_of(&namespace(ns))).is_none());

    let mut asked = Command::new(env!("CARGO_BIN_EXE_flotilla"));
    asked.env("KUBECONFIG", &hub.kubeconfig).args(["migrate", "--from", "cluster-1", "--to", "cluster-2", "-n", ns]);
    let progress = run(&mut asked, "y\n").ok();
    assert!(progress.contains("[9/9]"), "{progress}");
    is_untouched(&scene.hub, source, ns, &before);
    runs(other, ns, PODS);
    assert_eq!(other.get(&path_of(&namespace(ns))).unwrap()["metadata"]["labels"]["team"], "shop");
    let templates = scene.kubectl(&["get", KINDS, "-o", "name"]).ok();
    // The members' own pods are listed too.
    let templates = Vec::from_iter(templates.lines().filter(|name| !name.contains(".cluster-"))).join("\n");
    for left in ["replicaset", "pod/", "token", "data-db-0", "nginx"] {
        assert!(!templates.contains(left), "{templates}");
    }
    let ports = other.get(&path_of(&scene.service("web"))).unwrap()["spec"]["ports"].clone();
    assert!(ports[0]["nodePort"] == 30061 && ports[1]["nodePort"].is_number(), "{ports}");

    // The files that were applied to the member go on working on the hub, removals included.
    let settings = scene.config_map("settings");
    hub.kubectl_with_input(&["apply", "-n", ns, "-f", "-"], &SHOP.split("---").next().unwrap().replace("old:", "new:"))
        .ok();
    arrives(source, &settings, |copy| copy["data"] == json!({"mode": "live", "new": "1"}));

    let before = inventory(source, ns);
    scene.kubectl(&["delete", "deploy,sts,svc,ing,cm,secrets,sa,hpa", "--all"]).ok();
    for object in [&settings, &scene.deployment("web", 2), &scene.service("web")] {
        arrives(source, object, |copy| !is_managed(copy));
    }
    is_untouched(&scene.hub, source, ns, &before);
}

#[test]
fn a_migration_resumes_wherever_it_was_cut() {
    let scene = shop("30062");
    let (hub, source, ns) = (&scene.hub, &scene.members[0], &scene.ns);
    let (before, web) = (inventory(source, ns), scene.deployment("web", 2));

    // Killed as soon as it has written its first template. With the member cordoned, it cannot have finished.
    hub.flotilla(&["cordon", "cluster-1"]).ok();
    let mut written = hub.watch(&format!("/api/v1/namespaces/{ns}/configmaps?fieldSelector=metadata.name=settings"));
    let args = ["migrate", "--from", "cluster-1", "-n", ns, "--yes", "--kubeconfig", hub.kubeconfig.to_str().unwrap()];
    let mut first = Process::start(env!("CARGO_BIN_EXE_flotilla"), args);
    assert!(written.next().is_some(), "{}", first.log());
    first.kill();

    let stuck = migrate(&scene, &["--yes", "--timeout", "1s"]);
    assert!(!stuck.success && stuck.stderr.contains("running this again resumes"), "{stuck:?}");
    // As after a cut between the policy and this template.
    hub.delete(&path_of(&web));
    leaves(hub, &scene.binding(&web));
    hub.patch(&format!("{CLUSTERS}/cluster-1"), &json!({"spec": {"taints": null}}));
    assert!(migrate(&scene, &["--yes"]).ok().contains("[9/9]"));
    assert!(is_managed(&source.get(&path_of(&web)).unwrap()));
    is_untouched(&scene.hub, source, ns, &before);

    let specs = || scene.kubectl(&["get", "pp,deploy,sts", "-o", "jsonpath={..uid} {..generation}"]).ok();
    let settled = specs();
    assert!(!migrate(&scene, &["--yes"]).ok().contains("adopt in"));
    assert_eq!(specs(), settled);
}

#[test]
fn nothing_is_written_while_any_copy_would_change() {
    let scene = scene();
    let (hub, [source, other], ns) = (&scene.hub, &*scene.members, &scene.ns);
    let (web, secret) =
        (scene.deployment("web", 1), scene.object("v1", "Secret", "key", json!({"stringData": {"key": "east"}})));
    hub.create(&namespace(ns));
    arrives(other, &namespace(ns), |_| true);
    for object in [&web, &secret, &scene.config_map("claimed"), &scene.config_map("stale")] {
        source.create(object);
    }
    other.create(&merged(secret.clone(), json!({"stringData": {"key": "west"}})));
    hub.create(&scene.policy("rival", &[&scene.config_map("claimed")], json!({"priority": 5})));
    hub.create(&merged(scene.config_map("stale"), json!({"data": {"a": "2"}})));
    let rule = json!({"overriders": {"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]}});
    let mirror = json!({"spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "overrideRules": [rule]}});
    hub.create(&scene.object("policy.karmada.io/v1alpha1", "OverridePolicy", "mirror", mirror));

    let error = migrate(&scene, &["--to", "cluster-2", "--yes"]).err();
    for expected in [
        "Secret key: the template would change data.key in cluster-2",
        "Deployment web: the template, with its overrides, would change spec.template.spec.containers[main].image in cluster-1",
        "ConfigMap claimed: the PropagationPolicy rival would claim it",
        "ConfigMap stale: the template that the hub has already would change data.a in cluster-1",
    ] {
        assert!(error.contains(expected), "{expected}\n{error}");
    }
    assert!(!error.contains("ZWFzdA") && !error.contains("d2VzdA"), "{error}");
    assert_eq!(
        scene.kubectl(&["get", "pp,deploy,secrets", "-o", "name"]).ok(),
        "propagationpolicy.policy.karmada.io/rival\n"
    );
}

#[test]
fn an_export_becomes_clean_files_that_adopt_as_well() {
    let scene = shop("30063");
    let (hub, source, ns, directory) = (&scene.hub, &scene.members[0], &scene.ns, scratch("export"));
    let before = inventory(source, ns);
    let [export, from_export, from_member] =
        ["export.yaml", "a", "b"].map(|name| directory.join(name).display().to_string());
    let exported = source.kubectl(&["get", KINDS, "-n", ns, "-o", "yaml"]).ok();

    for (right, wrong, cause) in [
        ("nginx:1.27", "nginx:1.26", "would change spec.template.spec.containers[main].image"),
        ("kind: Ingress", "kind: Ingres", "is it misspelt?"),
        ("name: settings", "name: Settings", r#"ConfigMap "Settings" is invalid"#),
    ] {
        fs::write(&export, exported.replace(right, wrong)).unwrap();
        let error = migrate(&scene, &["-f", &export, "--yes"]).err();
        assert!(error.contains(cause), "{error}");
    }
    // As PowerShell's `>` writes it.
    let utf16: Vec<_> =
        format!("\u{feff}{}", exported.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(&export, utf16).unwrap();
    hub.flotilla(&["migrate", "--from", "cluster-1", "-f", &export, "-o", &from_export]).ok();
    migrate(&scene, &["-o", &from_member, "--cluster-kubeconfig", source.kubeconfig.to_str().unwrap()]).ok();
    run(Command::new("diff").args(["-r", &from_export, &from_member]), "").ok();

    let file =
        |name: &str| flotilla_api::codec::yaml_documents(&fs::read(directory.join("a").join(name)).unwrap()).unwrap();
    let mut written = flotilla_api::codec::yaml_documents(SHOP.replace("30061", "30063").as_bytes()).unwrap();
    written.iter_mut().for_each(|object| object["metadata"]["namespace"] = json!(ns));
    for name in ["deployment-web.yaml", "service-web.yaml", "ingress-web.yaml", "secrets/secret-password.yaml"] {
        assert!(written.contains(&file(name)[0]), "{name} is not as it was written: {}", file(name)[0]);
    }
    assert_eq!(fs::read_to_string(directory.join("a/secrets/.gitignore")).unwrap(), "*\n");
    fs::write(directory.join("b/service-web.yaml"), "edited").unwrap();
    assert!(migrate(&scene, &["-o", &from_member]).err().contains("service-web.yaml exists and differs"));

    assert!(hub.get(&path_of(&namespace(ns))).is_none());
    hub.kubectl(&["apply", "-R", "-f", &from_export]).ok();
    for object in
        file("deployment-web.yaml").iter().chain(&file("statefulset-db.yaml")).chain(&file("service-web.yaml"))
    {
        arrives(source, object, is_managed);
    }
    is_untouched(&scene.hub, source, ns, &before);
}
