//! The room that the store takes: for a Deployment, and under endless updates.

use std::{fs, thread};

use rand::prelude::*;
use serde_json::{Value, json};

use super::{replica, revision};
use crate::faults::{choices, report, sized};
use crate::harness::scene::{Scene, arrives, condition};
use crate::harness::{Api, Backend, Etcd, Hub, eventually, path_of};
use crate::storage::{MAPS, config_map};

const OBJECTS: u64 = 4;
const UPDATES: u64 = 10;
/// Sizes vary, since that is what fragments a file.
const BYTES: std::ops::Range<usize> = 1000..63_000;
/// A round writes about 1.2 MiB. Either store must stay below this however many there are.
const BOUND: u64 = 6 << 20;

/// Runs rounds of updates. After each, `size` gives that of the store.
fn stays_bounded(api: &Api, rounds: u64, mut size: impl FnMut() -> u64) -> Result<String, String> {
    let objects = Vec::from_iter((0..OBJECTS).map(|number| path_of(&api.create(&config_map(&format!("m{number}"))))));
    let (mut written, mut sizes) = (0, Vec::new());
    for round in 0..rounds {
        written += thread::scope(|scope| {
            let writers = (0..).zip(&objects).map(|(number, path)| {
                let mut random = choices(round * OBJECTS + number);
                let lengths = (0..UPDATES).map(move |_| random.random_range(BYTES));
                let update = move |length: &usize| drop(api.patch(path, &json!({"data": {"k": "x".repeat(*length)}})));
                scope.spawn(move || lengths.inspect(update).sum::<usize>())
            });
            Vec::from_iter(writers).into_iter().map(|writer| writer.join().unwrap()).sum::<usize>()
        });
        sizes.push(size());
        if sizes.last() > Some(&BOUND) {
            return Err(format!("the store keeps growing: {sizes:?}"));
        }
    }
    let [first, second] =
        [&sizes[..sizes.len() / 2], &sizes[sizes.len() / 2..]].map(|half| half.iter().max().unwrap() >> 10);
    let updates = rounds * OBJECTS * UPDATES;
    Ok(format!(
        "{updates} updates of {} MiB; at most {first} KiB in the first half, {second} in the second",
        written >> 20
    ))
}

fn database_bytes(etcd: &Etcd) -> u64 {
    let status: Value = serde_json::from_str(&etcd.etcdctl(&["endpoint", "status", "-w", "json"]).ok()).unwrap();
    status[0]["Status"]["dbSize"].as_u64().unwrap()
}

#[test]
fn the_file_stays_bounded_under_updates_and_crashes() {
    let (mut hub, mut rounds) = (Hub::start(), 0);
    let figures = stays_bounded(&Api::clone(&hub), sized(8, 50), || {
        rounds += 1;
        if rounds % 4 == 0 {
            hub.restart();
        }
        fs::metadata(hub.data_dir.join("store.redb")).unwrap().len()
    });
    report("growth, embedded", figures.unwrap());
}

#[test]
fn etcd_stays_bounded_under_updates_unless_compaction_is_off() {
    let etcd = Etcd::start(&[]);
    let hub = replica(None, &[&etcd.url], &["--etcd-compaction-interval=100ms"]);
    let figures = stays_bounded(&hub, sized(8, 30), || {
        let old = format!("--rev={}", revision(&hub.get(MAPS).unwrap()) - OBJECTS);
        eventually("etcd is compacted", || etcd.etcdctl(&["get", "none", &old]).stderr.contains("has been compacted"));
        database_bytes(&etcd)
    });
    report("growth, etcd", figures.unwrap());

    let etcd = Etcd::start(&[]);
    let planted = replica(None, &[&etcd.url], &["--etcd-compaction-interval=0s"]);
    assert!(stays_bounded(&planted, 30, || database_bytes(&etcd)).unwrap_err().contains("keeps growing"));
}

#[test]
fn a_deployment_takes_one_key_for_itself_one_for_its_binding_and_one_for_each_copy() {
    let s = Scene::new(Backend::Etcd);
    let web = s.deployment("web", 3);
    s.hub.create(&s.policy("web", &[&web], json!({})));
    let collections = [
        "/apis/apps/v1/deployments",
        "/apis/work.karmada.io/v1alpha2/resourcebindings",
        "/apis/work.karmada.io/v1alpha1/works",
        "/api/v1/events",
    ];
    let is_about_web = |object: &&Value| object["metadata"]["name"].as_str().unwrap().starts_with("web");
    let start = revision(&s.hub.get(MAPS).unwrap());
    s.hub.create(&web);
    arrives(&s.hub, &web, |web| web["status"]["availableReplicas"] == 3);
    arrives(&s.hub, &s.binding(&web), |binding| condition(binding, "FullyApplied")["status"] == "True");

    let watches = collections.map(|path| s.hub.watch(&format!("{path}?resourceVersion={start}&timeoutSeconds=1")));
    let (mut keys, mut figures) = (Vec::new(), Vec::new());
    for (path, watch) in collections.iter().zip(watches) {
        let (written, list) = (Vec::from_iter(watch.map(|mut event| event["object"].take())), s.hub.get(path).unwrap());
        let [written, kept] = [&written, list["items"].as_array().unwrap()].map(|all| {
            all.iter().filter(is_about_web).fold((0, 0), |(n, bytes), it| (n + 1, bytes + it.to_string().len()))
        });
        let kind = path.rsplit('/').next().unwrap();
        figures.push(format!("{} {kind} of {} B after {} writes of {} B", kept.0, kept.1, written.0, written.1));
        keys.push(kept.0);
    }
    assert_eq!(keys[..3], [1, 1, 2]);
    report("one Deployment on two members", figures.join(", "));
}
