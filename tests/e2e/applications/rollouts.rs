//! Staged rollouts, with cluster-1 as the canary and cluster-2 as production.

use std::fs;

use serde_json::json;

use super::*;
use crate::harness::{
    BAD_IMAGE, Backend, Hub, JSON, Output, Process, PullAgent, collection_of, on_both_stores, scratch,
};

const OLD: &str = "nginx:1.27";
const NEW: &str = "nginx:1.28";

on_both_stores!(a_bad_image_stops_at_the_first_stage_and_undo_recovers);

fn a_bad_image_stops_at_the_first_stage_and_undo_recovers(backend: Backend) {
    let mut s = Scene::new(backend);
    // With one replica, the old pod keeps the Deployment available while the new one never starts.
    let web = s.deployment("web", 1);
    let policy = s.propagate(&[&web], stages(json!({}), json!({})));
    rollout(&s, &["status", "deploy/web"]).ok();
    let is_up = |copy: &Value| copy["status"]["availableReplicas"] == 1 && copy["status"]["replicas"] == 1;
    let [_, untouched] = [0, 1].map(|n| arrives(&s.members[n], &web, is_up));

    s.hub.patch(&path_of(&web), &with_image(BAD_IMAGE));
    reaches(&s, &web, |it| it["message"] == "stage canary waits for cluster-1: its old pods have not been replaced");
    s.hub.restart();
    s.hub.patch(&path_of(&policy), &json!({"spec": {"rollout": {"progressDeadlineSeconds": 1}}}));
    let failed = rollout(&s, &["status", "deployment", "web"]);
    assert!(failed.stdout.contains("Failed: cluster-1 was not healthy within 1 s"), "{}", failed.stdout);
    assert!(failed.err().contains("has failed"));
    assert!(warning(&s, &web, "RolloutFailed").contains("cluster-1"));
    assert!(s.kubectl(&["rollout", "status", "deploy/web", "--timeout=30s"]).err().contains("progress deadline"));
    let stalled = arrives(&s.hub, &web, |web| condition(web, "Stalled")["reason"] == "RolloutFailed");
    assert!(condition(&stalled, "Stalled")["message"].to_string().contains("cluster-1"));
    images_become(&s, &web, [BAD_IMAGE, OLD]);
    assert_eq!(s.members[1].get(&path_of(&web)).unwrap()["metadata"], untouched["metadata"]);

    assert!(rollout(&s, &["undo", "deploy/web", "--revision=3"]).err().contains("its revision is now 2"));
    assert!(rollout(&s, &["undo", "deploy/web", "--revision=2"]).ok().contains("back to revision 1"));
    arrives(&s.members[0], &web, |copy| image(copy) == OLD && is_up(copy) && copy["status"]["updatedReplicas"] == 1);
    s.hub.restart();
    assert!(rollout(&s, &["status", "deploy/web"]).err().contains("was undone"));
    images_stay(&s, &web, [OLD, OLD]);

    s.hub.patch(&path_of(&policy), &json!({"spec": {"rollout": {"progressDeadlineSeconds": null}}}));
    s.hub.patch(&path_of(&web), &with_image(NEW));
    s.kubectl(&["rollout", "status", "deploy/web", "--timeout=60s"]).ok();
    assert!(rollout(&s, &["status", "deploy/web", "--timeout=30s"]).ok().contains("revision 3: Complete"));
    images_become(&s, &web, [NEW, NEW]);
    rollout(&s, &["undo", "deploy/web"]).ok();
    images_become(&s, &web, [OLD, OLD]);
}

