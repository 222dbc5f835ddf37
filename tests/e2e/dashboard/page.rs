//! The page, in real Chromium.

use serde_json::{Value, json};

use super::{Dashboard, unplaced};
use crate::harness::scene::*;
use crate::harness::*;

const MARKUP: &str = r#"<img src=x onerror="document.title='ran'"><b id=planted>"#;
const PASSWORD: &str = "hunter2-hunter2";

fn event(about: &Value, message: &str) -> Value {
    let (meta, name) = (&about["metadata"], unique("event"));
    json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": name, "namespace": meta["namespace"]},
        "involvedObject": {"kind": about["kind"], "namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]},
        "type": "Warning", "reason": "Noted", "message": message,
    })
}

#[test]
fn it_follows_a_workload_from_its_policy_to_real_members() {
    let scene = Scene::new(Backend::Embedded);
    let (hub, web) = (&scene.hub, scene.deployment("web", 6));
    let label = json!({"labelsOverrider": [{"operator": "add", "value": {"tier": "edge"}}]});
    let rule = json!({"targetCluster": {"clusterNames": ["cluster-2"]}, "overriders": label});
    let rules = json!({"spec": {"overrideRules": [rule]}});
    hub.create(&scene.object("policy.karmada.io/v1alpha1", "OverridePolicy", "edge", rules));
    let policy = scene.propagate(&[&web], weighted([2, 1]));
    let (dashboard, browser) = (Dashboard::start(&hub.kubeconfig, &[]), Browser::start());
    browser.open(&dashboard.link());
    browser.shows(".matrix tbody", &format!("web Deployment in {} ✓Healthy ✓ 4/4 ✓ 2/2", scene.ns));
    browser.shows(".cards", "cluster-1 ✓Ready");
    browser.shows(".cards", "/ 128 GiB");
    browser.shows(".cards", "2/2 nodes ready · 1 workload");
    assert_eq!(browser.eval("return location.hash + document.cookie"), "");

    browser.eval("document.querySelector('.matrix a').focus()");
    scene.kubectl(&["scale", "deployment/web", "--replicas=3"]).ok();
    browser.shows(".matrix tbody", "✓ 2/2 ✓ 1/1");
    assert_eq!(browser.text(":focus .name"), "web", "a refresh keeps the focus");

    browser.click(".matrix a");
    browser.shows(".path", &format!("Policy {} PropagationPolicy", policy["metadata"]["name"].as_str().unwrap()));
    browser.shows(".path", "web-deployment 3 replicas divided by static weight");
    browser.shows(".path", "cluster-1 2/2 ready ✓Healthy cluster-2 1/1 ready ✓Healthy Overridden by edge");
    browser.shows("main", "cluster-1 ✓Kept 2 weight 2");
    browser.shows("main", "selects it by name");
    hub.create(&event(&hub.get(&path_of(&web)).unwrap(), MARKUP));
    browser.shows("[aria-label=Events]", MARKUP);
    assert_eq!(browser.eval("return document.querySelectorAll('main img, #planted').length"), 0);
    assert_eq!(browser.complaints(), [Value::Null; 0]);

    let (canary, rest) = (json!({"clusterNames": ["cluster-1"]}), json!({"name": "rest", "requireApproval": true}));
    let stages = json!([{"name": "canary", "targetCluster": canary}, rest]);
    hub.patch(&path_of(&policy), &json!({"spec": {"rollout": {"stages": stages}}}));
    browser.shows(".lead", "Complete");
    scene.kubectl(&["set", "image", "deployment/web", "main=nginx:1.28"]).ok();
    browser.shows(".lead", "Awaits approval Revision 2");
    browser.shows(".stages", "canary cluster-1 revision 2 ✓Healthy");
    browser.shows(".stages [aria-current]", "rest needs approval cluster-2 revision 1 ○Waiting");
    let approve = format!("rollout approve -n {} deployment/web --revision 2", scene.ns);
    browser.shows(".next", &format!("To go on: flotilla {approve} To go back: flotilla rollout undo"));
    browser.click(".views a");
    browser.shows(".matrix tbody", "Awaits approval ✓ 2/2 ○ 1/1");
    browser.shows(".legend", "3/4 means 3 pods ready, of 4 wanted");
    let quota = scene.forbid_pods(&scene.members[1]);
    scene.kubectl(&["delete", "pods", "-l", "flotilla.io/cluster=cluster-2"]).ok();
    browser.click(".tabs a[href*=approval]");
    browser.shows(".matrix tbody", "Not ready ‖Awaits approval ✓ 2/2 ! 0/1");
    scene.members[1].delete(&quota);
    hub.flotilla(&Vec::from_iter(approve.split(' '))).ok();
    browser.open(&format!("{}/#namespace={}&binding=web-deployment", dashboard.origin, scene.ns));
    browser.shows(".lead", "Complete Revision 2");
    browser.shows(".stages", "rest asks before each revision cluster-2 revision 2");
    hub.flotilla(&["rollout", "undo", "-n", &scene.ns, "deployment/web"]).ok();
    browser.shows(".stages", "cluster-2 revision 1 ↺Rolled back");
    browser.shows(".next", "To try again: flotilla rollout resume");
    hub.patch(&path_of(&policy), &json!({"spec": {"rollout": null}}));
    let five = json!({"plaintext": [{"path": "/spec/replicas", "operator": "replace", "value": 5}]});
    let rules = json!({"spec": {"overrideRules": [{"targetCluster": canary, "overriders": five}]}});
    let five = hub.create(&scene.object("policy.karmada.io/v1alpha1", "OverridePolicy", "five", rules));
    browser.click(".views a");
    browser.shows(".matrix tbody", "✓Healthy ✓ 5/5 ✓ 1/1");
    hub.delete(&path_of(&five));
    browser.eval("document.querySelector('.matrix a').focus()");
    scene.propagate(&[&scene.config_map("above")], json!({}));
    browser.shows(".matrix tbody", "above");
    assert_eq!(browser.text(":focus .name"), "web", "a new row leaves the focus where it is");
    browser.type_in("input", "deploy/we");
    browser.shows(".pager", "1–1 of 1");
    assert_eq!(browser.text(".cue:not([hidden])"), "");
    browser.resize(400);
    browser.shows(".cue:not([hidden])", "Scroll sideways");
    browser.resize(1280);

    // The override's value is recorded on the Work, and the event quotes it.
    let set = json!({"plaintext": [{"path": "/stringData", "operator": "add", "value": {"other": PASSWORD}}]});
    let only_secrets = json!([{"apiVersion": "v1", "kind": "Secret"}]);
    let rules = json!({"spec": {"resourceSelectors": only_secrets, "overrideRules": [{"overriders": set}]}});
    hub.create(&scene.object("policy.karmada.io/v1alpha1", "OverridePolicy", "rekey", rules));
    let secret = scene.object("v1", "Secret", "login", json!({"stringData": {"password": PASSWORD}}));
    scene.propagate(&[&secret], json!({}));
    let secret = hub.get(&path_of(&secret)).unwrap();
    hub.create(&event(&secret, &format!("{PASSWORD} is too weak")));
    let query = format!("namespace={}&binding=login-secret", scene.ns);
    browser.open(&format!("{}/#{query}", dashboard.origin));
    browser.shows(".path", "rekey");
    browser.shows("[aria-label=Events]", "Noted Secret The message is withheld");
    let key = dashboard.key();
    for path in ["/api/overview".into(), format!("/api/workload?{query}")] {
        let sent = dashboard.send("GET", &path, &key, &[]).text;
        assert!(sent.contains("login"), "{sent}");
        assert!(!sent.contains(PASSWORD) && !sent.contains(secret["data"]["password"].as_str().unwrap()), "{sent}");
    }
    hub.delete(&path_of(&secret));
    browser.shows("main", "No such workload");
}

