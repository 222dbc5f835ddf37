//! The main job: what is applied on the hub runs on real members, stays as it was written, and goes when it is deleted.

use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::*;

on_both_stores!(
    kubectl_apply_runs_a_workload_and_kubectl_delete_removes_it,
    an_unreachable_member_delays_nobody_and_catches_up,
    a_restarted_hub_rewrites_nothing_and_mends_what_drifted_meanwhile
);

fn is_managed(copy: &Value) -> bool {
    copy["metadata"]["labels"]["karmada.io/managed"] == "true"
}

fn kubectl_apply_runs_a_workload_and_kubectl_delete_removes_it(backend: Backend) {
    let s = Scene::new(backend);
    let (web, service, conf) = (s.deployment("web", 6), s.service("web"), s.config_map("conf"));
    let policy = s.policy("p", &[&web, &service, &conf], weighted([2, 1]));
    s.hub.apply(&format!("{web}\n---\n{service}\n---\n{conf}\n---\n{policy}"));
    s.replicas_become(&web, [Some(4), Some(2)]);
    s.kubectl(&["rollout", "status", "deployment/web", "--timeout=60s"]).ok();
    assert!(s.kubectl(&["get", "deployment", "web"]).ok().contains("6/6"));
    let on_hub = s.hub.get(&path_of(&service)).unwrap();
    for member in s.members.iter() {
        assert_ne!(arrives(member, &service, is_managed)["spec"]["clusterIP"], on_hub["spec"]["clusterIP"]);
        arrives(member, &conf, |copy| copy["data"] == conf["data"]);
    }

    s.kubectl(&["set", "image", "deployment/web", "main=nginx:1.28"]).ok();
    arrives(&s.members[1], &web, |copy| copy["spec"]["template"]["spec"]["containers"][0]["image"] == "nginx:1.28");
    s.members[0].patch(&path_of(&web), &json!({"spec": {"replicas": 1}}));
    s.members[1].delete(&path_of(&web));
    s.replicas_become(&web, [Some(4), Some(2)]);

    s.kubectl(&["delete", "deployment", "web"]).ok();
    s.replicas_become(&web, [None, None]);
    assert!(s.members[0].get(&path_of(&conf)).is_some());
    s.hub.kubectl(&["delete", "namespace", &s.ns, "--timeout=60s"]).ok();
    leaves(&s.members[0], &conf);
    eventually("the namespace that the hub made goes too", || {
        s.members[0].get(&path_of(&namespace(&s.ns))).is_none_or(|found| found["status"]["phase"] == "Terminating")
    });
}

fn an_unreachable_member_delays_nobody_and_catches_up(backend: Backend) {
    let mut s = Scene::with_flags(backend, &["--cluster-failure-threshold=1s", "--cluster-success-threshold=1s"]);
    let [edited, deleted, remade, added] = ["edited", "deleted", "remade", "added"].map(|name| s.config_map(name));
    s.hub.create(&s.policy("p", &[&edited, &deleted, &remade, &added], json!({})));
    let before = [&edited, &deleted, &remade].map(|conf| {
        s.hub.create(conf);
        arrives(&s.members[1], conf, is_managed)
    });

    s.members[1].stop();
    s.hub.patch(&path_of(&edited), &json!({"data": {"a": "2"}}));
    let cluster = format!("{CLUSTERS}/cluster-2");
    eventually("the hub notices", || condition(&s.hub.get(&cluster).unwrap(), "Ready")["status"] == "False");
    s.hub.delete(&path_of(&deleted));
    s.hub.delete(&path_of(&remade));
    s.hub.create(&merged(remade.clone(), json!({"data": {"a": "2"}})));
    s.hub.create(&added);
    let catches_up = |member: &Member| {
        for conf in [&edited, &remade] {
            arrives(member, conf, |copy| copy["data"]["a"] == "2");
        }
        arrives(member, &added, is_managed);
        leaves(member, &deleted);
    };
    catches_up(&s.members[0]);

    s.members[1].start();
    catches_up(&s.members[1]);
    assert_eq!(s.members[1].get(&path_of(&edited)).unwrap()["metadata"]["uid"], before[0]["metadata"]["uid"]);
}