#[test]
fn a_later_stage_keeps_the_old_revision_through_drift_scaling_restarts_and_rescheduling() {
    let mut s = Scene::new(Backend::Embedded);
    let [old, new] = ["conf-1", "conf-2"].map(|name| s.hub.create(&s.config_map(name)));
    let web = merged(s.deployment("web", 1), using(OLD, "conf-1"));
    s.hub.create(&overriding(&s, "o", &web, "cluster-2", plaintext("add", "/spec/minReadySeconds", 0)));
    let policy = s.propagate(&[&web], merged(gated(), json!({"propagateDeps": true})));
    images_become(&s, &web, [OLD, OLD]);
    s.hub.patch(&path_of(&web), &using(NEW, "conf-2"));
    reaches(&s, &web, |it| it["phase"] == "AwaitingApproval");

    s.members[1].patch(&path_of(&web), &with_image("by-hand"));
    images_become(&s, &web, [NEW, OLD]);
    s.hub.patch(&path_of(&web), &json!({"spec": {"replicas": 2}}));
    s.replicas_become(&web, [Some(2), Some(2)]);
    s.hub.restart();
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1"])}));
    [&web, &old].into_iter().for_each(|object| leaves(&s.members[1], object));
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1", "cluster-2"])}));
    assert_eq!(image(&arrives(&s.members[1], &web, |_| true)), OLD);
    assert!(s.members[1].get(&path_of(&old)).is_some(), "the old revision came without its ConfigMap");

    let waiting = reaches(&s, &web, |it| it["phase"] == "AwaitingApproval");
    assert!(rollout(&s, &["approve", "deploy/web", "--stage=canary"]).err().contains("need approval: prod"));
    assert!(rollout(&s, &["approve", "deploy/web", "--revision=99"]).err().contains("its revision is now"));
    rollout(&s, &["pause", "deploy/web"]).ok();
    rollout(&s, &["approve", "deploy/web", "--stage=prod", &format!("--revision={}", waiting["revision"])]).ok();
    images_stay(&s, &web, [NEW, OLD]);
    assert!(rollout(&s, &["status"]).ok().contains("Paused"));
    rollout(&s, &["resume", "deploy/web"]).ok();
    rollout(&s, &["status", "deploy/web"]).ok();
    images_become(&s, &web, [NEW, NEW]);
    leaves(&s.members[1], &old);
    arrives(&s.members[1], &new, |_| true);
}

#[test]
fn an_override_is_staged_and_skips_the_clusters_that_it_does_not_change() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    let policy = s.propagate(&[&web], stages(json!({"soakSeconds": 3600}), json!({"requireApproval": true})));
    images_become(&s, &web, [OLD, OLD]);
    let new_image = plaintext("replace", "/spec/template/spec/containers/0/image", NEW);
    let change = s.hub.create(&overriding(&s, "o", &web, "cluster-2", new_image.clone()));
    assert_eq!(reaches(&s, &web, |it| it["phase"] == "AwaitingApproval")["clusters"][0]["state"], "Unchanged");
    images_stay(&s, &web, [OLD, OLD]);

    s.hub.patch(&path_of(&change), &json!({"spec": {"overrideRules": [{"overriders": new_image}]}}));
    reaches(&s, &web, |it| it["phase"] == "Soaking");
    let unseen = rollout(&s, &["approve", "deploy/web", "--stage=prod"]).err();
    let present = reaches(&s, &web, |_| true)["revision"].to_string();
    assert!(unseen.contains(&format!("was under way: look at it, and approve it with --revision {present}")));
    rollout(&s, &["approve", "deploy/web", "--stage=prod", "--revision", &present]).ok();
    assert!(rollout(&s, &["status", "deploy/web", "--timeout=1s"]).err().contains("not complete in time"));
    images_become(&s, &web, [NEW, OLD]);
    s.hub.patch(&path_of(&policy), &json!({"spec": {"rollout": null}}));
    images_become(&s, &web, [NEW, NEW]);
    assert!(rollout(&s, &["pause", "deploy/web"]).err().contains("has no stages"));
    eventually("its revisions go", || revisions(&s).is_empty());
    reaches(&s, &web, Value::is_null);
}

