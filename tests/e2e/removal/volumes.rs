//! Data stays, and a workload stays with it.

use super::*;
use crate::harness::Backend;
use crate::harness::scene::{condition, leaves};

pub fn database(s: &Scene) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    with_pod(s.deployment("db", 1), json!({"volumes": volumes}))
}

/// The members run no volume controller.
pub fn bind(s: &Scene, data: &Value) {
    arrives(&s.members[0], data, |_| true);
    s.members[0].patch(&format!("{}/status", path_of(data)), &json!({"status": {"phase": "Bound"}}));
    arrives(&s.hub, data, |it| it["status"]["phase"] == "Bound");
}

#[test]
fn a_workload_leaves_its_volume_only_when_told_to_and_finds_it_again() {
    let s = Scene::new(Backend::Embedded);
    let ([one, two], db, data) = (&*s.members, database(&s), s.hub.create(&claim(&s, "data")));
    let policy = s.propagate(&[&db], merged(on(&["cluster-1"]), json!({"propagateDeps": true})));
    runs(&s, &db, 1);
    bind(&s, &data);
    let uid = || one.get(&path_of(&data)).unwrap()["metadata"]["uid"].clone();
    let first = uid();

    let edited = merged(
        policy.clone(),
        json!({"spec": on(&["cluster-2"]), "metadata": {"resourceVersion": null, "managedFields": null}}),
    );
    let file = crate::harness::scratch("plan").join("policy.json");
    let plan = |policy: &Value| {
        std::fs::write(&file, policy.to_string()).unwrap();
        s.hub.flotilla(&["plan", "-f", file.to_str().unwrap()]).ok()
    };
    assert!(plan(&edited).contains("where its data is in the claim data"));
    let leaving = json!({"spec": {"volumePolicy": "LeaveBehind"}});
    let planned = plan(&merged(edited, leaving.clone()));
    assert!(
        planned.contains("The copy in cluster-1 would be left behind") && planned.contains("1 to delete"),
        "{planned}"
    );

    place(&s, &policy, &["cluster-2"]);
    arrives(&s.hub, &s.binding(&db), |it| condition(it, "Scheduled")["reason"] == "VolumeBound");
    removals_become(&s, &["Blocked cluster-1 Deployment/db"]);
    s.hub.patch(&path_of(&policy), &leaving);
    leaves(one, &db);
    removals_become(&s, &["LeftBehind cluster-1 PersistentVolumeClaim/data"]);

    place(&s, &policy, &["cluster-1"]);
    leaves(two, &db);
    removals_become(&s, &["LeftBehind cluster-2 PersistentVolumeClaim/data"]);
    run(&s, &format!("prune -n {} --delete-copies --yes", s.ns)).ok();
    eventually("it is pruned", || !lives(two, &data));
    assert!(lives(one, &data) && uid() == first);

    s.hub.delete(&path_of(&db));
    removals_become(&s, &["LeftBehind cluster-1 PersistentVolumeClaim/data"]);
    s.hub.delete(&path_of(&data));
    eventually("deleting the claim itself deletes it", || !lives(one, &data));
}

#[test]
fn a_drain_leaves_a_stateful_sets_claims_even_if_they_are_to_go_with_it() {
    let s = Scene::new(Backend::Embedded);
    let [one, two] = &*s.members;
    let mut db = merged(s.deployment("db", 1), json!({"kind": "StatefulSet"}));
    db["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim(&s, "")["spec"]}]);
    db["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
    let terms = ["cluster-1", "cluster-2"].map(|name| json!({"affinityName": name, "clusterNames": [name]}));
    s.propagate(&[&db], json!({"placement": {"clusterAffinities": terms}}));
    runs(&s, &db, 1);
    let data = arrives(one, &claim(&s, "data-db-0"), |it| it["metadata"]["ownerReferences"].is_array());

    assert!(run(&s, "drain cluster-1 --dry-run").ok().contains("/db stays: It stays in cluster-1"));
    assert!(run(&s, "drain cluster-1").err().contains("--leave-volumes"));
    assert!(lives(one, &db) && !lives(two, &db));
    run(&s, "drain cluster-1 --leave-volumes --timeout=30s").ok();
    leaves(one, &db);
    removals_become(&s, &["LeftBehind cluster-1 PersistentVolumeClaim/data-db-0"]);
    s.hub.holds("the claim stays", || lives(one, &data));
    run(&s, &format!("prune -n {} -C cluster-1 data-db-0 --delete-copies --yes", s.ns)).ok();
    assert!(!lives(one, &data) && lives(two, &data));
}

#[test]
fn claims_that_were_left_behind_are_not_pruned_from_under_a_set_that_has_come_back() {
    let s = Scene::new(Backend::Embedded);
    let [one, two] = &*s.members;
    let mut db = merged(s.deployment("db", 1), json!({"kind": "StatefulSet"}));
    db["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim(&s, "")["spec"]}]);
    let policy = s.propagate(&[&db], merged(on(&["cluster-1"]), json!({"volumePolicy": "LeaveBehind"})));
    runs(&s, &db, 1);
    let data = arrives(one, &claim(&s, "data-db-0"), |_| true);
    place(&s, &policy, &["cluster-2"]);
    leaves(one, &db);
    place(&s, &policy, &["cluster-1"]);
    leaves(two, &db);

    s.hub.delete(&path_of(&policy));
    arrives(&s.hub, &s.binding(&db), |it| it["metadata"]["labels"]["flotilla.io/orphaned"] == "true");
    s.hub.delete(&path_of(&s.binding(&db)));
    arrives(one, &db, |it| it["metadata"]["labels"]["karmada.io/managed"].is_null());
    removals_become(&s, &["LeftBehind cluster-2 PersistentVolumeClaim/data-db-0"]);
    run(&s, &format!("prune -n {} --delete-copies --yes", s.ns)).ok();
    assert!(lives(one, &data) && !lives(two, &data));
}