fn a_restarted_hub_rewrites_nothing_and_mends_what_drifted_meanwhile(backend: Backend) {
    let mut s = Scene::new(backend);
    let [calm, drifting, vanishing] = ["calm", "drifting", "vanishing"].map(|name| s.config_map(name));
    s.propagate(&[&calm, &drifting, &vanishing], json!({}));
    for conf in [&calm, &drifting, &vanishing] {
        arrives(&s.hub, &s.binding(conf), |binding| condition(binding, "FullyApplied")["status"] == "True");
    }
    let versions = |s: &Scene| [s.members[0].get(&path_of(&calm)), s.hub.get(&path_of(&s.binding(&calm)))];
    let before = versions(&s);

    s.hub.process.terminate();
    s.members[0].patch(&path_of(&drifting), &json!({"data": {"a": "edited"}}));
    s.members[0].delete(&path_of(&vanishing));
    s.hub.restart();
    for conf in [&drifting, &vanishing] {
        arrives(&s.members[0], conf, |copy| copy["data"]["a"] == "1");
    }
    s.hub.holds("nothing else is written", || versions(&s) == before);
}

#[test]
fn a_deleted_binding_leaves_its_copies_to_the_next_one_or_running_unmanaged() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    let policy = s.propagate(&[&conf], on(&["cluster-1"]));
    let first = arrives(&s.members[0], &conf, is_managed);
    s.hub.delete(&path_of(&s.binding(&conf)));
    s.hub.patch(&path_of(&conf), &json!({"data": {"a": "2"}}));
    assert_eq!(
        arrives(&s.members[0], &conf, |copy| copy["data"]["a"] == "2")["metadata"]["uid"],
        first["metadata"]["uid"]
    );

    s.hub.delete(&path_of(&policy));
    arrives(&s.hub, &s.binding(&conf), |binding| binding["metadata"]["labels"]["flotilla.io/orphaned"] == "true");
    s.hub.holds("the copy outlives its policy", || s.members[0].get(&path_of(&conf)));
    s.hub.delete(&path_of(&s.binding(&conf)));
    assert_eq!(arrives(&s.members[0], &conf, |copy| !is_managed(copy))["metadata"]["uid"], first["metadata"]["uid"]);
    assert!(s.hub.get(&path_of(&conf)).is_some());
}

#[test]
fn copies_follow_the_clusters_labels() {
    let s = Scene::new(Backend::Embedded);
    let label = |cluster: &str, value: Value| {
        s.hub.patch(&format!("{CLUSTERS}/{cluster}"), &json!({"metadata": {"labels": {"env": value}}}))
    };
    let web = s.deployment("web", 2);
    label("cluster-1", "prod".into());
    s.propagate(
        &[&web],
        json!({"placement": {"clusterAffinity": {"labelSelector": {"matchLabels": {"env": "prod"}}}}}),
    );
    s.replicas_become(&web, [Some(2), None]);
    label("cluster-2", "prod".into());
    s.replicas_become(&web, [Some(2), Some(2)]);
    arrives(&s.hub, &s.binding(&web), |it| it["status"]["aggregatedStatus"][1]["status"]["readyReplicas"] == 2);
    arrives(&s.hub, &web, |template| template["status"]["readyReplicas"] == 2);
    label("cluster-1", Value::Null);
    s.replicas_become(&web, [None, Some(2)]);
}

#[test]
fn abort_leaves_a_live_object_alone_and_says_so() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    let theirs = s.members[0].create(&merged(conf.clone(), json!({"data": {"a": "theirs"}})));
    s.propagate(&[&conf], json!({}));
    arrives(&s.members[1], &conf, is_managed);
    let says_so = |text: &str| text.contains("already exists in the member") && text.contains("Overwrite");
    arrives(&s.hub, &s.binding(&conf), |binding| says_so(&binding["status"]["aggregatedStatus"][0].to_string()));
    eventually("the template has an event", || says_so(&s.kubectl(&["events", "--for=configmap/conf"]).ok()));

    s.hub.delete(&path_of(&conf));
    leaves(&s.members[1], &conf);
    eventually("no Work is left", || !s.hub.kubectl(&["get", "works", "-A"]).ok().contains("conf-"));
    assert_eq!(s.members[0].get(&path_of(&conf)), Some(theirs));
}

