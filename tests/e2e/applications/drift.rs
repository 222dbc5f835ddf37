//! What a policy may do about drift, and `flotilla diff`.

use serde_json::json;

use super::converged::one_of_each_kind;
use super::*;
use crate::harness::{Backend, Hub, Output};

#[test]
fn reported_drift_is_shown_and_left_until_the_manifest_or_the_policy_changes() {
    let mut s = Scene::new(Backend::Embedded);
    let (web, conf) = (s.deployment("web", 1), s.config_map("conf"));
    let policy = s.propagate(&[&web, &conf], json!({"driftPolicy": "Report"}));
    [&web, &conf].into_iter().for_each(|template| drop(fully_applied(&s, template)));
    drift_becomes(&s, &web, "");

    s.members[0].kubectl(&["-n", &s.ns, "set", "image", "deploy/web", "main=by-hand"]).ok();
    s.members[1].delete(&path_of(&conf));
    let field = "spec.template.spec.containers[main].image";
    drift_becomes(&s, &web, &format!("cluster cluster-1: {field}"));
    drift_becomes(&s, &conf, "cluster cluster-2: the copy was deleted");
    assert!(warning(&s, &web, "Drifted").contains(field));
    s.hub.restart();
    let expected = format!(
        "ConfigMap {0}/conf in cluster-2: missing\nDeployment {0}/web in cluster-1:\n  {field}\n    \
         hub:    \"nginx:1.27\"\n    member: \"by-hand\"\n",
        s.ns
    );
    assert!(diff_becomes(&s, &[], &expected).err().contains("2 of 4 copies differ"));
    assert_eq!(diff(&s, &["deploy/web", "--cluster=cluster-2"]).ok(), "1 of 1 copies match.\n");
    s.hub.holds("nothing is mended", || {
        image(&s.members[0].get(&path_of(&web)).unwrap()) == "by-hand" && s.members[1].get(&path_of(&conf)).is_none()
    });

    s.hub.patch(&path_of(&conf), &json!({"data": {"a": "2"}}));
    arrives(&s.members[1], &conf, |copy| copy["data"]["a"] == "2");
    drift_becomes(&s, &conf, "");
    s.hub.patch(&path_of(&policy), &json!({"spec": {"driftPolicy": "Mend"}}));
    arrives(&s.members[0], &web, |copy| image(copy) == "nginx:1.27");
    arrives(&s.hub, &s.binding(&web), |binding| condition(binding, "Drifted").is_null());
}

#[test]
fn a_secret_that_is_only_created_is_never_updated_and_its_values_are_never_shown() {
    let s = Scene::new(Backend::Embedded);
    let [first, second, local] = ["Zmlyc3Q=", "c2Vjb25k", "bG9jYWw="];
    let secret = s.object("v1", "Secret", "db", json!({"data": {"password": first}}));
    s.members[1].create(&merged(secret.clone(), json!({"data": {"password": local, "own": local}})));
    s.propagate(&[&secret], json!({"driftPolicy": "CreateOnly", "conflictResolution": "Overwrite"}));
    drift_becomes(&s, &secret, "cluster cluster-2: data.own, data.password");
    arrives(&s.members[0], &secret, |_| true);
    s.hub.patch(&path_of(&secret), &json!({"data": {"password": second}}));
    drift_becomes(&s, &secret, "cluster cluster-1: data.password; cluster cluster-2: data.own, data.password");
    assert_eq!([0, 1].map(|n| s.members[n].get(&path_of(&secret)).unwrap()["data"]["password"].take()), [first, local]);
    for format in ["text", "json"] {
        let shown = eventually("the members can be read", || {
            let Output { stdout, stderr, .. } = diff(&s, &["secret/db", "-o", format]);
            if stderr.contains("2 of 2 copies differ") { Ok(stdout + &stderr) } else { Err(stdout) }
        });
        assert!(shown.contains("data.own") && ![first, second, local].iter().any(|it| shown.contains(it)), "{shown}");
    }

    s.members[0].delete(&path_of(&secret));
    arrives(&s.members[0], &secret, |copy| copy["data"]["password"] == second);
    s.hub.delete(&path_of(&secret));
    s.members.iter().for_each(|member| leaves(member, &secret));
}

