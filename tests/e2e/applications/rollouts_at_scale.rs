//! Failure budgets, automatic undo and maintenance windows.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::rollouts::{images_become, images_stay, reaches, rollout, stages, using};
use super::*;
use crate::harness::{BAD_IMAGE, Backend, Hub, JSON, MERGE, collection_of};

const OLD: &str = "nginx:1.27";
const NEW: &str = "nginx:1.28";

fn zone(name: &str) -> Value {
    json!({"metadata": {"annotations": {"flotilla.io/time-zone": name}}})
}

#[test]
fn a_window_holds_a_new_version_by_each_clusters_clock_and_lets_scaling_and_a_drain_through() {
    let s = Scene::new(Backend::Embedded);
    // It is open now in Reykjavik, which keeps UTC, and closed in Tokyo.
    let hour = TimeZone::UTC.to_datetime(Timestamp::now()).hour();
    let [start, end] = [23, 2].map(|later| format!("{:02}:00", (hour + later) % 24));
    let terms = json!({"stages": [{"name": "all", "maxInFlight": "100%"}], "windows": [{"start": start, "end": end}]});
    let web = s.deployment("web", 2);
    s.propagate(&[&web], merged(weighted([1, 1]), json!({"rollout": terms})));
    images_become(&s, &web, [OLD, OLD]);

    s.hub.patch(&format!("{CLUSTERS}/cluster-1"), &zone("Atlantic/Reykjavik"));
    s.hub.patch(&path_of(&web), &with_image(NEW));
    reaches(&s, &web, |it| it["message"].to_string().contains("cluster-2: its time zone is unknown"));
    s.hub.patch(&format!("{CLUSTERS}/cluster-2"), &zone("Asia/Tokyo"));
    let waiting = reaches(&s, &web, |it| it["phase"] == "AwaitingWindow");
    let opens = waiting["clusters"][1]["windowOpensAt"].as_str().unwrap();
    assert!(opens.ends_with(&format!("T{:02}:00:00Z", (hour + 23 - 9) % 24)), "{opens}");
    let remark = format!("its window opens at {opens}");
    assert!(rollout(&s, &["status", "deploy/web", "--watch=false"]).ok().contains(&remark));
    let explained = s.hub.flotilla(&["explain", "-n", &s.ns, "deploy/web"]).ok();
    assert!(explained.contains(&remark), "{explained}");

    s.hub.patch(&path_of(&web), &json!({"spec": {"replicas": 4}}));
    s.replicas_become(&web, [Some(2), Some(2)]);
    // Until then, its state may be that from before it was scaled.
    arrives(&s.hub, &s.binding(&web), |it| it["status"]["aggregatedStatus"][0]["status"]["availableReplicas"] == 2);
    reaches(&s, &web, |it| it["clusters"][0]["state"] == "Healthy");
    s.hub.flotilla(&["drain", "cluster-1"]).ok();
    s.replicas_become(&web, [None, Some(4)]);
    s.hub.holds("it keeps the old version", || image(&s.members[1].get(&path_of(&web)).unwrap()) == OLD);

    s.hub.patch(&format!("{CLUSTERS}/cluster-2"), &zone("UTC"));
    rollout(&s, &["status", "deploy/web", "--timeout=30s"]).ok();
    arrives(&s.members[1], &web, |copy| image(copy) == NEW);
}

#[test]
fn a_bad_revision_undoes_itself_once_the_old_one_can_run() {
    let mut s = Scene::new(Backend::Embedded);
    let conf = s.hub.create(&s.config_map("conf"));
    let web = merged(s.deployment("web", 1), using(OLD, "conf"));
    let terms = json!({"rollout": {"autoUndo": true, "progressDeadlineSeconds": 1}});
    s.propagate(&[&web], merged(stages(json!({}), json!({})), terms));
    images_become(&s, &web, [OLD, OLD]);
    s.hub.delete(&path_of(&conf));
    s.hub.patch(&path_of(&web), &with_image(BAD_IMAGE));
    reaches(&s, &web, |it| it["message"].to_string().contains("not undone, since revision 1 uses the ConfigMap conf"));
    images_become(&s, &web, [BAD_IMAGE, OLD]);

    s.hub.create(&s.config_map("conf"));
    images_become(&s, &web, [OLD, OLD]);
    assert!(warning(&s, &web, "RolloutUndone").contains("since cluster-1 was not healthy"));
    s.hub.restart();
    assert!(rollout(&s, &["status", "deploy/web"]).err().contains("was undone"));
    let metrics = s.hub.send("GET", "/metrics", JSON, "").text;
    assert!(metrics.contains(r#"flotilla_troubled_bindings{trouble="rollout_failed"} 1"#), "{metrics}");
    images_stay(&s, &web, [OLD, OLD]);
}

#[test]
fn a_rollout_goes_on_past_a_failure_that_its_budget_covers() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    let terms = json!({"stages": [{"name": "all", "maxFailures": "50%"}], "progressDeadlineSeconds": 4});
    s.propagate(&[&web], json!({"rollout": terms}));
    arrives(&s.members[0], &web, |copy| copy["status"]["availableReplicas"] == 1);
    s.forbid_pods(&s.members[0]);
    s.hub.patch(&path_of(&web), &with_image(NEW));
    let report = rollout(&s, &["status", "deploy/web", "--timeout=30s"]).ok();
    assert!(report.contains("though 1 did not prove it") && report.contains("(was not healthy in time)"), "{report}");
    images_become(&s, &web, [NEW, NEW]);
}

#[test]
fn limits_windows_and_zones_that_could_not_work_are_refused() {
    let hub = Hub::start();
    let staged = |terms| json!({"stages": [merged(json!({"name": "all"}), terms)]});
    let windowed = |terms| json!({"windows": [merged(json!({"start": "22:00", "end": "04:00"}), terms)]});
    for (terms, why) in [
        (staged(json!({"maxInFlight": "0%"})), "from 1% to 100%"),
        (staged(json!({"maxInFlight": "3"})), "from 1% to 100%"),
        (staged(json!({"maxFailures": "100%"})), "from 0% to 99%"),
        (staged(json!({"maxFailures": -1})), "maxFailures"),
        (staged(json!({"ignoreWindows": true})), "no windows to ignore"),
        (json!({"defaultTimeZone": "UTC"}), "only takes effect with windows"),
        (merged(windowed(json!({})), json!({"defaultTimeZone": "Berlin"})), "IANA name"),
        (windowed(json!({"start": "9:00"})), "from 00:00 to 23:59"),
        (windowed(json!({"end": "22:00"})), "must differ from start"),
        (windowed(json!({"days": ["Friday"]})), "\"Fri\""),
    ] {
        let selectors = json!([{"apiVersion": "v1", "kind": "Secret"}]);
        let policy = json!({
            "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
            "metadata": {"name": "p", "namespace": "default"},
            "spec": {"resourceSelectors": selectors, "rollout": merged(staged(json!({})), terms)},
        });
        let reply = hub.send("POST", &collection_of(&policy), JSON, policy.to_string());
        let message = reply.body["message"].as_str().unwrap_or_default();
        assert!([403, 422].contains(&reply.code) && message.contains(why), "{why}: {}", reply.text);
    }
    let cluster = hub.create(&json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster",
        "metadata": {"name": "edge"}, "spec": {"syncMode": "Pull"},
    }));
    let reply = hub.send("PATCH", &path_of(&cluster), MERGE, zone("Europe/Atlantis").to_string());
    assert!(reply.code == 422 && reply.text.contains("IANA name"), "{}", reply.text);
}