#[test]
fn a_config_map_is_staged_on_the_health_of_its_workload_which_does_not_overtake_it() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.hub.create(&s.config_map("conf"));
    let web = merged(s.deployment("web", 1), using(OLD, "conf"));
    s.propagate(&[&web], merged(stages(json!({"soakSeconds": 1}), json!({})), json!({"propagateDeps": true})));
    images_become(&s, &web, [OLD, OLD]);
    let data = |n: usize| s.members[n].get(&path_of(&conf)).unwrap()["data"]["a"].clone();
    s.hub.patch(&path_of(&web), &using(BAD_IMAGE, "conf"));
    reaches(&s, &web, |it| it["message"].as_str().is_some_and(|it| it.contains("old pods")));
    s.hub.patch(&path_of(&conf), &json!({"data": {"a": "2"}}));
    reaches(&s, &conf, |it| it["message"].as_str().is_some_and(|it| it.contains("Deployment web, which uses it")));
    assert_eq!([data(0), data(1)], ["2", "1"]);

    rollout(&s, &["pause", "cm/conf"]).ok();
    s.hub.patch(&path_of(&web), &using(NEW, "conf"));
    let why = "stage prod waits for cluster-2: the rollout of ConfigMap conf has yet to reach it";
    reaches(&s, &web, |it| it["message"] == why);
    rollout(&s, &["resume", "cm/conf"]).ok();
    rollout(&s, &["status", "cm/conf", "deploy/web"]).ok();
    images_become(&s, &web, [NEW, NEW]);
    assert_eq!(data(1), "2");
}

#[test]
fn an_old_secret_is_encrypted_hidden_from_viewers_and_gone_with_its_template() {
    let mut s = Scene::new(Backend::Embedded);
    let [old, new] = ["dGhlLW9sZC1wYXNzd29yZA==", "dGhlLW5ldy1wYXNzd29yZA=="];
    let secret = s.object("v1", "Secret", "db", json!({"data": {"password": old}}));
    s.propagate(&[&secret], gated());
    arrives(&s.members[1], &secret, |_| true);
    s.hub.patch(&path_of(&secret), &json!({"data": {"password": new}}));
    reaches(&s, &secret, |it| it["phase"] == "AwaitingApproval");
    let revision = |s: &Scene| s.hub.get(&path_of(&s.binding(&secret))).unwrap()["metadata"]["resourceVersion"].take();
    let is_applied = |binding: &Value| condition(binding, "FullyApplied")["status"] == "True";
    let settled = arrives(&s.hub, &s.binding(&secret), is_applied)["metadata"]["resourceVersion"].take();
    s.hub.restart();
    s.hub.holds("a rollout that waits writes nothing", || revision(&s) == settled);
    assert!(json!(revisions(&s)).to_string().contains(old));
    let stored = fs::read(s.hub.data_dir.join("store.redb")).unwrap();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("AwaitingApproval") && !stored.contains(old) && !stored.contains(new));

    s.hub.kubectl(&["create", "clusterrolebinding", "v", "--clusterrole=view", "--user=vera"]).ok();
    let seen = eventually("she may view", || {
        Some(rollout(&s, &["status", "secret/db", "--watch=false", "--as=vera", "-ojson"])).filter(|it| it.success)
    });
    assert_eq!(serde_json::from_str::<Value>(&seen.ok()).unwrap()[0]["stage"], "prod");
    assert!(s.hub.kubectl(&["get", "works", "-n", "karmada-system", "--as=vera"]).err().contains("Forbidden"));
    assert!(rollout(&s, &["approve", "secret/db", "--as=vera"]).err().contains("resourcebindings/status"));
    s.kubectl(&["create", "role", "approver", "--verb=patch", "--resource=resourcebindings/status"]).ok();
    s.kubectl(&["create", "rolebinding", "approver", "--role=approver", "--user=vera"]).ok();
    rollout(&s, &["approve", "secret/db", "--as=vera"]).ok();
    arrives(&s.members[1], &secret, |copy| copy["data"]["password"] == new);

    s.hub.delete(&path_of(&secret));
    eventually("its revisions go", || revisions(&s).is_empty());
}

