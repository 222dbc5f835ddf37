//! When a watch must resume, and when it must get 410. The storms accept either.

use serde_json::Value;

use super::{etcd_revision, replica, revision};
use crate::harness::{Api, Cable, Etcd, Fault, Hub, JSON, eventually, path_of};
use crate::storage::{MAPS, config_map};

/// The first events after a revision, each as its type with the object's name or the error's code.
fn events(api: &Api, after: u64, count: usize) -> Vec<String> {
    let describe = |event: Value| match event["object"]["metadata"]["name"].as_str() {
        Some(name) => format!("{} {name}", event["type"].as_str().unwrap()),
        None => format!("ERROR {}", event["object"]["code"]),
    };
    let watch = eventually("a watch opens", || api.try_watch(&format!("{MAPS}?resourceVersion={after}")));
    watch.take(count).map(describe).collect()
}

#[test]
fn after_kill_9_a_watch_resumes_only_if_it_has_missed_nothing() {
    let mut hub = Hub::start();
    let behind = revision(&hub.create(&config_map("a")));
    hub.create(&config_map("b"));
    // Until the hub has made the last of its own objects.
    let latest = eventually("a restart that meets no write", || {
        let latest = revision(&hub.get(MAPS).unwrap());
        hub.restart();
        Some(latest).filter(|latest| *latest == revision(&hub.get(MAPS).unwrap()))
    });
    hub.create(&config_map("c"));
    assert_eq!(events(&hub, latest, 1), ["ADDED c"]);
    assert_eq!(events(&hub, behind, 2), ["ERROR 410"]);
}

#[test]
fn a_watch_resumes_after_a_partition_or_on_another_replica_but_not_after_a_compaction() {
    let etcd = Etcd::start(&[]);
    let cable = Cable::to(&etcd.url);
    let mut near = replica(None, &[&etcd.url], &[]);
    let far = replica(Some(&near), &[&cable.url], &[]);
    let start = revision(&far.create(&config_map("a")));

    let mut open = far.watch(&format!("{MAPS}?resourceVersion={start}"));
    cable.fail(Fault::Cut);
    assert_eq!(open.next(), None);
    near.delete(&path_of(&near.create(&config_map("b"))));
    assert_eq!(far.send("GET", &format!("{MAPS}?resourceVersion=0"), JSON, "").code, 503);
    cable.mend();
    assert_eq!(events(&far, start, 2), ["ADDED b", "DELETED b"]);

    cable.fail(Fault::Cut);
    eventually("it is cut off", || far.send("GET", &format!("{MAPS}?resourceVersion=0"), JSON, "").code == 503);
    near.delete(&format!("{MAPS}/a"));
    etcd.etcdctl(&["compact", "--physical", &etcd_revision(&etcd).to_string()]).ok();
    cable.mend();
    eventually("it has loaded everything again", || far.send("GET", &format!("{MAPS}/a"), JSON, "").code == 404);
    assert_eq!(events(&far, start, 2), ["ERROR 410"]);
    assert_eq!(events(&near, start, 3), ["ADDED b", "DELETED b", "DELETED a"]);

    let last_seen = revision(&near.create(&config_map("c")));
    near.create(&config_map("d"));
    near.process.kill();
    assert_eq!(events(&far, last_seen, 1), ["ADDED d"]);
}

#[test]
fn a_replica_that_gets_only_health_probes_leaves_a_member_that_hangs() {
    let etcd = Etcd::start(&[]);
    // A leader would be moved on by the renewals of its lease.
    etcd.etcdctl(&["put", "/flotilla/leader", "another"]).ok();
    let cable = Cable::to(&etcd.url);
    let hub = replica(None, &[&cable.url, &etcd.url], &[]);
    let start = revision(&hub.get(MAPS).unwrap());
    cable.fail(Fault::Hung);
    eventually("it is ready again", || hub.is_ready());
    hub.create(&config_map("a"));
    assert_eq!(events(&hub, start, 1), ["ADDED a"]);
}