#[test]
fn it_searches_and_pages_and_says_when_it_is_locked_empty_or_cut_off() {
    let mut hub = Hub::start();
    let (mut dashboard, browser) = (Dashboard::start(&hub.kubeconfig, &[]), Browser::start());
    let spent = dashboard.link();
    dashboard.key();
    browser.open(&spent);
    browser.shows("main", "This page needs a new link");
    browser.open(&dashboard.link());
    browser.shows("main", "No cluster has joined");
    browser.shows("main", "Nothing is propagated yet");

    unplaced(&hub, "shop", 52);
    browser.shows(".tabs", "All 52 Healthy 0 In progress 0 Degraded 0 Failing 52");
    browser.click(".pager a[href]");
    browser.shows(".pager", "51–52 of 52");
    browser.type_in("input", "SHOP/ map-1");
    browser.shows(".pager", "1–10 of 10");
    browser.click(".tabs a[href*=good]");
    browser.shows("main", "No workload matches");
    browser.click(".blank a");
    browser.shows(".pager", "1–50 of 52");
    assert_eq!(browser.eval("return document.querySelector('input').value"), "");
    browser
        .eval("document.querySelector('.panel').scrollTo(0, 300); document.querySelectorAll('.matrix a')[20].click()");
    browser.shows("h1", "map-20");
    browser.eval("history.back()");
    eventually("Back finds the place", || browser.eval("return document.querySelector('.panel')?.scrollTop") == 300);
    for (steps, range) in [(2, "1–10 of 10"), (1, "51–52 of 52")] {
        browser.eval(&format!("history.go(-{steps})"));
        browser.shows(".pager", range);
    }
    browser.click(".views a");

    // The names of roles are the freest that Kubernetes has.
    let (rbac, kind) = ("rbac.authorization.k8s.io/v1", "ClusterRole");
    hub.create(&json!({"apiVersion": rbac, "kind": kind, "metadata": {"name": MARKUP}}));
    hub.create(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterPropagationPolicy", "metadata": {"name": "role"},
        "spec": {"resourceSelectors": [{"apiVersion": rbac, "kind": kind, "name": MARKUP}], "placement": {}},
    }));
    browser.shows(".matrix tbody", MARKUP);
    browser.click(".matrix a");
    browser.shows("h1", MARKUP);
    browser.shows("main", "Not placed. No cluster has joined.");
    browser.shows("main", "role ✓Claims it ClusterPropagationPolicy");
    assert_eq!(browser.eval("return document.querySelectorAll('main img, #planted').length"), 0);
    assert_eq!(browser.eval("return document.title"), format!("{MARKUP} · flotilla"));
    let parse = "try { document.body.innerHTML = '<p>' } catch (error) { return error.name }";
    assert_eq!(browser.eval(parse), "TypeError", "the browser refuses strings as markup");

    browser.click(".views a");
    hub.process.kill();
    browser.shows("#alerts", "The hub cannot be read");
    browser.shows(".pager", "of 53");
    hub.restart();
    hub.delete("/api/v1/namespaces/shop/configmaps/map-00");
    browser.shows(".pager", "of 52");
    browser.shows("header", "Live");
    assert!(dashboard.process.terminate().success());
    browser.shows("#alerts", "flotilla dashboard does not answer");
    browser.shows("header", "Disconnected");
}

#[test]
fn a_namespaces_user_sees_a_dead_cluster_and_a_misspelt_namespace_is_refused() {
    let mut s = Scene::with_flags(Backend::Embedded, &["--cluster-failure-threshold=1s"]);
    assert!(s.hub.flotilla(&["dashboard", "--no-browser", "-n", "typo"]).err().contains("no namespace \"typo\""));
    let config = scratch("dev").join("kubeconfig");
    s.hub.flotilla(&["kubeconfig", "--user", "dev", "-n", &s.ns, "--out", config.to_str().unwrap()]).ok();
    s.propagate(&[&s.deployment("web", 1)], json!({}));
    let (dashboard, browser) = (Dashboard::start(&config, &["-n", &s.ns]), Browser::start());
    browser.open(&dashboard.link());
    browser.shows(".matrix tbody", "✓Healthy ✓ 1/1 ✓ 1/1");
    s.members[1].stop();
    browser.shows(".matrix tbody", "?Cluster away ✓ 1/1 ? 1");
    s.members[1].start();
}
