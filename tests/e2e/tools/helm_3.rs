//! Helm 3, which reads other fields than helm 4 does.

use std::process::Command;

use super::*;

#[test]
fn it_waits_for_every_member_runs_a_hook_once_and_rolls_a_broken_release_back() {
    let s = Scene::new(Backend::Embedded);
    let (dev, web, split) = (team(&s, "edit"), s.deployment("web", 2), s.deployment("split", 3));
    dev.create(&everything(&s));
    dev.create(&s.policy("split", &[&split], weighted([2, 1])));
    let hook = json!({"helm.sh/hook": "pre-install", "flotilla.io/run-once": "true"});
    let migrate = merged(job(&s, "migrate"), json!({"metadata": {"annotations": hook}}));
    let helm = |objects: &[&Value], timeout: &str| {
        let chart = "{apiVersion: v2, name: app, version: 1.0.0}";
        let chart = directory(&[("Chart.yaml", chart), ("templates/all.yaml", &yaml(objects))]);
        let mut helm = Command::new(format!("{ROOT}/.tools/oldest/bin/helm"));
        helm.env("KUBECONFIG", &dev.kubeconfig).args(["upgrade", "--install", "--atomic", timeout, "app"]).arg(chart);
        run(&mut helm, "")
    };
    let ready = |template: &Value| {
        [0, 1].map(|n| s.members[n].get(&path_of(template)).unwrap()["status"]["readyReplicas"].take())
    };
    helm(&[&web, &split, &migrate, &overriding(&s, "fewer", "/spec/replicas", 1)], "--timeout=60s").ok();
    assert_eq!(ready(&split), [2, 1]);
    assert_eq!(ready(&web)[0], 2);
    assert_eq!(s.members.iter().filter_map(|member| member.get(&path_of(&migrate))).count(), 1);

    let released = merged(web.clone(), json!({"spec": {"template": {"metadata": {"labels": {"release": "2"}}}}}));
    let released = merged(released, json!({"metadata": {"labels": {"release": "2"}}}));
    // It comes first, since helm would send it after the Deployment, which may have rolled out by then.
    let (mut broken, labels) = (breaking(&s), json!({"matchLabels": {"release": "2"}}));
    broken["spec"]["resourceSelectors"][0]["name"] = "".into();
    broken["spec"]["resourceSelectors"][0]["labelSelector"] = labels;
    dev.create(&broken);
    let error = helm(&[&released, &split], "--timeout=10s").err();
    assert!(error.contains("deadline exceeded"), "{error}");
    let restored = arrives(&s.hub, &web, is_rolled_out);
    assert_eq!(restored["spec"]["template"]["metadata"]["labels"], json!({"app": "web"}));
}
