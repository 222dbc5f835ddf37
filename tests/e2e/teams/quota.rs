//! FederatedResourceQuota, against real members.

use super::*;

fn quota(s: &Scene, spec: Value) -> Value {
    s.object("policy.karmada.io/v1alpha1", "FederatedResourceQuota", "team", json!({"spec": spec}))
}

/// Each pod asks for 100m, with this limit.
fn sized(s: &Scene, name: &str, replicas: i32, limit: &str) -> Value {
    let mut deployment = s.deployment(name, replicas);
    deployment["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"requests": {"cpu": "100m"}, "limits": {"cpu": limit}});
    deployment
}

#[test]
fn growth_waits_for_room_and_no_move_or_scale_down_does() {
    let s = Scene::new(Backend::Embedded);
    let team = s.hub.create(&quota(&s, json!({"overall": {"requests.cpu": "1", "limits.cpu": "1"}})));
    let (web, api) = (sized(&s, "web", 4, "200m"), sized(&s, "api", 1, "200m"));
    let waits =
        |it: &Value| arrives(&s.hub, &s.binding(it), |it| condition(it, "Scheduled")["reason"] == "QuotaExceeded");
    assert_eq!(
        warnings(&s.hub, &[&s.policy("web", &[], merged(weighted([1, 1]), selecting("web"))), &web])
            .matches("Quota")
            .count(),
        0
    );
    s.replicas_become(&web, [Some(2), Some(2)]);
    arrives(&s.hub, &team, |it| it["status"]["overallUsed"] == json!({"requests.cpu": "400m", "limits.cpu": "800m"}));

    // One copy would fit, and two do not.
    let (everywhere, file) = (s.policy("api", &[&api], json!({})), scratch("plan").join("api.yaml"));
    std::fs::write(&file, format!("{api}\n---\n{everywhere}")).unwrap();
    let shortage = "has no room for 400m more of limits.cpu, with 800m of 1 in use";
    has(&s.hub.flotilla(&["plan", "-f", file.to_str().unwrap()]).stdout, shortage);
    has(&warnings(&s.hub, &[&api, &everywhere]), shortage);
    waits(&api);

    // Neither more pods nor larger ones get out.
    has(&warnings(&s.hub, &[&sized(&s, "web", 4, "300m")]), "will wait");
    waits(&web);
    s.hub.holds("the pods keep their size", || {
        !s.members[0].get(&path_of(&web)).unwrap()["spec"].to_string().contains("300m")
    });
    warnings(&s.hub, &[&web]);
    has(&s.kubectl(&words("scale deploy/web --replicas=9")).stderr, "will wait");
    waits(&web);
    s.hub.patch(&path_of(&team), &json!({"spec": {"overall": {"limits.cpu": "700m"}}}));
    s.hub.flotilla(&words("drain cluster-2")).ok();
    s.replicas_become(&web, [Some(4), None]);
    waits(&web);
    s.replicas_become(&api, [None, None]);

    s.kubectl(&words("scale deploy/web --replicas=2")).ok();
    s.replicas_become(&web, [Some(2), None]);
    s.replicas_become(&api, [Some(1), None]);
    arrives(&s.hub, &team, |it| it["status"]["overallUsed"]["limits.cpu"] == "600m");

    // Each member gets its share, and reports on it.
    let shares = |clusters: &[&str]| {
        Vec::from_iter(clusters.iter().map(|name| json!({"clusterName": name, "hard": {"services": "2"}})))
    };
    let split = |clusters| json!({"spec": {"overall": {"services": "4"}, "staticAssignments": shares(clusters)}});
    s.hub.patch(&path_of(&team), &split(&["cluster-1", "cluster-2"]));
    let share = s.object("v1", "ResourceQuota", "team", json!({}));
    for member in s.members.iter() {
        arrives(member, &share, |it| it["spec"]["hard"] == json!({"services": "2"}));
        member.patch(
            &format!("{}/status", path_of(&share)),
            &json!({"status": {"hard": {"services": "2"}, "used": {"services": "1"}}}),
        );
    }
    arrives(&s.hub, &team, |it| it["status"]["overallUsed"]["services"] == "2");
    s.hub.patch(&path_of(&team), &split(&["cluster-1"]));
    leaves(&s.members[1], &share);
    for (change, fault) in [
        (json!({"staticAssignments": null}), "the hub counts pods"),
        (json!({"overall": {"services": "1"}}), "less than"),
    ] {
        has(&s.hub.send("PATCH", &path_of(&team), MERGE, json!({"spec": change}).to_string()).text, fault);
    }
    s.hub.delete(&path_of(&team));
    leaves(&s.members[0], &share);
}

fn selecting(name: &str) -> Value {
    json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]})
}

#[test]
fn workloads_that_come_at_once_share_no_room_twice() {
    let s = Scene::new(Backend::Embedded);
    let team = s.hub.create(&quota(&s, json!({"overall": {"pods": "5"}})));
    let all = Vec::from_iter((0..12).map(|index| s.deployment(&format!("web-{index}"), 1)));
    s.propagate(&Vec::from_iter(&all), on(&["cluster-1"]));
    let placed = || {
        let bindings = s.hub.get(&collection_of(&s.binding(&all[0]))).unwrap();
        bindings["items"].as_array().unwrap().iter().filter(|it| it["spec"]["clusters"].is_array()).count()
    };
    eventually("five are placed", || placed() >= 5);
    s.hub.holds("no more are", || placed() == 5);
    s.hub.patch(&path_of(&team), &json!({"spec": {"overall": {"pods": "12"}}}));
    eventually("all are placed", || placed() == 12);
}

#[test]
fn what_an_override_adds_counts_too() {
    let s = Scene::new(Backend::Embedded);
    let (team, web) = (s.hub.create(&quota(&s, json!({"overall": {"pods": "5"}}))), sized(&s, "web", 1, "200m"));
    s.propagate(&[&web], json!({}));
    s.replicas_become(&web, [Some(1), Some(1)]);
    let rules = |replicas: i32| {
        let overriders = json!({"plaintext": [{"operator": "replace", "path": "/spec/replicas", "value": replicas}]});
        json!({"spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "overrideRules": [{"targetCluster": {"clusterNames": ["cluster-2"]}, "overriders": overriders}]}})
    };
    let more = s.hub.create(&s.object("policy.karmada.io/v1alpha1", "OverridePolicy", "more", rules(3)));
    s.replicas_become(&web, [Some(1), Some(3)]);
    arrives(&s.hub, &team, |it| it["status"]["overallUsed"]["pods"] == "4");
    s.hub.patch(&path_of(&more), &rules(9));
    arrives(&s.hub, &s.binding(&web), |it| condition(it, "Rendered")["reason"] == "QuotaExceeded");
    s.replicas_become(&web, [Some(1), Some(3)]);
    s.hub.patch(&path_of(&team), &json!({"spec": {"overall": {"pods": "10"}}}));
    s.replicas_become(&web, [Some(1), Some(9)]);
}