#[test]
fn undoing_an_edit_that_the_hub_has_yet_to_take_in_costs_no_cluster_its_good_revision() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    let policy = s.propagate(&[&conf], stages(json!({}), json!({})));
    fully_applied(&s, &conf);
    s.hub.patch(&path_of(&conf), &json!({"data": {"a": "good"}}));
    rollout(&s, &["status", "cm/conf"]).ok();
    s.hub.patch(&path_of(&policy), &json!({"spec": {"dependentOverrides": ["absent"]}}));
    s.hub.patch(&path_of(&conf), &json!({"data": {"a": "bad"}}));
    assert!(rollout(&s, &["undo", "cm/conf"]).err().contains("yet to take in its last change"));
    assert_eq!(reaches(&s, &conf, |it| it["phase"] == "Complete")["stableRevision"], 2);
}

#[test]
fn undoing_the_deletion_of_an_override_that_the_hub_has_yet_to_take_in_is_refused() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    let policy = s.propagate(&[&conf], stages(json!({}), json!({})));
    fully_applied(&s, &conf);
    let change = s.hub.create(&overriding(&s, "o", &conf, "cluster-2", plaintext("replace", "/data/a", "2")));
    reaches(&s, &conf, |it| it["stableRevision"] == 2);
    s.hub.patch(&path_of(&policy), &json!({"spec": {"dependentOverrides": ["o"]}}));
    s.hub.delete(&path_of(&change));
    assert!(rollout(&s, &["undo", "cm/conf"]).err().contains("yet to take in its last change"));
    assert!(rollout(&s, &["status", "cm/conf", "--timeout=1s"]).err().contains("not complete in time"));
    s.hub.create(&overriding(&s, "o", &conf, "cluster-2", plaintext("replace", "/data/a", "2")));
    assert!(rollout(&s, &["status", "cm/conf", "--timeout=30s"]).ok().contains("revision 2: Complete"));
    assert!(rollout(&s, &["undo", "cm/conf"]).ok().contains("revision 2 is undone"));
}

#[test]
fn at_a_terminal_undo_names_its_revision_and_spares_one_that_arrives_before_the_answer() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    s.propagate(&[&conf], stages(json!({}), json!({})));
    fully_applied(&s, &conf);
    let completes = |revision: i64| {
        s.hub.patch(&path_of(&conf), &json!({"data": {"a": revision.to_string()}}));
        reaches(&s, &conf, |it| it["stableRevision"] == revision);
    };
    completes(2);
    let (binary, hub) = (env!("CARGO_BIN_EXE_flotilla"), s.hub.kubeconfig.display());
    let undo = format!("{binary} rollout undo cm/conf -n {} --kubeconfig {hub}", s.ns);
    let cue = scratch("undo").join("cue");
    let answer = format!("until [ -e {} ]; do sleep 0.1; done; echo y", cue.display());
    let mut terminal = Process::start("sh", ["-c", &format!("({answer}) | script -qfc '{undo}' /dev/null")]);
    terminal.wait_until(|terminal| terminal.log().contains("Undo revision 2 of ConfigMap"));
    completes(3);
    fs::write(cue, "").unwrap();
    eventually("it refuses", || terminal.log().contains("its revision is now 3, not 2"));
    assert_eq!(reaches(&s, &conf, |_| true)["phase"], "Complete");
}

#[test]
fn undo_refuses_a_revision_whose_config_map_is_gone() {
    let s = Scene::new(Backend::Embedded);
    let [old, new] = ["conf-1", "conf-2"].map(|name| s.config_map(name));
    let web = merged(s.deployment("web", 1), using(OLD, "conf-1"));
    s.propagate(&[&old, &new, &web], stages(json!({}), json!({})));
    images_become(&s, &web, [OLD, OLD]);
    s.hub.patch(&path_of(&web), &using(NEW, "conf-2"));
    rollout(&s, &["status", "deploy/web"]).ok();
    s.hub.delete(&path_of(&old));
    let refusal = rollout(&s, &["undo", "deploy/web"]).err();
    assert!(refusal.contains("revision 1 uses the ConfigMap conf-1, which the hub no longer has"), "{refusal}");
    assert_eq!(reaches(&s, &web, |_| true)["stableRevision"], 2);
    s.hub.create(&old);
    rollout(&s, &["undo", "deploy/web"]).ok();
    images_become(&s, &web, [OLD, OLD]);
}