#[test]
fn overwrite_adopts_without_a_restart_and_later_removals_take_effect() {
    let s = Scene::new(Backend::Embedded);
    let web =
        merged(s.deployment("web", 1), json!({"metadata": {"labels": {"old": "1"}}, "spec": {"minReadySeconds": 1}}));
    let service = s.service("web");
    s.members[0]
        .apply(&format!("{}\n---\n{service}", merged(web.clone(), json!({"metadata": {"labels": {"local": "1"}}}))));
    s.members[0].kubectl(&["-n", &s.ns, "rollout", "restart", "deployment/web"]).ok();
    let before = [&web, &service].map(|one| s.members[0].get(&path_of(one)).unwrap());

    s.propagate(&[&web, &service], json!({"conflictResolution": "Overwrite"}));
    let after = [&web, &service].map(|one| arrives(&s.members[0], one, is_managed));
    for (before, after) in before.iter().zip(&after) {
        assert_eq!((&before["metadata"]["uid"], &before["spec"]), (&after["metadata"]["uid"], &after["spec"]));
    }
    s.hub.patch(&path_of(&web), &json!({"metadata": {"labels": {"old": null}}, "spec": {"minReadySeconds": null}}));
    let copy = arrives(&s.members[0], &web, |copy| copy["spec"]["minReadySeconds"].is_null());
    assert_eq!((&copy["metadata"]["labels"]["old"], &copy["metadata"]["labels"]["local"]), (&Value::Null, &json!("1")));
}

#[test]
fn a_namespace_that_the_member_had_or_that_holds_a_preserved_copy_is_never_deleted() {
    let s = Scene::new(Backend::Embedded);
    let (theirs, conf) = (namespace(&unique("theirs")), s.config_map("conf"));
    s.members[0].create(&theirs);
    s.hub.create(&merged(
        theirs.clone(),
        json!({"metadata": {"annotations": {"work.karmada.io/conflict-resolution": "overwrite"}}}),
    ));
    s.propagate(&[&conf], merged(on(&["cluster-1"]), json!({"preserveResourcesOnDeletion": true})));
    for one in [&theirs, &conf] {
        arrives(&s.members[0], one, is_managed);
    }

    for name in [&theirs, &namespace(&s.ns)] {
        s.hub.delete(&path_of(name));
        arrives(&s.members[0], name, |kept| !is_managed(kept) && kept["status"]["phase"] == "Active");
    }
    assert!(!is_managed(&s.members[0].get(&path_of(&conf)).unwrap()));
}

#[test]
fn the_widest_policy_claims_no_credentials_and_no_plumbing() {
    let private = unique("private");
    let s = Scene::with_flags(Backend::Embedded, &["--skipped-propagating-namespaces=private-.*,kube-system"]);
    s.hub.create(&namespace(&private));
    let elsewhere = |namespace: &str| merged(s.config_map(&s.ns), json!({"metadata": {"namespace": namespace}}));
    for conf in
        [elsewhere(&private), elsewhere("kube-system"), elsewhere("kube-public"), s.config_map("kube-root-ca.crt")]
    {
        s.hub.send("POST", &collection_of(&conf), JSON, conf.to_string());
    }
    let kinds = ["Secret", "ConfigMap", "Service", "Namespace"].map(|kind| json!({"apiVersion": "v1", "kind": kind}));
    s.hub.create(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterPropagationPolicy", "metadata": {"name": "all"},
        "spec": {"resourceSelectors": kinds, "placement": {}},
    }));
    arrives(&s.members[0], &elsewhere("kube-public"), is_managed);
    let bindings = s.hub.kubectl(&["get", "rb,crb", "-A", "-o", "jsonpath={.items[*].metadata.namespace}"]).ok();
    assert_eq!(bindings, "kube-public");
    assert_eq!(s.members[0].get(&path_of(&namespace(&private))), None);
}

#[test]
fn a_lazy_policy_waits_for_the_template_and_a_suspended_one_for_its_owner() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    let edit = |value: &str| s.hub.patch(&path_of(&conf), &json!({"data": {"a": value}}));
    let policy = path_of(&s.propagate(&[&conf], merged(on(&["cluster-1"]), json!({"activationPreference": "Lazy"}))));
    arrives(&s.hub, &conf, |template| {
        template["metadata"]["annotations"]["propagationpolicy.karmada.io/name"].is_string()
    });
    s.hub.holds("nothing is bound yet", || s.hub.get(&path_of(&s.binding(&conf))).is_none());
    edit("2");
    arrives(&s.members[0], &conf, is_managed);
    s.hub.patch(&policy, &json!({"spec": on(&["cluster-1", "cluster-2"])}));
    s.hub.holds("the new placement waits too", || s.members[1].get(&path_of(&conf)).is_none());
    edit("3");
    arrives(&s.members[1], &conf, is_managed);

    s.hub.patch(&policy, &json!({"spec": {"suspension": {"dispatchingOnClusters": {"clusterNames": ["cluster-2"]}}}}));
    edit("4");
    arrives(&s.members[0], &conf, |copy| copy["data"]["a"] == "4");
    s.hub.holds("the suspended cluster is left as it was", || {
        s.members[1].get(&path_of(&conf)).unwrap()["data"]["a"] == "3"
    });
    s.hub.patch(&policy, &json!({"spec": {"suspension": null, "activationPreference": null}}));
    arrives(&s.members[1], &conf, |copy| copy["data"]["a"] == "4");
}

