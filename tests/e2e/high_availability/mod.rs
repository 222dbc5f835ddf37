//! Three nodes from `init`'s bundles, on three loopback addresses, with real etcd and the units' own command lines.

mod installer;
mod load;
mod trio;

use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use self::load::{CONFIG_MAPS, Load, config_map};
use self::trio::{ETCD, SERVE, Trio};
use crate::harness::scene::{arrives, namespace};
use crate::harness::{Api, Hub, JSON, Members, collection_of, eventually, flotilla, path_of, unique};

#[test]
fn killing_each_node_in_turn_loses_no_write_and_no_event() {
    let members = Members::lease();
    let (mut trio, member, ns) = (Trio::start(), &members[0], unique("ha"));
    trio.flotilla(&["join", &member.name, "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]).ok();
    trio.front(0).create(&namespace(&ns));
    trio.front(0).create(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"name": "all", "namespace": ns},
        "spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "placement": {}},
    }));
    arrives(member, &trio.front(0).create(&config_map(&ns, "first")), |_| true);

    let load = Load::start((0..3).map(|node| trio.front(node)).collect());
    let mut spared = vec![0, 1, 2];
    while !spared.is_empty() {
        // The worst case first: the hub's leader and etcd's go down together.
        let leader = trio.leader();
        let victim = spared.remove(spared.iter().position(|node| *node == leader).unwrap_or(0));
        trio.move_etcd_leader(victim);
        load.advances();
        let killed = Instant::now();
        trio.kill(victim);

        let outage = first_arrival(&trio.front((victim + 1) % 3), member, &ns) - killed;
        println!("node {victim} killed, while node {leader} led: propagation was back after {outage:.1?}");
        assert!(outage < Duration::from_secs(5), "propagation was back only after {outage:?}");
        load.advances();
        // flotilla's own commands find a node that is left.
        let report = trio.status().err();
        assert!(report.contains(" does not answer") && !report.contains("cannot list the members"), "{report}");
        trio.boot(&[victim]);
    }

    // A machine that has really gone resets no connection. This one even comes back, and believes that it leads.
    let leader = trio.leader();
    trio.move_etcd_leader(leader);
    let frozen = Instant::now();
    trio.signal(leader, "STOP");
    let outage = first_arrival(&trio.front((leader + 1) % 3), member, &ns) - frozen;
    println!("node {leader} frozen: propagation was back after {outage:.1?}");
    trio.signal(leader, "CONT");
    trio.boot(&[]);
    load.advances();
    load.finish();
    assert!(trio.status().ok().contains(&member.name));
}

/// When the first of a stream of new templates reaches the member. They are sent side by side, because a write that
/// etcd has passed to its dead leader fails only seconds later.
fn first_arrival(hub: &Api, member: &Api, ns: &str) -> Instant {
    let (round, mut sent) = (unique("probe"), Instant::now());
    eventually("a new template reaches the member", || {
        let probe = config_map(ns, &unique(&round));
        let path = collection_of(&probe);
        let has_arrived = member.send("GET", &path, JSON, "").text.contains(&format!("{round}-"));
        if sent.elapsed() > Duration::from_millis(200) {
            let hub = hub.clone();
            thread::spawn(move || hub.send("POST", &path, JSON, probe.to_string()));
            sent = Instant::now();
        }
        has_arrived.then(Instant::now)
    })
}

#[test]
fn a_rolling_restart_fails_no_request() {
    let mut trio = Trio::start();
    let load = Load::start(vec![trio.front(0)]);
    for node in 0..3 {
        load.advances();
        let (replica, stopped) = (trio.replica(node), Instant::now());
        trio.service(node, SERVE).signal("TERM");
        eventually("another replica leads", || trio.leader() != node);
        println!("node {node} stopped: another led after {:.1?}", stopped.elapsed());
        eventually("it goes unready", || !replica.is_ready());
        eventually("it exits", || !trio.service(node, SERVE).is_running());
        trio.boot(&[node]);
    }
    assert_eq!(load.finish(), [""; 0]);
}

#[test]
fn a_replica_without_etcd_serves_nothing_stale_and_a_lost_node_is_replaced() {
    let mut trio = Trio::start();
    let (replica, any_version) = (trio.replica(2), format!("{CONFIG_MAPS}?resourceVersion=0"));
    let kept = replica.create(&config_map("default", "kept"));
    let watch = replica.watch(CONFIG_MAPS);
    let began = Instant::now();
    (0..2).for_each(|node| trio.service(node, ETCD).kill());
    watch.for_each(drop);
    assert!(began.elapsed() < Duration::from_secs(30), "the watch did not end");
    assert!(!replica.is_ready());
    assert_eq!(replica.send("GET", &any_version, JSON, "").code, 503);
    assert!(trio.status().err().contains("replica c is not ready"));
    trio.boot(&[0, 1]);
    eventually("it serves again", || replica.send("GET", &any_version, JSON, "").code == 200);

    trio.replace(0);
    assert_eq!(arrives(&trio.replica(0), &kept, |_| true), kept);
    trio.kill(1);
    let write = || trio.front(0).send("POST", CONFIG_MAPS, JSON, config_map("default", &unique("after")).to_string());
    eventually("the new node is half of a majority", || write().code == 201);
}

#[test]
fn a_single_hub_grows_into_three_which_can_go_back_to_a_backup() {
    let (mut single, mut trio) = (Hub::start(), Trio::plan());
    let secret = single.create(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept", "namespace": "default"}, "data": {"a": "MQ=="},
    }));
    let (backup, config) = (trio.path("hub.backup"), trio.file(0, "etc/flotilla/serve.yaml"));
    single.flotilla(&["backup", &backup]).ok();
    single.process.terminate();

    trio.init(&["--keys-from", single.data_dir.to_str().unwrap()]).ok();
    (0..3).for_each(|node| drop(trio.install(node, &[]).ok()));
    trio.boot(&[0, 1, 2]);
    let later = trio.front(1).create(&config_map("default", "later"));
    (0..3).for_each(|node| trio.service(node, SERVE).kill());
    eventually("the leader's lease has run out", || {
        flotilla(&["restore", &backup, "--config", &config, "--replace"]).success
    });
    trio.boot(&[0, 1, 2]);
    for replica in [0, 1, 2].map(|node| trio.replica(node)) {
        assert_eq!(replica.get(&path_of(&secret)).unwrap()["data"], secret["data"]);
        assert_eq!(replica.get(&path_of(&later)), None);
    }
}
