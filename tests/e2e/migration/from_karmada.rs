//! The steps of docs/karmada.md, on copies and exports that carry what Karmada writes.

use super::*;
use crate::harness::JSON;
use crate::harness::scene::{condition, weighted};

#[test]
fn a_fleet_with_karmadas_marks_is_adopted_with_its_split_and_no_restart() {
    let scene = scene();
    let (hub, ns, file) = (&scene.hub, &scene.ns, scratch("karmada").join("export.yaml"));
    let claim = json!({
        "labels": {"propagationpolicy.karmada.io/permanent-id": "9d1c"},
        "annotations": {"propagationpolicy.karmada.io/name": "web", "propagationpolicy.karmada.io/namespace": ns},
    });
    scene.members[1].create(&namespace(ns));
    // Not the split that equal room would give.
    let split = [3, 1];
    for (member, replicas) in scene.members.iter().zip(split) {
        let marks = json!({
            "labels": {"karmada.io/managed": "true", "resourcebinding.karmada.io/permanent-id": "51aa", "work.karmada.io/permanent-id": "07be"},
            "annotations": {
                "resourcebinding.karmada.io/name": "web-deployment", "resourcebinding.karmada.io/namespace": ns,
                "resourcetemplate.karmada.io/uid": "c0de", "resourcetemplate.karmada.io/generation": "4",
                "resourcetemplate.karmada.io/managed-labels": "karmada.io/managed",
                "resourcetemplate.karmada.io/managed-annotations": "work.karmada.io/name",
                "work.karmada.io/name": "web-687f7fb96f", "work.karmada.io/namespace": format!("karmada-es-{}", member.name),
                "work.karmada.io/conflict-resolution": "abort",
            },
        });
        let overridden =
            json!({"template": {"spec": {"containers": [{"name": "main", "image": "mirror.example.com/nginx:1.27"}]}}});
        let copy = merged(
            scene.deployment("web", replicas),
            json!({"metadata": merged(marks, claim.clone()), "spec": overridden}),
        );
        let path = format!("/apis/apps/v1/namespaces/{ns}/deployments?fieldManager=karmada-controller-manager");
        member.send("POST", &path, JSON, copy.to_string()).ok();
        runs(member, ns, replicas as usize);
    }
    let before = [0, 1].map(|index| inventory(&scene.members[index], ns));

    let apply = |objects: &[Value], more: Value| {
        let stored = json!({"uid": "c0de", "resourceVersion": "812", "generation": 4, "creationTimestamp": "2024-01-01T00:00:00Z"});
        let metadata = json!({"metadata": merged(stored, more)});
        let items: Vec<_> = objects.iter().map(|object| merged(object.clone(), metadata.clone())).collect();
        fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
        hub.flotilla(&["apply", "-f", file.to_str().unwrap()]).ok();
    };
    let web = scene.deployment("web", 4);
    let by_room = json!({"placement": {"replicaScheduling": {"weightPreference": {"staticWeightList": null, "dynamicWeight": "AvailableReplicas"}}}});
    let policy =
        scene.policy("web", &[&web], merged(merged(weighted([1, 1]), by_room), json!({"conflictResolution": "Abort"})));
    let rule = json!({"overriders": {"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.example.com"}]}});
    let mirror = json!({"spec": {"resourceSelectors": policy["spec"]["resourceSelectors"], "overrideRules": [rule]}});
    let mirror = scene.object("policy.karmada.io/v1alpha1", "OverridePolicy", "mirror", mirror);
    apply(&[namespace(ns), mirror], json!({}));
    apply(
        std::slice::from_ref(&policy),
        json!({"finalizers": ["karmada.io/propagation-policy-controller"], "labels": claim["labels"]}),
    );
    hub.patch(
        &path_of(&policy),
        &json!({"spec": {"conflictResolution": "Overwrite", "suspension": {"dispatching": true}}}),
    );
    apply(std::slice::from_ref(&web), claim);

    let binding = scene.binding(&web);
    arrives(hub, &binding, |binding| condition(binding, "Scheduled")["status"] == "True");
    let clusters = json!([{"name": "cluster-1", "replicas": split[0]}, {"name": "cluster-2", "replicas": split[1]}]);
    hub.patch(&path_of(&binding), &json!({"spec": {"clusters": clusters}}));
    assert!(scene.members.iter().all(|member| !is_managed(&member.get(&path_of(&web)).unwrap())));
    hub.patch(&path_of(&policy), &json!({"spec": {"suspension": null}}));
    for (member, before) in scene.members.iter().zip(&before) {
        arrives(member, &web, is_managed);
        is_untouched(&scene.hub, member, ns, before);
    }

    // Once adopted, they are the hub's under any policy.
    hub.patch(&path_of(&policy), &json!({"spec": {"conflictResolution": "Abort"}}));
    hub.patch(&path_of(&web), &json!({"spec": {"minReadySeconds": 1}}));
    scene.members.iter().for_each(|member| drop(arrives(member, &web, |copy| copy["spec"]["minReadySeconds"] == 1)));
    scene.replicas_become(&web, [Some(3), Some(1)]);
    hub.delete(&path_of(&policy));
    leaves(hub, &policy);
}