#[test]
fn a_label_that_changes_a_copy_is_staged_and_needs_the_approval_of_the_stage_that_it_left() {
    let s = Scene::new(Backend::Embedded);
    let label = |cluster: &str| s.hub.kubectl(&["label", "cluster", cluster, "env=canary"]).ok();
    label("cluster-1");
    let canaries =
        json!({"targetCluster": {"clusterNames": null, "labelSelector": {"matchLabels": {"env": "canary"}}}});
    let web = s.deployment("web", 1);
    let new_image = plaintext("replace", "/spec/template/spec/containers/0/image", NEW);
    let mut change = overriding(&s, "o", &web, "cluster-1", new_image);
    json_patch::merge(&mut change["spec"]["overrideRules"][0], &canaries);
    s.hub.create(&change);
    s.propagate(&[&web], stages(canaries, json!({"requireApproval": true})));
    images_become(&s, &web, [NEW, OLD]);

    label("cluster-2");
    reaches(&s, &web, |it| it["message"] == "stage prod needs approval");
    s.hub.patch(&path_of(&web), &json!({"spec": {"replicas": 2}}));
    s.replicas_become(&web, [Some(2), Some(2)]);
    assert_eq!(image(&s.members[1].get(&path_of(&web)).unwrap()), OLD);
    rollout(&s, &["approve", "deploy/web"]).ok();
    images_become(&s, &web, [NEW, NEW]);
    rollout(&s, &["status", "deploy/web"]).ok();
    rollout(&s, &["undo", "deploy/web"]).ok();
    images_become(&s, &web, [NEW, OLD]);
}

#[test]
fn an_interpreter_that_changes_a_copy_is_staged() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    s.propagate(&[&web], gated());
    images_become(&s, &web, [OLD, OLD]);
    let script = format!(
        "function ReviseReplica(it, n) it.spec.replicas = n; it.spec.template.spec.containers[1].image = '{NEW}'; \
         return it end"
    );
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment"});
    let interpreter = json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization",
        "metadata": {"name": "web"},
        "spec": {"target": target, "customizations": {"replicaRevision": {"luaScript": script}}},
    });
    s.hub.create(&interpreter);
    reaches(&s, &web, |it| it["phase"] == "AwaitingApproval");
    images_stay(&s, &web, [NEW, OLD]);
    assert!(rollout(&s, &["undo", "deploy/web"]).err().contains("the interpreter of its kind has changed"));

    s.hub.delete(&path_of(&interpreter));
    reaches(&s, &web, |it| it["stableRevision"] == 3);
    images_become(&s, &web, [OLD, OLD]);
    s.hub.create(&interpreter);
    reaches(&s, &web, |it| it["phase"] == "AwaitingApproval");
    rollout(&s, &["approve", "deploy/web"]).ok();
    images_become(&s, &web, [NEW, NEW]);
}

#[test]
fn an_approval_outlasts_an_empty_stage_and_its_removal_from_the_policy() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    let policy = s.propagate(&[&web], merged(gated(), on(&["cluster-1"])));
    arrives(&s.members[0], &web, |_| true);
    s.hub.patch(&path_of(&web), &with_image(NEW));
    reaches(&s, &web, |it| it["phase"] == "AwaitingApproval");
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1", "cluster-2"])}));
    assert_eq!(image(&arrives(&s.members[1], &web, |_| true)), OLD);

    s.hub.patch(&path_of(&policy), &json!({"spec": {"rollout": {"stages": [{"name": "all"}]}}}));
    let waiting = reaches(&s, &web, |it| it["clusters"][1]["stage"] == "all");
    assert_eq!(
        [&waiting["message"], &waiting["clusters"][1]["revision"]],
        [&json!("stage prod needs approval"), &json!(1)]
    );
    rollout(&s, &["approve", "deploy/web"]).ok();
    images_become(&s, &web, [NEW, NEW]);
}