#[test]
fn similar_and_longest_names_stay_apart() {
    let s = Scene::new(Backend::Embedded);
    let role = |name: &str| s.object("rbac.authorization.k8s.io/v1", "Role", name, json!({}));
    let templates = [role("team:read"), role("team.read"), role("Team.Read"), s.config_map(&"n".repeat(253))];
    s.propagate(&templates.each_ref(), json!({}));
    for one in &templates {
        arrives(&s.members[0], one, is_managed);
    }
    s.hub.delete(&path_of(&templates[0]));
    leaves(&s.members[0], &templates[0]);
    assert!(templates[1..].iter().all(|one| s.members[0].get(&path_of(one)).is_some()));
}

#[test]
fn a_list_with_a_repeated_key_travels_and_can_be_mended_later() {
    let s = Scene::new(Backend::Embedded);
    let with_env = |names: &[&str]| {
        let env: Vec<_> =
            names.iter().zip(1..).map(|(name, n)| json!({"name": name, "value": n.to_string()})).collect();
        let containers = json!([{"name": "main", "image": "nginx:1.27", "env": env}]);
        merged(s.deployment("web", 1), json!({"spec": {"template": {"spec": {"containers": containers}}}}))
    };
    let env = |object: &Value| object["spec"]["template"]["spec"]["containers"][0]["env"].clone();
    s.propagate(&[&with_env(&["A", "A"])], on(&["cluster-1"]));
    for names in [&["A", "A"][..], &["A", "B", "B", "C"], &["B"], &["B", "B"]] {
        let web = with_env(names);
        s.hub.patch(&path_of(&web), &web);
        arrives(&s.members[0], &web, |copy| env(copy) == env(&web));
    }
}

#[test]
fn a_claim_that_was_exported_from_a_member_can_be_deleted() {
    let s = Scene::new(Backend::Embedded);
    let claim = s.object(
        "v1",
        "PersistentVolumeClaim",
        "data",
        json!({
            "metadata": {"finalizers": ["kubernetes.io/pvc-protection"]},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        }),
    );
    s.propagate(&[&claim], on(&["cluster-1"]));
    arrives(&s.members[0], &claim, is_managed);
    s.hub.delete(&path_of(&claim));
    assert_eq!(s.hub.get(&path_of(&claim)), None);
    leaves(&s.hub, &s.binding(&claim));
}

#[test]
fn a_work_is_found_under_the_name_that_karmada_would_give_it_and_tells_its_steps() {
    let (hub, member) = (Hub::start(), Hub::start());
    hub.flotilla(&["join", "east", "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]).ok();
    hub.create(&crate::scheduling::deployment("default", "nginx", 1, "1"));
    let mut policy = crate::scheduling::policy("default", "nginx", json!({}));
    hub.create(&policy);
    let works = "/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-east/works";
    let work = eventually("the Work is there", || hub.get(&format!("{works}/nginx-687f7fb96f")));
    assert_eq!(work["spec"]["workload"]["manifests"][0]["kind"], "Deployment");
    assert_eq!(hub.get(&format!("{works}/nginx-687f7fb96b")), None);
    let reasons = |namespace: &str, name: &str| {
        let selector = format!("--field-selector=involvedObject.name={name}");
        hub.kubectl(&["get", "events", "-n", namespace, &selector]).ok()
    };
    eventually("it is applied", || reasons("karmada-es-east", "nginx-687f7fb96f").contains("SyncSucceed"));

    policy["metadata"]["name"] = "rival".into();
    hub.create(&merged(policy, json!({"spec": {"priority": 5, "preemption": "Always"}})));
    eventually("the takeover is told", || {
        reasons("default", "nginx").contains("rival has taken it from the PropagationPolicy nginx")
    });
}