#[test]
fn only_what_is_identical_is_adopted() {
    let s = Scene::new(Backend::Embedded);
    let (web, service) = (s.deployment("web", 1), s.service("web"));
    // Adopting this one would take the field away, and restart its pods.
    let more = json!({"spec": {"template": {"spec": {"hostname": "own"}}}});
    let (same, other) = (s.members[0].create(&web), s.members[1].create(&merged(web.clone(), more)));
    let address = s.members[0].create(&service)["spec"]["clusterIP"].take();
    s.propagate(&[&web, &service], json!({"adoptIfIdentical": true}));
    let is_managed = |copy: &Value| copy["metadata"]["labels"]["karmada.io/managed"] == "true";
    let adopted = arrives(&s.members[0], &web, is_managed);
    assert_eq!((&adopted["metadata"]["uid"], &adopted["spec"]), (&same["metadata"]["uid"], &same["spec"]));
    assert_eq!(arrives(&s.members[0], &service, is_managed)["spec"]["clusterIP"], address);
    assert!(warning(&s, &web, "SyncFailed").contains("no longer differs in spec.template.spec.hostname"));
    let left = s.members[1].get(&path_of(&web)).unwrap();
    assert!(!is_managed(&left) && left["spec"] == other["spec"]);
    let expected = "spec.template.spec.hostname\n    hub:    (not set)\n    member: \"own\"\n";
    diff_becomes(&s, &["deploy/web"], &format!("Deployment {}/web in cluster-2:\n  {expected}", s.ns));
}

#[test]
fn nothing_is_sent_to_an_agent_that_would_mend_what_is_only_to_be_created() {
    let hub = Hub::start();
    let cluster = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "go"}});
    hub.create(&merged(cluster, json!({"spec": {"syncMode": "Pull"}})));
    let ready = flotilla_api::condition::Condition::new("Ready", true, "ClusterReady", "");
    let apis = json!([{"groupVersion": "v1", "resources": [{"name": "secrets", "kind": "Secret"}]}]);
    hub.patch(&format!("{CLUSTERS}/go/status"), &json!({"status": {"conditions": [ready], "apiEnablements": apis}}));
    hub.kubectl(&["create", "secret", "generic", "db"]).ok();
    hub.create(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
        "metadata": {"name": "db", "namespace": "default"},
        "spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret"}], "driftPolicy": "CreateOnly"},
    }));
    eventually("the binding says why", || {
        hub.kubectl(&["get", "rb", "-oyaml"]).ok().contains("DriftPolicyUnsupported")
    });
    assert!(!hub.kubectl(&["get", "works", "-A"]).ok().contains("Secret"));
}

#[test]
fn what_members_fill_in_is_no_drift_for_any_kind() {
    let s = Scene::new(Backend::Embedded);
    let templates = one_of_each_kind(&s);
    s.hub.create(&overriding(&s, "o", &templates[0], "cluster-2", plaintext("add", "/spec/minReadySeconds", 0)));
    s.propagate(&Vec::from_iter(&templates), json!({"driftPolicy": "Report"}));
    templates.iter().for_each(|template| drop(fully_applied(&s, template)));
    arrives(&s.hub, &templates[0], is_rolled_out);
    diff_becomes(&s, &[], &format!("{0} of {0} copies match.\n", templates.len() * 2)).ok();
    templates.iter().for_each(|template| drift_becomes(&s, template, ""));
}

#[track_caller]
fn drift_becomes(s: &Scene, template: &Value, message: &str) {
    let status = if message.is_empty() { "False" } else { "True" };
    arrives(&s.hub, &s.binding(template), |binding| {
        let drifted = condition(binding, "Drifted");
        drifted["status"] == status && drifted["message"] == message
    });
}

#[track_caller]
fn diff(s: &Scene, args: &[&str]) -> Output {
    s.hub.flotilla(&[&["diff", "-n", &s.ns], args].concat())
}

#[track_caller]
fn diff_becomes(s: &Scene, args: &[&str], expected: &str) -> Output {
    eventually(expected, || match diff(s, args) {
        output if output.stdout == expected => Ok(output),
        output => Err(output.stdout + &output.stderr),
    })
}
