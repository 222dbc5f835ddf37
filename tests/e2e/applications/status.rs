//! What the hub's templates say about their copies.

use serde_json::json;

use super::*;
use crate::harness::Backend;

#[test]
fn kubectl_waits_on_the_hub_for_every_kind_that_it_can_wait_for() {
    let s = Scene::new(Backend::Embedded);
    let [web, db, logs] = [("Deployment", "web"), ("StatefulSet", "db"), ("DaemonSet", "logs")]
        .map(|(kind, name)| workload(&s, kind, name));
    let pod = s.object("v1", "Pod", "solo", json!({"spec": web["spec"]["template"]["spec"]}));
    let (split, none) = (s.deployment("split", 3), s.deployment("none", 0));
    s.propagate(&[&web, &db, &logs, &pod, &job(&s, "once", json!({}))], json!({}));
    s.propagate(&[&split, &none], weighted([2, 1]));
    for (condition, object) in [
        ("Available", "deployment/web"),
        ("Available", "deployment/none"),
        ("Ready", "pod/solo"),
        ("Complete", "job/once"),
    ] {
        s.kubectl(&["wait", &format!("--for=condition={condition}"), object, "--timeout=30s"]).ok();
    }
    for (template, name) in [
        (&web, "deployment/web"),
        (&db, "statefulset/db"),
        (&logs, "daemonset/logs"),
        (&split, "deployment/split"),
        (&none, "deployment/none"),
    ] {
        s.hub.patch(&path_of(template), &with_image("nginx:1.28"));
        s.kubectl(&["rollout", "status", name, "--timeout=30s"]).ok();
        for copy in s.members.iter().filter_map(|member| member.get(&path_of(template))) {
            assert_eq!(image(&copy), "nginx:1.28");
            let (status, wanted) = (&copy["status"], copy["spec"]["replicas"].as_i64().unwrap_or(1));
            let updated = status["updatedReplicas"].as_i64().or(status["updatedNumberScheduled"].as_i64());
            assert_eq!(updated.unwrap_or(0), wanted, "{status}");
        }
    }
    arrives(&s.hub, &web, |web| web["status"]["availableReplicas"] == 2);
    arrives(&s.hub, &split, |split| split["status"]["availableReplicas"] == 3);
}

#[test]
fn a_generation_is_not_observed_until_every_member_has_it() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    let policy = s.propagate(&[&web], json!({}));
    arrives(&s.hub, &web, |web| web["status"]["observedGeneration"] == 1);
    let held = json!({"dispatchingOnClusters": {"clusterNames": ["cluster-2"]}});
    s.hub.patch(&path_of(&policy), &json!({"spec": {"suspension": held}}));
    arrives(&s.hub, &s.binding(&web), |binding| binding["spec"]["suspension"] == held);
    s.hub.patch(&path_of(&web), &with_image("nginx:1.28"));
    arrives(&s.members[0], &web, |copy| image(copy) == "nginx:1.28");
    s.hub.holds("the old generation shows", || s.hub.get(&path_of(&web)).unwrap()["status"]["observedGeneration"] == 1);
    s.hub.patch(&path_of(&policy), &json!({"spec": {"suspension": null}}));
    arrives(&s.hub, &web, |web| web["status"]["observedGeneration"] == 2);
}

#[test]
fn a_job_that_fails_in_one_member_fails_on_the_hub() {
    let s = Scene::new(Backend::Embedded);
    let once = job(&s, "once", json!({}));
    s.hub.create(&overriding(&s, "no-time", &once, "cluster-2", plaintext("add", "/spec/activeDeadlineSeconds", 0)));
    s.propagate(&[&once], json!({}));
    let failed = arrives(&s.hub, &once, |once| condition(once, "Failed")["status"] == "True");
    assert_eq!(condition(&failed, "Failed")["reason"], "DeadlineExceeded");
    assert!(condition(&failed, "Failed")["message"].as_str().unwrap().contains("cluster-2"));
    assert!(condition(&failed, "Complete").is_null());
}
