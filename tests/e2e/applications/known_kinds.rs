//! Custom kinds whose meaning is built in. Their CRDs say nothing of it, and the test stands in for their controllers.

use flotilla_api::karmada::work::ENDED;
use serde_json::json;

use super::*;
use crate::harness::Backend;

/// On the hub, and from there in the members.
fn define(s: &Scene, group: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let spec = json!({"names": {"kind": kind, "plural": plural}, "versions": [version]});
    let crd =
        merged(definition(group, json!({})), json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec}));
    establish(&s.hub, &crd);
    let cluster_wide = json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}});
    s.hub.create(&merged(s.policy(&plural, &[&crd], json!({})), cluster_wide));
    for member in s.members.iter() {
        arrives(member, &crd, |crd| condition(crd, "Established")["status"] == "True");
    }
}

fn report(member: &Api, template: &Value, status: impl Fn(&Value) -> Value) {
    let copy = arrives(member, template, |_| true);
    member.patch(&format!("{}/status", path_of(template)), &json!({"status": status(&copy)}));
}

#[test]
fn a_rollout_is_divided_and_a_job_set_goes_whole_and_runs_once() {
    let s = Scene::new(Backend::Embedded);
    define(&s, "argoproj.io", "Rollout");
    define(&s, "jobset.x-k8s.io", "JobSet");
    let terms = merged(weighted([2, 1]), json!({"propagateDeps": true}));
    let pod = s.deployment("web", 1)["spec"]["template"].take();

    let service = s.hub.create(&s.service("web"));
    let spec = json!({"replicas": 6, "template": pod, "strategy": {"canary": {"stableService": "web"}}});
    let rollout = s.object("argoproj.io/v1", "Rollout", "web", json!({"spec": spec}));
    s.propagate(&[&rollout], terms.clone());
    s.replicas_become(&rollout, [Some(4), Some(2)]);
    let in_phase = |phase: &'static str| {
        move |copy: &Value| {
            let seen = copy["metadata"]["generation"].to_string();
            json!({"phase": phase, "observedGeneration": seen, "availableReplicas": copy["spec"]["replicas"]})
        }
    };
    report(&s.members[0], &rollout, in_phase("Healthy"));
    report(&s.members[1], &rollout, in_phase("Degraded"));
    arrives(&s.hub, &rollout, |it| it["status"]["phase"] == "Degraded" && it["status"]["availableReplicas"] == 6);
    report(&s.members[1], &rollout, in_phase("Healthy"));
    arrives(&s.hub, &rollout, |it| it["status"]["phase"] == "Healthy" && it["status"]["observedGeneration"] == "1");
    s.hub.patch(&path_of(&rollout), &json!({"spec": {"template": with_image("nginx:2")["spec"]["template"]}}));
    arrives(&s.hub, &rollout, |it| it["status"]["phase"] == "Progressing");

    // The Service has followed, and the revision that it is pointed at outlasts an apply.
    arrives(&s.members[0], &service, |_| true);
    s.members[0].patch(&path_of(&service), &json!({"spec": {"selector": {"rollouts-pod-template-hash": "5d"}}}));
    assert_eq!(reapplied(&s, &service)["spec"]["selector"], json!({"app": "web", "rollouts-pod-template-hash": "5d"}));

    let jobs = json!([{"name": "train", "replicas": 3, "template": {"spec": {"template": pod}}}]);
    let set = s.object("jobset.x-k8s.io/v1", "JobSet", "train", json!({"spec": {"replicatedJobs": jobs}}));
    s.propagate(&[&set], terms);
    let binding = fully_applied(&s, &set);
    assert_eq!(binding["spec"]["components"][0]["name"], "train");
    let [target] = &binding["spec"]["clusters"].as_array().unwrap()[..] else { panic!("it is divided: {binding}") };
    let member = &s.members[usize::from(target["name"] == "cluster-2")];
    assert_eq!(arrives(member, &set, |_| true)["spec"], set["spec"]);
    report(member, &set, |_| json!({"conditions": [{"type": "Completed", "status": "True"}]}));
    arrives(&s.hub, &set, |set| condition(set, "Completed")["status"] == "True");
    member.delete(&path_of(&set));
    let works =
        format!("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{}/works", target["name"].as_str().unwrap());
    eventually("its Work has ended", || {
        s.hub.get(&works)?["items"]
            .as_array()?
            .iter()
            .any(|work| condition(work, ENDED)["status"] == "True")
            .then_some(())
    });
    assert_eq!(member.get(&path_of(&set)), None);
    assert_eq!(s.hub.get(&path_of(&s.binding(&set))).unwrap()["status"]["aggregatedStatus"][0]["health"], "Healthy");
}