#[test]
fn stages_that_come_with_an_edit_hold_the_copies_that_are_there() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    let policy = s.propagate(&[&web], json!({}));
    assert!(fully_applied(&s, &web)["status"]["rollout"].is_null() && revisions(&s).is_empty());
    s.hub
        .patch(&path_of(&policy), &merged(json!({"spec": gated()}), json!({"spec": {"activationPreference": "Lazy"}})));
    s.hub.patch(&path_of(&web), &with_image(NEW));
    reaches(&s, &web, |it| it["phase"] == "AwaitingApproval");
    images_stay(&s, &web, [NEW, OLD]);
    assert!(rollout(&s, &["undo", "deploy/web"]).err().contains("no earlier revision"));
    rollout(&s, &["approve", "deploy/web"]).ok();
    images_become(&s, &web, [NEW, NEW]);
}

#[test]
fn a_pull_member_takes_its_stage_and_its_drift_policy_and_a_suspended_one_is_waited_for() {
    let (hub, canary, prod) = (Hub::start(), Hub::start(), Hub::start());
    let _agents =
        [("cluster-1", &canary), ("cluster-2", &prod)].map(|(name, member)| PullAgent::start(&hub, name, member));
    let metadata = json!({"name": "conf", "namespace": "default"});
    let conf = hub.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "1"}}));
    let terms = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "driftPolicy": "Report"});
    let policy = json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": metadata});
    let policy = hub.create(&merged(policy, json!({"spec": merged(gated(), terms)})));
    arrives(&prod, &conf, |_| true);
    prod.patch(&path_of(&conf), &json!({"data": {"a": "own"}}));
    let says = |args: &[&str], text: &str| {
        eventually(text, || Some(hub.flotilla(args).stdout).filter(|said| said.contains(text)));
    };
    says(&["diff"], "conf in cluster-2:\n  data.a\n    hub:    \"1\"\n    member: \"own\"");

    hub.patch(
        &path_of(&policy),
        &json!({"spec": {"suspension": {"dispatchingOnClusters": {"clusterNames": ["cluster-1"]}}}}),
    );
    eventually("it is suspended", || hub.kubectl(&["get", "rb", "-oyaml"]).ok().contains("dispatchingOnClusters"));
    hub.patch(&path_of(&conf), &json!({"data": {"a": "2"}}));
    says(&["rollout", "status"], "stage canary waits for cluster-1: dispatching to it is suspended");
    hub.patch(&path_of(&policy), &json!({"spec": {"suspension": null}}));
    says(&["rollout", "status"], "stage prod needs approval");
    assert_eq!([&canary, &prod].map(|member| member.get(&path_of(&conf)).unwrap()["data"]["a"].take()), ["2", "own"]);
    hub.flotilla(&["rollout", "approve", "cm/conf"]).ok();
    hub.flotilla(&["rollout", "status", "cm/conf"]).ok();
    says(&["diff"], "2 of 2 copies match");
}

#[test]
fn a_canary_that_goes_down_holds_the_next_stage() {
    let mut s =
        Scene::with_flags(Backend::Embedded, &["--cluster-failure-threshold=1s", "--cluster-success-threshold=1s"]);
    let conf = s.config_map("conf");
    s.propagate(&[&conf], gated());
    fully_applied(&s, &conf);
    s.hub.patch(&path_of(&conf), &json!({"data": {"a": "2"}}));
    reaches(&s, &conf, |it| it["phase"] == "AwaitingApproval");
    s.members[0].stop();
    reaches(&s, &conf, |it| {
        it["message"] == "no further cluster starts until cluster-1 is healthy: the cluster is not ready"
    });
    rollout(&s, &["approve", "cm/conf", "--stage=prod"]).ok();
    s.hub.holds("production keeps its data", || s.members[1].get(&path_of(&conf)).unwrap()["data"]["a"] == "1");
    s.members[0].start();
    arrives(&s.members[1], &conf, |copy| copy["data"]["a"] == "2");
}

