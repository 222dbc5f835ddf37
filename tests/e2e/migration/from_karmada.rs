//! `flotilla migrate --from-karmada`, on real members that have Karmada's account and copies with its marks.
//!
//! A second hub stands in for Karmada's API server. It is held, so that it sends nothing itself.

use super::*;
use crate::harness::JSON;
use crate::harness::scene::{condition, weighted};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Enters a member as `karmadactl join` does. Returns the binding that gives Karmada its access.
fn join_karmada(karmada: &Hub, member: &crate::harness::Member, ns: &str) -> Value {
    member.create(&namespace(ns));
    member.kubectl(&["create", "serviceaccount", "karmada", "-n", ns]).ok();
    let token = member.kubectl(&["create", "token", "karmada", "-n", ns]).ok();
    let server = member.kubectl(&["config", "view", "-o", "jsonpath={.clusters[0].cluster.server}"]).ok();
    let name = &member.name;
    karmada
        .kubectl(&[
            "create",
            "secret",
            "generic",
            name,
            "-n",
            "karmada-cluster",
            "--from-literal",
            &format!("token={token}"),
        ])
        .ok();
    let access = member.create(&json!({
        "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": {"name": format!("karmada-controller-manager:karmada-{name}")},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [{"kind": "ServiceAccount", "name": "karmada", "namespace": ns}],
    }));
    let cluster = karmada.create(&json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster",
        "metadata": {"name": name, "labels": {"env": "prod"}, "annotations": {"flotilla.io/restored": "2024-01-01T00:00:00Z"}},
        "spec": {
            "syncMode": "Push", "apiEndpoint": server, "insecureSkipTLSVerification": true, "region": "eu",
            "secretRef": {"namespace": "karmada-cluster", "name": name}, "taints": [{"key": "old", "effect": "NoSchedule"}],
        },
    }));
    arrives(karmada, &cluster, |it| condition(it, "Ready")["status"] == "True");
    access
}

/// The Works that carry templates and are to stay.
fn works(karmada: &Hub, cluster: &str) -> Vec<Value> {
    let path =
        format!("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{cluster}/works?labelSelector=!flotilla.io/kept");
    let mut all = karmada.get(&path).unwrap()["items"].as_array().unwrap().clone();
    all.retain(|work| work["metadata"]["annotations"]["resourcebinding.karmada.io/name"].is_string());
    all
}

#[test]
fn a_fleet_is_taken_over_with_its_placements_and_no_restart_and_only_if_nothing_would_change() {
    let s = Scene { members: Members::lease(), hub: Hub::start(), ns: unique("legacy") };
    let (hub, karmada, ns) = (&s.hub, Hub::start(), &s.ns);
    let accesses = [0, 1].map(|index| join_karmada(&karmada, &s.members[index], ns));
    let uses_settings =
        json!([{"name": "main", "image": "nginx:1.27", "envFrom": [{"configMapRef": {"name": "settings"}}]}]);
    let web = merged(s.deployment("web", 4), json!({"spec": {"template": {"spec": {"containers": uses_settings}}}}));
    let (single, tolerant) = (
        s.deployment("single", 1),
        json!({"placement": {"clusterTolerations": [{"key": "old", "operator": "Exists"}]}}),
    );
    let by_room = json!({"propagateDeps": true, "placement": {"replicaScheduling": {"weightPreference": {"staticWeightList": null, "dynamicWeight": "AvailableReplicas"}}}});
    let one =
        json!({"placement": {"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]}});
    let policy = s.policy("web", &[&web], merged(merged(weighted([1, 1]), by_room), tolerant.clone()));
    let rule = json!({"overriders": {"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.example.com"}]}});
    let mirror = json!({"spec": {"resourceSelectors": policy["spec"]["resourceSelectors"], "overrideRules": [rule]}});
    let mirror = s.object("policy.karmada.io/v1alpha1", "OverridePolicy", "mirror", mirror);
    for object in [
        &namespace(ns),
        &mirror,
        &policy,
        &s.policy("single", &[&single], merged(one, tolerant)),
        &s.config_map("settings"),
        &web,
        &single,
    ] {
        karmada.create(object);
    }
    // Neither is what the hub would choose.
    let other = ["cluster-2", "cluster-1"][usize::from(
        arrives(&karmada, &s.binding(&single), |it| it["spec"]["clusters"].is_array())["spec"]["clusters"][0]["name"]
            == "cluster-2",
    )];
    for (template, clusters) in [
        (&web, json!([{"name": "cluster-1", "replicas": 3}, {"name": "cluster-2", "replicas": 1}])),
        (&single, json!([{"name": other, "replicas": 1}])),
    ] {
        let binding = arrives(&karmada, &s.binding(template), |it| condition(it, "Scheduled")["status"] == "True");
        karmada.patch(&path_of(&binding), &json!({"spec": {"clusters": clusters}}));
    }
    karmada
        .holds("its Works follow", || s.members.iter().map(|it| works(&karmada, &it.name).len()).sum::<usize>() == 5);
    for (member, share) in s.members.iter().zip([3, 1]) {
        for work in works(&karmada, &member.name) {
            let marks =
                json!({"metadata": {"labels": {"karmada.io/managed": "true", "work.karmada.io/permanent-id": "07be"}}});
            let copy = merged(work["spec"]["workload"]["manifests"][0].clone(), marks);
            let path = format!("{}?fieldManager=karmada-controller-manager", crate::harness::collection_of(&copy));
            member.send("POST", &path, JSON, copy.to_string()).ok();
        }
        runs(member, ns, share + usize::from(member.name == other));
    }
    let before = [0, 1].map(|index| inventory(&s.members[index], ns));
    let migrate = |flags: &[&str]| {
        hub.flotilla(&[&["migrate", "--from-karmada", karmada.kubeconfig.to_str().unwrap()], flags].concat())
    };

    assert!(migrate(&["--dry-run"]).ok().contains("2 clusters"));
    assert!(hub.get(&format!("{CLUSTERS}/cluster-1")).is_none());
    let refusal = migrate(&["--yes", "--exclude", "overridepolicies"]).err();
    assert!(refusal.contains("still in charge") && refusal.contains("containers[main].image"), "{refusal}");
    for (member, access) in s.members.iter().zip(&accesses) {
        assert!(member.get(&path_of(access)).is_some() && !is_managed(&member.get(&path_of(&web)).unwrap()));
    }

    migrate(&["--yes"]).ok();
    for ((member, before), access) in s.members.iter().zip(&before).zip(&accesses) {
        assert!([&web, &s.config_map("settings")].iter().all(|it| is_managed(&member.get(&path_of(it)).unwrap())));
        is_untouched(hub, member, ns, before);
        assert!(member.get(&path_of(access)).is_none());
    }
    let cluster = hub.get(&format!("{CLUSTERS}/cluster-1")).unwrap();
    assert_eq!(
        [&cluster["metadata"]["labels"]["env"], &cluster["spec"]["region"], &cluster["spec"]["taints"][0]["key"]],
        ["prod", "eu", "old"]
    );
    assert_eq!(hub.get(&path_of(&policy)).unwrap()["spec"], karmada.get(&path_of(&policy)).unwrap()["spec"]);

    hub.patch(&path_of(&web), &json!({"spec": {"minReadySeconds": 1}}));
    assert!(migrate(&["--yes"]).ok().contains("moved already"));
    s.members.iter().for_each(|member| drop(arrives(member, &web, |copy| copy["spec"]["minReadySeconds"] == 1)));
    s.replicas_become(&web, [Some(3), Some(1)]);
}
