//! A namespace or a CRD takes along only what the hub sent.

use super::*;
use crate::harness::scene::{leaves, namespace};
use crate::harness::{Backend, unique};

#[test]
fn a_namespace_goes_only_where_it_holds_nothing_of_the_members_own() {
    let s = Scene::new(Backend::Embedded);
    let ([one, two], web) = (&*s.members, s.deployment("web", 1));
    s.propagate(&[&web, &s.service("web")], json!({}));
    runs(&s, &web, 2);
    let theirs = one.create(&s.config_map("theirs"));
    // For a while, the second member cannot say what the namespace holds.
    let group = format!("{}.example.com", unique("silent"));
    let spec = json!({
        "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "missing"}, "insecureSkipTLSVerify": true,
    });
    let silent = two.create(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.{group}")}, "spec": spec,
    }));
    s.hub.delete(&path_of(&namespace(&s.ns)));
    arrives(one, &namespace(&s.ns), is_released);
    let is_kept = || {
        two.get(&path_of(&namespace(&s.ns))).is_some_and(|it| it["status"]["phase"] == "Active" && !is_released(&it))
    };
    crate::harness::lasts("it is neither deleted nor given up", is_kept);
    two.delete(&path_of(&silent));
    leaves(two, &namespace(&s.ns));
    assert!(lives(one, &theirs) && !lives(one, &web));
}

#[test]
fn a_drain_takes_a_crd_only_where_it_has_no_objects() {
    let s = Scene::new(Backend::Embedded);
    let ([one, _], group) = (&*s.members, format!("{}.example.com", unique("g")));
    let crd = |kind: &str| {
        let (plural, schema) = (format!("{}s", kind.to_lowercase()), json!({"openAPIV3Schema": {"type": "object"}}));
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        s.hub.create(&json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
        }))
    };
    let (used, idle) = (crd("Ledger"), crd("Draft"));
    let cluster_wide = json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}});
    s.hub.create(&merged(s.policy("crds", &[&used, &idle], json!({})), cluster_wide));
    for crd in [&used, &idle] {
        arrives(one, crd, |it| crate::harness::scene::condition(it, "Established")["status"] == "True");
    }
    let theirs = one.create(&s.object(&format!("{group}/v1"), "Ledger", "theirs", json!({})));
    run(&s, "drain cluster-1 --timeout=30s").ok();
    leaves(one, &idle);
    s.hub.holds("the member's own object stays", || lives(one, &used) && lives(one, &theirs));
}

#[test]
fn a_protected_template_keeps_its_copies_and_what_they_use_while_its_namespace_is_deleted() {
    let s = Scene::new(Backend::Embedded);
    let protect =
        |value: Value| json!({"metadata": {"labels": {"resourcetemplate.karmada.io/deletion-protected": value}}});
    let (one, web) = (&s.members[0], merged(mounting(&s, "conf"), protect("Always".into())));
    let (conf, service, other) = (s.config_map("conf"), s.service("web"), s.deployment("other", 1));
    s.propagate(&[&web, &conf, &service, &other], on(&["cluster-1"]));
    runs(&s, &web, 1);
    s.hub.delete(&path_of(&namespace(&s.ns)));
    leaves(one, &other);
    removals_become(&s, &["Waiting cluster-1 ConfigMap/conf", "Waiting cluster-1 Service/web"]);
    assert!([&web, &conf, &service].iter().all(|it| lives(one, it)));
    s.hub.patch(&path_of(&web), &protect(Value::Null));
    leaves(one, &namespace(&s.ns));
}