#[test]
fn terms_that_could_not_work_are_refused() {
    let hub = Hub::start();
    let stage = |name| json!({"name": name, "targetCluster": {"clusterNames": ["a"]}});
    for (terms, why) in [
        (json!({"rollout": {"stages": []}}), "spec.rollout.stages"),
        (json!({"rollout": {"stages": [stage("a"), stage("a")]}}), "stages[1].name: Duplicate"),
        (json!({"rollout": {"stages": [stage("others")]}}), "no stage selects"),
        (json!({"rollout": {"stages": [{"name": "all"}, stage("b")]}}), "takes every cluster"),
        (json!({"rollout": {"stages": [{"name": "a", "maxInFlight": 0}]}}), "maxInFlight"),
        (json!({"rollout": {"stages": [stage("a")]}, "driftPolicy": "CreateOnly"}), "nothing to stage"),
        (json!({"driftPolicy": "Ignore"}), "\"Report\""),
        (json!({"adoptIfIdentical": true, "conflictResolution": "Overwrite"}), "adopts anything"),
    ] {
        let policy = json!({
            "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
            "metadata": {"name": "p", "namespace": "default"},
            "spec": merged(json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret"}]}), terms),
        });
        let reply = hub.send("POST", &collection_of(&policy), JSON, policy.to_string());
        assert!(
            [403, 422].contains(&reply.code) && reply.body["message"].as_str().unwrap().contains(why),
            "{why}: {}",
            reply.text
        );
    }
}

pub(super) fn stages(canary: Value, prod: Value) -> Value {
    let canary = merged(json!({"name": "canary", "targetCluster": {"clusterNames": ["cluster-1"]}}), canary);
    json!({"rollout": {"stages": [canary, merged(json!({"name": "prod"}), prod)]}})
}

fn gated() -> Value {
    stages(json!({}), json!({"requireApproval": true}))
}

pub(super) fn using(image: &str, config_map: &str) -> Value {
    let container = json!({"name": "main", "image": image, "envFrom": [{"configMapRef": {"name": config_map}}]});
    json!({"spec": {"template": {"spec": {"containers": [container]}}}})
}

#[track_caller]
pub(super) fn rollout(s: &Scene, args: &[&str]) -> Output {
    s.hub.flotilla(&[&["rollout"], args, &["-n", &s.ns]].concat())
}

/// Waits until a template's rollout passes `check`, and returns it.
#[track_caller]
pub(super) fn reaches(s: &Scene, template: &Value, check: impl Fn(&Value) -> bool) -> Value {
    arrives(&s.hub, &s.binding(template), |binding| check(&binding["status"]["rollout"]))["status"]["rollout"].take()
}

#[track_caller]
pub(super) fn images_become(s: &Scene, template: &Value, wanted: [&str; 2]) {
    for (member, wanted) in s.members.iter().zip(wanted) {
        arrives(member, template, |copy| image(copy) == wanted);
    }
}

#[track_caller]
pub(super) fn images_stay(s: &Scene, template: &Value, wanted: [&str; 2]) {
    s.hub.holds("the images stay", || {
        [0, 1].iter().all(|n| image(&s.members[*n].get(&path_of(template)).unwrap()) == wanted[*n])
    });
}

fn revisions(s: &Scene) -> Vec<Value> {
    let list = s.hub.get("/apis/work.karmada.io/v1alpha1/namespaces/karmada-system/works").unwrap();
    list["items"].as_array().unwrap().clone()
}
