//! Bindings whose policy is gone: `flotilla get orphans` and `flotilla prune`, with real members.

use serde_json::{Value, json};

use crate::harness::scene::{Scene, arrives, leaves, merged, on};
use crate::harness::{Backend, path_of};

#[test]
fn prune_keeps_or_deletes_the_copies_as_told_and_touches_nothing_else() {
    let scene = Scene::new(Backend::Embedded);
    let (hub, member) = (&scene.hub, &scene.members[0]);
    let mount = json!({"spec": {"template": {"spec": {"volumes": [{"name": "conf", "configMap": {"name": "conf"}}]}}}});
    let (web, conf) = (merged(scene.deployment("web", 1), mount), scene.config_map("conf"));
    let (old, needed, claimed) = (scene.deployment("old", 1), scene.config_map("needed"), scene.config_map("claimed"));
    let user =
        json!({"spec": {"template": {"spec": {"volumes": [{"name": "conf", "configMap": {"name": "needed"}}]}}}});
    let user = merged(scene.deployment("user", 1), user);
    let terms = merged(on(&["cluster-1"]), json!({"propagateDeps": true}));
    hub.create(&conf);
    let doomed = [
        scene.propagate(&[&web, &needed], terms.clone()),
        scene.propagate(&[&old], merged(terms.clone(), json!({"preserveResourcesOnDeletion": true}))),
    ];
    scene.propagate(&[&claimed, &user], terms);
    let uid = |object: &Value| arrives(member, object, |_| true)["metadata"]["uid"].clone();
    let staying = [&web, &conf, &needed, &claimed, &user].map(|object| (object, uid(object)));
    uid(&old);
    doomed.iter().for_each(|policy| drop(hub.delete(&path_of(policy))));
    for template in [&web, &old, &needed] {
        arrives(hub, &scene.binding(template), |binding| {
            binding["metadata"]["labels"]["flotilla.io/orphaned"] == "true"
        });
    }

    let get = |args: &[&str]| hub.flotilla(&[&["get", "orphans"], args].concat());
    let table = get(&["-A", "--no-headers"]).ok();
    let rows: Vec<_> = table.lines().map(|row| row.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows,
        [
            "needed-configmap ConfigMap/needed cluster-1 user-deployment",
            "old-deployment Deployment/old cluster-1 <none>",
            "web-deployment Deployment/web cluster-1 <none>",
        ]
    );
    let one: Value = get(&["old-deployment", "-n", &scene.ns, "-o", "json"]).ok().parse().unwrap();
    assert_eq!(one["spec"]["resource"]["name"], "old");
    assert_eq!(get(&[]).stderr, "No orphans found in default namespace.\n");
    assert!(get(&["--watch"]).err().contains("take only"));

    let prune = |args: &[&str]| hub.flotilla(&[&["prune", "-n", &scene.ns], args].concat());
    let plan = prune(&["--delete-copies", "--dry-run"]);
    assert!(
        plan.stderr.contains("needed-configmap stays") && plan.stdout.contains("2 copies will be DELETED"),
        "{plan:?}"
    );
    assert!(prune(&["--delete-copies"]).err().contains("give --yes"));
    assert!(prune(&["claimed-configmap", "--delete-copies", "--yes"]).err().contains("no orphaned binding"));
    assert!(hub.get(&path_of(&scene.binding(&old))).is_some());

    prune(&["old-deployment", "--delete-copies", "--yes"]).ok();
    leaves(member, &old);
    prune(&["--keep-copies", "--yes"]).ok();
    for released in [&web, &conf] {
        leaves(hub, &scene.binding(released));
        arrives(member, released, |copy| copy["metadata"]["labels"]["karmada.io/managed"].is_null());
    }
    scene.hub.holds("the rest is as it was", || staying.iter().all(|(object, before)| uid(object) == *before));
    assert!(hub.get(&path_of(&old)).is_some() && hub.get(&path_of(&scene.binding(&needed))).is_some());
}
