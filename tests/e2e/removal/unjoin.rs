//! An unjoin moves what can move, and leaves the rest running.

use super::volumes::{bind, database};
use super::*;
use crate::harness::Backend;
use crate::harness::scene::{CLUSTERS, condition, leaves, weighted};

#[test]
fn an_unjoin_waits_for_replacements_and_releases_what_cannot_move() {
    let s = Scene::new(Backend::Embedded);
    let [one, two] = &*s.members;
    let (moving, web, conf) = (s.deployment("moving", 4), mounting(&s, "conf"), s.config_map("conf"));
    let (db, data) = (database(&s), s.hub.create(&claim(&s, "data")));
    let terms = ["cluster-1", "cluster-2"].map(|name| json!({"affinityName": name, "clusterNames": [name]}));
    s.propagate(&[&moving], weighted([1, 1]));
    s.propagate(&[&conf], json!({}));
    s.propagate(&[&web], on(&["cluster-1"]));
    s.propagate(&[&db], json!({"propagateDeps": true, "placement": {"clusterAffinities": terms}}));
    [(&moving, 4), (&web, 1), (&db, 1)].into_iter().for_each(|(it, replicas)| runs(&s, it, replicas));
    bind(&s, &data);

    let foreseen = run(&s, "unjoin cluster-1 --dry-run").ok();
    assert!(foreseen.contains("/moving would be deleted once it is healthy in cluster-2"), "{foreseen}");
    for name in ["web", "conf", "db", "data"] {
        assert!(foreseen.contains(&format!("/{name} would be left running")), "{foreseen}");
    }

    let quota = s.forbid_pods(two);
    s.hub.delete(&format!("{CLUSTERS}/cluster-1"));
    for staying in [&web, &conf, &db, &data] {
        arrives(one, staying, is_released);
    }
    s.replicas_become(&moving, [Some(2), Some(4)]);
    s.hub.holds("the old replicas run on", || lives(one, &moving));
    two.delete(&quota);
    leaves(one, &moving);
    assert_eq!(two.get(&path_of(&moving)).unwrap()["status"]["readyReplicas"], 4);
    eventually("the cluster has left", || s.hub.get(&format!("{CLUSTERS}/cluster-1")).is_none());

    assert_eq!(condition(&s.hub.get(&path_of(&s.binding(&db))).unwrap(), "EvictionBlocked")["reason"], "LeftRunning");
    assert!(!lives(two, &db));
    run(&s, &format!("prune -n {} db-deployment --keep-copies --yes", s.ns)).ok();
    arrives(two, &db, |_| true);
}

#[test]
fn a_failed_unjoin_leaves_no_wish_behind() {
    let s = Scene::new(Backend::Embedded);
    let (conf, cluster) = (s.config_map("conf"), format!("{CLUSTERS}/cluster-1"));
    s.propagate(&[&conf], json!({}));
    s.members.iter().for_each(|member| drop(arrives(member, &conf, |_| true)));
    let protect =
        |value: Value| json!({"metadata": {"labels": {"resourcetemplate.karmada.io/deletion-protected": value}}});
    s.hub.patch(&cluster, &protect("Always".into()));
    assert!(run(&s, "unjoin cluster-1 --keep-workloads").err().contains("protected"));
    s.hub.patch(&cluster, &protect(Value::Null));
    s.hub.delete(&cluster);
    leaves(&s.members[0], &conf);
}
