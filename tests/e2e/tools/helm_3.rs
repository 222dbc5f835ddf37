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

    // Nothing but an override is new, which helm sends last, just before it begins to wait.
    let error = helm(&[&web, &split, &breaking(&s)], "--timeout=10s").err();
    assert!(error.contains("deadline exceeded"), "{error}");
    arrives(&s.members[1], &web, |copy| copy["spec"]["template"]["spec"]["containers"][0]["image"] == "nginx:1.27");
    arrives(&s.hub, &web, is_rolled_out);
}

#[test]
fn once_a_policy_is_written_the_status_of_its_templates_tells_of_it() {
    let s = Scene::new(Backend::Etcd);
    let web = s.deployment("web", 1);
    let policy = s.propagate(&[&web], on(&["cluster-1"]));
    arrives(&s.hub, &web, is_rolled_out);
    let quota = s.forbid_pods(&s.members[1]);
    s.hub.patch(&path_of(&policy), &json!({"spec": on(&["cluster-1", "cluster-2"])}));
    assert!(!is_rolled_out(&s.hub.get(&path_of(&web)).unwrap()));
    s.members[1].delete(&quota);
    eventually_within(std::time::Duration::from_secs(90), "it runs in both", || {
        is_rolled_out(&s.hub.get(&path_of(&web)).unwrap())
    });
    s.hub.create(&breaking(&s));
    assert!(!is_rolled_out(&s.hub.get(&path_of(&web)).unwrap()));
}
