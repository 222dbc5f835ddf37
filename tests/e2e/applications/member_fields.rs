//! What a member chooses for its copy outlasts the hub's next apply.

use serde_json::json;

use super::*;
use crate::harness::{Backend, unique};

#[test]
fn members_choose_their_own_ips_and_take_the_hubs_node_ports_where_they_are_free() {
    let s = Scene::new(Backend::Embedded);
    let ports = json!([{"name": "any", "port": 80}, {"name": "written", "port": 81, "nodePort": 30011}]);
    let web = merged(s.service("web"), json!({"spec": {"type": "NodePort", "ports": ports}}));
    let headless = merged(s.service("headless"), json!({"spec": {"clusterIP": "None"}}));
    let on_hub = s.hub.create(&web)["spec"]["ports"][0]["nodePort"].clone();
    let taken =
        merged(s.service("taken"), json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": on_hub}]}}));
    s.members[0].create(&taken);
    s.hub.create(&headless);
    s.hub.create(&s.policy("p", &[&web, &headless], json!({})));

    let spec = arrives(&s.members[0], &web, |_| true)["spec"].take();
    assert!(spec["clusterIP"].as_str().unwrap().starts_with("10.101."), "{spec}");
    assert_ne!(spec["ports"][0]["nodePort"], on_hub);
    assert_eq!(spec["ports"][1]["nodePort"], 30011);
    assert_eq!(reapplied(&s, &web)["spec"], spec);
    let port_in_two = |name: &str| {
        let copy = arrives(&s.members[1], &web, |it| it["spec"]["ports"][0]["name"] == name);
        copy["spec"]["ports"][0]["nodePort"].clone()
    };
    assert_eq!(port_in_two("any"), on_hub);
    let renamed = json!([{"name": "http", "port": 80, "nodePort": on_hub}, ports[1]]);
    s.hub.patch(&path_of(&web), &json!({"spec": {"ports": renamed}}));
    assert_eq!(port_in_two("http"), on_hub);
    let in_one = arrives(&s.members[0], &web, |it| it["spec"]["ports"][0]["name"] == "http");
    assert_eq!(in_one["spec"]["ports"][0]["nodePort"], spec["ports"][0]["nodePort"]);
    assert_eq!(reapplied(&s, &headless)["spec"]["clusterIP"], "None");
}

#[test]
fn a_restart_in_a_member_is_not_undone_even_after_one_on_the_hub() {
    let s = Scene::new(Backend::Embedded);
    let pods = |copy: Value| copy["spec"]["template"].clone();
    let earlier = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": "2020-01-01T00:00:00Z"}});
    let again = merged(workload(&s, "StatefulSet", "again"), json!({"spec": {"template": {"metadata": earlier}}}));
    for (template, name) in [(s.deployment("web", 1), "deployment/web"), (again, "statefulset/again")] {
        s.propagate(&[&template], json!({}));
        let before = pods(arrives(&s.members[0], &template, |_| true));
        let restarted = pods(
            serde_json::from_str(&s.members[0].kubectl(&["-n", &s.ns, "rollout", "restart", name, "-ojson"]).ok())
                .unwrap(),
        );
        assert_ne!(restarted, before);
        assert_eq!(pods(reapplied(&s, &template)), restarted);
    }
}

#[test]
fn an_autoscalers_replicas_stay_and_those_set_by_hand_do_not() {
    let s = Scene::new(Backend::Embedded);
    let (local, shared, manual) =
        (workload(&s, "StatefulSet", "local"), s.deployment("shared", 2), s.deployment("manual", 2));
    s.propagate(&[&local, &shared, &manual, &autoscaler(&s, &shared, 3)], json!({}));
    s.replicas_become(&local, [Some(2), Some(2)]);
    s.members[0].create(&autoscaler(&s, &local, 3));
    s.replicas_become(&local, [Some(3), Some(2)]);
    s.replicas_become(&shared, [Some(3), Some(3)]);

    // From here on no HPA could hide a revert by scaling up again.
    s.members[0].delete(&path_of(&autoscaler(&s, &local, 3)));
    s.members[0].patch(&path_of(&shared), &json!({"spec": {"replicas": 4}}));
    assert_eq!(reapplied(&s, &local)["spec"]["replicas"], 3);
    assert_eq!(reapplied(&s, &shared)["spec"]["replicas"], 4);
    s.hub.patch(&path_of(&local), &json!({"spec": {"replicas": 1}}));
    s.replicas_become(&local, [Some(1), Some(1)]);
    s.hub.patch(&path_of(&shared), &json!({"spec": {"replicas": 0}}));
    s.replicas_become(&shared, [Some(0), Some(0)]);

    s.members[0].kubectl(&["-n", &s.ns, "scale", "deployment/manual", "--replicas=5"]).ok();
    s.members[1].patch(&path_of(&manual), &json!({"spec": {"replicas": 1}}));
    s.replicas_become(&manual, [Some(2), Some(2)]);
}

#[test]
fn a_job_keeps_its_selector_and_its_completions_and_runs_once() {
    let mut s = Scene::new(Backend::Embedded);
    let size = json!({"parallelism": 3, "completions": 6, "suspend": true});
    let (whole, split) = (job(&s, "whole", size.clone()), job(&s, "split", size));
    // The label keeps it on the hub after its time.
    let protected = json!({"metadata": {"labels": {"resourcetemplate.karmada.io/deletion-protected": "Always"}}});
    let brief = merged(job(&s, "brief", json!({"ttlSecondsAfterFinished": 0})), protected);
    s.propagate(&[&whole, &brief], json!({}));
    s.propagate(&[&split], weighted([2, 1]));
    for (template, expected) in [(&whole, [6, 6]), (&split, [4, 2])] {
        let copy = reapplied(&s, template);
        assert_eq!(
            copy["spec"]["selector"]["matchLabels"]["batch.kubernetes.io/controller-uid"],
            copy["metadata"]["uid"]
        );
        assert_eq!(
            [0, 1].map(|n| s.members[n].get(&path_of(template)).unwrap()["spec"]["completions"].clone()),
            expected
        );
    }

    arrives(&s.hub, &brief, |brief| condition(brief, "Complete")["status"] == "True");
    s.members.iter().for_each(|member| leaves(member, &brief));
    let mut events = events_beside(&s.members[0], &brief);
    s.hub.restart();
    s.hub.patch(&path_of(&brief), &json!({"metadata": {"labels": {"changed": "yes"}}}));
    s.hub.holds("it is not made again", || s.members[0].get(&path_of(&brief)).is_none());
    // It could also have come and gone between two looks.
    let last = reapplied(&s, &whole);
    let is_news =
        |job: &Value| job["metadata"]["name"] == "brief" || job["metadata"]["labels"] == last["metadata"]["labels"];
    assert_eq!(events.find(|event| is_news(&event["object"])).unwrap()["object"]["metadata"]["name"], "whole");
}

#[test]
fn a_claim_keeps_its_volume_and_its_defaulted_class() {
    let s = Scene::new(Backend::Embedded);
    let (data, class) = (claim(&s, "data"), unique("standard"));
    let metadata = json!({"name": class, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let default = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": "a.io/b"});
    s.members[0].create(&default);
    s.propagate(&[&data], json!({}));
    arrives(&s.members[0], &data, |_| true);
    s.members[0].delete(&path_of(&default));
    s.members[0].patch(&path_of(&data), &json!({"spec": {"volumeName": "disk-7"}}));
    let spec = reapplied(&s, &data)["spec"].take();
    assert_eq!((&spec["volumeName"], &spec["storageClassName"]), (&json!("disk-7"), &json!(class)));
    fully_applied(&s, &data);
}

#[test]
fn a_members_pull_secrets_and_tokens_cause_no_loop() {
    let s = Scene::new(Backend::Embedded);
    let secrets =
        |names: &[&str]| json!({"imagePullSecrets": names.iter().map(|name| json!({"name": name})).collect::<Value>()});
    let (robot, token) = (s.object("v1", "ServiceAccount", "robot", secrets(&["hub"])), token(&s, "key", "robot"));
    s.propagate(&[&robot], json!({}));
    fully_applied(&s, &robot);
    s.propagate(&[&token], json!({}));
    let issued = arrives(&s.members[0], &token, |copy| copy["data"]["token"].is_string())["data"].take();
    assert_ne!(issued["token"], s.hub.get(&path_of(&token)).unwrap()["data"]["token"]);
    s.members[0].patch(&path_of(&robot), &secrets(&["hub", "member"]));
    assert_eq!(reapplied(&s, &robot)["imagePullSecrets"], secrets(&["hub", "member"])["imagePullSecrets"]);
    assert_eq!(reapplied(&s, &token)["data"], issued);
    let before = applies(&s.members[0]);
    s.hub.holds("nothing more is applied", || applies(&s.members[0]) == before);

    s.hub.patch(&path_of(&robot), &secrets(&["new"]));
    arrives(&s.members[0], &robot, |copy| copy["imagePullSecrets"] == secrets(&["member", "new"])["imagePullSecrets"]);
}
