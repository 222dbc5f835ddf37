//! Sequences of ordinary actions that must not delete, rerun or strand anything.

use serde_json::{Value, json};

use super::{is_released, mounting};
use crate::harness::scene::*;
use crate::harness::*;

#[test]
fn the_edit_that_drops_a_cluster_can_also_ask_to_preserve_its_copy() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    let policy = s.propagate(&[&conf], json!({}));
    arrives(&s.hub, &s.binding(&conf), |binding| condition(binding, "FullyApplied")["status"] == "True");
    s.hub.patch(
        &path_of(&policy),
        &json!({"spec": merged(on(&["cluster-1"]), json!({"preserveResourcesOnDeletion": true}))}),
    );
    arrives(&s.members[1], &conf, is_released);
}

#[test]
fn deleting_a_namespaces_work_takes_no_workload_with_it() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    s.propagate(&[&conf], json!({}));
    let copy = arrives(&s.members[0], &conf, |_| true);
    let carrier = format!("flotilla.io/carries-namespace={}", s.ns);
    // The hub makes the Work anew at once, and kubectl may then wait for ever for the new one to go.
    s.hub.kubectl(&["-n", "karmada-es-cluster-1", "delete", "works", "-l", &carrier, "--wait=false"]).ok();
    arrives(&s.members[0], &namespace(&s.ns), is_released);
    assert_eq!(s.members[0].get(&path_of(&conf)), Some(copy));
}

#[test]
fn a_dependency_stays_until_the_member_runs_a_version_without_it() {
    let s = Scene::new(Backend::Embedded);
    let (old, new, web) = (s.config_map("old"), s.config_map("new"), mounting(&s, "old"));
    s.hub.create(&old);
    s.hub.create(&new);
    let policy = path_of(&s.propagate(&[&web], merged(on(&["cluster-1"]), json!({"propagateDeps": true}))));
    s.replicas_become(&web, [Some(1), None]);
    s.hub.patch(&policy, &json!({"spec": {"suspension": {"dispatching": true}}}));
    s.hub.patch(&path_of(&web), &mounting(&s, "new"));
    arrives(&s.members[0], &new, |_| true);
    s.hub.holds("the running version keeps its ConfigMap", || s.members[0].get(&path_of(&old)));
    s.hub.patch(&policy, &json!({"spec": {"suspension": null}}));
    leaves(&s.members[0], &old);
}

#[test]
fn a_dependency_whose_own_policy_is_gone_still_follows_its_workload() {
    let s = Scene::new(Backend::Embedded);
    let (conf, web) = (s.config_map("conf"), mounting(&s, "conf"));
    let own = s.propagate(&[&conf], on(&["cluster-1"]));
    arrives(&s.members[0], &conf, |_| true);
    s.hub.delete(&path_of(&own));
    s.propagate(&[&web], merged(on(&["cluster-2"]), json!({"propagateDeps": true})));
    s.replicas_become(&web, [None, Some(1)]);
    assert!(s.members.iter().all(|member| member.get(&path_of(&conf)).is_some()));
}

#[test]
fn a_binding_that_passes_to_a_lazy_policy_still_follows_its_old_placement() {
    let s = Scene::new(Backend::Embedded);
    let label = |cluster: &str| {
        s.hub.patch(&format!("{CLUSTERS}/{cluster}"), &json!({"metadata": {"labels": {"env": "prod"}}}))
    };
    let conf = s.config_map("conf");
    label("cluster-1");
    let first = s.propagate(
        &[&conf],
        json!({"placement": {"clusterAffinity": {"labelSelector": {"matchLabels": {"env": "prod"}}}}}),
    );
    arrives(&s.members[0], &conf, |_| true);
    s.hub.create(&s.policy("lazy", &[&conf], merged(on(&["cluster-1"]), json!({"activationPreference": "Lazy"}))));
    s.hub.delete(&path_of(&first));
    arrives(&s.hub, &conf, |template| {
        template["metadata"]["annotations"]["propagationpolicy.karmada.io/name"] == "lazy"
    });
    label("cluster-2");
    arrives(&s.members[1], &conf, |_| true);
}

#[test]
fn a_job_that_its_ttl_removed_does_not_run_again_after_a_suspension() {
    let s = Scene::new(Backend::Embedded);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1"}]}});
    let job = s.object("batch/v1", "Job", "once", json!({"spec": {"ttlSecondsAfterFinished": 600, "template": pod}}));
    let policy = path_of(&s.propagate(&[&job], on(&["cluster-1"])));
    s.kubectl(&["wait", "job/once", "--for=condition=Complete", "--timeout=60s"]).ok();
    s.members[0].kubectl(&["-n", &s.ns, "delete", "job", "once"]).ok();
    for (dispatching, reason) in
        [(json!({"dispatching": true}), "SuspendDispatching"), (Value::Null, "\"Dispatching\",\"status\":\"True")]
    {
        s.hub.patch(&policy, &json!({"spec": {"suspension": dispatching}}));
        eventually(reason, || s.hub.get("/apis/work.karmada.io/v1alpha1/works").unwrap().to_string().contains(reason));
    }
    s.hub.holds("it stays gone", || s.members[0].get(&path_of(&job)).is_none());
}
